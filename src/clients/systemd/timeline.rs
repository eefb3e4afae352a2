//! When things happened in this boot, counted from its beginning.

use std::io;
use std::time::Duration;

use super::dbus::Value;
use super::manager::{MANAGER, UNIT, get};
use crate::os::deadline::Deadline;

/// The last start of a unit.
pub struct Activation {
    pub began: Option<Duration>,
    pub ended: Option<Duration>,
}

pub fn activation(unit: &str, deadline: Deadline) -> io::Result<Activation> {
    let names = [(UNIT, "InactiveExitTimestampMonotonic"), (UNIT, "ActiveEnterTimestampMonotonic")];
    let [began, ended] = get(unit, names, deadline)?.map(time_in);
    Ok(Activation { began, ended })
}

/// None while jobs of the boot are left.
pub fn end_of_the_boot(deadline: Deadline) -> io::Result<Option<Duration>> {
    let [finished] = get("", [(MANAGER, "FinishTimestampMonotonic")], deadline)?;
    Ok(time_in(finished))
}

fn time_in(value: Value) -> Option<Duration> {
    value.number().filter(|&microseconds| microseconds > 0).map(Duration::from_micros)
}
