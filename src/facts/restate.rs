//! Judging a snapshot under other flags than those that it was taken with.

use super::{Fact, Node, Runtime};
use crate::model::kubelet::Settings;

impl Node {
    /// What was read for the old settings, and does not hold for the new, is forgotten.
    pub fn restate(&mut self, stated: Fact<Settings>) {
        let old = std::mem::replace(&mut self.settings, stated);
        let (old, Some(new), Some(live)) = (old.known(), self.settings.known(), &mut self.live)
        else {
            return;
        };
        // Without flags a snapshot has what the default root needs.
        if old.map_or("/", |settings| &settings.cgroup_root) != new.cgroup_root {
            (live.cgroups.strays_listed, live.cgroups.other_pod_roots) =
                (Fact::NotRead, Fact::NotRead);
        }
        if old.is_none_or(|settings| settings.root_dir != new.root_dir) {
            (live.real_root_dir, live.host.checkpoints) = (Fact::Known(None), Fact::NotRead);
        }
        if old.is_some_and(|settings| settings.runtime_socket != new.runtime_socket) {
            live.runtime = Runtime::default();
        }
        if let Some(launch) = &mut live.launch {
            launch.launcher = Some("command".into());
            launch.origins.command_line = vec!["the guard's arguments".into()];
            (launch.origins.configuration, launch.origins.runtime_endpoint) = (Vec::new(), None);
        }
    }
}
