//! Whether the kubelet's binary can be run, and is a kubelet.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use memchr::memmem;

use super::Site;
use crate::facts::Obstacle;
use crate::facts::start::{PathFault, UnusablePath};
use crate::facts::trial::Outcome;
use crate::model::path::BytePath;
use crate::observe::command::CommandLine;
use crate::observe::{launchers, paths, version};
use crate::os::process::Failed;

/// A Go program has the names of its packages in it, even when it is stripped.
const ANY_COMMAND: &str = "k8s.io/kubernetes/cmd/kube";
const KUBELET_COMMAND: &str = "k8s.io/kubernetes/cmd/kubelet";

pub fn find(site: &Site) -> Result<Vec<Obstacle>> {
    let Some(command) = site.kubelet.command.as_ref() else { return Ok(Vec::new()) };
    let Some(file) = file_to_judge(site, command) else { return Ok(Vec::new()) };
    let is_installed = command.what_if.binary.is_none();
    let fault = fault_of(site, &file, is_installed)
        .with_context(|| format!("cannot look at {}", BytePath::from_path(&file)))?;
    let path = match is_installed {
        true => site.lasting(&file, fault)?,
        false => fault.map(|fault| UnusablePath {
            path: BytePath::from_path(file),
            fault,
            may_be_prepared: false,
        }),
    };
    Ok(Vec::from_iter(path.map(|path| Obstacle::Binary { path, is_installed })))
}

/// After `--` an operator may state the flags of a kubelet that is elsewhere, as in a container.
fn file_to_judge(site: &Site, command: &CommandLine) -> Option<PathBuf> {
    let is_a_path = command.program.as_os_str().as_bytes().contains(&b'/');
    let is_only_stated = command.is_given && (!is_a_path || site.kubelet.is_version_stated);
    if command.what_if.binary.is_none() && (is_only_stated || !site.has_the_nodes_files()) {
        return None;
    }
    // A unit's launcher or wrapper is judged with the unit.
    if command.unit.is_some() && !launchers::is_named_kubelet(command) {
        return None;
    }
    match is_a_path {
        true => path::absolute(&command.program).ok(),
        false => Some(command.file().unwrap_or(Path::new("/usr/bin").join(&command.program))),
    }
}

fn fault_of(site: &Site, file: &Path, is_installed: bool) -> Result<Option<PathFault>> {
    let outcome = site.trial.map(|trial| &trial.outcome);
    let has_run = outcome == Some(&Outcome::Passed);
    Ok(match paths::as_a_program(file)? {
        // It may run under emulation.
        Some(PathFault::OtherArchitecture) if has_run => None,
        // A download is yet to be moved to its place.
        Some(PathFault::OnNoexecMount) if !is_installed => None,
        Some(fault) => Some(fault),
        None if !version::is_a_program(file) => (!is_installed).then_some(PathFault::NotAKubelet),
        // Only what a trial may run is asked, and only to explain why that did not pass.
        None if site.kubelet.candidate.known().is_none() => None,
        None => match outcome {
            Some(Outcome::Refused(_)) => {
                identify(file)?.is_another_command.then_some(PathFault::NotAKubelet)
            }
            Some(Outcome::Inconclusive(_)) => by_asking(site, file)?,
            _ => None,
        },
    })
}

/// A program that is no kubelet by its content may be a packed one, or a wrapper.
fn by_asking(site: &Site, file: &Path) -> Result<Option<PathFault>> {
    let Identity { is_a_kubelet, is_another_command } = identify(file)?;
    if is_another_command {
        return Ok(Some(PathFault::NotAKubelet));
    }
    // The kernel kills a process with SIGKILL for want of memory.
    let has_failed = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|Failed(status)| status.signal() != Some(libc::SIGKILL))
    };
    Ok(match version::ask_binary(file, site.reading.deadline) {
        Ok(None) if !is_a_kubelet => Some(PathFault::NotAKubelet),
        Err(error) if has_failed(&error) && is_a_kubelet => Some(PathFault::DoesNotRun),
        Err(error) if has_failed(&error) => Some(PathFault::NotAKubelet),
        _ => None,
    })
}

struct Identity {
    is_a_kubelet: bool,
    /// It is kubectl or kube-proxy, say. The latter even answers `--version` as a kubelet does.
    is_another_command: bool,
}

fn identify(file: &Path) -> Result<Identity> {
    let (mut is_a_command, mut is_a_kubelet) = (false, false);
    version::scan(file, |window| {
        is_a_command = is_a_command || memmem::find(window, ANY_COMMAND.as_bytes()).is_some();
        is_a_kubelet = is_a_kubelet || memmem::find(window, KUBELET_COMMAND.as_bytes()).is_some();
    })?;
    Ok(Identity { is_a_kubelet, is_another_command: is_a_command && !is_a_kubelet })
}
