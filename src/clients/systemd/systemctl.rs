//! Running systemctl, with only the options that systemd 219 has.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Context, Result};

use crate::os::deadline::Deadline;
use crate::os::process;

pub fn run<S: AsRef<OsStr>>(
    arguments: impl IntoIterator<Item = S>,
    deadline: Deadline,
) -> Result<Vec<u8>> {
    let program = process::executables("systemctl").next().context("systemctl is missing")?;
    let mut command = Command::new(program);
    command.args(["--no-pager", "--no-ask-password"]).args(arguments).env("SYSTEMD_COLORS", "0");
    process::output(&mut command, deadline)
}
