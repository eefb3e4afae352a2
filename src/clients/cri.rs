//! The calls of the Container Runtime Interface that tell the cgroup driver and the containers.
//!
//! Field numbers are those of k8s.io/cri-api, pkg/apis/runtime/v1/api.proto.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use serde_json::Value;

use super::grpc;
use super::protobuf::{self, Message};
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::pods::{Container, Pod, Propagation, Volume};
use crate::model::path::BytePath;

/// The driver that the runtime offers to kubelets, if it implements RuntimeConfig.
pub fn offered_driver(connection: &mut (impl Read + Write)) -> io::Result<Option<Driver>> {
    let reply = grpc::call(connection, "/runtime.v1.RuntimeService/RuntimeConfig", &[])?;
    Ok(reply.as_deref().and_then(driver_in_runtime_config))
}

pub struct Status {
    pub is_served: bool,
    /// containerd shows it in its configuration.
    pub driver: Option<Driver>,
}

pub fn status(connection: &mut (impl Read + Write), version: &str) -> io::Result<Status> {
    const VERBOSE: &[u8] = &[0x08, 0x01];
    let reply =
        grpc::call(connection, &format!("/runtime.{version}.RuntimeService/Status"), VERBOSE)?;
    Ok(Status { is_served: reply.is_some(), driver: reply.as_deref().and_then(driver_in_status) })
}

/// The reply to Version, as it is.
pub fn version(connection: &mut (impl Read + Write)) -> io::Result<Option<Vec<u8>>> {
    grpc::call(connection, "/runtime.v1.RuntimeService/Version", &[])
}

pub fn serves_v1alpha2(connection: &mut (impl Read + Write)) -> io::Result<bool> {
    Ok(grpc::call(connection, "/runtime.v1alpha2.RuntimeService/Version", &[])?.is_some())
}

/// The newest instance of each container that the kubelet made, running or not. Each call takes a
/// new connection.
pub fn containers<C: Read + Write>(
    connect: impl Fn() -> io::Result<C>,
) -> io::Result<Vec<Container>> {
    let call = |version: &str, method: &str, request: &[u8]| {
        let method = format!("/runtime.{version}.RuntimeService/{method}");
        grpc::call(&mut connect()?, &method, request)
    };
    // containerd serves v1 from release 1.6.
    for version in ["v1", "v1alpha2"] {
        let Some(list) = call(version, "ListContainers", &[])? else { continue };
        let mut containers = Vec::new();
        for (id, mut container) in newest_in(&list).ok_or(io::ErrorKind::InvalidData)? {
            match call(version, "ContainerStatus", &protobuf::bytes_field(1, id)) {
                Ok(status) => {
                    container.volumes = status.as_deref().and_then(volumes_in).unwrap_or_default()
                }
                // The container has gone meanwhile. Each runtime has its own status for that.
                Err(error) if grpc::is_a_refusal(&error) => continue,
                Err(error) => return Err(error),
            }
            containers.push(container);
        }
        return Ok(containers);
    }
    Err(io::Error::new(io::ErrorKind::Unsupported, "it serves no CRI"))
}

/// The newest container of each name, with its id. The volumes take another call.
fn newest_in(list: &[u8]) -> Option<Vec<(&[u8], Container)>> {
    let mut listed: Vec<_> =
        Message::parse(list)?.bytes(1).map(Message::parse).collect::<Option<_>>()?;
    listed.sort_by_key(|message| message.number(7));
    let mut newest = BTreeMap::new();
    for (id, container) in listed.iter().filter_map(identify) {
        newest.insert((container.pod.clone(), container.name.clone()), (id, container));
    }
    Some(newest.into_values().collect())
}

/// The kubelet labels each container with its pod.
fn identify<'a>(listed: &Message<'a>) -> Option<(&'a [u8], Container)> {
    let label = |name: &str| {
        let value = listed.entry(8, &format!("io.kubernetes.{name}"))?;
        Some(BytePath::new(value).to_string())
    };
    let pod =
        Pod { namespace: label("pod.namespace"), name: label("pod.name"), uid: label("pod.uid")? };
    let container = Container { name: label("container.name")?, pod, volumes: Vec::new() };
    Some((listed.bytes(1).next()?, container))
}

fn volumes_in(reply: &[u8]) -> Option<Vec<Volume>> {
    let status = Message::parse(Message::parse(reply)?.bytes(1).next()?)?;
    let volume = |mount: Message| {
        Some(Volume {
            container_path: BytePath::cleaned(mount.bytes(1).next()?),
            host_path: mount.bytes(2).next().map(BytePath::cleaned),
            propagation: match mount.number(5) {
                1 => Propagation::HostToContainer,
                2 => Propagation::Bidirectional,
                _ => Propagation::None,
            },
        })
    };
    Some(status.bytes(14).filter_map(Message::parse).filter_map(volume).collect())
}

fn driver_in_runtime_config(reply: &[u8]) -> Option<Driver> {
    let linux = Message::parse(reply)?.bytes(1).next()?;
    match Message::parse(linux)?.number(1) {
        0 => Some(Driver::Systemd),
        1 => Some(Driver::Cgroupfs),
        _ => None,
    }
}

fn driver_in_status(reply: &[u8]) -> Option<Driver> {
    let config: Value = serde_json::from_slice(Message::parse(reply)?.entry(2, "config")?).ok()?;
    let containerd = &config["containerd"];
    let runtime = &containerd["runtimes"][containerd["defaultRuntimeName"].as_str()?];
    // Other shims name the option differently.
    if !runtime["runtimeType"].as_str()?.starts_with("io.containerd.runc.") {
        return None;
    }
    // Its TOML library takes the first of these, and the status shows the one that was written.
    let spellings = ["SystemdCgroup", "systemdcgroup", "SYSTEMDCGROUP", "systemdCgroup"];
    let option = spellings.iter().find_map(|key| runtime["options"].get(key));
    let is_systemd = option.is_some_and(|on| on == true);
    Some(if is_systemd { Driver::Systemd } else { Driver::Cgroupfs })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_linux_message_means_systemd() {
        assert_eq!(driver_in_runtime_config(&[0x0a, 0]), Some(Driver::Systemd));
        assert_eq!(driver_in_runtime_config(&[0x0a, 2, 0x08, 1]), Some(Driver::Cgroupfs));
        for unusable in [&[][..], &[0x0a, 2, 0x08, 9], &[0x0a, 5, 0x08], &[0xff; 20]] {
            assert_eq!(driver_in_runtime_config(unusable), None);
        }
    }

    #[test]
    fn the_newest_instance_of_each_of_the_kubelets_containers_is_listed() {
        let field = protobuf::bytes_field;
        let listed = |id: &str, created: u8, names: &[&str]| {
            let label = |name| {
                field(
                    8,
                    &[field(1, format!("io.kubernetes.{name}").as_bytes()), field(2, b"a")]
                        .concat(),
                )
            };
            let labels = names.iter().flat_map(label).collect();
            field(1, &[field(1, id.as_bytes()), vec![7 << 3, created], labels].concat())
        };
        let names = ["pod.uid", "pod.name", "container.name"];
        let list =
            [listed("new", 2, &names), listed("old", 1, &names), listed("other", 3, &[])].concat();
        let newest = newest_in(&list).unwrap();
        assert!(matches!(&newest[..], [(b"new", Container { name, .. })] if name == "a"));
    }

    #[test]
    fn a_status_gives_each_volume_with_its_propagation() {
        let field = protobuf::bytes_field;
        let long = "/a".repeat(100);
        let mount = [field(1, b"/run/"), field(2, long.as_bytes()), vec![5 << 3, 2]].concat();
        let volume = Volume {
            host_path: Some(BytePath::new(long)),
            container_path: BytePath::new("/run"),
            propagation: Propagation::Bidirectional,
        };
        assert_eq!(volumes_in(&field(1, &field(14, &mount))), Some(vec![volume]));
    }

    #[test]
    fn the_status_shows_the_default_runtimes_driver() {
        let driver = |kind: &str, key: &str, on: bool| {
            let config = serde_json::json!({"containerd": {"defaultRuntimeName": "a", "runtimes":
                {"a": {"runtimeType": kind, "options": {key: on}}}}});
            let field = |tag: u8, bytes: &[u8]| {
                [&[tag, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
            };
            let entry = [field(0x0a, b"config"), field(0x12, config.to_string().as_bytes())];
            driver_in_status(&field(0x12, &entry.concat()))
        };
        assert_eq!(driver("io.containerd.runc.v2", "SystemdCgroup", true), Some(Driver::Systemd));
        assert_eq!(driver("io.containerd.runc.v2", "SystemdCgroup", false), Some(Driver::Cgroupfs));
        assert_eq!(driver("io.containerd.runc.v2", "systemdCgroup", true), Some(Driver::Systemd));
        assert_eq!(driver("io.containerd.kata.v2", "SystemdCgroup", false), None);
    }
}
