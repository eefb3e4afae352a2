//! One gRPC call on a new connection.

use std::fmt;
use std::io::{self, Read, Write};

use loona_hpack::Decoder;

use super::http2::{
    ACK, CONNECTION, CONTINUATION, DATA, END_HEADERS, END_STREAM, Frame, GOAWAY, HEADERS, PREFACE,
    RST_STREAM, SETTINGS, WINDOW_UPDATE, content, frame, grpc_message, header_block, receive,
};
use crate::os::socket::MAX_REPLY_BYTES;

const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
const STREAM: u32 = 1;

/// Values of `grpc-status`.
const UNIMPLEMENTED: &[u8] = b"12";
const UNAVAILABLE: &[u8] = b"14";

/// The server has refused this one call, with this status.
#[derive(Debug)]
struct Refusal(Vec<u8>);

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "it answered with gRPC status {}", self.0.escape_ascii())
    }
}

impl std::error::Error for Refusal {}

pub fn is_a_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Refusal>())
}

/// Returns the reply, or nothing if the server lacks the method. Any other refusal is an error.
pub fn call(
    connection: &mut (impl Read + Write),
    method: &str,
    request: &[u8],
) -> io::Result<Option<Vec<u8>>> {
    connection.write_all(&opening(method, request))?;
    let (mut body, mut block, mut decoder) = (Vec::new(), Vec::new(), Decoder::new());
    let (mut status, mut has_ended) = (None, false);
    while !has_ended || !block.is_empty() {
        let Frame { kind, flags, stream, payload } = receive(connection)?;
        let content = || content(&payload, kind, flags).ok_or(io::ErrorKind::InvalidData);
        match (kind, stream) {
            (SETTINGS, _) if flags & ACK == 0 => {
                connection.write_all(&frame(SETTINGS, ACK, CONNECTION, &[]))?;
            }
            (DATA, STREAM) => body.extend(content()?),
            (HEADERS | CONTINUATION, STREAM) => {
                block.extend(content()?);
                if flags & END_HEADERS != 0 {
                    let headers = decoder.decode(&std::mem::take(&mut block));
                    let mut headers = headers.map_err(|_| io::ErrorKind::InvalidData)?.into_iter();
                    status =
                        headers.find(|(name, _)| name == b"grpc-status").map(|header| header.1);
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
        Some(UNAVAILABLE) => Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            "it is not ready (gRPC status Unavailable)",
        )),
        Some(other) => Err(io::Error::new(io::ErrorKind::InvalidInput, Refusal(other.into()))),
        None => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it answered with neither a message nor a gRPC status",
        )),
    }
}

/// Both flow-control windows are opened wide at once. At their default, a reply stalls at 64 KiB.
fn opening(method: &str, request: &[u8]) -> Vec<u8> {
    let window = MAX_REPLY_BYTES.to_be_bytes();
    let headers = header_block(&[
        (":method", "POST"),
        (":scheme", "http"),
        (":path", method),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ]);
    [
        PREFACE.to_vec(),
        frame(SETTINGS, 0, CONNECTION, &[&INITIAL_WINDOW_SIZE[..], &window].concat()),
        frame(WINDOW_UPDATE, 0, CONNECTION, &window),
        frame(HEADERS, END_HEADERS, STREAM, &headers),
        frame(DATA, END_STREAM, STREAM, &grpc_message(request)),
    ]
    .concat()
}
