//! A node's facts in one versioned file.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Fact, Namespace, NamespaceName, Node};
use crate::model::mounts::{Filesystem, Flags, Mount, MountTable};
use crate::model::path::BytePath;

/// Raised only with a migration from every earlier one. New fields with defaults need neither.
const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Snapshot<N> {
    kubelet_guard_snapshot: u32,
    written_by: String,
    node: N,
}

pub fn write(node: &Node, out: &mut dyn Write) -> io::Result<()> {
    let written_by = env!("CARGO_PKG_VERSION").into();
    let mut out = io::BufWriter::new(out);
    serde_json::to_writer(
        &mut out,
        &Snapshot { kubelet_guard_snapshot: FORMAT, written_by, node },
    )?;
    writeln!(out)?;
    out.flush()
}

/// What is no snapshot is refused at its first wrong byte.
pub fn read(input: impl Read) -> Result<Node> {
    #[derive(Deserialize)]
    struct Header {
        kubelet_guard_snapshot: Option<u32>,
    }

    let mut input = BufReader::new(Recorder { input: input.take(MAX_BYTES + 1), text: Vec::new() });
    let mark = "\u{feff}".as_bytes();
    let start = if input.fill_buf()?.starts_with(mark) { mark.len() } else { 0 };
    input.consume(start);
    let header = serde_json::from_reader::<_, Header>(&mut input);
    let text = input.into_inner().text;
    if text.len() as u64 > MAX_BYTES {
        bail!("past the limit of 1 GiB");
    }
    let damaged = |error| anyhow!("not a whole snapshot: {error}");
    match header.map_err(damaged)?.kubelet_guard_snapshot {
        Some(FORMAT) => parse(&text[start..]).map_err(damaged),
        Some(newer) => {
            bail!("its format is {newer}, and this kubelet-guard reads {FORMAT}: use a newer one")
        }
        None => bail!("not a snapshot; `kubelet-guard snapshot` writes one"),
    }
}

/// Keeps what passes through it.
struct Recorder<R> {
    input: R,
    text: Vec<u8>,
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.text.extend(&buffer[..count]);
        Ok(count)
    }
}

fn parse(text: &[u8]) -> serde_json::Result<Node> {
    let mut node = serde_json::from_slice::<Snapshot<Node>>(text)?.node;
    let early = serde_json::from_slice::<Snapshot<EarlyNode>>(text)?.node;
    if let (Some(live), Some(foreign)) =
        (&mut node.live, early.live.and_then(|it| it.foreign_mounts))
    {
        live.namespaces = foreign
            .map(|all| all.into_iter().map(ForeignMount::into_namespace).collect::<Vec<_>>())
            .into();
    }
    // Nor did that release look for real-time processes without the kubelet's flags.
    if let Some(live) =
        node.live.as_mut().filter(|it| it.launch.is_none() && node.settings.known().is_none())
    {
        live.cgroups.realtime_processes = Fact::NotRead;
    }
    Ok(node)
}

/// For an object that a snapshot lacks: each field gets what its own absence means.
pub(super) fn empty_object<T: DeserializeOwned + Default>() -> T {
    serde_json::from_str("{}").unwrap_or_default()
}

/// Release 0.1.0 stored no other namespace's table, only its own mounts on this one's stacks.
#[derive(Deserialize)]
struct EarlyNode {
    live: Option<EarlyLive>,
}

#[derive(Deserialize)]
struct EarlyLive {
    foreign_mounts: Option<Result<Vec<ForeignMount>, String>>,
}

#[derive(Deserialize)]
struct ForeignMount {
    pid: u32,
    point: BytePath,
    on_device: (u32, u32),
    on_directory: BytePath,
    parent_shared: Option<u32>,
    parent_master: Option<u32>,
}

impl ForeignMount {
    /// A table of two lines: its parent, and on that a filesystem like no other.
    fn into_namespace(self) -> Namespace {
        let parent = Mount {
            id: 1,
            parent_id: 0,
            device: self.on_device,
            root: self.on_directory,
            point: self.point,
            filesystem: Arc::new(Filesystem { kind: String::new(), subsystems: Vec::new() }),
            flags: Flags::default(),
            shared: self.parent_shared,
            master: self.parent_master,
            propagate_from: None,
            deleted: false,
            fields: 6,
        };
        let own = Mount {
            id: 2,
            parent_id: 1,
            device: (0, 0),
            shared: None,
            master: None,
            ..parent.clone()
        };
        Namespace {
            name: NamespaceName { inode: None, pid: Some(self.pid) },
            table: MountTable { mounts: vec![parent, own], ..MountTable::default() },
            pod: None,
        }
    }
}
