//! One gRPC call on a new connection: as much of HTTP/2 (RFC 9113) as that takes.

use std::fmt;
use std::io::{self, Read, Write};

use loona_hpack::Decoder;

use crate::os::socket::MAX_REPLY_BYTES;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;

const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];

const CONNECTION: u32 = 0;
const STREAM: u32 = 1;

/// The protocol's default, which we do not raise.
const MAX_FRAME_BYTES: usize = 1 << 14;

/// Values of `grpc-status`.
const NOT_FOUND: &[u8] = b"5";
const UNIMPLEMENTED: &[u8] = b"12";
const UNAVAILABLE: &[u8] = b"14";

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

/// The server lacks what was asked for. `ErrorKind::NotFound` would mean that it has no socket.
#[derive(Debug)]
struct NotFound;

impl fmt::Display for NotFound {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("it answered with gRPC status NotFound")
    }
}

impl std::error::Error for NotFound {}

pub fn is_not_found(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|it| it.is::<NotFound>())
}

/// Returns the reply, or nothing if the server lacks the method. Any other refusal is an error.
pub fn call(
    connection: &mut (impl Read + Write),
    method: &str,
    request: &[u8],
) -> io::Result<Option<Vec<u8>>> {
    connection.write_all(&opening(method, request))?;
    let (mut body, mut header_block, mut decoder) = (Vec::new(), Vec::new(), Decoder::new());
    let (mut status, mut has_ended) = (None, false);
    while !has_ended || !header_block.is_empty() {
        let Frame { kind, flags, stream, payload } = receive(connection)?;
        let content = || content(&payload, kind, flags).ok_or(io::ErrorKind::InvalidData);
        match (kind, stream) {
            (SETTINGS, _) if flags & ACK == 0 => {
                connection.write_all(&frame(SETTINGS, ACK, CONNECTION, &[]))?;
            }
            (DATA, STREAM) => body.extend(content()?),
            (HEADERS | CONTINUATION, STREAM) => {
                header_block.extend(content()?);
                if flags & END_HEADERS != 0 {
                    let headers = decoder.decode(&std::mem::take(&mut header_block));
                    let mut headers = headers.map_err(|_| io::ErrorKind::InvalidData)?.into_iter();
                    status = headers.find(|(name, _)| name == b"grpc-status").map(|it| it.1);
                }
            }
            (RST_STREAM | GOAWAY, _) => return Err(io::ErrorKind::ConnectionAborted.into()),
            _ => {}
        }
        if let [0, a, b, c, d, reply @ ..] = &body[..]
            && let Some(reply) = reply.get(..u32::from_be_bytes([*a, *b, *c, *d]) as usize)
        {
            return Ok(Some(reply.to_vec()));
        }
        has_ended |= matches!((kind, stream), (DATA | HEADERS, STREAM)) && flags & END_STREAM != 0;
    }
    match status.as_deref() {
        Some(UNIMPLEMENTED) => Ok(None),
        Some(NOT_FOUND) => Err(io::Error::other(NotFound)),
        Some(UNAVAILABLE) => Err(io::Error::other("it is not ready (gRPC status Unavailable)")),
        Some(other) => {
            Err(io::Error::other(format!("it answered with gRPC status {}", other.escape_ascii())))
        }
        None => Err(io::Error::other("it answered with neither a message nor a gRPC status")),
    }
}

/// Both flow-control windows are opened wide at once. At their default, a reply stalls at 64 KiB.
fn opening(method: &str, request: &[u8]) -> Vec<u8> {
    let message = [&[0][..], &(request.len() as u32).to_be_bytes(), request].concat();
    let window = MAX_REPLY_BYTES.to_be_bytes();
    [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(SETTINGS, 0, CONNECTION, &[&INITIAL_WINDOW_SIZE[..], &window].concat()),
        frame(WINDOW_UPDATE, 0, CONNECTION, &window),
        frame(HEADERS, END_HEADERS, STREAM, &headers(method)),
        frame(DATA, END_STREAM, STREAM, &message),
    ]
    .concat()
}

fn receive(connection: &mut impl Read) -> io::Result<Frame> {
    let mut header = [0; 9];
    connection.read_exact(&mut header)?;
    let [l0, l1, l2, kind, flags, stream @ ..] = header;
    let length = u32::from_be_bytes([0, l0, l1, l2]) as usize;
    if length > MAX_FRAME_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut payload = vec![0; length];
    connection.read_exact(&mut payload)?;
    Ok(Frame { kind, flags, stream: u32::from_be_bytes(stream), payload })
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// HPACK literals, unindexed and uncompressed. Every string is shorter than 127 bytes.
fn headers(method: &str) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", method),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ] {
        block.push(0);
        for text in [name, value] {
            block.push(text.len() as u8);
            block.extend(text.bytes());
        }
    }
    block
}

/// The payload without its padding and its priority.
fn content(mut payload: &[u8], kind: u8, flags: u8) -> Option<&[u8]> {
    if kind != CONTINUATION && flags & PADDED != 0 {
        let (&padding, rest) = payload.split_first()?;
        payload = rest.get(..rest.len().checked_sub(padding.into())?)?;
    }
    if kind == HEADERS && flags & PRIORITY != 0 { payload.get(5..) } else { Some(payload) }
}
