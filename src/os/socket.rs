//! A Unix socket that cannot outlast a deadline or fill the memory.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::os::deadline::Deadline;
use crate::os::reach;

/// The largest reply that the kubelet takes from a runtime.
pub const MAX_REPLY_BYTES: u32 = 16 << 20;

pub struct Socket {
    stream: io::Take<UnixStream>,
    deadline: Deadline,
}

impl Socket {
    pub fn connect(path: &Path, deadline: Deadline) -> io::Result<Self> {
        reach::confirm(path)?;
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // This also bounds connect(), which waits while the listener's queue is full.
        set_socket_timeout(&socket, Timeout::Send, Some(deadline.remaining()))?;
        net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(Self { stream: UnixStream::from(socket).take(MAX_REPLY_BYTES.into()), deadline })
    }

    pub fn peer_pid(&self) -> io::Result<i32> {
        crate::os::sys::peer_pid(self.stream.get_ref())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Past the deadline the timeout is zero. Setting that fails, and so ends the read.
        self.stream.get_ref().set_read_timeout(Some(self.deadline.remaining()))?;
        self.stream.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
