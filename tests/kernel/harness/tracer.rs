//! Stopping the guard at each of its system calls, in every thread. strace counts thread by thread.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::{Guard, Outcome, note};

const OUTPUT: [&str; 2] = ["/stdout", "/stderr"];

/// A system call that the guard is about to make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    /// mount(2), umount2(2) or move_mount(2).
    ChangeMounts,
    ReadTable,
    /// The first comes after the plan is made, and before any of it is carried out.
    Log,
}

#[derive(PartialEq)]
pub enum Next {
    Continue,
    Kill,
}

/// Runs the guard, which waits while `before` runs.
pub fn trace(guard: &Guard, verb: &str, mut before: impl FnMut(Call) -> Next) -> Outcome {
    note(&format!("$ kubelet-guard {verb}, traced"));
    let pid = start(guard.command(verb));
    let status = loop {
        // The guard's threads are in its process group, and the test's other children are not.
        let (thread, signal) =
            match waitpid(Pid::from_raw(-pid.as_raw()), Some(WaitPidFlag::__WALL)).unwrap() {
                WaitStatus::Exited(thread, code) if thread == pid => break Some(code),
                WaitStatus::Signaled(thread, ..) if thread == pid => break None,
                WaitStatus::PtraceSyscall(thread) => {
                    if call_of(thread).is_some_and(|call| before(call) == Next::Kill) {
                        kill(pid, Signal::SIGKILL).unwrap();
                    }
                    (thread, None)
                }
                WaitStatus::PtraceEvent(thread, ..)
                | WaitStatus::Stopped(thread, Signal::SIGSTOP) => (thread, None),
                WaitStatus::Stopped(thread, signal) => (thread, Some(signal)),
                _ => continue,
            };
        // It fails for a thread that has been killed.
        let _ = ptrace::syscall(thread, signal);
    };
    let [stdout, stderr] = OUTPUT.map(|file| fs::read(file).unwrap());
    Outcome::new(status, &stdout, &stderr)
}

#[allow(unsafe_code, clippy::zombie_processes, reason = "`trace` waits for it")]
fn start(mut command: Command) -> Pid {
    let [stdout, stderr] = OUTPUT.map(|file| File::create(file).unwrap());
    // SAFETY: ptrace(2) is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
    let child = command.stdout(stdout).stderr(stderr).process_group(0).spawn().unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    waitpid(pid, None).unwrap();
    let options =
        Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_EXITKILL;
    ptrace::setoptions(pid, options).and_then(|()| ptrace::syscall(pid, None)).unwrap();
    pid
}

fn call_of(thread: Pid) -> Option<Call> {
    if ptrace::getevent(thread).ok()? != libc::c_long::from(libc::PTRACE_SYSCALL_INFO_ENTRY) {
        return None;
    }
    let line = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let mut words = line.split(' ');
    let (number, first) = (words.next()?.parse().ok()?, words.next()?.trim_start_matches("0x"));
    let file = || {
        fs::read_link(format!("/proc/{thread}/fd/{}", u32::from_str_radix(first, 16).ok()?)).ok()
    };
    match number {
        libc::SYS_mount | libc::SYS_umount2 | libc::SYS_move_mount => Some(Call::ChangeMounts),
        libc::SYS_read if file()?.ends_with("mountinfo") => Some(Call::ReadTable),
        libc::SYS_write if first == "2" => Some(Call::Log),
        _ => None,
    }
}
