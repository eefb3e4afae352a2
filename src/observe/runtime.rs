//! What the container runtime says of itself.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::processes;
use crate::deadline::Deadline;
use crate::kubelet::Settings;
use crate::node::Runtime;
use crate::path::BytePath;
use crate::progress;
use crate::runtime::{cri, docker};
use crate::socket::Socket;

const PATIENCE: Duration = Duration::from_secs(2);

pub fn ask(settings: &Settings, deadline: Deadline) -> Runtime {
    progress::set("asking the container runtime", 0);
    let mut runtime = Runtime::default();
    type Question = fn(&mut Runtime, &dyn Fn() -> io::Result<Socket>) -> io::Result<()>;
    for (socket, question) in
        [(&settings.runtime_socket, ask_cri as Question), (&settings.docker_socket, ask_docker)]
    {
        let Some(socket) = socket else { continue };
        let deadline = deadline.share(0.25).at_most(PATIENCE);
        let outcome = question(&mut runtime, &|| Socket::connect(socket.as_path(), deadline));
        runtime.trouble = runtime.trouble.or_else(|| trouble(socket, &outcome.err()?));
    }
    runtime
}

fn ask_cri(runtime: &mut Runtime, connect: &dyn Fn() -> io::Result<Socket>) -> io::Result<()> {
    let mut socket = connect()?;
    runtime.in_other_mount_namespace = is_elsewhere(&socket);
    runtime.offered_driver = cri::offered_driver(&mut socket)?;
    drop(socket);
    runtime.driver = match runtime.offered_driver {
        None => cri::configured_driver(&mut connect()?)?,
        offered => offered,
    };
    Ok(())
}

fn ask_docker(runtime: &mut Runtime, connect: &dyn Fn() -> io::Result<Socket>) -> io::Result<()> {
    // Docker's own containerd does not serve the CRI. Where something does, Docker is not the
    // kubelet's runtime, and a connection could start it through its socket unit.
    if runtime.driver.is_none() {
        runtime.docker_driver = docker::driver(&mut connect()?)?;
    }
    Ok(())
}

fn is_elsewhere(socket: &Socket) -> bool {
    match socket.peer_pid().map(u32::try_from) {
        Ok(Ok(0)) => true,
        Ok(Ok(pid)) => processes::shares_namespace(pid, "mnt") == Some(false),
        _ => false,
    }
}

/// A runtime that does not run yet is no trouble: at boot the kubelet often starts first.
fn trouble(socket: &BytePath, error: &io::Error) -> Option<String> {
    let cause = match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => return None,
        ErrorKind::WouldBlock | ErrorKind::InvalidInput => "it did not answer in time".into(),
        _ => error.to_string(),
    };
    Some(format!("cannot ask the runtime at {socket} for its cgroup driver: {cause}"))
}
