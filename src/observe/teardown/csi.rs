//! Which CSI driver a volume has, and whether the kubelet can still reach it.

use std::cell::OnceCell;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde_json::Value;

use crate::clients::grpc;
use crate::clients::protobuf::Message;
use crate::facts::teardown::CsiDriver;
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::files;
use crate::os::socket::Socket;

pub struct Registry {
    directory: BytePath,
    deadline: Deadline,
    /// The name that each live socket gives, or None for one that cannot be asked.
    drivers: OnceCell<Vec<Option<String>>>,
}

impl Registry {
    pub fn new(root_dir: &BytePath, deadline: Deadline) -> Self {
        Self { directory: root_dir.join("plugins_registry"), deadline, drivers: OnceCell::new() }
    }

    pub fn driver_of(&self, volume: &Path) -> CsiDriver {
        let text = files::read_small(volume.join("vol_data.json")).unwrap_or_default();
        let data: Value = serde_json::from_slice(&text).unwrap_or_default();
        let Some(name) = data["driverName"].as_str() else { return CsiDriver::Unnamed };
        let shown = BytePath::new(name).to_string();
        let drivers = self.drivers.get_or_init(|| self.ask_each_socket());
        match drivers.iter().any(|live| live.as_ref().is_none_or(|live| live == name)) {
            true => CsiDriver::Registered(shown),
            false => CsiDriver::Gone(shown),
        }
    }

    /// The kubelet's plugin watcher also searches subdirectories, and follows no link to one.
    fn ask_each_socket(&self) -> Vec<Option<String>> {
        let (mut names, mut waiting) = (Vec::new(), vec![self.directory.as_path().to_owned()]);
        while let Some(directory) = waiting.pop() {
            let Ok(entries) = files::if_exists(fs::read_dir(directory)) else {
                // Any driver may be in there.
                names.push(None);
                continue;
            };
            for entry in entries.into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    waiting.push(entry.path());
                    continue;
                }
                match Socket::connect(&entry.path(), self.deadline.for_wait(Wait::Reply)) {
                    Ok(mut socket) => names.push(name_at(&mut socket)),
                    Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                    Err(error) if files::is_gone(&error) => {}
                    Err(_) => names.push(None),
                }
            }
        }
        names
    }
}

/// The name is field 2 of PluginInfo, in k8s.io/kubelet, pkg/apis/pluginregistration/v1/api.proto.
fn name_at(socket: &mut Socket) -> Option<String> {
    let reply = grpc::call(socket, "/pluginregistration.Registration/GetInfo", &[]).ok()??;
    String::from_utf8(Message::parse(&reply)?.bytes(2).next()?.into()).ok()
}
