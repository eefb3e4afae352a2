//! Creating and removing cgroups: safety rules 7 and 8.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, statfs, unlinkat};
use rustix::io::Errno;

use crate::facts::Node;
use crate::model::cgroups::orphans;
use crate::model::mounts::Tree;
use crate::model::path::{BytePath, components};
use crate::model::words::list;
use crate::os::walk;
use crate::plan::{Change, Step};

impl Step {
    /// `cgroup` is named from the mount on `hierarchy`.
    pub fn create_cgroup(hierarchy: BytePath, cgroup: BytePath) -> Self {
        let path = hierarchy.join(&*cgroup);
        let words = format!("create {path}");
        Change::new("mkdir", words, move |now| create(now.node, &hierarchy, &cgroup))
            .on_path(path)
            .into()
    }

    pub fn remove_cgroup(path: BytePath) -> Self {
        let directory = path.clone();
        Change::new("rmdir", format!("remove {path}"), move |_| remove(&directory))
            .on_path(path)
            .into()
    }

    pub fn enable_controllers(path: BytePath, controllers: Vec<String>) -> Self {
        let words = format!("enable {} for the children of {path}", list(&controllers));
        let (directory, names) = (path.clone(), controllers.clone());
        Change::new("enable-controllers", words, move |_| enable(&directory, &names))
            .on_path(path)
            .on_controllers(controllers)
            .into()
    }
}

/// The gate that all creation passes. `cgroup` is named from the mount on `top`; it is judged as
/// it is spelt, and by where the mounts in `tree` make it lead.
pub fn permit(tree: &Tree, top: &BytePath, cgroup: &BytePath) -> Result<()> {
    for step in cgroup.descent().skip(1).map(BytePath::new) {
        let directory = top.join(&*step);
        let real = tree.resolve(&directory).map(|mount| tree[mount].locate(&directory));
        ensure!(
            !real.iter().chain([&step]).any(orphans::is_mistakable),
            "refusing to create {step}: a kubelet would take it for an orphaned pod and destroy it, \
             and under the systemd driver `kubepods` there stands for every pod"
        );
    }
    Ok(())
}

/// Creates `cgroup` and its ancestors below the mount on `hierarchy`. Those that exist stay as they are.
fn create(node: &Node, hierarchy: &BytePath, cgroup: &BytePath) -> Result<()> {
    let tree = Tree::new(&node.table.mounts);
    let mount = &tree[tree.resolve(hierarchy).context("its hierarchy is not mounted")?];
    permit(&tree, &mount.point, cgroup)?;
    let mut parent = open_cgroup(&mount.point)?;
    for name in components(cgroup) {
        match mkdirat(&parent, name, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno).context("cannot create it"),
        }
        let child = confirmed(walk::subdirectory(&parent, name))?;
        if mount.filesystem.subsystems.iter().any(|subsystem| subsystem == "cpuset") {
            inherit_cpuset(&parent, &child).context("cannot give it CPUs and memory nodes")?;
        }
        parent = child;
    }
    Ok(())
}

/// A new v1 cpuset has no CPUs and no memory nodes, and takes no process until it does.
fn inherit_cpuset(parent: &OwnedFd, child: &OwnedFd) -> Result<()> {
    // With the `noprefix` option the files have the short names.
    for names in [["cpuset.cpus", "cpus"], ["cpuset.mems", "mems"]] {
        let name =
            if walk::entry(child, names[0].as_bytes()).is_ok() { names[0] } else { names[1] };
        if read(child, name)?.trim().is_empty() {
            write(child, name, &read(parent, name)?)?;
        }
    }
    Ok(())
}

fn enable(directory: &BytePath, controllers: &[String]) -> Result<()> {
    let line: Vec<_> = controllers.iter().map(|controller| format!("+{controller}")).collect();
    write(&open_cgroup(directory)?, "cgroup.subtree_control", &line.join(" "))
        .context("cannot enable them")
}

/// The kernel itself refuses if the cgroup has gained a process or a child.
fn remove(directory: &BytePath) -> Result<()> {
    match unlinkat(open_cgroup(directory.directory())?, directory.name(), AtFlags::REMOVEDIR) {
        Err(Errno::NOENT) => Ok(()),
        removed => removed.context("cannot remove it"),
    }
}

fn open_cgroup(directory: &[u8]) -> Result<OwnedFd> {
    confirmed(walk::directory(directory))
}

fn confirmed(opened: rustix::io::Result<OwnedFd>) -> Result<OwnedFd> {
    let directory = opened.context("cannot open the cgroup")?;
    // fstatfs takes such a handle only from Linux 3.12.
    let kind = i128::from(statfs(walk::path_of(&directory))?.f_type);
    let is_cgroup =
        [libc::CGROUP_SUPER_MAGIC, libc::CGROUP2_SUPER_MAGIC].map(i128::from).contains(&kind);
    ensure!(is_cgroup, "another filesystem is mounted over the cgroup");
    Ok(directory)
}

fn read(directory: &OwnedFd, name: &str) -> Result<String> {
    let mut text = String::new();
    File::from(openat(directory, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
        .read_to_string(&mut text)?;
    Ok(text)
}

fn write(directory: &OwnedFd, name: &str, text: &str) -> Result<()> {
    let mut file =
        File::from(openat(directory, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?);
    Ok(file.write_all(text.as_bytes())?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_cpuset_inherits_only_what_it_lacks() {
        for prefix in ["cpuset.", ""] {
            let [parent, child] = [["0-3\n", "0-1\n"], ["\n", "1\n"]].map(|[cpus, mems]| {
                let directory = tempfile::tempdir().unwrap();
                fs::write(directory.path().join(format!("{prefix}cpus")), cpus).unwrap();
                fs::write(directory.path().join(format!("{prefix}mems")), mems).unwrap();
                directory
            });
            let open = |directory: &tempfile::TempDir| {
                OwnedFd::from(File::open(directory.path()).unwrap())
            };
            inherit_cpuset(&open(&parent), &open(&child)).unwrap();
            let has =
                |name| fs::read_to_string(child.path().join(format!("{prefix}{name}"))).unwrap();
            assert_eq!(["cpus", "mems"].map(has), ["0-3\n", "1\n"]);
        }
    }
}
