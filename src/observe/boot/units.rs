//! The units that the kubelet needs and the boot does not start, and the mounts at which it stops.

use std::path::Path;

use super::Boot;
use super::ask_systemd::FSTAB;
use super::programs::text_of;
use crate::clients::systemd::manager;
use crate::facts::boot::{MissingDevice, Unstarted, WhyUnstarted};
use crate::model::boot::files::fstab_line;
use crate::model::boot::transaction::Unit;
use crate::model::mounts::Tree;
use crate::model::path::{BytePath, contains};
use crate::model::systemd::unit::LoadFault;
use crate::observe::{Observer, processes, unit, unit_files};
use crate::os::deadline::Wait;
use crate::os::reach;
use crate::os::socket::Socket;

/// For a runtime that does not run: a part of its socket's path, and its unit.
const USUAL_UNITS: [(&str, &str); 4] = [
    ("cri-dockerd", "cri-docker.service"),
    ("docker.sock", "docker.service"),
    ("crio", "crio.service"),
    ("containerd", "containerd.service"),
];

pub struct Runtime {
    pub unit: String,
    pub pid: Option<u32>,
}

/// None if the launcher has its own, or the unit cannot be told.
pub fn of_the_runtime(observer: &Observer) -> Option<Runtime> {
    let settings = observer.settings().filter(|_| !observer.kubelet.launch.has_own_runtime)?;
    let deadline = observer.deadline.for_wait(Wait::Reply);
    let by_docker =
        settings.docker_socket.as_ref().filter(|_| observer.runtime.docker_driver.is_some());
    let socket = by_docker
        .filter(|_| observer.runtime.driver.is_none())
        .or(settings.runtime_socket.as_ref())?;
    // A connection must not be what starts a runtime.
    let peer = (!observer.runtime.is_silent)
        .then(|| Socket::connect(socket.as_path(), deadline).and_then(|socket| socket.peer_pid()));
    let peer = peer.and_then(|pid| u32::try_from(pid.ok()?).ok());
    let of_peer = peer.and_then(|pid| {
        Some(Runtime { unit: unit::service_of(&pid.to_string())?, pid: Some(pid) })
    });
    of_peer.or_else(|| {
        let real = BytePath::from_path(reach::route(socket.as_path()).end);
        let (_, name) = USUAL_UNITS
            .iter()
            .find(|(part, name)| contains(&real, part) && unit::is_installed(name))?;
        let pid = manager::load(name, deadline).map(|loaded| loaded.unit.main_pid);
        let pid = pid.filter(|&pid| matches!(processes::task_of(pid), Ok(Some(_))));
        Some(Runtime { unit: (*name).into(), pid })
    })
}

/// `needed` has the kubelet's unit first, which may start the others.
pub fn unstarted(boot: &Boot, needed: &[&str]) -> Vec<Unstarted> {
    let judge = |(position, &name): (usize, &&str)| {
        let why =
            why_unstarted(boot, name, &needed[..position]).filter(|_| !boot.is_provisioned)?;
        Some(Unstarted { unit: name.into(), why })
    };
    needed.iter().enumerate().filter_map(judge).collect()
}

fn why_unstarted(boot: &Boot, name: &str, started_anyway: &[&str]) -> Option<WhyUnstarted> {
    let transaction = boot.transaction;
    let Some((name, _)) = transaction.get(name) else { return Some(WhyUnstarted::Unknown) };
    let is_in_run = |unit: &str| {
        ["system", "transient"]
            .iter()
            .any(|kind| Path::new("/run/systemd").join(kind).join(unit).exists())
    };
    let faults = transaction
        .required_by(name)
        .into_iter()
        .filter_map(|unit| Some((unit, transaction.get(unit)?.1.fault()?)));
    if let Some((unit, fault)) = faults.min_by_key(|(unit, _)| *unit != name) {
        return Some(match fault {
            LoadFault::Masked if unit == name => WhyUnstarted::Masked,
            LoadFault::Masked => WhyUnstarted::Requires { unit: unit.into(), is_masked: true },
            LoadFault::Missing if is_in_run(unit) && unit == name => WhyUnstarted::Gone,
            LoadFault::Missing if is_in_run(unit) => {
                WhyUnstarted::Requires { unit: unit.into(), is_masked: false }
            }
            _ => WhyUnstarted::Unknown,
        });
    }
    let started = transaction.started(started_anyway);
    let programs = || boot.programs.iter().filter(|program| started.contains(&*program.unit));
    let by_programs = transaction
        .units()
        .map(|(unit, _)| unit)
        .filter(|unit| unit.ends_with(".service") || unit.ends_with(".target"));
    let is_started_by_a_program = || {
        let more: Vec<_> =
            by_programs.filter(|unit| programs().any(|program| program.starts(unit))).collect();
        transaction.started(&more).contains(name)
    };
    // The kubelet's unit may be what has started a later one.
    let has_started = match started_anyway {
        [] => boot.evidence.has_started_the_kubelet(),
        _ => boot.evidence.has_started(),
    };
    if started.contains(name) || has_started || is_started_by_a_program() {
        None
    } else if transaction.asks_for(name) {
        Some(WhyUnstarted::Unknown)
    } else if started_anyway.is_empty() && boot.evidence.may_start_the_kubelet() {
        Some(WhyUnstarted::MayBeStartedByAProgram)
    } else {
        let files = unit_files::load(name).map(|unit| unit.files).unwrap_or_default();
        let line = unit_files::last_with(files.iter(), |line| {
            line.starts_with(b"WantedBy=multi-user.target")
        });
        Some(WhyUnstarted::Disabled { has_install_section: line.is_some() })
    }
}

/// A failure of local-fs.target starts emergency.target. It requires no mount that has `nofail`, is
/// made on demand or is on the network.
pub fn missing_devices(boot: &Boot, tree: &Tree) -> Vec<MissingDevice> {
    let missing = |(name, mount): (&str, &Unit)| {
        let (device, point) =
            (mount.what()?, mount.mount_point().filter(|point| !["/", "/usr"].contains(point))?);
        let is_mounted = tree
            .resolve(point.as_bytes())
            .is_some_and(|found| *tree[found].point == *point.as_bytes());
        // Without udev, a device that is there has no name in /dev/disk.
        let may_lack_its_name =
            is_mounted && device.starts_with("/dev/disk/") && !Path::new("/dev/disk").exists();
        // systemd makes the source of a bind, and a file may lie on a disk that is not mounted now.
        let is_missing = device.starts_with('/')
            && !mount.is_a_bind()
            && reach::exists(device.as_ref()).is_ok_and(|exists| !exists);
        let is_made =
            boot.transaction.required_by(name).iter().filter(|other| **other != name).any(
                |other| {
                    other.ends_with(".device")
                        && boot
                            .transaction
                            .get(other)
                            .is_some_and(|(_, unit)| unit.is_made_by_a_service())
                        || !device.starts_with("/dev/")
                            && other.ends_with(".mount")
                            && *other != "-.mount"
                },
            );
        (is_missing && !may_lack_its_name && !is_made).then(|| MissingDevice {
            unit: name.into(),
            device: BytePath::new(device),
            point: BytePath::new(point),
            fstab_line: fstab_line(&text_of(FSTAB.as_ref()), point)
                .filter(|_| mount.is_from_fstab()),
        })
    };
    let required = boot.transaction.required_by("local-fs.target").into_iter();
    required
        .filter(|name| name.ends_with(".mount"))
        .filter_map(|name| boot.transaction.get(name))
        .filter_map(missing)
        .collect()
}
