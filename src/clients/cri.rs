//! The two calls of the Container Runtime Interface that tell the cgroup driver.

use std::io::{self, Read, Write};

use serde_json::Value;

use super::grpc;
use super::protobuf::Message;
use crate::model::cgroups::names::Driver;

/// The driver that the runtime offers to kubelets, if it implements RuntimeConfig.
pub fn offered_driver(connection: &mut (impl Read + Write)) -> io::Result<Option<Driver>> {
    let reply = grpc::call(connection, "/runtime.v1.RuntimeService/RuntimeConfig", &[])?;
    Ok(reply.as_deref().and_then(driver_in_runtime_config))
}

/// The driver in the configuration that containerd shows in a verbose Status.
pub fn configured_driver(connection: &mut (impl Read + Write)) -> io::Result<Option<Driver>> {
    const VERBOSE: &[u8] = &[0x08, 0x01];
    let reply = grpc::call(connection, "/runtime.v1.RuntimeService/Status", VERBOSE)?;
    Ok(reply.as_deref().and_then(driver_in_status))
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
    let status = Message::parse(reply)?;
    let mut info = status.bytes(2).filter_map(Message::parse);
    let entry = info.find(|entry| entry.bytes(1).next() == Some(b"config"))?;
    let config: Value = serde_json::from_slice(entry.bytes(2).next()?).ok()?;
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
