//! A healthy node in the sandbox, and the faults that several tests give it.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};

use super::*;

pub const POD: &str = "6f1c2d3e-0000-4000-8000-00000000c0de";
pub const TOKEN: &str = "/var/lib/kubelet/pods/6f1c2d3e-0000-4000-8000-00000000c0de/volumes/token";
pub const KUBELET_DIRECTORY: &str = "/var/lib/kubelet";
pub const PODS: &str = "/var/lib/kubelet/pods";
pub const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";

const FILESYSTEMS: [&str; 4] = ["/etc", "/run", "/var", "/sys/fs/cgroup"];

pub struct Node {
    pub names: [String; 2],
    /// The canonical mount point of each hierarchy.
    pub hierarchies: [String; 2],
}

impl Node {
    pub(super) fn new(sandbox: &str) -> Self {
        let names = hierarchies::names(sandbox);
        let hierarchies = names.clone().map(|name| format!("/sys/fs/cgroup/{name}"));
        let node = Self { names, hierarchies };
        node.reboot();
        node
    }

    /// Mounts everything afresh, and shared as under systemd. Cgroups stay.
    pub fn reboot(&self) {
        make(PRIVATE | RECURSIVE, "/");
        for path in FILESYSTEMS {
            while detach(path) {}
            tmpfs(path);
        }
        self.mount_hierarchies("/sys/fs/cgroup");
        self.create_cgroup("/kubepods");
        make(SHARED | RECURSIVE, "/");
    }

    /// New mounts, which unlike binds are no peers of the canonical ones.
    pub fn mount_hierarchies(&self, directory: &str) {
        for name in &self.names {
            let point = format!("{directory}/{name}");
            mkdir(&point);
            hierarchies::attach(name, Path::new(&point)).unwrap();
        }
    }

    /// The directory of `cgroup` in the first hierarchy.
    pub fn directory(&self, cgroup: &str) -> String {
        format!("{}{cgroup}", self.hierarchies[0])
    }

    pub fn directories(&self, cgroup: &str) -> [String; 2] {
        self.hierarchies.each_ref().map(|hierarchy| format!("{hierarchy}{cgroup}"))
    }

    pub fn create_cgroup(&self, cgroup: &str) {
        self.directories(cgroup).iter().for_each(|directory| mkdir(directory));
    }

    /// Creates the cgroup of a container that has no process, and returns it.
    pub fn container(&self, number: u32) -> String {
        let cgroup = format!("/kubepods/pod{POD}/{number:064x}");
        self.create_cgroup(&cgroup);
        cgroup
    }

    pub fn run_in(&self, cgroup: &str) -> Process {
        let process = Process::sleeping("/usr/bin/sleep");
        self.adopt(&process, cgroup);
        process
    }

    pub fn adopt(&self, process: &Process, cgroup: &str) {
        for directory in self.directories(cgroup) {
            write(&format!("{directory}/cgroup.procs"), &process.id().to_string());
        }
    }

    pub fn start_kubelet(&self) -> Process {
        write_program("/usr/bin/kubelet", fs::read("/usr/bin/sleep").unwrap());
        Process::sleeping("/usr/bin/kubelet")
    }

    /// Leaves a container's own /sys/fs/cgroup under `rootfs`, and returns its path.
    pub fn leak_tree(&self, cgroup: &str, rootfs: &str) -> String {
        let tree = format!("{rootfs}/sys/fs/cgroup");
        tmpfs(&tree);
        for (directory, name) in self.directories(cgroup).iter().zip(&self.names) {
            bind(directory, &format!("{tree}/{name}"));
        }
        tree
    }

    /// Binds the directory of `cgroup` onto itself, and returns it.
    pub fn leak_nested(&self, cgroup: &str) -> String {
        let directory = self.directory(cgroup);
        bind(&directory, &directory);
        directory
    }

    /// Mounts a pod's token as that many starts of its container do: each doubles the last.
    pub fn double_token(&self, starts: u32) {
        tmpfs(TOKEN);
        write(&format!("{TOKEN}/token"), "the token");
        (0..starts).for_each(|_| bind(TOKEN, ACCOUNT));
    }

    /// As kubelets up to 1.20 look for it, with one duplicate in the table: through the last mount.
    pub fn old_kubelet_finds_pods(&self) -> bool {
        exists(&format!("{}/kubepods", self.mount_points().last().unwrap()))
    }

    /// As kubelets from 1.21 look for it: through the shortest path.
    pub fn kubelet_finds_pods(&self) -> bool {
        let shortest = self.mount_points().into_iter().min_by_key(String::len);
        exists(&format!("{}/kubepods", shortest.unwrap()))
    }

    fn mount_points(&self) -> Vec<String> {
        let table = Table::read();
        let mounts = table.iter().filter(|mount| mount.options.contains(&self.names[0]));
        mounts.map(|mount| mount.point.clone()).collect()
    }
}

/// Ends when it is dropped.
pub struct Process(Child);

impl Process {
    pub fn sleeping(program: &str) -> Self {
        Self(Command::new(program).arg("3600").spawn().unwrap())
    }

    pub fn of(child: Child) -> Self {
        Self(child)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn is_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
