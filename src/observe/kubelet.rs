//! Finding the kubelet: its command line, and the settings that follow from it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::command::CommandLine;
use super::unit;
use crate::clients::systemd::manager::{self, Loaded};
use crate::clients::systemd::{reply_deadline, reply_deadline_after_read};
use crate::facts::{Fact, Role, Unit};
use crate::model::kubelet::{Settings, Version};
use crate::os::deadline::Deadline;
use crate::os::progress;

/// A systemd that takes longer is probably reading the mount table.
const PROMPT_REPLY: Duration = Duration::from_millis(250);

/// What the guard has been told of the kubelet.
pub struct KubeletSource {
    /// What followed `--`.
    pub command: Vec<OsString>,
    pub unit: Option<String>,
    /// That unit, if systemd has been asked for it already.
    pub loaded: Option<Loaded>,
    pub version: Option<Version>,
}

pub struct Kubelet {
    command: Result<CommandLine, String>,
    pub settings: Fact<Settings>,
    pub unit: Fact<Option<Unit>>,
    /// It comes with the unit.
    pub systemd_release: Option<u32>,
}

impl Kubelet {
    /// While systemd is busy, `read_table` is called, and says how long it took.
    pub fn find(
        source: &KubeletSource,
        deadline: Deadline,
        read_table: impl FnOnce() -> Duration,
    ) -> Self {
        progress::set("reading the kubelet's settings", 0);
        let named = source.unit.as_deref();
        let needs_unit = source.command.is_empty() && source.loaded.is_none();
        let ask = || {
            unit::load(named, reply_deadline(deadline).at_most(PROMPT_REPLY)).or_else(|| {
                let read_time = read_table();
                progress::set("reading the kubelet's settings", 0);
                unit::load(named, reply_deadline_after_read(deadline, read_time))
            })
        };
        let asked = needs_unit.then(ask).flatten();
        let loaded = source.loaded.as_ref().or(asked.as_ref());
        let (command, origin) = match (&source.command[..], loaded) {
            ([], Some(_)) => {
                (unit::command_line(named, loaded), "its unit, as systemd has loaded it")
            }
            ([], None) => (unit::command_line(named, None), "its unit's files"),
            (given, _) => (Ok(CommandLine::given(given)), "the guard's arguments"),
        };
        match &command {
            Ok(command) => {
                log::debug!("the kubelet is {}, according to {origin}", command.program())
            }
            Err(why) => log::debug!("{why}"),
        }
        let settings = command.as_ref().map_err(String::clone).and_then(CommandLine::settings);
        let unit = match loaded {
            Some(it) if source.command.is_empty() => Fact::Known(Some(it.unit.clone())),
            None if source.command.is_empty() && manager::is_booted() => {
                Fact::Failed("systemd gave no answer".into())
            }
            _ => Fact::Known(None),
        };
        Self {
            unit,
            command,
            settings: settings.into(),
            systemd_release: loaded.and_then(|it| it.release),
        }
    }

    pub fn binary(&self) -> Result<PathBuf, String> {
        self.command.as_ref().map_err(|_| "no kubelet was found".to_owned())?.binary()
    }

    /// A unit shows whether it takes the link. A command that is given is about to get it.
    pub fn gets_link(&self, role: Role) -> bool {
        self.command.as_ref().is_ok_and(|it| it.gets_link || it.is_given && role == Role::PreStart)
    }
}
