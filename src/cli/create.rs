//! `create`: the cgroup part of a container's entrypoint.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::cli::arguments;
use crate::facts::{Fact, Hook, Node};
use crate::model::cgroups::{CGROUP_DIRECTORY, Hierarchies, Hierarchy, Layout};
use crate::model::mounts::{Mount, Tree};
use crate::model::path::BytePath;
use crate::observe::{self, mountinfo};
use crate::os::deadline::Deadline;
use crate::plan::{Action, ActiveKubelet, Circumstances, Step};
use crate::repair::cgroup_tree::is_read_only;
use crate::repair::{Executor, Lock, cgroup};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const ALIASED: [[&str; 2]; 2] = [["cpu", "cpuacct"], ["net_cls", "net_prio"]];

pub fn run(request: &arguments::Create) -> ExitCode {
    match create(request) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn create(request: &arguments::Create) -> Result<()> {
    let _lock =
        (!request.dry_run).then(|| Lock::acquire(Deadline::after(LOCK_TIMEOUT))).transpose()?;
    let (table, _) = mountinfo::read_own(Deadline::NEVER);
    let node =
        Node { name: None, settings: Fact::NotRead, version: Fact::NotRead, live: None, table };
    let circumstances = Circumstances {
        node: &node,
        deadline: Deadline::NEVER,
        find_kubelet: &|| Some(ActiveKubelet { pid: None, hook: Hook::default() }),
    };
    let mut executor = Executor { circumstances, mounts: None };
    for step in plan(request, &node)? {
        // The step runs even if the cgroup exists: a bare mkdir leaves a cpuset without CPUs.
        let exists =
            step.op() == "mkdir" && step.path().is_some_and(|path| path.as_path().is_dir());
        let mut action = Action::planned(step);
        if !request.dry_run {
            executor.carry_out(&mut [&mut action]);
        }
        if let Some(reason) = action.status.reason() {
            bail!("cannot {}: {reason}", action.step);
        } else if !exists {
            // An entrypoint without a standard output still needs its cgroups.
            let _ = writeln!(io::stdout(), "{}: {}", action.status.name(), action.step);
        }
    }
    Ok(())
}

/// Everything is judged before anything is changed.
fn plan(request: &arguments::Create, Node { table, .. }: &Node) -> Result<Vec<Step>> {
    let (tree, (memberships, _)) = (Tree::new(&table.mounts), observe::memberships(false));
    let all = Hierarchies::new(&tree, memberships.known());
    // As for the kubelet, v2 stands alone; on hybrid the runtime uses `unified` as well.
    let is_used = |hierarchy: &&Hierarchy| match all.layout {
        Layout::V1 => !hierarchy.is_unified(),
        Layout::V2 => hierarchy.is_unified(),
        Layout::Hybrid => true,
        Layout::None => false,
    };
    let hierarchies: Vec<_> = all
        .all
        .iter()
        .filter(is_used)
        .filter(|hierarchy| tree.is_visible(hierarchy.canonical))
        .collect();
    if hierarchies.is_empty() {
        bail!(table.incomplete.clone().unwrap_or("no cgroup hierarchy is mounted".into()));
    }

    let remount = |mount: &Mount| {
        (request.remount_rw && is_read_only(mount)).then(|| Step::remount_writable(mount.clone()))
    };
    let confirm_writable = |mount: &Mount| {
        ensure!(
            request.remount_rw || !is_read_only(mount),
            "{} is read-only; --remount-rw makes it writable",
            mount.point
        );
        Ok(())
    };
    // The kubelet needs them writable, whether or not anything is created now.
    let mut steps: Vec<_> =
        hierarchies.iter().filter_map(|hierarchy| remount(hierarchy.mount)).collect();
    for argument in &request.cgroups {
        let cgroup = cgroup_name(argument, &tree, &all)?;
        for hierarchy in &hierarchies {
            cgroup::permit(&tree, &hierarchy.mount.point, &cgroup)?;
            match confirm_writable(hierarchy.mount) {
                Ok(()) => {
                    steps.push(Step::create_cgroup(hierarchy.mount.point.clone(), cgroup.clone()))
                }
                Err(_) if hierarchy.directory(&cgroup).as_path().is_dir() => {}
                Err(error) => return Err(error),
            }
        }
    }
    let top = tree.resolve(&BytePath::new(CGROUP_DIRECTORY)).map(|mount| &tree[mount]);
    if let Some(top) =
        top.filter(|mount| request.aliases && mount.is("tmpfs") && mount.is_in_standard_place())
    {
        let aliases = missing_aliases(&hierarchies, top);
        if !aliases.is_empty() {
            confirm_writable(top)?;
            steps.extend(remount(top).into_iter().chain(aliases));
        }
    }
    Ok(steps)
}

/// The cgroup that `argument` spells, as a name or as a directory, with every link followed.
fn cgroup_name(argument: &Path, tree: &Tree, hierarchies: &Hierarchies) -> Result<BytePath> {
    let shown = BytePath::from_path(argument);
    let real = argument.ancestors().filter(|path| path.is_absolute()).find_map(|existing| {
        let real = fs::canonicalize(existing).ok()?.join(argument.strip_prefix(existing).ok()?);
        Some(BytePath::cleaned(real.as_os_str().as_bytes()))
    });
    if let Some(real) = real {
        let in_hierarchy = |hierarchy: &Hierarchy| {
            Some(BytePath::cleaned(hierarchy.cgroup_at(tree, &real)?.below(&hierarchy.mount.root)?))
        };
        if let Some(name) = hierarchies.all.iter().find_map(in_hierarchy) {
            return Ok(name);
        }
        // On v1 this is the spelling of a script that was written for v2.
        if let Some(name) = real.below(CGROUP_DIRECTORY.as_bytes()) {
            return Ok(BytePath::cleaned(name));
        }
    }
    let depth = |depth: usize, name: &[u8]| match name {
        b".." => depth.checked_sub(1),
        b"." => Some(depth),
        _ => Some(depth + 1),
    };
    let is_inside =
        crate::model::path::components(&shown).try_fold(0, depth).is_some_and(|depth| depth > 0);
    ensure!(is_inside, "{shown} names no cgroup inside the hierarchies");
    Ok(BytePath::cleaned(&*shown))
}

/// Adds aliases such as cpuacct,cpu for cpu,cpuacct, where they are missing.
fn missing_aliases(hierarchies: &[&Hierarchy], top: &Mount) -> Vec<Step> {
    let mut missing = Vec::new();
    for [one, other] in ALIASED {
        let Some(hierarchy) = hierarchies
            .iter()
            .find(|hierarchy| [one, other].iter().all(|name| hierarchy.subsystems.contains(name)))
        else {
            continue;
        };
        let aliases =
            [format!("{one},{other}"), format!("{other},{one}")].map(|name| top.point.join(name));
        let absent =
            aliases.into_iter().filter(|alias| !alias.as_path().join("cgroup.procs").exists());
        missing.extend(absent.map(|alias| Step::bind_alias(hierarchy.mount.point.clone(), alias)));
    }
    missing
}
