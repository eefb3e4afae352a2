//! Reading the end of a unit's journal.

use std::process::Command;

use crate::os::deadline::Deadline;
use crate::os::process;

/// After its fatal line, an old kubelet prints its usage or the stack of every goroutine.
const LINES: &str = "--lines=4000";

/// The messages of this boot. Empty where the journal cannot be read.
pub fn read(unit: &str, deadline: Deadline) -> String {
    let Some(program) = process::executables("journalctl").next() else { return String::new() };
    let mut command = Command::new(program);
    command.args(["--quiet", "--no-pager", "--boot", "--output=cat", LINES, "--unit", unit]);
    let printed = process::output(command.env("SYSTEMD_COLORS", "0"), deadline);
    String::from_utf8_lossy(&printed.unwrap_or_default()).into()
}
