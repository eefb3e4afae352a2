//! Observe: read the node into plain data. It writes nothing.

mod cgroupfs;
mod cgroups;
mod command;
mod config;
mod kernel;
pub mod mountinfo;
mod namespaces;
mod processes;
mod reading;
mod runtime;
pub mod scopes;
mod unit;
mod version;
pub mod volumes;

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use self::command::CommandLine;
pub use self::kernel::memberships;
use self::mountinfo::Watch;
use self::reading::{Reading, await_unit};
pub use self::unit::load as load_unit;
use crate::checks::policy::Policy;
use crate::checks::view::View;
use crate::clients::systemd::Patience;
use crate::clients::systemd::manager::{self, Loaded};
use crate::facts::{Cgroups, DeadMount, Known, Live, Node, Role, RunningKubelet, Runtime, Systemd};
use crate::model::kubelet::{Settings, Version};
use crate::model::mounts::{Index, MountTable, Tree};
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::progress;
use crate::os::state::{self, VersionMemo};

/// How to find the kubelet, and in what capacity the guard runs.
pub struct Request {
    /// What followed `--`.
    pub command: Vec<OsString>,
    pub unit: Option<String>,
    /// That unit, if systemd has been asked for it already.
    pub loaded: Option<Loaded>,
    pub version: Option<Version>,
    pub role: Role,
    /// The mode is `repair`, in which the link adds its names.
    pub link_is_enabled: bool,
    /// These take time, so they are looked at only for the checks that read them.
    pub wants_stacks: bool,
    pub wants_scopes: bool,
    pub wants_dead_mounts: bool,
}

/// A node of which only the mount table is known, and a kubelet configuration if one is named.
pub fn saved(table: MountTable, request: &Request) -> Node {
    let command = CommandLine::new(&request.command);
    Node {
        settings: config::settings(&command.arguments, Path::new("")),
        version: request.version.ok_or_else(|| "a saved table does not show it".into()),
        live: None,
        table,
    }
}

/// Reads the local node, as often as asked. What repairs cannot change is read once.
pub struct Observer<'a> {
    request: &'a Request,
    policy: &'a Policy,
    deadline: Deadline,
    command: Known<CommandLine>,
    settings: Known<Settings>,
    /// Absent until somebody needs it: asking starts the kubelet's binary.
    version: Option<Known<Version>>,
    /// What would spare the next run that question.
    pub memo: Option<VersionMemo>,
    runtime: Runtime,
    systemd_release: Option<u32>,
    /// Made while systemd was awaited. The first look takes it.
    early_reading: Option<Reading>,
    /// What the latest read of the table has left for systemd.
    patience: Patience,
}

impl<'a> Observer<'a> {
    pub fn new(request: &'a Request, policy: &'a Policy, deadline: Deadline) -> Self {
        progress::set("reading the kubelet's settings", 0);
        let named = request.unit.as_deref();
        let needs_unit = request.command.is_empty() && request.loaded.is_none();
        let (asked, early_reading) =
            if needs_unit { await_unit(named, deadline) } else { (None, None) };
        let loaded = request.loaded.as_ref().or(asked.as_ref());
        let command = match &request.command[..] {
            [] => unit::command_line(named, loaded),
            given => Ok(CommandLine::given(given)),
        };
        let settings = command.as_ref().map_err(String::clone).and_then(CommandLine::settings);
        let runtime = settings
            .as_ref()
            .map(|it| runtime::ask(it, request.version, deadline))
            .unwrap_or_default();
        Self {
            request,
            policy,
            deadline,
            command,
            settings,
            version: request.version.map(Ok),
            memo: None,
            systemd_release: loaded.and_then(|it| it.release),
            runtime,
            early_reading,
            patience: Patience::full(deadline),
        }
    }

    pub fn node(&mut self) -> (Node, Option<Watch>) {
        let live = Some(self.what_needs_no_table());
        let early = self.early_reading.take().and_then(Reading::unless_stale);
        let Reading { table, watch, patience } =
            early.unwrap_or_else(|| Reading::new(self.deadline));
        self.patience = patience;
        let version = self.version.clone().unwrap_or_else(|| Err("it was not asked for".into()));
        let mut node = Node { settings: self.settings.clone(), version, live, table };
        self.add_what_the_table_leads_to(&mut node);
        (node, watch)
    }

    fn what_needs_no_table(&self) -> Live {
        let (memberships, cgroup_names) = kernel::memberships();
        let root_dir = self.settings.as_ref().ok().map(|settings| settings.root_dir.as_path());
        Live {
            role: self.request.role,
            sandboxed: processes::is_sandboxed_by_systemd(),
            kernel: kernel::kernel(),
            memberships,
            cgroup_names,
            runtime: self.runtime.clone(),
            unfinished_stacks: state::unfinished_stacks(),
            real_root_dir: root_dir
                .and_then(|it| fs::canonicalize(it).ok())
                .map(BytePath::from_path),
            ..Live::default()
        }
    }

    /// Asks the kubelet for its version, unless that has been done. Returns whether `node` changed.
    pub fn learn_version(&mut self, node: &mut Node) -> bool {
        if self.version.is_some() {
            return false;
        }
        progress::set("asking the kubelet for its version", 0);
        let command = self.command.as_ref().map_err(|_| "no kubelet was found".to_owned());
        let binary = command.and_then(CommandLine::binary);
        let answer = binary.and_then(|binary| version::of(&binary, self.deadline));
        node.version = answer.map(|(version, memo)| {
            self.memo = memo;
            version
        });
        self.version = Some(node.version.clone());
        // The version can decide the driver, and so which cgroups matter.
        let offer = node.live.as_ref().and_then(|live| live.runtime.likely_offer());
        if offer.is_some() && offer != node.settings.as_ref().ok().map(|it| it.cgroup_driver) {
            let cgroups = self.cgroups(node, &Tree::new(&node.table.mounts));
            node.live.get_or_insert_default().cgroups = cgroups;
        }
        true
    }

    fn cgroups(&self, node: &Node, tree: &Tree) -> Cgroups {
        progress::set("reading cgroups", 0);
        cgroups::read(&View::new(node, tree, self.policy), tree, self.patience)
    }

    fn add_what_the_table_leads_to(&self, node: &mut Node) {
        let tree = Tree::new(&node.table.mounts);
        let view = View::new(node, &tree, self.policy);
        let is_stack = |&top: &Index| !view.stacks(&tree, top).is_empty();
        let stacks: Vec<_> =
            tree.tops().filter(|top| self.request.wants_stacks && is_stack(top)).collect();

        let systemd = manager::is_booted().then(|| self.systemd(&view));
        let running_kubelet = self.running_kubelet(&view);
        let foreign_mounts = namespaces::foreign_mounts(&tree, &stacks, self.deadline.share(0.8));
        let dead_mounts = self.dead_mounts(&view, &tree);
        let has_pods_in_slices =
            self.runtime.is_silent && cgroups::has_pods_in_slices(&view, &tree);

        let Some(live) = &mut node.live else { return };
        live.systemd = systemd;
        live.running_kubelet = running_kubelet;
        live.foreign_mounts = Some(foreign_mounts);
        live.dead_mounts = dead_mounts;
        live.runtime.has_pods_in_slices = has_pods_in_slices;
        live.pod_names = volumes::names_of_pods(&tree, &stacks);
        // Last, since which of them matter depends on the driver.
        let cgroups = self.cgroups(node, &tree);
        node.live.get_or_insert_default().cgroups = cgroups;
    }

    fn running_kubelet(&self, view: &View) -> Option<RunningKubelet> {
        view.hierarchies.all.iter().find(|it| it.mounts.len() > 1)?;
        processes::running_kubelet(self.command.as_ref().ok(), &view.hierarchies)
    }

    fn dead_mounts(&self, view: &View, tree: &Tree) -> Option<Vec<DeadMount>> {
        let named =
            &self.settings.as_ref().ok().filter(|_| self.request.wants_dead_mounts)?.root_dir;
        let root_dir = view.live().ok()?.real_root_dir.as_ref().unwrap_or(named);
        volumes::dead_mounts(tree, root_dir, self.deadline)
    }

    fn systemd(&self, view: &View) -> Systemd {
        if !self.request.wants_scopes {
            return Systemd::default();
        }
        progress::set("listing scopes", 0);
        // A unit shows whether it takes the link. A command that is given is about to get it.
        let gets_link = self.request.role == Role::PreStart && !self.request.command.is_empty()
            || self.command.as_ref().is_ok_and(|it| it.gets_link);
        let release = self.systemd_release.or_else(|| scopes::release_if_old(self.patience));
        let scopes = match scopes::may_be_any(release) {
            true => scopes::list(&view.hierarchies, self.patience),
            false => Ok(Vec::new()),
        };
        Systemd {
            release,
            link_is_in_effect: gets_link && self.request.link_is_enabled,
            scopes_trouble: scopes.as_ref().err().cloned(),
            scopes: scopes.unwrap_or_default(),
        }
    }
}
