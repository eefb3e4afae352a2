//! Observe: read the node into plain data. It writes nothing.

mod candidates;
mod cgroupfs;
mod cgroups;
mod checkpoints;
mod command;
mod config;
pub mod container;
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
mod obstacles;
mod pods;
pub mod probe;
mod processes;
mod runtime;
pub mod scopes;
mod sockets;
mod teardown;
mod trial;
mod unit;
mod users;
mod version;
mod volumes;

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

pub use self::kernel::memberships;
use self::kubelet::Kubelet;
pub use self::kubelet::KubeletSource;
pub use self::launchers::WhatIf;
use self::mountinfo::Watch;
use self::namespaces::OpenNamespaces;
pub use self::trial::Schedule;
pub use self::unit::load as load_unit;
use crate::clients::systemd::{manager, reply_deadline_after_read};
use crate::facts::trial::{Outcome, Trial};
use crate::facts::{Fact, Hook, Live, Mode, Need, Node, RunKind, RunningKubelet, Runtime, Systemd};
use crate::model::cgroups::Hierarchies;
use crate::model::kubelet::settings::node_name;
use crate::model::kubelet::{Settings, Version};
use crate::model::mounts::{MountTable, Tree};
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::state::{self, VersionMemo};
use crate::os::{files, namespace, progress};

const MOST_MOUNTS_FOR_A_TRIAL: usize = 20_000;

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
    deadline: Deadline,
    kubelet: Kubelet,
    version: Fact<Version>,
    /// What would spare the next run the question for the version.
    pub memo: Option<VersionMemo>,
    runtime: Runtime,
    trial: Fact<Trial>,
    /// Read while systemd was awaited, or for a trial. The next observation takes it if it is current.
    early_table: Option<(MountTable, Option<Watch>)>,
    /// Why the guard's mount table is not the kubelet's.
    astray: Option<String>,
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
        let mut astray = None;
        if let Some(pin) = &kubelet.launch.mount_namespace {
            early_table = None;
            let joined = namespace::join(pin.as_path());
            astray = joined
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
            deadline,
            kubelet,
            version: source.version.map_or(Fact::NotRead, Fact::Known),
            memo: None,
            runtime: runtime.unwrap_or_default(),
            trial: Fact::NotRead,
            early_table,
            astray,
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
        table.incomplete = self.astray.clone().or(table.incomplete);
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

    /// Adds the facts of `needs` that `observation` lacks. Returns whether it lacked any.
    pub fn read(&self, observation: &mut Observation, mut needs: BTreeSet<Need>) -> bool {
        let Observation { node, read, open, read_time, .. } = observation;
        needs.retain(|need| read.insert(need.clone()));
        let Some(live) = node.live.as_mut().filter(|_| !needs.is_empty()) else { return false };
        let tree = Tree::new(&node.table.mounts);
        let hierarchies = Hierarchies::new(&tree, live.memberships.known());
        let reply_by = || reply_deadline_after_read(self.deadline, *read_time);
        for need in needs {
            log::debug!("reading {need}");
            progress::set("reading cgroups", 0);
            let mut cgroups = cgroups::Reader::new(&tree, &hierarchies, &mut live.cgroups);
            match need {
                Need::PodsInSlices(root) => {
                    live.runtime.has_pods_in_slices = cgroups.has_pods_in_slices(&root).into()
                }
                Need::Cgroup(cgroup) => cgroups.read_with_ancestors(&cgroup),
                Need::MountedCgroups => cgroups.read_mounted(),
                Need::Strays(pods) => cgroups.read_strays(&pods),
                Need::OtherPodRoots(own) => {
                    live.cgroups.other_pod_roots = cgroups.other_pod_roots(&own).into()
                }
                Need::RootsWithSlices => {
                    live.cgroups.roots_with_slices = cgroups.roots_with_slices().into()
                }
                Need::PodSlice(unit) => {
                    live.cgroups.pod_slice_is_active = manager::is_active(&unit, reply_by()).into()
                }
                Need::RealtimeProcesses => {
                    live.cgroups.realtime_processes = processes::realtime().into();
                    live.cgroups.realtime_groups = kernel::has_realtime_groups();
                }
                Need::Scopes => {
                    live.systemd =
                        live.systemd.take().map(|_| self.scopes(&hierarchies, reply_by()))
                }
                Need::DeadMounts(directory) => {
                    live.dead_mounts =
                        volumes::dead_mounts(&tree, &directory, self.deadline).into();
                    live.has_probed_all_nfs = true;
                }
                Need::Inotify { tries_a_watch } => {
                    live.host.inotify = inotify::shortage(tries_a_watch).into()
                }
                Need::Swap => live.host.swap_areas = host::swap_areas().into(),
                Need::Sysctls => live.host.sysctls = host::sysctls().into(),
                Need::Kmsg => live.host.kmsg_error = Fact::Known(host::kmsg_error()),
                Need::UserNamespace => {
                    live.host.in_user_namespace = host::in_user_namespace().into()
                }
                Need::OldCri => {
                    live.runtime.serves_v1alpha2 =
                        runtime::serves_v1alpha2(&node.settings, self.deadline)
                }
                Need::Checkpoints(directory) => {
                    live.host.checkpoints =
                        Fact::Known(checkpoints::read(&directory, self.kubelet.command.as_ref()))
                }
                Need::Obstacles => {
                    if let Some(settings) = self.settings() {
                        live.host.obstacles = obstacles::find(&self.kubelet, settings).into()
                    }
                }
                Need::Teardowns(directory, pods) => {
                    let search = teardown::Search {
                        tree: &tree,
                        hierarchies: &hierarchies,
                        root_dir: &directory,
                        pods: pods.as_ref(),
                        deadline: self.deadline,
                    };
                    live.teardowns = search.run(&self.kubelet).into()
                }
                Need::Holders(mounts) => live.holders = holders::of(&mounts),
                Need::Failure => {
                    let of_unit = |unit| {
                        failure::of_unit(unit, self.kubelet.candidate.known(), self.deadline)
                    };
                    live.failure =
                        Fact::Known(live.unit.known().and_then(Option::as_ref).and_then(of_unit))
                }
                Need::Hardware => live.host.hardware = checkpoints::hardware().into(),
                Need::PodProcesses => {
                    live.host.has_pod_processes = cgroups.has_pod_processes().into();
                    // The number only names an obstacle, so an error is no matter.
                    live.host.pod_process = processes::first_in_a_pod().unwrap_or_default();
                }
                Need::Pods => {
                    live.pod_names = pods::names();
                    live.containers = pods::containers(&node.settings, self.deadline).into();
                    for namespace in live.namespaces.known_mut().into_iter().flatten() {
                        namespace.pod = namespace.name.pid.and_then(pods::uid_of_process);
                    }
                }
                Need::UsersStacks => {
                    live.users_stacks =
                        users::stacks(&live.unfinished.collapsed, self.deadline).into()
                }
                Need::RunningKubelet => live.running_kubelet = self.running_kubelet(),
                Need::Namespaces => {
                    live.namespaces = match (&mut *open, &node.table.incomplete) {
                        (_, Some(why)) => Fact::Failed(why.clone()),
                        (Some(open), None) => {
                            open.read_new(&[&node.table], self.deadline.for_work()).into()
                        }
                        (None, None) => Fact::Failed("the root directory cannot be opened".into()),
                    };
                }
            }
        }
        true
    }

    /// Whether this run is one that tries the kubelet. A healthy start never waits for that.
    pub fn is_to_try_the_kubelet(&self) -> bool {
        match &self.kubelet.loaded {
            _ if self.trial != Fact::NotRead => false,
            Some(loaded) if loaded.waits_for_the_guard() => loaded.unit.is_retrying(),
            _ => !self.run.is_hook(),
        }
    }

    /// Later observations have the outcome too.
    pub fn try_the_kubelet(&mut self, source: &KubeletSource, node: &mut Node) {
        let trial = self.trial_of(source, node).unwrap_or_else(|error| {
            let why = format!("{error:#}");
            // A question that gets no answer must not pass for a yes.
            let is_asked = source.what_if.is_asked()
                || source.version.is_some_and(Version::is_newer_than_known);
            Trial::from(if is_asked { Outcome::Inconclusive(why) } else { Outcome::NotTried(why) })
        });
        self.trial = Fact::Known(trial);
        node.live.iter_mut().for_each(|live| live.trial = self.trial.clone());
    }

    fn trial_of(&self, source: &KubeletSource, node: &Node) -> Result<Trial> {
        ensure!(!node.is_a_foreign_container(), "the guard runs in another container");
        let candidate = self.kubelet.candidate.get().map_err(|why| anyhow!("{why}"))?;
        ensure!(rustix::process::geteuid().is_root(), "that takes root");
        ensure!(!self.has_yet_to_join(), "the node has yet to join a cluster");
        // A sandbox begins as a copy of the mount table.
        ensure!(
            node.table.incomplete.is_none() && node.table.mounts.len() <= MOST_MOUNTS_FOR_A_TRIAL,
            "the mount table is too large, or could not be read"
        );
        if let Some(stated) = source.version {
            let real = version::first_of(&self.kubelet.version_sources, self.deadline);
            if real.map_or(stated.is_newer_than_known(), |real| !real.version.has_minor_of(stated))
            {
                let why =
                    format!("the node's kubelet is not {stated}; name one with --kubelet-binary");
                return Ok(Outcome::Inconclusive(why).into());
            }
        }
        let try_now = || {
            candidate.run(
                &runtime::answers(self.settings(), &self.runtime, self.deadline),
                self.deadline,
            )
        };
        let trial = source.schedule.trial(
            candidate,
            self.kubelet.unit.known().and_then(Option::as_ref),
            try_now,
        )?;
        match trial.outcome {
            Outcome::NotTried(why) if source.what_if.is_asked() => Err(anyhow!(why)),
            _ => Ok(trial),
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
        let real = files::if_exists(fs::canonicalize(settings.root_dir.as_path()));
        real.map(|path| path.map(BytePath::from_path)).into()
    }

    fn scopes(&self, hierarchies: &Hierarchies, deadline: Deadline) -> Systemd {
        progress::set("listing scopes", 0);
        let release = self.kubelet.loaded.as_ref().and_then(|unit| unit.release);
        let release = release.or_else(|| scopes::release_if_old(deadline));
        let scopes = match scopes::may_be_any(release) {
            true => scopes::list_settled(hierarchies, deadline),
            false => Ok(Vec::new()),
        };
        Systemd {
            release,
            link_is_in_effect: self.hook().mode == Mode::Repair && self.kubelet.gets_link(self.run),
            scopes_trouble: scopes.as_ref().err().map(|error| format!("{error:#}")),
            scopes: scopes.unwrap_or_default(),
        }
    }
}

/// The rest of the run needs little time, and can go on without the table's end.
fn read_own_table(run: Deadline) -> (MountTable, Option<Watch>) {
    mountinfo::read_own(run.for_work())
}
