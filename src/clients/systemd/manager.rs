//! Asking the running systemd what it has loaded.
//!
//! `systemctl show` loses the quoting of a command line, and takes longer than all the checks.

use std::io;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::time::{ClockId, clock_gettime};

use super::dbus::{self, Property, Value};
use crate::facts::Unit;
use crate::model::path::contains;
use crate::model::systemd::syntax::{self, Environment, Word};
use crate::model::systemd::unit::Service;
use crate::os::deadline::Deadline;
use crate::os::socket::Socket;

/// Root's own socket needs no bus to run. Everybody else goes through the bus.
const ROUTES: [(&str, Option<&str>); 2] = [
    ("/run/systemd/private", None),
    ("/run/dbus/system_bus_socket", Some("org.freedesktop.systemd1")),
];

const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const SERVICE: &str = "org.freedesktop.systemd1.Service";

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
}

impl Loaded {
    /// A shell in ssh.service is in a unit too, but is not the unit's control process.
    pub fn waits_for_the_guard(&self) -> bool {
        let ours = [std::process::id(), parent_id()].map(u64::from);
        self.control_pid != 0 && ours.contains(&self.control_pid)
    }
}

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
        state,
        started,
        inherited,
        version,
    ] = get(unit, names, deadline).ok()?;
    let texts =
        |list: &Value| list.items().iter().map(|item| item.text().to_vec()).collect::<Vec<_>>();

    // Every release has these, so their absence is an error, not an empty list.
    let command = commands
        .items()
        .first()
        .filter(|_| environment != Value::Absent && files != Value::Absent)?;
    let is_literal = texts(extended.item(0).item(2)).contains(&b"no-env-expand".into());
    let program = [if is_literal { &b":"[..] } else { b"" }, command.item(0).text()].concat();
    let arguments = texts(command.item(1)).into_iter().skip(1).map(|argument| match extended {
        // Only old releases lack that property, and they resolve specifiers as late as they can.
        Value::Absent => syntax::resolve_specifiers(&argument, unit),
        _ => argument,
    });
    // Here `!` marks a directory that may be missing.
    let directory = directory.text().strip_prefix(b"!").unwrap_or(directory.text());
    let service = Service {
        exec_start: [program].into_iter().chain(arguments).collect(),
        exec_start_pre: pre_start.items().iter().map(|command| texts(command.item(1))).collect(),
        environment: syntax::variables(texts(&environment)),
        environment_files: files.items().iter().map(|file| file.item(0).text().into()).collect(),
        working_directory: directory.into(),
    };
    // Old releases write "never" as 0, and new ones as the largest number.
    let timeout = timeout.number().filter(|microseconds| (1..u64::MAX).contains(microseconds));
    Some(Loaded {
        service,
        control_pid: control_pid.number()?,
        start_timeout: timeout.map(Duration::from_micros),
        unit: Unit {
            name: unit.into(),
            main_pid: main_pid.number().and_then(|pid| pid.try_into().ok()).unwrap_or(0),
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
            starts_a_runtime: Some(
                [wants, requires, binds_to].iter().flat_map(texts).any(|unit| is_a_runtime(&unit)),
            ),
        },
        inherited: syntax::variables(texts(&inherited)),
        unset: texts(&unset),
        release: release(version.text()),
    })
}

fn is_a_runtime(unit: &[u8]) -> bool {
    ["containerd", "crio", "cri-o", "docker"].iter().any(|name| contains(unit, name))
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

fn get<const N: usize>(
    unit: &str,
    names: [(&str, &str); N],
    deadline: Deadline,
) -> io::Result<[Value; N]> {
    get_each(unit, &names, deadline)?.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
}

fn get_each(unit: &str, names: &[(&str, &str)], deadline: Deadline) -> io::Result<Vec<Value>> {
    const TOP: &str = "/org/freedesktop/systemd1";
    let of_unit = format!("{TOP}/unit/{}", escape(unit));
    let object = |interface| if interface == MANAGER { TOP } else { &of_unit };
    let properties: Vec<_> = (names.iter())
        .map(|&(interface, name)| Property { object: object(interface), interface, name })
        .collect();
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
