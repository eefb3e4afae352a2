//! The kubelet's checkpoints, and the hardware that they describe.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::command::CommandLine;
use super::need::Reading;
use crate::facts::{Checkpoint, Fact};
use crate::model::kubelet::checkpoint::{ALL_MEMORY, Amounts, Hardware, Kind, State};
use crate::model::path::BytePath;
use crate::os::files::{self, if_exists};
use crate::os::reach;

pub const MAX_BYTES: u64 = 16 << 20;

impl Reading<'_> {
    pub fn checkpoints(&mut self, root_dir: &BytePath) {
        let command = self.observer.kubelet.command.as_ref();
        self.live.host.checkpoints = Fact::Known(read(root_dir, command));
    }

    pub fn hardware(&mut self) {
        self.live.host.hardware = hardware().into();
    }
}

/// `command` is the kubelet's, if its unit has one.
pub fn read(directory: &BytePath, command: Option<&CommandLine>) -> Vec<Checkpoint> {
    let read = |kind: Kind| {
        let file = directory.join(kind.file_name());
        let read = || {
            reach::confirm(file.as_path())?;
            Ok((
                fs::symlink_metadata(file.as_path())?.ino(),
                kind.parse(&files::read_at_most(file.as_path(), MAX_BYTES)?),
            ))
        };
        let (inode, state) = if_exists(read())
            .unwrap_or_else(|error| Some((0, State::Unreadable(error.to_string()))))?;
        let is_handled_by_the_unit =
            command.is_some_and(|command| command.is_prepared_by_the_unit(file.as_path()));
        Some(Checkpoint { kind, inode, state, is_handled_by_the_unit })
    };
    Kind::ALL.into_iter().filter_map(read).collect()
}

/// Reads the CPUs and the memory from the files that cAdvisor reads.
fn hardware() -> Result<Hardware> {
    let read = || -> io::Result<_> {
        let online = fs::read_to_string("/sys/devices/system/cpu/online")?;
        let mut hardware = Hardware {
            cpus: online.trim().parse().map_err(|()| ErrorKind::InvalidData)?,
            ..Hardware::default()
        };
        for entry in if_exists(fs::read_dir("/sys/devices/system/node"))?.into_iter().flatten() {
            let entry = entry?;
            if let Some(node) =
                entry.file_name().to_str().and_then(|name| name.strip_prefix("node")?.parse().ok())
            {
                hardware.memory.insert(node, memory_of(&entry.path())?);
            }
        }
        Ok(hardware)
    };
    read().context("cannot read /sys/devices/system")
}

fn memory_of(node: &Path) -> io::Result<Amounts> {
    let number = |text: Option<&str>| {
        text.and_then(|digits| digits.trim().parse::<u64>().ok()).ok_or(ErrorKind::InvalidData)
    };
    let info = fs::read_to_string(node.join("meminfo"))?;
    let total = number(info.split_whitespace().skip_while(|word| *word != "MemTotal:").nth(1))?;
    let mut amounts = Amounts::from([(ALL_MEMORY, total << 10)]);
    for entry in if_exists(fs::read_dir(node.join("hugepages")))?.into_iter().flatten() {
        let entry = entry?;
        let size = number(
            entry
                .file_name()
                .to_str()
                .and_then(|name| name.strip_prefix("hugepages-")?.strip_suffix("kB")),
        )? << 10;
        amounts.insert(
            size,
            size * number(Some(&fs::read_to_string(entry.path().join("nr_hugepages"))?))?,
        );
    }
    Ok(amounts)
}
