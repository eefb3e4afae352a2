//! Real tables from public projects and reports, where a checkout has them beside it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Write, stderr};
use std::path::Path;

use crate::support::Report;

#[test]
fn every_published_table_gives_its_labelled_plan() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/tables");
    let Ok(index) = fs::read_to_string(folder.join("INDEX.tsv")) else {
        // The harness captures eprintln!, but not the stream itself.
        writeln!(stderr(), "SKIPPED: the published tables are not in {}", folder.display())
            .unwrap();
        return;
    };
    let ids =
        |list: &str| list.split(',').filter_map(|id| id.parse().ok()).collect::<BTreeSet<u32>>();
    assert!(index.lines().count() > 1);
    for row in index.lines().skip(1) {
        let [file, _, _, _, layout, must, may, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("a short row: {row}");
        };
        for options in ["", "--kubelet-version 1.17", "--kubelet-version 1.34"] {
            let report = Report::of("--mountinfo", &fs::read(folder.join(file)).unwrap(), options);
            assert_eq!(report.json["cgroups"]["layout"], layout, "{file}");
            assert_eq!(&report.unmounted() - &ids(may), ids(must), "{file} {options}");
        }
    }
}
