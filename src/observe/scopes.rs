//! The kubelet's transient mount scopes, and whether anything still runs in them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use foldhash::HashSet;

use super::cgroupfs::{is_populated, subdirectories};
use super::kernel;
use super::need::Reading;
use crate::clients::systemd::{manager, systemctl};
use crate::facts::{Mode, Scope, Systemd};
use crate::model::cgroups::Hierarchies;
use crate::model::cgroups::owner::Owner;
use crate::model::mounts::Mount;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::files::is_gone;
use crate::os::progress;

/// New releases make it for their first transient unit.
const TRANSIENT_UNITS: &str = "/run/systemd/transient";
const FIRST_RELEASE_WITH_THAT_DIRECTORY: u32 = 230;
/// On cgroup v1 systemd learns that a scope is empty from a program that the kernel has to start.
const TIME_TO_NOTICE: Duration = Duration::from_secs(1);
const DESCRIPTIONS: &[&str] = &["Kubernetes transient mount for ", "Kubernetes systemd probe"];

impl Reading<'_> {
    pub fn scopes(&mut self) {
        if self.live.systemd.is_some() {
            self.live.systemd = Some(read(self));
        }
    }
}

fn read(reading: &Reading) -> Systemd {
    progress::set("listing scopes", 0);
    let (observer, deadline) = (reading.observer, reading.deadline_for_systemd());
    let release = observer.kubelet.loaded.as_ref().and_then(|unit| unit.release);
    let release = release.or_else(|| release_if_old(deadline));
    let scopes = match may_be_any(release) {
        true => list_settled(reading.hierarchies, deadline),
        false => Ok(Vec::new()),
    };
    Systemd {
        release,
        link_is_in_effect: observer.hook().mode == Mode::Repair
            && observer.kubelet.gets_link(observer.run),
        scopes_trouble: scopes.as_ref().err().map(|error| format!("{error:#}")),
        scopes: scopes.unwrap_or_default(),
    }
}

fn release_if_old(deadline: Deadline) -> Option<u32> {
    if Path::new(TRANSIENT_UNITS).is_dir() {
        return None;
    }
    manager::release(&systemctl::run(["--version"], deadline).ok()?)
}

/// Leaves out a scope that has only just ended, and that systemd is about to remove by itself.
fn list_settled(hierarchies: &Hierarchies, deadline: Deadline) -> Result<Vec<Scope>> {
    let has_ended = |scope: &Scope| !scope.populated && !scope.failed;
    let first = list(hierarchies, deadline)?;
    if !first.iter().any(has_ended) {
        return Ok(first);
    }
    sleep(TIME_TO_NOTICE.min(deadline.remaining() / 2));
    let ended: HashSet<_> =
        first.iter().filter(|scope| has_ended(scope)).map(|scope| &scope.unit).collect();
    let mut second = list(hierarchies, deadline)?;
    second.retain(|scope| !has_ended(scope) || ended.contains(&scope.unit));
    Ok(second)
}

pub fn list(hierarchies: &Hierarchies, deadline: Deadline) -> Result<Vec<Scope>> {
    // Outside systemd's PID namespace, a busy scope might look empty.
    if fs::read("/proc/1/comm").context("cannot read /proc/1/comm")? != b"systemd\n" {
        bail!("systemd's scopes cannot be judged from outside its PID namespace");
    }
    let tree = SystemdTree::of(hierarchies).context("systemd's cgroups cannot be seen")?;
    let arguments = ["list-units", "--type=scope", "--all", "--full", "--plain", "--no-legend"];
    let listing = systemctl::run(arguments, deadline).context("cannot list systemd's scopes")?;
    // The cgroups are read second: a scope that was active and is empty afterwards stays empty.
    let directories = tree.scopes().context("cannot read the scopes' cgroups")?;
    let scope = |line: &str| {
        let (unit, failed) = kubelets_scope(line)?;
        Some(Scope { unit: unit.to_owned(), failed, populated: directories.has_processes(unit) })
    };
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(scope).collect())
}

/// Spares a healthy node the call to systemctl.
fn may_be_any(release: Option<u32>) -> bool {
    let is_candidate = |name: &str| {
        name.ends_with(".scope")
            && !name.starts_with("session-")
            && name != "init.scope"
            && Owner::of_cgroup(name.as_bytes()).is_none()
    };
    match fs::read_dir(TRANSIENT_UNITS) {
        Ok(units) => {
            units.flatten().any(|entry| is_candidate(&entry.file_name().to_string_lossy()))
        }
        Err(error) => {
            !is_gone(&error)
                || release.is_none_or(|release| release < FIRST_RELEASE_WITH_THAT_DIRECTORY)
        }
    }
}

/// The name in a line of `list-units`, and whether it failed. Scopes with a job are in motion.
fn kubelets_scope(line: &str) -> Option<(&str, bool)> {
    let words: Vec<_> =
        line.split_whitespace().skip_while(|word| !word.ends_with(".scope")).collect();
    let [unit, _load, state @ ("active" | "failed"), _sub, description @ ..] = &words[..] else {
        return None;
    };
    let description = description.join(" ");
    DESCRIPTIONS
        .iter()
        .any(|start| description.starts_with(start))
        .then_some((unit, *state == "failed"))
}

/// systemd puts its units where it was started, which in a container may be far below the top.
fn directory_of_the_units(mount: &Mount, init: &BytePath) -> Option<BytePath> {
    let root = BytePath::cleaned(init.strip_suffix(b"/init.scope").unwrap_or(init));
    Some(mount.point.join(root.below(&mount.root)?))
}

/// The cgroups in which systemd tracks processes.
pub struct SystemdTree(PathBuf);

impl SystemdTree {
    pub fn of(hierarchies: &Hierarchies) -> Option<Self> {
        let hierarchy = hierarchies.of_systemd()?;
        let (_, init) = kernel::cgroups_of("1")
            .ok()?
            .into_iter()
            .find(|(name, _)| hierarchy.subsystems.contains(&&**name))?;
        let top = directory_of_the_units(hierarchy.mount, &init)?;
        top.as_path().join("system.slice").is_dir().then(|| Self(top.as_path().to_owned()))
    }

    /// A scope is always directly in a slice.
    pub fn scopes(&self) -> io::Result<ScopeDirectories> {
        let mut scopes = BTreeMap::new();
        let mut slices = vec![self.0.clone()];
        while let Some(slice) = slices.pop() {
            for child in subdirectories(&slice)? {
                let name = child.file_name().unwrap_or_default().to_string_lossy().into_owned();
                if name.ends_with(".slice") {
                    slices.push(child);
                } else if name.ends_with(".scope") {
                    // systemd puts `_` before names that could clash with the kernel's files.
                    scopes.insert(name.trim_start_matches('_').to_owned(), child);
                }
            }
        }
        Ok(ScopeDirectories(scopes))
    }
}

pub struct ScopeDirectories(BTreeMap<String, PathBuf>);

impl ScopeDirectories {
    /// A scope that cannot be read counts as having processes.
    pub fn has_processes(&self, unit: &str) -> bool {
        self.0
            .get(unit.trim_start_matches('_'))
            .is_some_and(|directory| is_populated(directory).unwrap_or(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_units_are_looked_for_beside_process_1() {
        for (shown, init, expected) in [
            ("/", "/init.scope", Some("/cg")),
            ("/", "/", Some("/cg")),
            (
                "/",
                "/system.slice/docker-1.scope/init.scope",
                Some("/cg/system.slice/docker-1.scope"),
            ),
            ("/docker/1", "/docker/1/init.scope", Some("/cg")),
            ("/..", "/init.scope", None),
        ] {
            let line = format!("1 0 0:1 {shown} /cg rw - cgroup2 x rw");
            let table = crate::model::mounts::saved::read(line.as_bytes()).unwrap();
            let found = directory_of_the_units(&table.mounts[0], &BytePath::new(init));
            assert_eq!(found, expected.map(BytePath::new), "{init}");
        }
    }

    #[test]
    fn only_the_kubelets_settled_scopes_are_listed() {
        let mount = "Kubernetes transient mount for /var/lib/kubelet/pods/a";
        for (line, expected) in [
            (format!("run-1.scope   loaded active running {mount}"), Some(("run-1.scope", false))),
            (format!("● a.scope loaded failed failed  {mount}"), Some(("a.scope", true))),
            (format!("a.scope loaded inactive dead start {mount}"), None),
            (format!("a.scope loaded active running stop {mount}"), None),
            ("session-1.scope loaded active running Session 1 of User root".into(), None),
        ] {
            assert_eq!(kubelets_scope(&line), expected, "{line}");
        }
    }
}
