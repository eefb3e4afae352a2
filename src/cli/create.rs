//! `create`: the cgroup part of a container's entrypoint.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::arguments;
use crate::model::cgroups::{CGROUP_DIRECTORY, Hierarchies, Hierarchy, Layout};
use crate::model::mounts::{Mount, Tree};
use crate::model::path::BytePath;
use crate::observe::{self, mountinfo};
use crate::os::deadline::Deadline;
use crate::os::log;
use crate::repair::{Lock, cgroup, cgroup_tree};

const LOCK_PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
const ALIASED: [[&str; 2]; 2] = [["cpu", "cpuacct"], ["net_cls", "net_prio"]];

pub fn run(request: &arguments::Create) -> ExitCode {
    match create(request) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn create(request: &arguments::Create) -> Result<()> {
    let _lock =
        (!request.dry_run).then(|| Lock::acquire(Deadline::after(LOCK_PATIENCE))).transpose()?;
    let (table, _) = mountinfo::read(Deadline::NEVER);
    let (tree, (memberships, _)) = (Tree::new(&table.mounts), observe::memberships());
    let all = Hierarchies::new(&tree, Some(&memberships));
    // As for the kubelet, v2 stands alone; on hybrid the runtime uses `unified` as well.
    let is_used = |it: &&Hierarchy| match all.layout {
        Layout::V1 => !it.is_unified(),
        Layout::V2 => it.is_unified(),
        Layout::Hybrid => true,
        Layout::None => false,
    };
    let hierarchies: Vec<_> =
        all.all.iter().filter(is_used).filter(|it| tree.is_visible(it.canonical)).collect();
    if hierarchies.is_empty() {
        bail!(table.incomplete.clone().unwrap_or("no cgroup hierarchy is mounted".into()));
    }

    // Everything is judged before anything is changed.
    let mut creations = Vec::new();
    for argument in &request.cgroups {
        let name = cgroup_name(argument, &tree, &all)?;
        for hierarchy in &hierarchies {
            cgroup::permit(&tree, &hierarchy.mount.point, &name)?;
            creations.push((hierarchy, name.clone()));
        }
    }

    let steps = Steps { request };
    let top = tree.resolve(&BytePath::new(CGROUP_DIRECTORY)).map(|it| &tree[it]);
    let top = top.filter(|it| it.is("tmpfs") && it.is_in_standard_place());
    if request.remount_rw {
        // The kubelet needs them writable, whether or not anything is created now.
        hierarchies.iter().try_for_each(|it| steps.make_writable(it.mount))?;
    }
    for (hierarchy, name) in creations {
        let (directory, create) =
            (hierarchy.directory(&name), || cgroup::create(&tree, hierarchy.mount, &name));
        if !directory.as_path().is_dir() {
            steps.need_writable(hierarchy.mount)?;
            steps.take(format_args!("create {directory}"), create)?;
        } else if !request.dry_run && !cgroup_tree::is_read_only(hierarchy.mount) {
            // A bare mkdir leaves a cpuset without CPUs.
            create().with_context(|| directory.to_string())?;
        }
    }
    let Some(top) = top.filter(|_| request.aliases) else { return Ok(()) };
    for (hierarchy, alias) in missing_aliases(&hierarchies, top) {
        if request.remount_rw {
            steps.make_writable(top)?;
        }
        steps.need_writable(top)?;
        steps.take(format_args!("bind {hierarchy} on {alias}"), || {
            cgroup_tree::bind_alias(hierarchy, &alias)
        })?;
    }
    Ok(())
}

struct Steps<'a> {
    request: &'a arguments::Create,
}

impl Steps<'_> {
    fn take(&self, what: impl Display, step: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.request.dry_run {
            step().with_context(|| format!("cannot {what}"))?;
        }
        let status = if self.request.dry_run { "planned" } else { "done" };
        // An entrypoint without a standard output still needs its cgroups.
        let _ = writeln!(io::stdout(), "{status}: {what}");
        Ok(())
    }

    fn make_writable(&self, mount: &Mount) -> Result<()> {
        if !cgroup_tree::is_read_only(mount) {
            return Ok(());
        }
        self.take(format_args!("remount {} read-write", mount.point), || {
            cgroup_tree::remount_writable(mount)
        })
    }

    fn need_writable(&self, mount: &Mount) -> Result<()> {
        let is_writable = self.request.remount_rw || !cgroup_tree::is_read_only(mount);
        ensure!(is_writable, "{} is read-only; --remount-rw makes it writable", mount.point);
        Ok(())
    }
}

/// The cgroup that `argument` spells, as a name or as a directory, with every link followed.
fn cgroup_name(argument: &Path, tree: &Tree, hierarchies: &Hierarchies) -> Result<BytePath> {
    let shown = BytePath::from_path(argument);
    let real = argument.ancestors().filter(|it| it.is_absolute()).find_map(|existing| {
        let real = fs::canonicalize(existing).ok()?.join(argument.strip_prefix(existing).ok()?);
        Some(BytePath::cleaned(real.as_os_str().as_bytes()))
    });
    if let Some(real) = real {
        let in_hierarchy = |it: &Hierarchy| {
            Some(BytePath::cleaned(it.cgroup_at(tree, &real)?.below(&it.mount.root)?))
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

/// Each hierarchy's directory, with the other order of its two names where that leads nowhere yet.
fn missing_aliases<'a>(
    hierarchies: &[&Hierarchy<'a>],
    top: &Mount,
) -> Vec<(&'a BytePath, BytePath)> {
    let mut missing = Vec::new();
    for [one, other] in ALIASED {
        let Some(hierarchy) = hierarchies
            .iter()
            .find(|it| [one, other].iter().all(|name| it.subsystems.contains(name)))
        else {
            continue;
        };
        let aliases =
            [format!("{one},{other}"), format!("{other},{one}")].map(|name| top.point.join(name));
        let absent =
            aliases.into_iter().filter(|alias| !alias.as_path().join("cgroup.procs").exists());
        missing.extend(absent.map(|alias| (&hierarchy.mount.point, alias)));
    }
    missing
}
