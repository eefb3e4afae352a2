//! Which CSI driver a volume has, and whether the kubelet can still reach it.

use std::cell::OnceCell;
use std::fs;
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
    /// The name that each live socket gives, or None for one that gives none.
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

    fn ask_each_socket(&self) -> Vec<Option<String>> {
        let entries = fs::read_dir(self.directory.as_path()).into_iter().flatten().flatten();
        let live = entries.filter_map(|entry| {
            Socket::connect(&entry.path(), self.deadline.for_wait(Wait::Reply)).ok()
        });
        live.map(|mut socket| name_at(&mut socket)).collect()
    }
}

/// The name is field 2 of PluginInfo, in k8s.io/kubelet, pkg/apis/pluginregistration/v1/api.proto.
fn name_at(socket: &mut Socket) -> Option<String> {
    let reply = grpc::call(socket, "/pluginregistration.Registration/GetInfo", &[]).ok()??;
    String::from_utf8(Message::parse(&reply)?.bytes(2).next()?.into()).ok()
}
