//! Asking the running systemd what it has loaded.
//!
//! `systemctl show` loses the quoting of a command line, and takes longer than all the checks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use rustix::time::{ClockId, clock_gettime};

use super::dbus::{self, Property, Value};
use super::journalctl;
use crate::facts::Unit;
use crate::model::systemd::journal;
use crate::model::systemd::syntax::{self, Environment, Word};
use crate::model::systemd::unit::{
    Exec, LoadFault, MOUNTS, Named, OWN_DIRECTORIES, Phase, Service,
};
use crate::os::deadline::{Deadline, Wait};
use crate::os::socket::Socket;

/// Root's private socket works without a D-Bus daemon. Everybody else goes through the bus.
const ROUTES: [(&str, Option<&str>); 2] = [
    ("/run/systemd/private", None),
    ("/run/dbus/system_bus_socket", Some("org.freedesktop.systemd1")),
];

pub(super) const MANAGER: &str = "org.freedesktop.systemd1.Manager";
pub(super) const UNIT: &str = "org.freedesktop.systemd1.Unit";
pub(super) const SERVICE: &str = "org.freedesktop.systemd1.Service";

/// The test of sd_booted(3).
pub fn is_booted() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn is_active(unit: &str, deadline: Deadline) -> Result<bool> {
    match get(unit, [(UNIT, "ActiveState")], deadline)? {
        [Value::Absent] => bail!("systemd gave no state"),
        [state] => Ok(state.text() == b"active"),
    }
}

/// Whether a connection to this socket unit may start its service.
pub fn may_be_listening(socket: &str, deadline: Deadline) -> bool {
    match get(socket, [(UNIT, "SubState")], deadline) {
        Ok([state]) => state.text() == b"listening",
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// A service as systemd would start it, whatever has happened to its files since the last reload.
#[derive(Clone, Default)]
pub struct Loaded {
    pub service: Service,
    /// The process of the ExecStartPre= that runs now, or 0.
    pub control_pid: u64,
    /// How long systemd waits for each such command.
    pub start_timeout: Option<Duration>,
    pub unit: Unit,
    /// The variables that the manager gives to every service.
    pub inherited: Environment,
    /// UnsetEnvironment=: names, and assignments.
    pub unset: Vec<Word>,
    pub release: Option<u32>,
    pub fault: Option<LoadFault>,
    /// The unit's file, then its drop-ins.
    pub files: Vec<PathBuf>,
    /// When systemd last ran ExecStart=, if it remembers.
    pub last_run: Option<SystemTime>,
    /// The guard has read `service` from the files itself.
    pub is_from_disk: bool,
}

/// What systemd knows of the state of its files.
pub struct Freshness {
    /// NeedDaemonReload. It misses an edit that keeps an old mtime, and a file that hides another.
    pub needs_reload: bool,
    /// From release 251.
    pub loaded_at: Option<SystemTime>,
    /// Where it looks for units, highest precedence first.
    pub directories: Vec<PathBuf>,
}

impl Loaded {
    /// A shell in ssh.service is in a unit too, but is not the unit's control process.
    pub fn waits_for_the_guard(&self) -> bool {
        let ours = [std::process::id(), parent_id()].map(u64::from);
        self.control_pid != 0 && ours.contains(&self.control_pid)
    }

    /// The commands before the kubelet that have yet to run, other than the guard's own.
    /// The guard's drop-in sorts last, so the hook finds the others done.
    pub fn commands_to_come(&self) -> impl Iterator<Item = &Exec> {
        let before = self
            .service
            .commands_of(Phase::Condition)
            .chain(self.service.commands_of(Phase::StartPre));
        before.filter(|command| !self.waits_for_the_guard() && !command.is_the_guards())
    }
}

/// Returns None if there is no such unit, or no answer.
pub fn load(unit: &str, deadline: Deadline) -> Option<Loaded> {
    let names = [
        (SERVICE, "ExecStart"),
        (SERVICE, "ExecStartEx"),
        (SERVICE, "ExecStartPre"),
        (SERVICE, "Environment"),
        (SERVICE, "EnvironmentFiles"),
        (SERVICE, "UnsetEnvironment"),
        (SERVICE, "WorkingDirectory"),
        (SERVICE, "ControlPID"),
        (SERVICE, "TimeoutStartUSec"),
        (SERVICE, "NRestarts"),
        (SERVICE, "MainPID"),
        (SERVICE, "DelegateControllers"),
        (SERVICE, "ExecMainStatus"),
        (UNIT, "Wants"),
        (UNIT, "Requires"),
        (UNIT, "BindsTo"),
        (UNIT, "LoadState"),
        (UNIT, "FragmentPath"),
        (UNIT, "DropInPaths"),
        (UNIT, "SubState"),
        (UNIT, "ActiveEnterTimestampMonotonic"),
        (MANAGER, "Environment"),
        (MANAGER, "Version"),
    ];
    let [
        commands,
        extended,
        pre_start,
        environment,
        files,
        unset,
        directory,
        control_pid,
        timeout,
        restarts,
        main_pid,
        delegated,
        last_status,
        wants,
        requires,
        binds_to,
        load_state,
        fragment,
        drop_ins,
        state,
        started,
        inherited,
        version,
    ] = get(unit, names, deadline).ok()?;

    // Every release has these, so their absence is an error, not an empty list.
    if [&commands, &environment, &files].contains(&&Value::Absent) {
        return None;
    }
    let main_pid = main_pid.number().and_then(|pid| pid.try_into().ok()).unwrap_or(0);
    let fault = load_fault(&load_state);
    if commands.items().is_empty()
        && main_pid == 0
        && fault.is_none_or(|fault| fault == LoadFault::Missing)
    {
        return None;
    }
    let words = |command: &Value| {
        let is_literal = texts(extended.item(0).item(2)).contains(&b"no-env-expand".into());
        let program = [if is_literal { &b":"[..] } else { b"" }, command.item(0).text()].concat();
        let arguments = texts(command.item(1)).into_iter().skip(1).map(|argument| match extended {
            // Only old releases lack that property, and they resolve specifiers as late as they can.
            Value::Absent => syntax::resolve_specifiers(&argument, unit),
            _ => argument,
        });
        [program].into_iter().chain(arguments).collect()
    };
    // Here `!` marks a directory that may be missing.
    let optional_directory = directory.text().strip_prefix(b"!");
    let file = |file: &Value| Named {
        path: file.item(0).text().into(),
        may_be_missing: is_true(file.item(1)),
    };
    let service = Service {
        exec_start: commands.items().first().map(words).unwrap_or_default(),
        commands: commands_in(&pre_start, Phase::StartPre).collect(),
        environment: syntax::variables(texts(&environment)),
        environment_files: files.items().iter().map(file).collect(),
        working_directory: Named {
            path: optional_directory.unwrap_or(directory.text()).into(),
            may_be_missing: optional_directory.is_some(),
        },
        requires: [&requires, &binds_to].into_iter().flat_map(names_in).collect(),
        wants: names_in(&wants).collect(),
        ..Service::default()
    };
    let starts_a_runtime =
        service.requires.iter().chain(&service.wants).any(|unit| is_a_runtime(unit));
    // Old releases write "never" as 0, and new ones as the largest number.
    let timeout = timeout.number().filter(|microseconds| (1..u64::MAX).contains(microseconds));
    let mut loaded = Loaded {
        service,
        control_pid: control_pid.number()?,
        start_timeout: timeout.map(Duration::from_micros),
        unit: Unit {
            name: unit.into(),
            main_pid,
            has_failed: state.text() == b"failed",
            is_stopped: state.text() == b"dead",
            is_starting: state.text().starts_with(b"start"),
            awaits_restart: state.text().starts_with(b"auto-restart"),
            restarts: restarts.number(),
            seconds_since_start: started
                .number()
                .filter(|&microseconds| microseconds > 0)
                .map(seconds_since),
            delegates_cpuset: texts(&delegated).contains(&b"cpuset".into()),
            has_exited_badly: last_status.number().is_some_and(|status| status != 0),
            starts_a_runtime: Some(starts_a_runtime),
        },
        inherited: syntax::variables(texts(&inherited)),
        unset: texts(&unset),
        release: release(version.text()),
        fault,
        files: [&fragment].into_iter().chain(drop_ins.items()).filter_map(path_in).collect(),
        last_run: None,
        is_from_disk: false,
    };
    if !loaded.waits_for_the_guard() {
        add_the_rest_of_the_start(&mut loaded, deadline).ok()?;
    }
    if has_an_outdated_count(&loaded.unit, deadline) {
        loaded.unit.restarts = Some(0);
    }
    Some(loaded)
}

/// systemd keeps its count of restarts if a unit is stopped while it waits for one, as in every
/// `kubeadm join`. Only the journal then shows that the next start is no part of the crash loop.
fn has_an_outdated_count(unit: &Unit, deadline: Deadline) -> bool {
    unit.keeps_restarting()
        && !unit.awaits_restart
        && journal::last_failed_run(&journalctl::read(&unit.name, deadline.for_wait(Wait::Reply)))
            .is_some_and(|run| run.is_followed_by_hand)
}

/// Not asked in the hook, where these steps of the start are already over.
fn add_the_rest_of_the_start(loaded: &mut Loaded, deadline: Deadline) -> io::Result<()> {
    let Loaded { service, unit, .. } = loaded;
    let phases = [Phase::Condition, Phase::StartPost, Phase::StopPost];
    let others = ["LoadCredential", "ExecSearchPath", "ExecMainStartTimestamp"];
    let of_service = (phases.map(Phase::setting).into_iter())
        .chain(OWN_DIRECTORIES.map(|(setting, ..)| setting))
        .chain(MOUNTS)
        .chain(others);
    let names: Vec<_> = (of_service.map(|name| (SERVICE, name)))
        .chain(["Requisite", "Conditions", "Asserts"].map(|name| (UNIT, name)))
        .collect();
    let values = get_each(&[&unit.name], &names, deadline)?;
    let values: BTreeMap<_, _> = names.iter().map(|(_, name)| *name).zip(values).collect();

    for phase in phases {
        service.commands.extend(commands_in(&values[phase.setting()], phase));
    }
    for (setting, ..) in OWN_DIRECTORIES {
        service.add_directories(setting, values[setting].items().iter().map(Value::text));
    }
    for setting in MOUNTS {
        let binds = values[setting].items().iter().map(|bind| bind.item(1));
        let points = binds.chain([&values[setting]]).map(Value::text);
        points
            .filter(|point| !point.is_empty())
            .for_each(|point| service.add_mount(setting, point));
    }
    for condition in values["Conditions"].items().iter().chain(values["Asserts"].items()) {
        if let [name, is_one_of_several, is_negated, path, ..] = condition.items()
            && !is_true(is_one_of_several)
            && !is_true(is_negated)
        {
            service.add_condition(&String::from_utf8_lossy(name.text()), path.text());
        }
    }
    let credential = |pair: &Value| (pair.item(0).text().into(), pair.item(1).text().into());
    service.credentials = values["LoadCredential"].items().iter().map(credential).collect();
    service.search_path = texts(&values["ExecSearchPath"]);
    service.requires.extend(names_in(&values["Requisite"]));
    loaded.last_run = time_in(&values["ExecMainStartTimestamp"]);
    Ok(())
}

pub fn freshness(unit: &str, deadline: Deadline) -> io::Result<Freshness> {
    let names =
        [(UNIT, "NeedDaemonReload"), (MANAGER, "UnitsLoadTimestamp"), (MANAGER, "UnitPath")];
    let [needs_reload, loaded_at, directories] = get(unit, names, deadline)?;
    Ok(Freshness {
        needs_reload: is_true(&needs_reload),
        loaded_at: time_in(&loaded_at),
        directories: directories.items().iter().filter_map(path_in).collect(),
    })
}

pub(super) fn load_fault(state: &Value) -> Option<LoadFault> {
    match state.text() {
        b"masked" => Some(LoadFault::Masked),
        b"not-found" => Some(LoadFault::Missing),
        b"bad-setting" | b"error" => Some(LoadFault::Invalid),
        _ => None,
    }
}

pub(super) fn commands_in(list: &Value, phase: Phase) -> impl Iterator<Item = Exec> {
    list.items().iter().map(move |command| {
        let arguments = texts(command.item(1)).into_iter().skip(1);
        let words = [command.item(0).text().to_vec()].into_iter().chain(arguments).collect();
        Exec { phase, words, may_fail: is_true(command.item(2)) }
    })
}

fn texts(list: &Value) -> Vec<Word> {
    list.items().iter().map(|item| item.text().to_vec()).collect()
}

pub(super) fn names_in(list: &Value) -> impl Iterator<Item = String> {
    list.items().iter().map(|name| String::from_utf8_lossy(name.text()).into())
}

pub(super) fn path_in(value: &Value) -> Option<PathBuf> {
    (!value.text().is_empty()).then(|| OsStr::from_bytes(value.text()).into())
}

fn time_in(value: &Value) -> Option<SystemTime> {
    let microseconds = value.number().filter(|&microseconds| microseconds > 0)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(microseconds))
}

fn is_true(value: &Value) -> bool {
    value.number().is_some_and(|number| number != 0)
}

pub fn is_a_runtime(unit: &str) -> bool {
    ["containerd", "crio", "cri-o", "docker"].iter().any(|name| unit.contains(name))
}

fn seconds_since(monotonic_microseconds: u64) -> u64 {
    let now = clock_gettime(ClockId::Monotonic).tv_sec.unsigned_abs();
    now.saturating_sub(monotonic_microseconds / 1_000_000)
}

/// The release in `252.38-1`, `v255-stable` or the output of `--version`.
pub fn release(version: &[u8]) -> Option<u32> {
    let digits = version.split(|byte| !byte.is_ascii_digit()).find(|digits| !digits.is_empty())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

pub(super) fn get<const N: usize>(
    unit: &str,
    names: [(&str, &str); N],
    deadline: Deadline,
) -> io::Result<[Value; N]> {
    get_each(&[unit], &names, deadline)?.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
}

/// The values of the first unit, then those of the next.
pub(super) fn get_each(
    units: &[&str],
    names: &[(&str, &str)],
    deadline: Deadline,
) -> io::Result<Vec<Value>> {
    const TOP: &str = "/org/freedesktop/systemd1";
    let objects: Vec<_> = units.iter().map(|unit| format!("{TOP}/unit/{}", escape(unit))).collect();
    let mut properties = Vec::new();
    for of_unit in &objects {
        properties.extend(names.iter().map(|&(interface, name)| Property {
            object: if interface == MANAGER { TOP } else { of_unit },
            interface,
            name,
        }));
    }
    let ask = |(socket, owner): (&str, _)| {
        dbus::get(&mut Socket::connect(Path::new(socket), deadline)?, owner, &properties)
    };
    ask(ROUTES[0]).or_else(|_| ask(ROUTES[1]))
}

/// A unit's name as part of an object's path.
fn escape(unit: &str) -> String {
    let spell = |(position, byte): (usize, u8)| match byte {
        b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).into(),
        b'0'..=b'9' if position > 0 => char::from(byte).into(),
        _ => format!("_{byte:02x}"),
    };
    unit.bytes().enumerate().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_releases_read_as_systemd_writes_them() {
        assert_eq!(escape("0k-8@s.service"), "_30k_2d8_40s_2eservice");
        for version in ["252.38-1~deb12u1", "v252-stable", "systemd 252 (252.38)\n+PAM"] {
            assert_eq!(release(version.as_bytes()), Some(252));
        }
        assert_eq!(release(b""), None);
    }
}
