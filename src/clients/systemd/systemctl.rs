//! Running systemctl, with only the options that systemd 219 has.

use std::ffi::OsStr;
use std::io;
use std::process::Command;

use super::Patience;
use crate::os::deadline::Deadline;
use crate::os::process;

pub fn run<S: AsRef<OsStr>>(
    arguments: impl IntoIterator<Item = S>,
    deadline: Deadline,
) -> io::Result<Vec<u8>> {
    let program = process::executables("systemctl").next().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command.args(["--no-pager", "--no-ask-password"]).args(arguments).env("SYSTEMD_COLORS", "0");
    process::output(&mut command, deadline)
}

/// Runs a command that should end at once.
pub fn ask(arguments: &[&str], patience: Patience) -> io::Result<Vec<u8>> {
    run(arguments, patience.deadline())
}
