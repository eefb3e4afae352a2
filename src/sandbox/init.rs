//! The sandbox's first process. When it ends, the kernel kills all the others.
//!
//! It starts one program without any privilege, and ends when that program does, when the sandbox
//! takes too much memory, or when the guard is gone, which closes its standard input.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Resource, Rlimit, getpid, getrlimit, setrlimit, setsid};
use rustix::thread::{CapabilitiesSecureBits, set_capabilities_secure_bits};

use super::room::number_after;
use super::{TRIAL_ID, filter, root};
use crate::model::kubelet::sysctls::WANTED;
use crate::os::deadline::Deadline;
use crate::os::{state, sys};

pub const CANNOT_START: u8 = 125;
pub const OUT_OF_MEMORY: u8 = 124;

/// The guard ends a trial much sooner, unless it has been stopped itself.
const LIFETIME: Duration = Duration::from_secs(120);
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

#[derive(clap::Args)]
pub struct Job {
    most_bytes: u64,
    most_tasks: u64,
    #[arg(long)]
    hide_namespaces: bool,
    program: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Job {
    fn procfs(&self) -> &'static Path {
        Path::new(if self.hide_namespaces { "/.trial/proc" } else { "/proc" })
    }
}

pub fn run(job: &Job) -> ExitCode {
    let mut program = match start(job) {
        Ok(program) => program,
        Err(error) => {
            eprintln!("{error:#}");
            return CANNOT_START.into();
        }
    };
    let (lifetime, guard) = (Deadline::after(LIFETIME), io::stdin());
    loop {
        match program.try_wait() {
            Ok(Some(status)) if status.success() => return ExitCode::SUCCESS,
            Ok(None) if !lifetime.has_passed() => {}
            _ => return ExitCode::FAILURE,
        }
        if bytes_in_use(job) > job.most_bytes {
            return OUT_OF_MEMORY.into();
        } else if poll(&mut [PollFd::new(&guard, PollFlags::IN)], Some(&PAUSE)) != Ok(0) {
            return ExitCode::FAILURE;
        }
    }
}

fn start(job: &Job) -> Result<Child> {
    ensure!(getpid().is_init() && fs::exists(root::GUARD)?, "this is not a trial's sandbox");
    mount_proc(job).context("cannot mount /proc")?;
    // Should the node run out of memory, the trial goes first.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    setsid()?;
    sys::close_other_files_on_exec()?;
    sys::leave_the_session_keyring()?;
    filter::install().context("cannot filter its system calls")?;
    // Without these bits, the change of uid drops every capability.
    set_capabilities_secure_bits(CapabilitiesSecureBits::empty())?;
    for (resource, most) in
        [(Resource::Nproc, job.most_tasks), (Resource::Core, 0), (Resource::Memlock, 0)]
    {
        let most = Some(getrlimit(resource).maximum.map_or(most, |limit| limit.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    let mut program = Command::new(&job.program);
    program.args(&job.arguments).uid(TRIAL_ID).gid(TRIAL_ID).stdin(Stdio::null());
    program.spawn().context("cannot run its binary")
}

/// What the processes of this PID namespace have for themselves, and what its root holds.
fn bytes_in_use(job: &Job) -> u64 {
    let of_process = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        // Linux tells the kinds apart from 4.5.
        number_after(&status, "RssAnon:").or(number_after(&status, "VmRSS:"))
    };
    let processes = fs::read_dir(job.procfs()).into_iter().flatten().flatten();
    let files =
        rustix::fs::statvfs("/").map_or(0, |root| (root.f_blocks - root.f_bfree) * root.f_frsize);
    (processes.filter_map(of_process).sum::<u64>() << 10) + files
}

fn mount_proc(job: &Job) -> io::Result<()> {
    fs::create_dir_all(job.procfs())?;
    mount(
        "proc",
        job.procfs(),
        "proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        None,
    )?;
    if job.hide_namespaces { link_all_but_namespaces(job.procfs()) } else { cover_the_sysctls() }
}

/// From release 257, systemd takes itself for a container if /proc/self/ns shows a PID namespace.
fn link_all_but_namespaces(procfs: &Path) -> io::Result<()> {
    state::create_directory_at(Path::new("/proc/self"))?;
    for (directory, left_out) in [("", "self"), ("self", "ns")] {
        for entry in fs::read_dir(procfs.join(directory))? {
            let name = entry?.file_name();
            if name != left_out {
                symlink(
                    procfs.join(directory).join(&name),
                    Path::new("/proc").join(directory).join(&name),
                )?;
            }
        }
    }
    // The program is the second process.
    symlink(procfs.join("2"), "/proc/2")
}

/// The sysctls seem to be as the kubelet wants them. The check `sysctls` judges the real ones.
fn cover_the_sysctls() -> io::Result<()> {
    for (name, value) in WANTED {
        let (copy, real) =
            (format!("/.trial/{name}"), format!("/proc/sys/{}", name.replace('.', "/")));
        if fs::exists(&real)? {
            state::write_atomically(copy.as_ref(), format!("{value}\n").as_bytes())?;
            mount_bind(copy, real)?;
        }
    }
    Ok(())
}
