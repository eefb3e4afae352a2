//! The only `unsafe` code: what neither std nor rustix offers safely.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, ptr};

use rustix::thread::UnshareFlags;

/// Rust ignores SIGPIPE before `main` and resets it to the default on exec. Either would be a
/// change that the kubelet, or a mount helper, did not ask for.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember_sigpipe;

extern "C" fn remember_sigpipe() {
    // SAFETY: no thread exists yet, and ignoring the signal is what the runtime does next.
    let inherited = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    INHERITED_SIGPIPE.store(inherited, Ordering::Relaxed);
}

/// Replaces this process with `command`. Returns only if that fails.
pub fn exec(command: &mut Command) -> io::Error {
    let restore = || {
        // SAFETY: across exec a disposition is SIG_DFL or SIG_IGN, never a handler's address.
        unsafe { libc::signal(libc::SIGPIPE, INHERITED_SIGPIPE.load(Ordering::Relaxed)) };
        Ok(())
    };
    // SAFETY: `restore` makes one async-signal-safe call.
    unsafe { command.pre_exec(restore) }.exec()
}

/// The process at the other end, or 0 if it is outside this PID namespace. rustix cannot return 0.
pub fn peer_pid(socket: &UnixStream) -> io::Result<libc::pid_t> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the kernel writes at most `size` bytes to `peer`, and both outlive the call.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut peer).cast(), &raw mut size)
    };
    if status == 0 { Ok(peer.pid) } else { Err(io::Error::last_os_error()) }
}

/// Gives the calling thread a root and a working directory of its own, as setns(2) demands.
pub fn unshare_root_and_directory() -> io::Result<()> {
    // SAFETY: only CLONE_FILES is unsafe, since it would part the threads' descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?)
}

/// The user namespace that owns `namespace`. Linux has this call from 4.9.
pub fn user_namespace_of(namespace: &impl AsRawFd) -> io::Result<OwnedFd> {
    // SAFETY: the request takes no argument.
    match unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) } {
        // SAFETY: the kernel has just opened this descriptor, and nothing else has it.
        descriptor @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The uid that created a user namespace. Linux has this call from 4.11.
pub fn creator_of_user_namespace(namespace: &impl AsRawFd) -> io::Result<libc::uid_t> {
    let mut uid: libc::uid_t = 0;
    // SAFETY: the kernel writes one uid_t to `uid`, which outlives the call.
    let status =
        unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_OWNER_UID, &raw mut uid) };
    if status == 0 { Ok(uid) } else { Err(io::Error::last_os_error()) }
}

/// Gives the calling thread namespaces of its own, and its children a PID namespace.
pub fn unshare_for_a_sandbox() -> io::Result<()> {
    let namespaces = UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS;
    // SAFETY: as above.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | namespaces) }?)
}

/// Keeps the descriptors that this process has inherited, but for the first three, from its children.
pub fn close_other_files_on_exec() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Some(Ok(descriptor @ 3..)) = entry?.file_name().to_str().map(str::parse) {
            // SAFETY: the call changes only a flag, and fails for a descriptor that is not open.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// A process may use the keys of the session that it has inherited, whatever its uid.
pub fn leave_the_session_keyring() -> io::Result<()> {
    // SAFETY: a null name asks for a new keyring without one.
    let status = unsafe {
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, ptr::null::<u8>())
    };
    match io::Error::last_os_error() {
        // Where the call is missing or filtered, no key can be reached either.
        error
            if status < 0 && !matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// Filters the calling thread and its children. Unlike seccomp(2), this works before Linux 3.17.
pub fn install_seccomp_filter(filter: &[seccompiler::sock_filter]) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let program =
        libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: both crates' `sock_filter` is the kernel's, and the kernel only copies the program.
    let status =
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
