//! The seccomp filter, for what namespaces do not confine.
//!
//! A network namespace does not keep AF_VSOCK from the hypervisor. io_uring makes sockets without
//! `socket`, and so does the `socketcall` of a 32-bit ABI, whose use ends the process.

use std::collections::BTreeMap;
use std::env;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::os::sys;

const CONFINED_FAMILIES: [i32; 4] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// x32 passes for x86-64, and has this bit in the number of each call.
const X32: i64 = 0x4000_0000;

/// The filter holds for the calling thread, and for all that it starts.
pub fn install() -> Result<()> {
    Ok(sys::install_seccomp_filter(&program()?)?)
}

fn program() -> Result<BpfProgram> {
    let is_not = |family: i32| {
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64)
    };
    let other_family =
        SeccompRule::new(CONFINED_FAMILIES.into_iter().map(is_not).collect::<Result<_, _>>()?)?;
    let mut refused = BTreeMap::new();
    for abi in [0, X32] {
        for call in [libc::SYS_socket, libc::SYS_socketpair] {
            refused.insert(call | abi, vec![other_family.clone()]);
        }
        for call in
            [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register]
        {
            refused.insert(call | abi, Vec::new());
        }
    }
    let refusal = SeccompAction::Errno(libc::EAFNOSUPPORT as u32);
    let architecture = env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(refused, SeccompAction::Allow, refusal, architecture)?.try_into()?)
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::{io, thread};

    use super::*;

    /// Whether the filter refuses the call. A socket that is made is closed, and never connected.
    fn refuses(call: i64, first_argument: i64) -> bool {
        let filtered = move || {
            install().unwrap();
            // SAFETY: no argument is a valid address, and a result is a descriptor of the test's own.
            unsafe {
                let made = libc::syscall(call, first_argument, libc::SOCK_DGRAM, 0, 0);
                let error = io::Error::last_os_error().raw_os_error();
                libc::close(made as i32);
                made < 0 && error == Some(libc::EAFNOSUPPORT)
            }
        };
        thread::spawn(filtered).join().unwrap()
    }

    #[test]
    fn only_sockets_that_the_network_namespace_confines_are_made() {
        for family in [libc::AF_UNIX, libc::AF_INET, libc::AF_NETLINK] {
            assert!(!refuses(libc::SYS_socket, family.into()), "{family}");
        }
        let vsock = i64::from(libc::AF_VSOCK);
        // The kernel ignores the upper half of the argument.
        for family in [vsock, vsock | 1 << 32, libc::AF_PACKET.into()] {
            assert!(refuses(libc::SYS_socket, family), "{family}");
        }
        assert!(refuses(libc::SYS_socket | X32, vsock));
    }

    #[test]
    fn io_uring_is_refused() {
        assert!(refuses(libc::SYS_io_uring_setup, 1) && refuses(libc::SYS_io_uring_setup | X32, 1));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_call_of_the_32_bit_abi_ends_the_process() {
        use std::os::unix::process::{CommandExt, ExitStatusExt};
        use std::process::Command;

        const SOCKETCALL: i32 = 102;
        let signal_after_socketcall = |filter: Option<BpfProgram>| {
            let call = move || {
                filter.as_deref().map_or(Ok(()), sys::install_seccomp_filter)?;
                // SAFETY: with a null address in ecx the call fails, and changes only eax.
                unsafe {
                    libc::prctl(libc::PR_SET_DUMPABLE, 0);
                    std::arch::asm!("int 0x80", inout("eax") SOCKETCALL => _, in("ecx") 0);
                }
                Ok(())
            };
            let mut command = Command::new("true");
            // SAFETY: `call` only makes system calls.
            unsafe { command.pre_exec(call) }.status().unwrap().signal()
        };
        if signal_after_socketcall(None).is_some() {
            return io::Write::write_all(
                &mut io::stderr(),
                b"SKIPPED: this kernel has no 32-bit ABI\n",
            )
            .unwrap();
        }
        assert_eq!(signal_after_socketcall(Some(program().unwrap())), Some(libc::SIGSYS));
    }
}
