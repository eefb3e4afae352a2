//! Observe: read the node into plain data. It writes nothing.

mod age;
mod awaited;
mod boot;
mod candidates;
mod cgroupfs;
mod cgroups;
mod checkpoints;
mod command;
mod config;
pub mod container;
mod credentials;
mod eviction;
mod failure;
mod holders;
mod hook;
mod host;
mod inotify;
mod kernel;
mod kubelet;
mod kubelets;
mod launchers;
pub mod mountinfo;
pub mod namespaces;
mod need;
mod obstacles;
mod options;
mod paths;
mod pods;
mod preparations;
mod presence;
mod processes;
mod runtime;
pub mod scopes;
mod sockets;
mod teardown;
mod trial;
mod unit;
mod unit_files;
mod unit_start;
mod users;
mod version;
mod volumes;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use self::awaited::is_awaited_by_a_unit;
pub use self::kernel::memberships;
use self::kubelet::Kubelet;
pub use self::kubelet::KubeletSource;
pub use self::launchers::WhatIf;
use self::mountinfo::Watch;
use self::namespaces::OpenNamespaces;
pub use self::trial::{STAND_INS, Schedule};
pub use self::unit::load as load_unit;
use crate::clients::systemd::manager;
use crate::facts::trial::Trial;
use crate::facts::{Fact, Hook, Live, Mode, Need, Node, RunKind, RunningKubelet, Runtime, Systemd};
use crate::model::kubelet::settings::node_name;
use crate::model::kubelet::{Settings, Version};
use crate::model::mounts::MountTable;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::state::{self, VersionMemo};
use crate::os::{files, namespace, progress, reach};

/// A node of which only the mount table is known, and a kubelet configuration if one is named.
pub fn saved(table: MountTable, source: &KubeletSource) -> Node {
    Node {
        name: None,
        settings: source.stated_settings(),
        version: source.version.ok_or("a saved table does not show it").into(),
        live: None,
        table,
    }
}

/// The node as it was at one time.
pub struct Observation {
    pub node: Node,
    pub began: Instant,
    /// The needs that have been met.
    pub read: BTreeSet<Need>,
    /// None if the guard's own mount table could not be opened.
    pub open: Option<OpenNamespaces>,
    /// How long that table took to read.
    pub read_time: Duration,
    /// The deadline came before the end of that table.
    pub was_cut_short: bool,
}

/// Reads the local node, as often as asked. What repairs cannot change is read once.
pub struct Observer {
    run: RunKind,
    /// The mode in which the settings have the hook run.
    hook_mode: Mode,
    schedule: Schedule,
    deadline: Deadline,
    kubelet: Kubelet,
    version: Fact<Version>,
    /// The version to cache.
    pub memo: Option<VersionMemo>,
    runtime: Runtime,
    trial: Fact<Trial>,
    /// Read while systemd was awaited, or for a trial. The next observation takes it if it is current.
    early_table: Option<(MountTable, Option<Watch>)>,
    /// Why the guard's mount table is not the kubelet's.
    namespace_error: Option<String>,
    is_from_a_pod: bool,
    keeps_namespaces_open: bool,
}

impl Observer {
    pub fn new(source: &KubeletSource, run: RunKind, hook_mode: Mode, deadline: Deadline) -> Self {
        let mut early_table = None;
        let mut kubelet = Kubelet::find(source, deadline, || {
            let (_, watch) = early_table.insert(read_own_table(deadline));
            watch.as_ref().map(Watch::read_time).unwrap_or_default()
        });
        kubelet.launch.origins.version = source.version.map(|_| "--kubelet-version".into());
        let mut namespace_error = None;
        if let Some(pin) = &kubelet.launch.mount_namespace {
            early_table = None;
            let joined = namespace::join(pin.as_path());
            namespace_error = joined
                .err()
                .map(|error| format!("cannot enter the kubelet's mount namespace {pin}: {error}"));
        }
        let runtime = kubelet
            .settings
            .known()
            .map(|settings| runtime::ask(settings, source.version, deadline));
        Self {
            run,
            hook_mode,
            schedule: source.schedule,
            deadline,
            kubelet,
            version: source.version.map_or(Fact::NotRead, Fact::Known),
            memo: None,
            runtime: runtime.unwrap_or_default(),
            trial: Fact::NotRead,
            early_table,
            namespace_error,
            is_from_a_pod: source.is_from_a_pod,
            keeps_namespaces_open: false,
        }
    }

    pub fn settings(&self) -> Option<&Settings> {
        self.kubelet.settings.known()
    }

    fn node_name(&self) -> Option<String> {
        let stated = self.settings().and_then(|settings| settings.hostname_override.clone());
        stated.or_else(|| node_name(rustix::system::uname().nodename().to_str().ok()?))
    }

    /// A repair looks at the other mount namespaces again before each unmount.
    pub fn keep_namespaces_open(&mut self) {
        self.keeps_namespaces_open = true;
    }

    /// On a deep stack a second read of the mount table would take minutes.
    pub fn keep_table_of(&mut self, Observation { node, open, .. }: Observation) {
        let own = open.and_then(|open| open.all.into_iter().next()?);
        self.early_table = own
            .filter(|_| node.table.incomplete.is_none())
            .map(|own| (node.table, Some(own.watch)));
    }

    /// A systemd that was too busy with a stack to give the unit's state may answer once that is gone.
    pub fn ask_again_for_unit(&mut self) {
        self.kubelet.ask_again_for_unit(self.deadline);
    }

    /// Reads as much of the mount table as `deadline` allows, and the facts that take no time.
    pub fn observe(&mut self, deadline: Deadline) -> Observation {
        let began = Instant::now();
        let (memberships, cgroup_names) = kernel::memberships(self.is_from_a_pod);
        let mut live = Live {
            run: self.run,
            hook: self.hook(),
            is_first_try: self.run.is_hook()
                && self.kubelet.loaded.as_ref().is_some_and(|loaded| {
                    loaded.waits_for_the_guard() && loaded.unit.restarts == Some(0)
                }),
            sandboxed: processes::is_sandboxed_by_systemd().into(),
            has_own_mount_namespace: processes::shares_namespace(1, "mnt") == Some(false),
            launch: Some(self.kubelet.launch.clone()),
            trial: self.trial.clone(),
            has_yet_to_join: self.has_yet_to_join(),
            unit: self.kubelet.unit.clone(),
            kernel: kernel::kernel(),
            memberships,
            cgroup_names,
            runtime: self.runtime.clone(),
            systemd: manager::is_booted().then(Systemd::default),
            real_root_dir: self.real_root_dir(),
            unfinished: state::UNFINISHED.load(),
            has_stack_in_a_container: state::STACK_IN_A_CONTAINER.load(),
            ..Live::default()
        };
        let is_current = |(_, watch): &mut (_, Option<Watch>)| {
            watch.as_mut().is_some_and(|watch| !watch.is_stale())
        };
        let early =
            self.early_table.take().and_then(|mut early| is_current(&mut early).then_some(early));
        let (mut table, watch) = early.unwrap_or_else(|| read_own_table(deadline));
        table.incomplete = self.namespace_error.clone().or(table.incomplete);
        live.in_foreign_container = container::is_foreign(&self.kubelet, self.run, &table);
        if live.in_foreign_container {
            table.incomplete = Some("this is the mount table of a container".into());
        }
        let (settings, version) = (self.kubelet.settings.clone(), self.version.clone());
        Observation {
            node: Node { name: self.node_name(), settings, version, live: Some(live), table },
            began,
            read: BTreeSet::new(),
            read_time: watch.as_ref().map(Watch::read_time).unwrap_or_default(),
            was_cut_short: watch.as_ref().is_some_and(Watch::was_cut_short),
            open: watch
                .and_then(|watch| OpenNamespaces::new(watch, self.keeps_namespaces_open).ok()),
        }
    }

    fn has_yet_to_join(&self) -> bool {
        self.settings().is_none()
            && self.kubelet.candidate.known().is_some_and(|candidate| candidate.has_yet_to_join())
    }

    pub fn has_asked_for_version(&self) -> bool {
        self.version != Fact::NotRead
    }

    pub fn learn_version(&mut self, node: &mut Node) {
        progress::set("asking the kubelet for its version", 0);
        let answer = version::first_of(&self.kubelet.version_sources, self.deadline);
        if let Ok(answer) = &answer {
            (self.memo, self.kubelet.launch.origins.version) =
                (answer.memo.clone(), Some(answer.origin.clone()));
        }
        self.version = answer.map(|answer| answer.version).into();
        node.version = self.version.clone();
        node.live.iter_mut().for_each(|live| live.launch = Some(self.kubelet.launch.clone()));
    }

    pub fn running_kubelet(&self) -> Fact<Option<RunningKubelet>> {
        let running = kubelets::running(&self.kubelet);
        if let Ok(Some(kubelet)) = &running {
            log::debug!("a kubelet runs as process {}", kubelet.pid);
        }
        running.into()
    }

    fn hook(&self) -> Hook {
        match &self.kubelet.loaded {
            _ if self.run.is_hook() => Hook { is_loaded: Some(true), mode: self.hook_mode },
            Some(unit) => hook::of_unit(unit, self.hook_mode),
            None => Hook { is_loaded: None, mode: self.hook_mode },
        }
    }

    fn real_root_dir(&self) -> Fact<Option<BytePath>> {
        let Some(settings) = self.kubelet.settings.known() else { return Fact::NotRead };
        let real = files::if_exists(reach::canonicalize(settings.root_dir.as_path()));
        real.map(|path| path.map(BytePath::from_path)).into()
    }
}

/// The rest of the run needs little time, and can go on without the table's end.
fn read_own_table(run: Deadline) -> (MountTable, Option<Watch>) {
    mountinfo::read_own(run.for_work())
}
