//! A stand-in for the container runtime. It has no pods, and does nothing.
//!
//! Field numbers are those of k8s.io/cri-api, pkg/apis/runtime/v1/api.proto.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::mem;
use std::os::unix::net::{UnixListener, UnixStream};

use loona_hpack::Decoder;
use rustix::event::{PollFd, PollFlags};

use crate::clients::http2::{
    ACK, CONNECTION, CONTINUATION, DATA, END_HEADERS, END_STREAM, Frame, HEADERS, PING, PREFACE,
    SETTINGS, content, frame, grpc_message, header_block, receive,
};
use crate::clients::protobuf::bytes_field;
use crate::model::cgroups::names::Driver;

const MOST_CONNECTIONS: usize = 16;
/// A kubelet's start takes a few small calls.
const MOST_BYTES_PER_CONNECTION: u64 = 1 << 20;

/// What the real runtime says of itself.
#[derive(Default)]
pub struct Answers {
    /// The runtime's reply to Version.
    pub version: Option<Vec<u8>>,
    pub driver: Option<Driver>,
}

pub struct StandIn<'a> {
    listeners: Vec<UnixListener>,
    connections: Vec<Connection>,
    answers: &'a Answers,
}

struct Connection {
    stream: io::Take<UnixStream>,
    unparsed: Vec<u8>,
    has_preface: bool,
    decoder: Decoder<'static>,
    header_block: Vec<u8>,
    /// The method of each call whose request has not ended.
    methods: BTreeMap<u32, String>,
}

impl Answers {
    /// Returns None for a method that the stand-in lacks.
    fn reply_to(&self, method: &str) -> Option<Vec<u8>> {
        let number = |field: u8, value: u8| vec![field << 3, value];
        let condition =
            |name: &str| bytes_field(1, &[bytes_field(1, name.as_bytes()), number(2, 1)].concat());
        let any_version = || {
            (1..)
                .zip(["0.1.0", "stand-in", "1.0.0", "v1"])
                .flat_map(|(field, text)| bytes_field(field, text.as_bytes()))
                .collect()
        };
        Some(match method.strip_prefix("/runtime.")?.rsplit('/').next()? {
            "Version" => self.version.clone().unwrap_or_else(any_version),
            "Status" => {
                bytes_field(1, &[condition("RuntimeReady"), condition("NetworkReady")].concat())
            }
            "RuntimeConfig" => {
                bytes_field(1, &number(1, (self.driver? == Driver::Cgroupfs).into()))
            }
            "ImageFsInfo" => {
                // Its mount point, and no bytes and no inodes used.
                let usage = [
                    bytes_field(2, &bytes_field(1, b"/")),
                    bytes_field(3, b""),
                    bytes_field(4, b""),
                ]
                .concat();
                [bytes_field(1, &usage), bytes_field(2, &usage)].concat()
            }
            // An empty message is an empty list, or a success.
            _ => Vec::new(),
        })
    }
}

impl<'a> StandIn<'a> {
    pub fn new(listeners: Vec<UnixListener>, answers: &'a Answers) -> Self {
        Self { listeners, connections: Vec::new(), answers }
    }

    pub fn awaited(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listeners = self.listeners.iter().map(|listener| PollFd::new(listener, PollFlags::IN));
        let streams = self.connections.iter().map(|connection| connection.stream.get_ref());
        listeners.chain(streams.map(|stream| PollFd::new(stream, PollFlags::IN)))
    }

    /// Answers whatever has been asked, and never waits. A connection that fails is closed.
    pub fn serve(&mut self) {
        for (stream, _) in self.listeners.iter().filter_map(|listener| listener.accept().ok()) {
            if self.connections.len() < MOST_CONNECTIONS {
                self.connections.extend(Connection::new(stream));
            }
        }
        self.connections.retain_mut(|connection| connection.serve(self.answers).is_ok());
    }
}

impl Connection {
    fn new(mut stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.write_all(&frame(SETTINGS, 0, CONNECTION, &[]))?;
        Ok(Self {
            stream: stream.take(MOST_BYTES_PER_CONNECTION),
            unparsed: Vec::new(),
            has_preface: false,
            decoder: Decoder::new(),
            header_block: Vec::new(),
            methods: BTreeMap::new(),
        })
    }

    fn serve(&mut self, answers: &Answers) -> io::Result<()> {
        match self.stream.read_to_end(&mut self.unparsed) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => return Err(io::ErrorKind::ConnectionAborted.into()),
        }
        while let Some(frame) = self.next_frame()? {
            let reply = self.reply_to(frame, answers).ok_or(io::ErrorKind::InvalidData)?;
            self.stream.get_mut().write_all(&reply)?;
        }
        Ok(())
    }

    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let start = if self.has_preface { 0 } else { PREFACE.len() };
        let Some(mut rest) = self.unparsed.get(start..) else { return Ok(None) };
        match receive(&mut rest) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            frame => {
                self.unparsed.drain(..self.unparsed.len() - rest.len());
                self.has_preface = true;
                frame.map(Some)
            }
        }
    }

    /// Returns None if the frame is invalid.
    fn reply_to(
        &mut self,
        Frame { kind, flags, stream, payload }: Frame,
        answers: &Answers,
    ) -> Option<Vec<u8>> {
        match kind {
            SETTINGS if flags & ACK == 0 => return Some(frame(SETTINGS, ACK, CONNECTION, &[])),
            PING if flags & ACK == 0 => return Some(frame(PING, ACK, CONNECTION, &payload)),
            HEADERS | CONTINUATION => {
                self.header_block.extend(content(&payload, kind, flags)?);
                if flags & END_HEADERS != 0 {
                    let headers = self.decoder.decode(&mem::take(&mut self.header_block)).ok()?;
                    let (_, method) = headers.into_iter().find(|(name, _)| name == b":path")?;
                    self.methods.insert(stream, String::from_utf8(method).ok()?);
                }
            }
            DATA if flags & END_STREAM != 0 => {
                return Some(response(stream, answers.reply_to(&self.methods.remove(&stream)?)));
            }
            _ => {}
        }
        Some(Vec::new())
    }
}

fn response(stream: u32, reply: Option<Vec<u8>>) -> Vec<u8> {
    const OK: &str = "0";
    const UNIMPLEMENTED: &str = "12";
    let headers = header_block(&[(":status", "200"), ("content-type", "application/grpc")]);
    let trailers =
        header_block(&[("grpc-status", if reply.is_some() { OK } else { UNIMPLEMENTED })]);
    [
        frame(HEADERS, END_HEADERS, stream, &headers),
        reply.map(|reply| frame(DATA, 0, stream, &grpc_message(&reply))).unwrap_or_default(),
        frame(HEADERS, END_HEADERS | END_STREAM, stream, &trailers),
    ]
    .concat()
}
