//! The sandbox's cgroup hierarchies. They have a name and no controller, so they govern nothing,
//! but they belong to the whole machine and outlive every namespace until they are emptied.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use nix::mount::{MntFlags, MsFlags, mount, umount2};

pub fn names(sandbox: &str) -> [String; 2] {
    ["a", "b"].map(|letter| format!("{sandbox}{letter}"))
}

pub fn attach(name: &str, directory: &Path) -> nix::Result<()> {
    let options = format!("none,name={name}");
    mount(Some("cgroup"), directory, Some("cgroup"), MsFlags::empty(), Some(&*options))
}

/// `cgroup_no_v1=named` forbids them.
pub fn probe(sandbox: &str, directory: &Path) -> Result<(), String> {
    attach(&names(sandbox)[0], directory)
        .map_err(|errno| format!("no named cgroup hierarchy: {errno}"))
}

/// The kernel frees a hierarchy at its last unmount, if by then its removed cgroups have been
/// released. Both happen in the background, so this takes several tries.
pub fn free(sandbox: &str, directory: &Path) {
    let remaining = || {
        let listed = fs::read_to_string("/proc/self/cgroup").unwrap();
        names(sandbox).into_iter().filter(move |name| listed.contains(&format!(":name={name}:")))
    };
    for pause in (4..13).map(|power| Duration::from_millis(1 << power)) {
        for name in remaining() {
            attach(&name, directory).unwrap();
            remove_children(directory);
            // A child that another test is starting may hold a descriptor for a moment.
            umount2(directory, MntFlags::MNT_DETACH).unwrap();
        }
        sleep(pause);
        if remaining().next().is_none() {
            return;
        }
    }
    panic!("the kernel still has the hierarchies {:?}", remaining().collect::<Vec<_>>());
}

fn remove_children(cgroup: &Path) {
    for child in fs::read_dir(cgroup).unwrap().map(|entry| entry.unwrap().path()) {
        if child.is_dir() {
            remove_children(&child);
            // It is busy while the sandbox's namespace is being torn down; the next try gets it.
            let _ = fs::remove_dir(&child);
        }
    }
}
