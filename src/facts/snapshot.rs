//! A node's facts in one versioned file.

use std::io::{self, Read, Write};

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Node;
use super::migrate::FormerFields;
use crate::model::text::decode;

/// Raised only with a migration from every earlier one. New fields with defaults need neither.
const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;
const FIRST_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
struct Header {
    kubelet_guard_snapshot: Option<u32>,
}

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
    let (mut input, mut text) = (decode(input), Vec::new());
    // What is no snapshot is refused before the rest is read.
    input.by_ref().take(FIRST_BYTES).read_to_end(&mut text)?;
    match serde_json::from_slice::<Header>(&text) {
        Err(error) if !error.is_eof() => return Err(damaged(error)),
        _ => input.take(MAX_BYTES + 1 - FIRST_BYTES).read_to_end(&mut text)?,
    };
    ensure!(text.len() as u64 <= MAX_BYTES, "past the limit of 1 GiB");
    match serde_json::from_slice::<Header>(&text).map_err(damaged)?.kubelet_guard_snapshot {
        Some(FORMAT) => parse(&text).map_err(damaged),
        Some(newer) => {
            bail!("its format is {newer}, and this kubelet-guard reads {FORMAT}: use a newer one")
        }
        None => bail!("not a snapshot; `kubelet-guard snapshot` writes one"),
    }
}

fn damaged(error: serde_json::Error) -> anyhow::Error {
    anyhow!("not a whole snapshot: {error}")
}

fn parse(text: &[u8]) -> serde_json::Result<Node> {
    let mut node = serde_json::from_slice::<Snapshot<Node>>(text)?.node;
    serde_json::from_slice::<Snapshot<FormerFields>>(text)?.node.move_into(&mut node);
    Ok(node)
}

/// For an object that a snapshot lacks: each field gets what its own absence means.
pub(super) fn empty_object<T: DeserializeOwned + Default>() -> T {
    serde_json::from_slice(b"{}").unwrap_or_default()
}
