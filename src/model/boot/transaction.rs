//! The units of a boot, as `systemd --test` prints them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::model::systemd::syntax::{self, Word};
use crate::model::systemd::unit::LoadFault;

const REQUIREMENTS: &[&str] = &["Requires", "BindsTo"];
const WISHES: &[&str] = &["Wants", "Upholds"];
const BOOT_TIMERS: &[&str] = &["OnBootSec", "OnStartupSec", "OnActiveSec"];
const OTHER_PROPERTIES: &[&str] = &[
    "Action",
    "Alias",
    "Command Line",
    "ConditionFirstBoot",
    "ConditionPathExists",
    "Name",
    "Options",
    "RuntimeDirectory",
    "Source Path",
    "Triggers",
    "Unit Load State",
    "What",
    "Where",
];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Transaction(BTreeMap<String, Unit>);

/// The values of each property that the guard reads.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unit(BTreeMap<String, Vec<String>>);

impl Transaction {
    /// The dump is no stable interface, so one that looks different is no answer.
    pub fn parse(dump: &str) -> Result<Self> {
        // Newer versions draw their arrows in Unicode.
        let dump = dump.replace('→', "->");
        let listing =
            dump.split_once("-> By units:\n").and_then(|(_, rest)| rest.split_once("-> By jobs:"));
        let (listing, _) = listing.context("systemd did not list the units of a boot")?;
        let units = listing.split("\t-> Unit ").filter_map(|block| block.split_once(":\n"));
        Ok(Self(units.map(|(name, lines)| (name.into(), Unit::parse(lines))).collect()))
    }

    /// The unit and its main name, also if `name` is an alias.
    pub fn get(&self, name: &str) -> Option<(&str, &Unit)> {
        let has_alias =
            |(_, unit): &(_, &Unit)| unit.any_of(&["Alias", "Name"]).any(|alias| alias == name);
        let found = self.0.get_key_value(name).or_else(|| self.0.iter().find(has_alias));
        found.map(|(name, unit)| (name.as_str(), unit))
    }

    pub fn units(&self) -> impl Iterator<Item = (&str, &Unit)> {
        self.0.iter().map(|(name, unit)| (name.as_str(), unit))
    }

    /// The units that have a job, those of `more`, and all that these start in turn.
    pub fn started<'a>(&'a self, more: &[&'a str]) -> BTreeSet<&'a str> {
        let jobs = self.units().filter(|(_, unit)| unit.has_job()).map(|(name, _)| name);
        let mut started = self.closure(jobs.chain(more.iter().copied()), |name, unit| {
            let triggers = !name.ends_with(".timer") || unit.any_of(BOOT_TIMERS).next().is_some();
            // What a job pulls in has a job too, unless systemd has dropped that.
            let pulled_in =
                unit.any_of(REQUIREMENTS).chain(unit.any_of(WISHES)).filter(|_| !unit.has_job());
            pulled_in.chain(unit.all("Triggers").filter(|_| triggers)).collect()
        });
        started.retain(|name| self.0[*name].fault().is_none());
        started
    }

    /// `name`, and every unit without which it is not started.
    pub fn required_by<'a>(&'a self, name: &'a str) -> BTreeSet<&'a str> {
        self.closure([name].into_iter(), |_, unit| unit.any_of(REQUIREMENTS).collect())
    }

    /// Whether a unit that has a job asks for `name`.
    pub fn asks_for(&self, name: &str) -> bool {
        let with_a_job = self.0.values().filter(|unit| unit.has_job());
        with_a_job
            .flat_map(|unit| unit.any_of(REQUIREMENTS).chain(unit.any_of(WISHES)))
            .any(|other| other == name)
    }

    fn closure<'a>(
        &'a self,
        first: impl Iterator<Item = &'a str>,
        next_of: impl Fn(&str, &'a Unit) -> Vec<&'a str>,
    ) -> BTreeSet<&'a str> {
        let (mut found, mut waiting) = (BTreeSet::new(), Vec::from_iter(first));
        while let Some(name) = waiting.pop() {
            if let Some((name, unit)) = self.get(name).filter(|(name, _)| found.insert(*name)) {
                waiting.extend(next_of(name, unit));
            }
        }
        found
    }
}

impl Unit {
    fn parse(lines: &str) -> Self {
        let (mut unit, mut section) = (Self::default(), "");
        for line in lines.lines().map(str::trim_start) {
            section = line.strip_prefix("-> ").unwrap_or(section);
            let Some((key, mut value)) = line.split_once(": ") else { continue };
            if [REQUIREMENTS, WISHES, &["Triggers"]].iter().any(|keys| keys.contains(&key)) {
                // The origin of the dependency follows.
                value = value.split(' ').next().unwrap_or_default();
            } else if !BOOT_TIMERS.contains(&key) && !OTHER_PROPERTIES.contains(&key)
                || key == "Command Line" && !section.starts_with("ExecStart")
            {
                continue;
            }
            unit.0.entry(key.into()).or_default().push(value.into());
        }
        unit
    }

    fn all(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(key).into_iter().flatten().map(String::as_str)
    }

    fn any_of(&self, keys: &'static [&str]) -> impl Iterator<Item = &str> {
        keys.iter().flat_map(|key| self.all(key))
    }

    pub fn has_job(&self) -> bool {
        self.all("Action").any(|action| action.ends_with("-> start"))
    }

    pub fn fault(&self) -> Option<LoadFault> {
        match self.all("Unit Load State").next() {
            Some("loaded") => None,
            Some("masked") => Some(LoadFault::Masked),
            Some("not-found") => Some(LoadFault::Missing),
            _ => Some(LoadFault::Invalid),
        }
    }

    /// The commands of its start.
    pub fn commands(&self) -> impl Iterator<Item = Vec<Word>> {
        self.all("Command Line")
            .map(|line| syntax::split(line.as_bytes()))
            .filter(|words| !words.is_empty())
    }

    /// Whether a condition holds only at a machine's first boot, or until a marker file `exists`.
    pub fn is_skipped(&self, exists: impl Fn(&str) -> bool) -> bool {
        let conditions =
            |key| self.all(key).map(|condition| condition.trim_end_matches(" untested"));
        conditions("ConditionFirstBoot").any(|value| ["yes", "true", "1"].contains(&value))
            || conditions("ConditionPathExists")
                .filter_map(|path| path.strip_prefix('!'))
                .any(exists)
    }

    /// Relative to /run.
    pub fn runtime_directories(&self) -> impl Iterator<Item = &str> {
        self.all("RuntimeDirectory")
    }

    /// The device or file of a mount or a swap area.
    pub fn what(&self) -> Option<&str> {
        self.all("What").next()
    }

    pub fn mount_point(&self) -> Option<&str> {
        self.all("Where").next()
    }

    pub fn is_a_bind(&self) -> bool {
        self.all("Options")
            .flat_map(|options| options.split(','))
            .any(|option| matches!(option, "bind" | "rbind"))
    }

    /// Whether a service sets it up, as cryptsetup does with its device.
    pub fn is_made_by_a_service(&self) -> bool {
        self.any_of(REQUIREMENTS).any(|unit| unit.ends_with(".service"))
    }

    pub fn is_from_fstab(&self) -> bool {
        self.all("Source Path").any(|path| path == "/etc/fstab")
    }
}

/// The name of the unit for `path`, without its suffix, as `systemd-escape --path` gives it.
pub fn escape_path(path: &[u8]) -> String {
    let spell = |(position, &byte): (usize, &u8)| match byte {
        b'/' => "-".into(),
        b'.' if position == 0 => r"\x2e".into(),
        _ if byte.is_ascii_alphanumeric() || b":_.".contains(&byte) => char::from(byte).into(),
        _ => format!(r"\x{byte:02x}"),
    };
    path.strip_prefix(b"/").unwrap_or(path).iter().enumerate().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each unit is its name and its lines, with `;` between them.
    fn transaction(units: &[&str]) -> Transaction {
        let block = |unit: &&str| {
            let (name, lines) = unit.split_once(';').unwrap_or((unit, ""));
            format!(
                "\t-> Unit {name}:\n\t\t{}\n\t\tUnit Load State: loaded\n",
                lines.replace(';', "\n\t\t")
            )
        };
        let units: String = units.iter().map(block).collect();
        Transaction::parse(&format!("A warning\n-> By units:\n{units}-> By jobs:\n")).unwrap()
    }

    #[test]
    fn a_unit_is_started_by_a_job_a_trigger_or_a_unit_that_a_program_starts() {
        let boot = transaction(&[
            "a.target;Action: a.target -> start;Wants: dropped.service (origin-file)",
            "a.socket;Action: a.socket -> start;Triggers: a.service (origin-implicit)",
            "daily.timer;Action: daily.timer -> start;Triggers: daily.service",
            "early.timer;Action: early.timer -> start;Triggers: early.service;OnBootSec: 1min",
            "b.service;Alias: other.service;Wants: c.service;Wants: masked.service",
            "masked.service;Unit Load State: masked",
            "a.service",
            "c.service",
            "daily.service",
            "dropped.service",
            "early.service",
        ]);
        let services = |more| {
            Vec::from_iter(
                boot.started(more).into_iter().filter_map(|unit| unit.strip_suffix(".service")),
            )
        };
        assert_eq!(services(&[]), ["a", "early"]);
        assert_eq!(services(&["other.service"]), ["a", "b", "c", "early"]);
        assert!(boot.asks_for("dropped.service") && !boot.asks_for("c.service"));
    }

    #[test]
    fn only_the_commands_of_a_start_count() {
        let boot = transaction(&[
            "a.service;-> ExecStartPre:;Command Line: a \"b c\";-> ExecStop:;Command Line: d",
        ]);
        assert_eq!(
            Vec::from_iter(boot.get("a.service").unwrap().1.commands()),
            [[&b"a"[..], b"b c"]]
        );
    }

    #[test]
    fn the_arrows_of_systemd_262_are_read() {
        let dump = "→ By units:\n\t→ Unit a.service:\n\t\tAction: a.service → start\n→ By jobs:\n";
        assert!(Transaction::parse(dump).unwrap().get("a.service").unwrap().1.has_job());
    }

    #[test]
    fn a_dump_that_is_cut_short_is_no_answer() {
        assert!(Transaction::parse("-> By units:\n\t-> Unit a.service:\n").is_err());
    }

    #[test]
    fn paths_are_escaped_as_systemd_does() {
        assert_eq!(escape_path(b"/.a/b-c d.e"), r"\x2ea-b\x2dc\x20d.e");
    }
}
