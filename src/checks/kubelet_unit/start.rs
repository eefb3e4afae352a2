//! The findings on a unit that systemd could not start.

use super::YET_TO_JOIN;
use crate::checks::unknown::known;
use crate::checks::{reload, unusable};
use crate::facts::start::{Reload, UnitFault};
use crate::facts::{Fact, Live};
use crate::model::path::BytePath;
use crate::model::systemd::unit::LoadFault;
use crate::plan::{Cause, Finding};

pub const NOT_LOADABLE: Cause = Cause::new("unit-not-loadable");
pub const DEPENDENCY: Cause = Cause::new("missing-dependency");
pub const PATH: Cause = Cause::new("unusable-unit-path");

pub(super) fn findings(live: &Live) -> Vec<Finding> {
    let start = match known(&live.host.unit_start, "whether systemd could start the kubelet's unit")
    {
        Ok(Some(start)) => start,
        Err(why) if matches!(live.host.unit_start, Fact::Failed(_)) => return vec![why.into()],
        _ => return Vec::new(),
    };
    let unit = BytePath::new(&start.unit);
    let of_fault = |fault: &UnitFault| match fault {
        UnitFault::Path { setting, path, .. }
            if live.has_yet_to_join && setting.starts_with("Condition") =>
        {
            let summary =
                format!("{unit} waits for {}, since the node has yet to join a cluster", path.path);
            Finding::unknown(YET_TO_JOIN, summary).about(path.path.to_string())
        }
        _ => finding(&unit, fault),
    };
    let loaded = start.faults.iter().map(of_fault).collect();
    let Some(Reload { changed, faults }) = &start.reload else { return loaded };
    let edits =
        || changed.iter().map(|file| format!("systemd has yet to load the change to {file}."));
    reload::compare(loaded, faults.iter().map(|fault| of_fault(fault).details(edits())).collect())
}

pub fn finding(unit: &BytePath, fault: &UnitFault) -> Finding {
    let lead = format!("systemd would not start {unit}:");
    let place = |file: &Option<BytePath>| {
        let anywhere = || format!("the files that `systemctl cat {}` shows", unit.shell_word());
        file.as_ref().map_or_else(anywhere, BytePath::to_string)
    };
    match fault {
        UnitFault::NotLoaded(fault) => {
            Finding::error(NOT_LOADABLE, format!("{lead} it {}", state(*fault)))
                .remedy(format!("{}.", remedy(unit, *fault)))
        }
        UnitFault::Dependency { unit: other, fault, required_by, file } => {
            let (other, required_by) = (BytePath::new(other), BytePath::new(required_by));
            let (subject, place) = match required_by == *unit {
                true => ("it".into(), place(file)),
                false => (format!("its dependency {required_by}"), required_by.to_string()),
            };
            Finding::error(
                DEPENDENCY,
                format!("{lead} {subject} requires {other}, which {}", state(*fault)),
            )
            .about(other.to_string())
            .remedy(format!("{}, or remove that dependency from {place}.", remedy(&other, *fault)))
        }
        UnitFault::Path { setting, path, file } => {
            unusable::finding(PATH, &format!("{lead} in its {setting}=,"), path).remedy(format!(
                "{}, or correct {setting}= in {}.",
                unusable::remedy(path),
                place(file)
            ))
        }
    }
}

fn state(fault: LoadFault) -> &'static str {
    match fault {
        LoadFault::Masked => "is masked",
        LoadFault::Missing => "has no unit file",
        LoadFault::Invalid => "has a setting that systemd refuses",
    }
}

fn remedy(unit: &BytePath, fault: LoadFault) -> String {
    let name = unit.shell_word();
    match fault {
        LoadFault::Masked => format!("Run `systemctl unmask {name}`"),
        LoadFault::Missing => format!("Install {unit}"),
        LoadFault::Invalid => {
            format!("Correct the line that `systemd-analyze verify {name}` names")
        }
    }
}
