//! Everything that a trial's sandbox has in place of the node's own.
//!
//! A stand-in hides the faults of the real thing. So it either carries the properties that the
//! kubelet looks at, or the real thing is judged on the node.

use anyhow::Result;

use super::inputs::Inputs;
use crate::facts::Obstacle;
use crate::observe::obstacles::{Site, binary, cgroups, files, network};
use crate::sandbox::Contents;

type Judge = fn(&Site) -> Result<Vec<Obstacle>>;

pub struct StandIn {
    pub name: &'static str,
    /// What it adds to the sandbox's files, with all that is below.
    pub paths: &'static [&'static str],
    /// Gives it the real thing's properties.
    pub(in crate::observe) carry: Option<fn(&Inputs, &mut Contents)>,
    /// Looks at the real thing, for the check `kubelet-settings`.
    pub(in crate::observe) judge: Option<Judge>,
    /// The other checks that judge the real thing.
    pub checks: &'static [&'static str],
}

const BARE: StandIn = StandIn { name: "", paths: &[], carry: None, judge: None, checks: &[] };

pub const STAND_INS: &[StandIn] = &[
    // A copy, which can always be executed.
    StandIn { name: "binary", paths: &["/.trial"], judge: Some(binary::find), ..BARE },
    // The guard starts the kubelet, in a working directory that is always there.
    StandIn {
        name: "unit",
        carry: Some(Inputs::add_what_systemd_makes),
        checks: &["kubelet-unit"],
        ..BARE
    },
    // Copies, which the kubelet's uid can read as root would.
    StandIn {
        name: "files",
        carry: Some(Inputs::add_files),
        judge: Some(files::resolv_conf),
        ..BARE
    },
    // Empty files. At its start the kubelet only looks whether it could run them.
    StandIn { name: "credential providers", carry: Some(Inputs::add_providers), ..BARE },
    StandIn { name: "users", paths: &["/etc/passwd"], carry: Some(Inputs::add_users), ..BARE },
    // They are empty, and the kubelet can always make more.
    StandIn {
        name: "directories",
        paths: &["/run", "/tmp", "/var"],
        carry: Some(Inputs::add_directories),
        judge: Some(files::directories),
        ..BARE
    },
    // A tmpfs.
    StandIn { name: "disk", carry: Some(Inputs::set_disk_size), judge: Some(files::disk), ..BARE },
    // It has every address, and no port is taken. There is no API server to refuse a certificate.
    StandIn { name: "network", judge: Some(network::find), ..BARE },
    // It has no pods, and answers with the real one's version and driver.
    StandIn {
        name: "runtime",
        carry: Some(Inputs::add_sockets),
        checks: &["runtime", "cgroup-driver"],
        ..BARE
    },
    // They are read-only, so the trial ends where the kubelet would make its own.
    StandIn {
        name: "cgroups",
        judge: Some(cgroups::find),
        checks: &["cgroup-root", "cgroup-controllers", "cpuset", "reserved-cgroups"],
        ..BARE
    },
    // It is short and clean, and the root directory is shared.
    StandIn {
        name: "mount table",
        checks: &["cgroup-leak", "mount-table", "mount-propagation", "dead-mounts"],
        ..BARE
    },
    // They are as the kubelet wants them.
    StandIn { name: "sysctls", checks: &["sysctls"], ..BARE },
    StandIn { name: "kernel log", paths: &["/dev/kmsg"], checks: &["kmsg"], ..BARE },
    // The trial's uid has all of its instances and watches left.
    StandIn { name: "inotify", checks: &["inotify"], ..BARE },
];

impl StandIn {
    pub fn is_accounted_for(&self) -> bool {
        self.carry.is_some() || self.judge.is_some() || !self.checks.is_empty()
    }
}
