//! What the container runtime says of itself.

use std::io::{self, ErrorKind};

use super::need::Reading;
use super::{processes, sockets};
use crate::clients::systemd::manager;
use crate::clients::{cri, docker};
use crate::facts::{AfterReload, Fact, Runtime};
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::{Behaviour, Settings, Version};
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::socket::Socket;
use crate::os::{progress, reach};
use crate::sandbox::Answers;

impl Reading<'_> {
    pub fn old_cri(&mut self) {
        self.live.runtime.serves_v1alpha2 = serves_v1alpha2(self.settings, self.deadline);
    }

    /// If systemd does not say whether a reload is owed, the check `kubelet-unit` reports that.
    pub fn after_reload(&mut self) {
        let next = self.observer.kubelet.after_reload(self.deadline).ok().flatten();
        let as_data = |settings| serde_json::to_value(settings).ok();
        let changed =
            next.map(|next| &next.settings).filter(|next| as_data(*next) != as_data(self.settings));
        self.live.after_reload = changed.and_then(|fact| {
            let settings = fact.known()?.clone();
            let mut runtime = ask(&settings, None, self.deadline);
            if runtime.serves_v1.known().is_some() {
                runtime.serves_v1alpha2 = serves_v1alpha2(fact, self.deadline);
            }
            Some(AfterReload { settings, runtime })
        });
    }
}

pub fn ask(settings: &Settings, version: Option<Version>, deadline: Deadline) -> Runtime {
    progress::set("asking the container runtime", 0);
    let mut runtime = Runtime::default();
    if let Some(socket) = &settings.runtime_socket {
        let deadline = deadline.for_wait(Wait::Reply);
        runtime.is_silent = true;
        let connect = || Socket::connect(socket.as_path(), deadline);
        let outcome = confirm_is_served(socket).and_then(|()| ask_cri(&mut runtime, &connect));
        match &outcome {
            Ok(()) => log::debug!(
                "the runtime at {socket} has the cgroup driver {}",
                runtime
                    .driver
                    .map_or("that it does not reveal".into(), |driver| driver.to_string())
            ),
            Err(error) => {
                log::debug!("cannot ask the runtime at {socket}: {error}");
                runtime.serves_v1 = Fact::Failed(
                    trouble(socket, error)
                        .unwrap_or_else(|| format!("no runtime runs at {socket}")),
                );
            }
        }
        runtime.is_stopped = outcome.as_ref().is_err_and(|error| trouble(socket, error).is_none())
            && sockets::awaits_activation(socket).is_ok_and(|awaits| !awaits);
        runtime.trouble = outcome.err().and_then(|error| trouble(socket, &error));
    } else {
        runtime.serves_v1 =
            Fact::Failed("the runtime's endpoint is no Unix socket, so it is not asked".into());
    }
    if let Some(socket) = &settings.docker_socket
        && Behaviour::possible(version).any(|kubelet| kubelet.has_dockershim)
    {
        match driver_of_docker(socket, deadline) {
            Ok(driver) => runtime.docker_driver = driver,
            Err(error) if runtime.driver.is_none() => {
                runtime.trouble = runtime.trouble.or(trouble(socket, &error))
            }
            // Another runtime has answered, so Docker is not in use.
            Err(_) => {}
        }
    }
    runtime
}

/// Returns None where a question would be what starts Docker.
pub fn driver_of_docker(socket: &BytePath, deadline: Deadline) -> io::Result<Option<Driver>> {
    let deadline = deadline.for_wait(Wait::Reply);
    if !reach::exists(socket.as_path())? || manager::may_be_listening("docker.socket", deadline) {
        return Ok(None);
    }
    confirm_is_served(socket)?;
    docker::driver(&mut Socket::connect(socket.as_path(), deadline)?)
}

/// What the stand-in of a trial is to say. A runtime that is silent leaves that to the stand-in.
pub fn answers(settings: Option<&Settings>, runtime: &Runtime, deadline: Deadline) -> Answers {
    let socket = settings
        .and_then(|settings| settings.runtime_socket.as_ref())
        .filter(|_| !runtime.is_silent);
    let connection = socket
        .and_then(|socket| Socket::connect(socket.as_path(), deadline.for_wait(Wait::Reply)).ok());
    Answers {
        version: connection.and_then(|mut runtime| cri::version(&mut runtime).ok()?),
        driver: runtime.offered_driver,
    }
}

fn serves_v1alpha2(settings: &Fact<Settings>, deadline: Deadline) -> Fact<bool> {
    let Some(socket) = settings.known().and_then(|settings| settings.runtime_socket.as_ref())
    else {
        return Fact::NotRead;
    };
    let connection = Socket::connect(socket.as_path(), deadline.for_wait(Wait::Reply));
    connection.and_then(|mut socket| cri::serves_v1alpha2(&mut socket)).into()
}

/// A connection must not be what starts a runtime.
fn confirm_is_served(socket: &BytePath) -> io::Result<()> {
    if sockets::awaits_activation(socket)? {
        Err(ErrorKind::ConnectionRefused.into())
    } else {
        Ok(())
    }
}

fn ask_cri(runtime: &mut Runtime, connect: &dyn Fn() -> io::Result<Socket>) -> io::Result<()> {
    let mut socket = connect()?;
    runtime.in_other_mount_namespace = is_elsewhere(&socket);
    runtime.offered_driver = cri::offered_driver(&mut socket)?;
    runtime.is_silent = false;
    drop(socket);
    let status = match runtime.offered_driver {
        None => cri::status(&mut connect()?, "v1")?,
        driver => cri::Status { is_served: true, driver },
    };
    (runtime.driver, runtime.serves_v1) = (status.driver, Fact::Known(status.is_served));
    if !status.is_served {
        runtime.driver = cri::status(&mut connect()?, "v1alpha2")?.driver;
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
    Some(format!("cannot ask the runtime at {socket}: {cause}"))
}
