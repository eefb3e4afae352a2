//! `scope`, and the binary under the name `systemd-run`. Neither ever prints an argument.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::rand::{GetRandomFlags, getrandom};
use uuid::{Builder, Uuid};

use crate::cli::arguments;
use crate::cli::settings::Stored;
use crate::clients::systemd::manager;
use crate::facts::Mode;
use crate::model::systemd::run_arguments::Request;
use crate::os::deadline::Deadline;
use crate::os::{link, process};

const FIRST_RELEASE_THAT_CAN_EXPAND: u32 = 254;

pub fn run(arguments::Scope { description, command }: arguments::Scope) -> ExitCode {
    let Some(real) = real_systemd_run().filter(|_| manager::is_booted()) else {
        return process::replace_with(Command::new(&command[0]).args(&command[1..]));
    };
    // systemd-run would exit 1, which the command itself might too.
    if let Some(error) = why_not_runnable(&command[0]) {
        return process::cannot_run(&command[0], &error);
    }
    // Without a description, systemd takes the command line, secrets and all.
    let mut flag = OsString::from("--description=");
    flag.push(
        description.as_deref().or(Path::new(&command[0]).file_name()).unwrap_or("command".as_ref()),
    );
    let options = ["--scope".into(), "--quiet".into(), flag, "--".into()];
    hand_over(&real, &options.into_iter().chain(command).collect::<Vec<_>>(), true)
}

pub fn run_as_link(arguments: &[OsString]) -> ExitCode {
    match real_systemd_run() {
        Some(real) => hand_over(
            &real,
            arguments,
            Stored::from_files().with_environment().mode() == Mode::Repair,
        ),
        None => {
            process::cannot_run("the real systemd-run".as_ref(), &io::ErrorKind::NotFound.into())
        }
    }
}

fn real_systemd_run() -> Option<PathBuf> {
    process::executables(link::NAME).find(|file| !process::is_the_guard(file))
}

fn why_not_runnable(program: &OsStr) -> Option<io::Error> {
    let path = Path::new(program);
    if program.as_encoded_bytes().contains(&b'/') {
        rustix::fs::access(path, rustix::fs::Access::EXEC_OK).err().map(Into::into)
    } else {
        process::executables(path).next().is_none().then(|| io::ErrorKind::NotFound.into())
    }
}

fn hand_over(real: &Path, arguments: &[OsString], may_add: bool) -> ExitCode {
    let mut command = Command::new(real);
    let request = Request::parse(arguments);
    if may_add && request.is_scope && !request.names_unit {
        command.args(random_uuid().map(|uuid| format!("--unit={uuid}")));
        // Only a `$` is worth the time that asking for the release takes.
        if request.may_be_expanded && can_expand(real) {
            command.arg("--expand-environment=no");
        }
    }
    process::replace_with(command.arg0(link::NAME).args(arguments))
}

/// Never waits for entropy, and never fails a mount: without a name, systemd picks its own.
fn random_uuid() -> Option<Uuid> {
    let mut bytes = [0; 16];
    if getrandom(&mut bytes[..], GetRandomFlags::NONBLOCK) != Ok(bytes.len()) {
        File::open("/dev/urandom").and_then(|mut file| file.read_exact(&mut bytes)).ok()?;
    }
    Some(Builder::from_random_bytes(bytes).into_uuid())
}

/// Whether systemd-run has --expand-environment. From release 258 it expands `$NAME` by default.
fn can_expand(systemd_run: &Path) -> bool {
    let printed = process::output(
        Command::new(systemd_run).arg("--version"),
        Deadline::after(Duration::from_secs(5)),
    );
    printed
        .ok()
        .and_then(|output| manager::release(&output))
        .is_some_and(|release| release >= FIRST_RELEASE_THAT_CAN_EXPAND)
}
