//! Examples of the rules on which every unmount rests. tests/kernel/trees compares the model with
//! the real kernel.
//!
//! A table here is mountinfo with fewer fields: `ID PARENT FILESYSTEM ROOT POINT [OPTION | TAG]...`.
//! The first table of an example is the host's.

mod propagation;
mod safety;

use super::{Index, Mount, TableBuilder, Tree};

struct Namespaces(Vec<Vec<Mount>>);

impl Namespaces {
    fn new(tables: &[&str]) -> Self {
        let mut filesystems = Vec::new();
        let mut parse = |table: &str| {
            let mut builder = TableBuilder::default();
            for line in table.lines() {
                builder.push(mountinfo(line, &mut filesystems).as_bytes()).unwrap();
            }
            builder.finish()
        };
        Self(tables.iter().map(|table| parse(table)).collect())
    }

    fn tree(&self) -> Tree<'_> {
        Tree::with_others(&self.0[0], self.0[1..].iter().map(Vec::as_slice))
    }
}

/// A filesystem's position in `filesystems` is its device number.
fn mountinfo(line: &str, filesystems: &mut Vec<String>) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    let [id, parent, filesystem, root, point, ref rest @ ..] = words[..] else { panic!("{line}") };
    filesystems.push(filesystem.into());
    let device = filesystems.iter().position(|known| known == filesystem).unwrap();
    let (tags, options): (Vec<_>, Vec<_>) = rest.iter().partition(|word| word.contains(':'));
    let (tags, options) = (tags.join(" "), [vec!["rw"], options].concat().join(","));
    format!("{id} {parent} 0:{device} {root} {point} {options} {tags} - tmpfs {filesystem} rw")
}

fn by_id(tree: &Tree, id: u32) -> Index {
    let mut all = tree.namespaces().flat_map(|namespace| tree.indices_in(namespace));
    all.find(|&mount| tree[mount].id == id).unwrap()
}
