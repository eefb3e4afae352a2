//! Judging a node under other flags than those that it was read with.

use super::{AfterReload, Fact, Host, Live, Node, Runtime};
use crate::model::kubelet::Settings;

impl Node {
    /// The node under the settings that a reload would bring, with the facts that hold for those too.
    pub fn after_reload(&self) -> Option<Self> {
        let live = self.live.as_ref()?;
        let AfterReload { settings, runtime } = live.after_reload.as_ref()?;
        let Host { sysctls, in_user_namespace, .. } = &live.host;
        let live = Live {
            run: live.run,
            kernel: live.kernel.clone(),
            memberships: live.memberships.clone(),
            cgroup_names: live.cgroup_names,
            cgroups: live.cgroups.clone(),
            runtime: Runtime {
                has_pods_in_slices: live.runtime.has_pods_in_slices.clone(),
                ..runtime.clone()
            },
            host: Host {
                sysctls: sysctls.clone(),
                in_user_namespace: in_user_namespace.clone(),
                ..Host::default()
            },
            launch: live.launch.clone(),
            unit: live.unit.clone(),
            systemd: live.systemd.clone(),
            ..Live::default()
        };
        Some(Self {
            name: self.name.clone(),
            settings: Fact::Known(settings.clone()),
            version: self.version.clone(),
            live: Some(live),
            table: self.table.clone(),
        })
    }

    /// What was read for the old settings, and does not hold for the new, is forgotten.
    pub fn restate(&mut self, stated: Fact<Settings>) {
        let old = std::mem::replace(&mut self.settings, stated);
        let (old, Some(new), Some(live)) = (old.known(), self.settings.known(), &mut self.live)
        else {
            return;
        };
        live.after_reload = None;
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
