//! The modules of src/ use each other only in the order that docs/architecture.md draws.

use std::fs;

/// Each module, and those that it may use. A module comes after all that it uses.
fn drawn() -> Vec<(String, Vec<String>)> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let row = |line: &str| {
        let [_, module, uses, _job, _] = line.split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        let module = module.trim().strip_prefix('`')?.strip_suffix("/`")?;
        Some((module.into(), uses.split(',').map(|name| name.trim().into()).collect()))
    };
    page.split("\n## ").next().unwrap().lines().filter_map(row).collect()
}

/// The first name after each `crate::`, and each name in `crate::{a, b}`.
fn used_in(source: &str) -> impl Iterator<Item = &str> {
    source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![rest.split(|letter: char| !letter.is_ascii_lowercase()).next().unwrap()],
    })
}

#[test]
fn each_module_uses_only_those_that_the_page_allows() {
    let layers = drawn();
    for file in glob::glob("src/*/**/*.rs").unwrap().map(Result::unwrap) {
        let module = file.iter().nth(1).unwrap().to_str().unwrap();
        let at = layers.iter().position(|layer| layer.0 == module).expect(module);
        for used in used_in(&fs::read_to_string(&file).unwrap()).filter(|used| *used != module) {
            let is_allowed = layers[at].1.iter().any(|name| name == used || name == "all of them");
            let is_lower = layers[..at].iter().any(|layer| layer.0 == used);
            assert!(is_allowed && is_lower, "{} uses {used}", file.display());
        }
    }
}
