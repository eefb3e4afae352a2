//! The sandbox's first process. When it ends, the kernel kills all the others.
//!
//! It starts the kubelet without any privilege, and ends when the kubelet does, when the sandbox
//! takes too much memory, or when the guard is gone, which closes its standard input.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Resource, Rlimit, getpid, getrlimit, setrlimit, setsid};
use rustix::thread::{CapabilitiesSecureBits, set_capabilities_secure_bits, set_no_new_privs};

use super::{TRIAL_ID, memory, root};
use crate::model::kubelet::sysctls::WANTED;
use crate::os::deadline::Deadline;
use crate::os::{state, sys};

pub const CANNOT_START: u8 = 125;
pub const OUT_OF_MEMORY: u8 = 124;

/// The guard ends a trial much sooner, unless it has been stopped itself.
const LIFETIME: Duration = Duration::from_secs(120);
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const MOST_THREADS: u64 = 1024;

pub fn run(memory_limit: u64, arguments: &[OsString]) -> ExitCode {
    let mut kubelet = match start_kubelet(arguments) {
        Ok(kubelet) => kubelet,
        Err(error) => {
            eprintln!("{error:#}");
            return CANNOT_START.into();
        }
    };
    let (lifetime, guard) = (Deadline::after(LIFETIME), io::stdin());
    while matches!(kubelet.try_wait(), Ok(None)) && !lifetime.has_passed() {
        if memory::used_by_the_sandbox() > memory_limit {
            return OUT_OF_MEMORY.into();
        } else if poll(&mut [PollFd::new(&guard, PollFlags::IN)], Some(&PAUSE)) != Ok(0) {
            break;
        }
    }
    ExitCode::SUCCESS
}

fn start_kubelet(arguments: &[OsString]) -> Result<Child> {
    ensure!(getpid().is_init() && fs::exists(root::KUBELET)?, "this is not a trial's sandbox");
    mount_proc().context("cannot mount /proc")?;
    // Should the node run out of memory, the trial goes first.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    setsid()?;
    sys::close_other_files_on_exec()?;
    sys::leave_the_session_keyring()?;
    set_no_new_privs(true)?;
    sys::forbid_sockets_to_the_hypervisor().context("cannot filter its system calls")?;
    // Without these bits, the change of uid drops every capability.
    set_capabilities_secure_bits(CapabilitiesSecureBits::empty())?;
    for (resource, most) in
        [(Resource::Nproc, MOST_THREADS), (Resource::Core, 0), (Resource::Memlock, 0)]
    {
        let most = Some(getrlimit(resource).maximum.map_or(most, |limit| limit.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    let mut kubelet = Command::new(root::KUBELET);
    kubelet.args(arguments).uid(TRIAL_ID).gid(TRIAL_ID).stdin(Stdio::null());
    kubelet.spawn().context("cannot run the kubelet's binary")
}

/// The sysctls seem to be as the kubelet wants them. The check `sysctls` judges the real ones.
fn mount_proc() -> io::Result<()> {
    mount(
        "proc",
        "/proc",
        "proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        None,
    )?;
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
