//! What the tests, the manual's generator and the fuzz targets need from inside. Not an interface.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;

use clap::{CommandFactory, ValueEnum};

use crate::checks;
use crate::checks::policy::{FailOn, Policy};
pub use crate::checks::{ALL as CHECKS, Check, UNKNOWN_CAUSES};
use crate::cli::arguments;
pub use crate::cli::settings::WatchOptions;
use crate::clients::cri;
use crate::clients::systemd::{dbus, manager};
use crate::facts::{Fact, Node, snapshot};
use crate::model::kubelet::flags::Flags;
use crate::model::kubelet::{Settings, config};
use crate::model::mounts;
use crate::model::path::is_unprintable;
use crate::model::systemd::unit::Service;
use crate::model::systemd::{env_file, run_arguments};
pub use crate::observe::STAND_INS;
use crate::os::destination::Destination;
use crate::plan::Finding;
use crate::report::{Format, Report};

pub fn command_line() -> clap::Command {
    arguments::Cli::command()
}

/// What `check` needs of a snapshot, and what it finds there when no other check runs.
pub fn judge_alone(check: &Check, snapshot: &[u8]) -> (Vec<String>, Vec<String>) {
    let node = snapshot::read(snapshot).expect("the test has written a snapshot");
    let policy = policy_of(vec![check.id]);
    let needs = checks::needs(&node, &policy).into_iter().map(|need| format!("{need:?}"));
    let findings = checks::judge(&node, &policy, &|_| ()).findings.into_iter().map(|finding| {
        let Finding { cause, severity, key, actions, pods, .. } = finding;
        format!("{} {severity:?} {key} {actions:?} {pods:?}", cause.id)
    });
    (needs.collect(), findings.collect())
}

/// Each function takes any bytes, and panics only on a bug.
pub mod fuzz {
    use super::*;

    pub fn mountinfo(data: &[u8]) {
        if let Ok(table) = mounts::saved::read(data) {
            let settings = Settings::resolve(Vec::new(), Flags::default()).into();
            judge_and_report(&Node {
                name: None,
                settings,
                version: Fact::NotRead,
                live: None,
                table,
            });
        }
    }

    pub fn snapshot(data: &[u8]) {
        if let Ok(node) = snapshot::read(data) {
            judge_and_report(&node);
        }
    }

    /// A unit, an environment file and a release of systemd, separated by NUL.
    pub fn unit(data: &[u8]) {
        let mut parts = data.split(|&byte| byte == 0);
        let mut service = Service::default();
        service.apply("kubelet.service", parts.next().unwrap_or_default());
        let (file, release) =
            (parts.next().unwrap_or_default(), parts.next().and_then(manager::release));
        let lines = env_file::parse(file, release);
        let mut environment = service.environment.clone();
        environment.extend(lines.into_iter().filter_map(|line| Some((line.name, line.value?))));
        service.command(&environment);
        assert_eq!(
            env_file::parse(&env_file::assignment("A", data), release)[0].value.as_deref(),
            Some(data)
        );
    }

    /// A configuration file, then the flags, separated by NUL.
    pub fn kubelet_flags(data: &[u8]) {
        let words = words(data);
        let file = config::parse(words[0].as_encoded_bytes());
        if let Ok(flags) = Flags::parse(&words[1..]) {
            let _ = Settings::resolve(file.into_iter().collect(), flags);
        }
    }

    pub fn systemd_run_arguments(data: &[u8]) {
        run_arguments::Request::parse(&words(data));
    }

    pub fn dbus_reply(data: &[u8]) {
        let properties =
            [1, 2].map(|_| dbus::Property { object: "/", interface: "a.b", name: "C" });
        let _ = dbus::get(&mut Replay(data), None, &properties);
    }

    pub fn cri_reply(data: &[u8]) {
        let _ = cri::offered_driver(&mut Replay(data));
        let _ = cri::status(&mut Replay(data), "v1");
        let _ = cri::containers(|| Ok(Replay(data)));
    }
}

fn words(data: &[u8]) -> Vec<OsString> {
    data.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.to_vec())).collect()
}

fn policy_of(checks: Vec<&'static str>) -> Policy {
    Policy {
        checks,
        keep: Vec::new(),
        unmount_copies: true,
        create_reserved: true,
        stack_depth: 3,
        fail_on: FailOn::Error,
    }
}

fn judge_and_report(node: &Node) {
    let policy = policy_of(CHECKS.iter().map(|check| check.id).collect());
    let checks::Judgement { overview, findings, outcomes } = checks::judge(node, &policy, &|_| ());
    let report = Report { overview, findings, outcomes, ..Report::default() };
    for &format in Format::value_variants() {
        let mut out = Vec::new();
        assert!(report.write(format, &mut out, Destination::Plain).is_ok());
        let text = String::from_utf8_lossy(&out);
        assert!(
            format == Format::Json
                || !text.contains(|character| character != '\n' && is_unprintable(character))
        );
    }
}

/// A connection on which the server has said all it will.
struct Replay<'a>(&'a [u8]);

impl Read for Replay<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Replay<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        Ok(buffer.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
