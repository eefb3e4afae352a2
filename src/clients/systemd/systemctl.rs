//! Running systemctl, with only the options that systemd 219 has.

use std::ffi::OsStr;
use std::io;
use std::process::Command;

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
