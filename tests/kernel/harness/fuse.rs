//! FUSE filesystems that hang.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nix::mount::{MsFlags, mount};

use super::mkdir;
use super::sandbox::require_isolation;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const INIT: u32 = 26;
const BATCH_FORGET: u32 = 42;

/// Mounts FUSE on an existing directory. It hangs while the result is held, and is disconnected
/// once that is dropped.
pub fn fuse(path: &str) -> File {
    require_isolation();
    let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
    mount(Some("test"), path, Some("fuse.test"), MsFlags::empty(), Some(&*options)).unwrap();
    device
}

/// A daemon in whose filesystem every name is a directory, and that lets the kernel cache nothing.
pub struct Daemon {
    is_stopped: Arc<AtomicBool>,
}

impl Daemon {
    pub fn serve(path: &str) -> Self {
        mkdir(path);
        let (mut device, is_stopped) = (fuse(path), Arc::new(AtomicBool::new(false)));
        let daemon = Self { is_stopped: is_stopped.clone() };
        let mut request = vec![0; 1 << 20];
        thread::spawn(move || {
            while device.read(&mut request).is_ok() {
                let opcode = u32::from_ne_bytes(request[4..8].try_into().unwrap());
                let is_silent = is_stopped.load(Ordering::Relaxed) && opcode != INIT;
                if !is_silent && ![FORGET, BATCH_FORGET].contains(&opcode) {
                    device.write_all(&reply(opcode, &request)).unwrap();
                }
            }
        });
        daemon
    }

    /// From now on it takes each request and never answers. Whoever asked cannot be killed.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}

/// The layouts are those of linux/fuse.h, in version 7.22. A directory's one child has the next id.
fn reply(opcode: u32, request: &[u8]) -> Vec<u8> {
    let node = u64::from_ne_bytes(request[16..24].try_into().unwrap());
    let attributes = |node: u64| {
        let mode_and_links = [libc::S_IFDIR | 0o755, 2].map(u32::to_ne_bytes).concat();
        [&node.to_ne_bytes()[..], &[0; 52], &mode_and_links, &[0; 20]].concat()
    };
    let (error, body) = match opcode {
        INIT => (0, [7u32, 22, 0, 0, 0, 4096].map(u32::to_ne_bytes).concat()),
        LOOKUP => (0, [&(node + 1).to_ne_bytes()[..], &[0; 32], &attributes(node + 1)].concat()),
        GETATTR => (0, [vec![0; 16], attributes(node)].concat()),
        _ => (-libc::ENOSYS, Vec::new()),
    };
    let length = 16 + body.len() as u32;
    [&length.to_ne_bytes()[..], &error.to_ne_bytes(), &request[8..16], &body].concat()
}
