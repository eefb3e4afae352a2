//! The other units that a service's start brings with it.

use std::io;
use std::path::PathBuf;

use super::dbus::Value;
use super::manager::{SERVICE, UNIT, commands_in, get_each, load_fault, names_in, path_in};
use crate::model::systemd::syntax::Word;
use crate::model::systemd::unit::{LoadFault, Phase, Service};
use crate::os::deadline::Deadline;

const PROPERTIES: [(&str, &str); 8] = [
    (UNIT, "LoadState"),
    (UNIT, "ActiveState"),
    (UNIT, "Requires"),
    (UNIT, "BindsTo"),
    (UNIT, "Requisite"),
    (SERVICE, "ExecStartPre"),
    (SERVICE, "ExecStart"),
    ("org.freedesktop.systemd1.Mount", "Where"),
];
const MOST_UNITS: usize = 200;

pub struct Dependency {
    pub name: String,
    /// The unit that requires it. None if the service can start without it.
    pub required_by: Option<String>,
    pub fault: Option<LoadFault>,
    pub is_active: bool,
    pub commands: Vec<Vec<Word>>,
    pub mount_point: Option<PathBuf>,
}

/// All that the service called `name` requires, however indirectly, and what it wants itself.
pub fn of(name: &str, service: &Service, deadline: Deadline) -> io::Result<Vec<Dependency>> {
    let mut found: Vec<Dependency> = Vec::new();
    let mut next: Vec<_> =
        service.requires.iter().map(|unit| (unit.clone(), Some(name.to_owned()))).collect();
    let mut wanted = Some(service.wants.iter().map(|unit| (unit.clone(), None)));
    while found.len() < MOST_UNITS {
        // Only systemd can resolve the specifiers that depend on the machine.
        next.retain(|(unit, _)| {
            unit != name && !unit.contains('%') && found.iter().all(|known| known.name != *unit)
        });
        next.sort();
        next.dedup_by(|one, other| one.0 == other.0);
        if next.is_empty() {
            let Some(wanted) = wanted.take() else { break };
            next.extend(wanted);
            continue;
        }
        let names: Vec<_> = next.iter().map(|(unit, _)| unit.as_str()).collect();
        let values = get_each(&names, &PROPERTIES, deadline)?;
        let answered = std::mem::take(&mut next).into_iter().zip(values.as_chunks().0);
        for ((name, required_by), values) in answered {
            let [state, activity, requires, binds_to, requisite, before, start, point]: &[Value;
                 8] = values;
            if required_by.is_some() {
                let further = [requires, binds_to, requisite].into_iter().flat_map(names_in);
                next.extend(further.map(|unit| (unit, Some(name.clone()))));
            }
            let commands =
                [before, start].into_iter().flat_map(|list| commands_in(list, Phase::StartPre));
            found.push(Dependency {
                name,
                required_by,
                fault: load_fault(state),
                is_active: activity.text() == b"active",
                commands: commands.map(|command| command.words).collect(),
                mount_point: path_in(point),
            });
        }
    }
    Ok(found)
}
