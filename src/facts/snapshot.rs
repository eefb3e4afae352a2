//! A node's facts in one versioned file.

use std::io::{self, Read, Write};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::facts::Node;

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

pub fn read(input: impl Read) -> Result<Node> {
    #[derive(Deserialize)]
    struct Header {
        kubelet_guard_snapshot: Option<u32>,
    }

    let mut text = Vec::new();
    if input.take(MAX_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_BYTES {
        bail!("past the limit of 1 GiB");
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let damaged = |error| anyhow!("not a whole snapshot: {error}");
    match serde_json::from_slice::<Header>(text).map_err(damaged)?.kubelet_guard_snapshot {
        Some(FORMAT) => Ok(serde_json::from_slice::<Snapshot<Node>>(text).map_err(damaged)?.node),
        Some(newer) => {
            bail!("its format is {newer}, and this kubelet-guard reads {FORMAT}: use a newer one")
        }
        None => bail!("not a snapshot; `kubelet-guard snapshot` writes one"),
    }
}
