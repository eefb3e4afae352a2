//! Processes under names of the test's choice, and what an ordinary user can start.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::{fs, thread};

use super::*;

pub const NOBODY: u32 = 65534;
/// A launcher for `run_as`.
pub const AS_NOBODY: &[&str] =
    &["/usr/bin/setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// What `run_as` and `Namespace::rootless` need.
pub const USERS_TOOLS: &[Need] =
    &[Need::Program("echo"), Need::Program("setpriv"), Need::Program("unshare"), Strace::NEED];

/// Has `launcher` start a copy of `echo` called `program`, unless that file exists. The copy takes
/// any flag, and waits for ever on a full socket.
pub fn run_as(program: &str, flag: &str, launcher: &[&str]) -> (Process, UnixStream) {
    if !exists(program) {
        write_program(program, fs::read("/usr/bin/echo").unwrap());
    }
    let (reader, mut writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    while writer.write(&[0]).is_ok() {}
    writer.set_nonblocking(false).unwrap();
    let words = [launcher, &[program, flag]].concat();
    let process = Process::of(
        Command::new(words[0]).args(&words[1..]).stdout(OwnedFd::from(writer)).spawn().unwrap(),
    );
    let command_line = || fs::read(format!("/proc/{}/cmdline", process.id())).unwrap();
    while !command_line().starts_with(program.as_bytes()) {
        thread::yield_now();
    }
    (process, reader)
}
