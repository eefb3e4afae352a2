//! The directories and cgroups of pods that are gone.

use std::collections::BTreeSet;

use super::ORPHANS;
use crate::checks::view::View;
use crate::facts::teardown::Teardowns;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::Finding;

/// The kubelet makes a pod's cgroup a moment before its directory, and removes it a moment after.
const MANY_CGROUPS: usize = 10;
/// No more UIDs than this fit a screen.
const MOST_DIRECTORIES: usize = 16;

pub fn finding(view: &View, tree: &Tree, teardowns: &Teardowns) -> Option<Finding> {
    let Teardowns { orphaned_directories: directories, orphaned_cgroups: cgroups, .. } = teardowns;
    if directories.is_empty() && cgroups.len() < MANY_CGROUPS {
        return None;
    }
    let summary = format!(
        "pods that are gone have left directories ({}) and cgroups ({}) behind",
        directories.len(),
        cgroups.len()
    );
    let examples = [directories, cgroups].map(|paths| Some(format!("One is {}.", paths.first()?)));
    let root_dir = view.root_dir().ok()?;
    let remedies = [moving_aside(root_dir, directories), removing(tree, root_dir, cgroups)];
    let finding = Finding::warning(ORPHANS, summary)
        .details(Vec::from_iter(examples.into_iter().flatten()))
        .remedy(Vec::from_iter(remedies.into_iter().flatten()).join(" "));
    Some(finding)
}

/// The kubelet removes such a directory by itself once its volumes are out of it.
fn moving_aside(root_dir: &BytePath, directories: &[BytePath]) -> Option<String> {
    directories.first()?;
    let (now, later) = directories.split_at(directories.len().min(MOST_DIRECTORIES));
    let uids: Vec<_> = now.iter().map(|path| BytePath::new(path.name()).shell_word()).collect();
    let rest = match later.len() {
        0 => String::new(),
        more => format!(" Then check again for {} more.", more),
    };
    Some(format!(
        "Move their volumes aside, because they may hold the only copy of a file: \
         `for u in {}; do mv -T {root}/pods/\"$u\"/volumes {root}/rescued-\"$u\"; done`.{rest}",
        uids.join(" "),
        root = root_dir.shell_word()
    ))
}

/// The command finds them as the guard did: a pod's cgroup whose UID has no directory. The kernel
/// refuses to remove one that has a process.
fn removing(tree: &Tree, root_dir: &BytePath, cgroups: &[BytePath]) -> Option<String> {
    let patterns: BTreeSet<_> =
        cgroups.iter().filter_map(|cgroup| siblings_of(tree, cgroup)).collect();
    patterns.first()?;
    Some(format!(
        "Remove the cgroups with `for c in {}; do u=${{c##*pod}}; u=${{u%.slice}}; \
         [ -e {}/pods/\"${{u//_/-}}\" ] || [ ! -d \"$c\" ] || find \"$c\" -xdev -depth -type d -delete || :; done`.",
        Vec::from_iter(patterns).join(" "),
        root_dir.shell_word()
    ))
}

/// A shell pattern for the pods' cgroups beside `cgroup`.
fn siblings_of(tree: &Tree, cgroup: &BytePath) -> Option<String> {
    let uid_start = memchr::memmem::rfind(cgroup, b"pod")? + "pod".len();
    Some(format!("{}*", in_every_hierarchy(tree, &BytePath::new(&cgroup[..uid_start]))))
}

/// The directory of a cgroup as a shell word. On v1 that is a pattern for all hierarchies.
pub fn in_every_hierarchy(tree: &Tree, directory: &BytePath) -> String {
    let word = |bytes: &[u8]| BytePath::new(bytes).shell_word();
    let v1 = tree.resolve(directory).map(|mount| &tree[mount]).filter(|mount| mount.is("cgroup"));
    match v1.and_then(|mount| Some((mount.point.directory(), directory.below(&mount.point)?))) {
        Some((hierarchies, cgroup)) => format!("{}/*{}", word(hierarchies), word(cgroup)),
        None => word(directory),
    }
}
