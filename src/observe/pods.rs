//! The pods, by which findings name a culprit. No repair depends on them.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, Result, anyhow};

use super::kernel;
use super::need::Reading;
use crate::clients::cri;
use crate::facts::Fact;
use crate::model::cgroups::owner::Owner;
use crate::model::kubelet::Settings;
use crate::model::kubelet::pods::Container;
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::socket::Socket;
use crate::os::{files, progress, reach};

impl Reading<'_> {
    pub fn pods(&mut self) {
        self.live.pod_names = names(&logs_directory(self.settings)).unwrap_or_default();
        self.live.containers = containers(self.settings, self.deadline).into();
        for namespace in self.live.namespaces.known_mut().into_iter().flatten() {
            namespace.pod = namespace.name.pid.and_then(uid_of_process);
        }
    }
}

pub fn logs_directory(settings: &Fact<Settings>) -> BytePath {
    let stated = settings.known().and_then(|settings| settings.pod_logs_dir.clone());
    stated.unwrap_or_else(|| BytePath::new("/var/log/pods"))
}

/// The kubelet names a pod's log directory NAMESPACE_NAME_UID.
pub fn names(logs: &BytePath) -> io::Result<BTreeMap<String, String>> {
    let mut names = BTreeMap::new();
    for entry in files::if_exists(reach::read_dir(logs.as_path()))?.into_iter().flatten() {
        let directory = BytePath::from_path(entry?.file_name()).to_string();
        if let [namespace, name, uid] = directory.splitn(3, '_').collect::<Vec<_>>()[..] {
            names.insert(uid.into(), format!("{namespace}/{name}"));
        }
    }
    Ok(names)
}

pub fn containers(settings: &Fact<Settings>, run: Deadline) -> Result<Vec<Container>> {
    progress::set("asking the container runtime", 0);
    let deadline = run.for_wait(Wait::Listing);
    let socket = settings.known().and_then(|settings| settings.runtime_socket.as_ref());
    let socket = socket.context("the runtime's CRI socket is not known")?;
    cri::containers(|| Socket::connect(socket.as_path(), deadline)).map_err(|error| {
        let cause = if deadline.has_passed() { "time ran out".into() } else { error.to_string() };
        anyhow!("cannot ask the runtime at {socket}: {cause}")
    })
}

pub fn uid_of_process(pid: u32) -> Option<String> {
    let cgroups = kernel::cgroups_of(&pid.to_string()).ok()?;
    cgroups.iter().find_map(|(_, cgroup)| Owner::of_cgroup(cgroup)?.pod_uid())
}
