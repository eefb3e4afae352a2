//! A CSI node driver for the lab: `csi-driver NAME SCRIPT`.
//!
//! It registers with the kubelet, and runs `SCRIPT publish|unpublish TARGET` for each volume.
//! Field numbers are those of csi.proto and of the kubelet's pluginregistration/v1/api.proto.

#[allow(dead_code)]
#[path = "../../../src/clients/http2.rs"]
mod http2;
#[allow(dead_code)]
#[path = "../../../src/clients/protobuf.rs"]
mod protobuf;

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use http2::*;
use protobuf::{Message, bytes_field};

struct Driver {
    name: String,
    script: String,
    socket: String,
}

fn main() -> Result<()> {
    let [_, name, script] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: csi-driver NAME SCRIPT")
    };
    // The kubelet also searches the registry's subdirectories.
    let directory = format!("/var/lib/kubelet/plugins_registry/{name}");
    fs::create_dir_all(&directory)?;
    let socket = format!("{directory}/reg.sock");
    if fs::exists(&socket)? {
        fs::remove_file(&socket)?;
    }
    let listener = UnixListener::bind(&socket)?;
    let driver = &Driver { name: name.clone(), script: script.clone(), socket };
    thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            scope.spawn(move || driver.serve(stream));
        }
    });
    Ok(())
}

impl Driver {
    /// The kubelet makes one call at a time on a connection.
    fn serve(&self, mut connection: UnixStream) -> Result<()> {
        connection.read_exact(&mut [0; PREFACE.len()])?;
        connection.write_all(&frame(SETTINGS, 0, CONNECTION, &[]))?;
        let (mut decoder, mut method) = (loona_hpack::Decoder::new(), String::new());
        loop {
            let Frame { kind, flags, stream, payload } = receive(&mut connection)?;
            match kind {
                SETTINGS if flags & ACK == 0 => {
                    connection.write_all(&frame(SETTINGS, ACK, CONNECTION, &[]))?;
                }
                HEADERS => {
                    let mut headers = decoder.decode(&payload)?.into_iter();
                    let (_, path) =
                        headers.find(|(name, _)| name == b":path").context("no path")?;
                    method = String::from_utf8(path)?;
                }
                DATA => {
                    connection.write_all(&response(stream, self.reply(&method, &payload[5..])))?
                }
                _ => {}
            }
        }
    }

    /// Returns None if the call fails.
    fn reply(&self, method: &str, request: &[u8]) -> Option<Vec<u8>> {
        let fields = |texts: &[&str]| {
            (1..)
                .zip(texts)
                .flat_map(|(number, text)| bytes_field(number, text.as_bytes()))
                .collect()
        };
        let run = |verb, target_field| {
            let target =
                str::from_utf8(Message::parse(request)?.bytes(target_field).next()?).ok()?;
            Command::new(&self.script).args([verb, target]).status().ok()?.success().then(Vec::new)
        };
        match method.rsplit('/').next()? {
            "GetInfo" => Some(fields(&["CSIPlugin", &self.name, &self.socket, "1.0.0"])),
            "NodeGetInfo" => Some(fields(&["node"])),
            "NodePublishVolume" => run("publish", 4),
            "NodeUnpublishVolume" => run("unpublish", 2),
            _ => Some(Vec::new()),
        }
    }
}

fn response(stream: u32, reply: Option<Vec<u8>>) -> Vec<u8> {
    const OK: &str = "0";
    const INTERNAL: &str = "13";
    let headers = header_block(&[(":status", "200"), ("content-type", "application/grpc")]);
    let trailers = header_block(&[("grpc-status", if reply.is_some() { OK } else { INTERNAL })]);
    [
        frame(HEADERS, END_HEADERS, stream, &headers),
        reply.map(|reply| frame(DATA, 0, stream, &grpc_message(&reply))).unwrap_or_default(),
        frame(HEADERS, END_HEADERS | END_STREAM, stream, &trailers),
    ]
    .concat()
}
