//! Talking to systemd through systemctl, with only the options that systemd 219 has.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::process;

const PATIENCE: Duration = Duration::from_secs(10);

/// The test of sd_booted(3).
pub fn is_booted() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn run<S: AsRef<OsStr>>(
    arguments: impl IntoIterator<Item = S>,
    deadline: Deadline,
) -> io::Result<Vec<u8>> {
    let program = process::executables("systemctl").next().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command.args(["--no-pager", "--no-ask-password"]).args(arguments).env("SYSTEMD_COLORS", "0");
    process::output(&mut command, deadline)
}

/// Runs a query, which gets only a short time to answer.
pub fn ask(arguments: &[&str], deadline: Deadline) -> io::Result<Vec<u8>> {
    run(arguments, deadline.share(0.25).at_most(PATIENCE))
}

/// The answer of `systemctl show`.
pub struct Properties(Vec<u8>);

impl From<Vec<u8>> for Properties {
    fn from(shown: Vec<u8>) -> Self {
        Self(shown)
    }
}

impl Properties {
    pub fn of(unit: &str, names: &str, deadline: Deadline) -> io::Result<Self> {
        ask(&["show", "--property", names, "--", unit], deadline).map(Self)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let lines = self.0.split(|&byte| byte == b'\n');
        lines.filter_map(move |line| line.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    pub fn get(&self, name: &str) -> &[u8] {
        self.all(name).next().unwrap_or_default()
    }
}

/// The release in the output of `--version`, which all of systemd's programs share.
pub fn release(version_output: &[u8]) -> Option<u32> {
    let text = String::from_utf8_lossy(version_output);
    text.strip_prefix("systemd ")?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}
