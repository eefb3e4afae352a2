//! Snapshots that earlier releases wrote on the lab node. They must keep opening, whole.

use crate::support::Report;

#[test]
fn snapshots_of_format_1_give_their_findings() {
    let leak = Report::of("--snapshot", include_bytes!("data/format-1-leak.snapshot"), "");
    assert_eq!(leak.verdicts(), ["cgroup-leak error"]);
    let stray = Report::of("--snapshot", include_bytes!("data/format-1-stray.snapshot"), "");
    assert_eq!(stray.verdicts(), ["nested-kubepods harm"]);
    assert_eq!(stray.actions(), ["planned rmdir /sys/fs/cgroup/kubepods.slice/kubepods"]);
}
