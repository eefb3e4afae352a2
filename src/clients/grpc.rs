//! One gRPC call on a new connection: as much of HTTP/2 (RFC 9113) as that takes.
//!
//! The reply's headers are not decoded. A call that succeeds sends a message; one that fails
//! ends its stream without.

use std::io::{self, Read, Write};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;

const CONNECTION: u32 = 0;
const STREAM: u32 = 1;

/// The protocol's default, which we do not raise.
const MAX_FRAME_BYTES: usize = 1 << 14;

/// Returns the reply, or nothing if the server refused the call.
pub fn call(
    connection: &mut (impl Read + Write),
    method: &str,
    request: &[u8],
) -> io::Result<Option<Vec<u8>>> {
    let message = [&[0][..], &(request.len() as u32).to_be_bytes(), request].concat();
    let opening = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(SETTINGS, 0, CONNECTION, &[]),
        frame(HEADERS, END_HEADERS, STREAM, &headers(method)),
        frame(DATA, END_STREAM, STREAM, &message),
    ];
    connection.write_all(&opening.concat())?;

    let mut body = Vec::new();
    loop {
        let mut header = [0; 9];
        connection.read_exact(&mut header)?;
        let [l0, l1, l2, kind, flags, stream @ ..] = header;
        let length = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length];
        connection.read_exact(&mut payload)?;
        let is_ours = u32::from_be_bytes(stream) == STREAM;
        match kind {
            SETTINGS if flags & ACK == 0 => {
                connection.write_all(&frame(SETTINGS, ACK, CONNECTION, &[]))?;
            }
            DATA if is_ours => {
                body.extend(unpadded(&payload, flags).ok_or(io::ErrorKind::InvalidData)?)
            }
            RST_STREAM | GOAWAY => return Err(io::ErrorKind::ConnectionAborted.into()),
            _ => {}
        }
        if let [0, a, b, c, d, reply @ ..] = &body[..]
            && let Some(reply) = reply.get(..u32::from_be_bytes([*a, *b, *c, *d]) as usize)
        {
            return Ok(Some(reply.to_vec()));
        }
        if is_ours && matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
            return Ok(None);
        }
    }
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

fn unpadded(payload: &[u8], flags: u8) -> Option<&[u8]> {
    if flags & PADDED == 0 {
        return Some(payload);
    }
    let (&padding, data) = payload.split_first()?;
    data.get(..data.len().checked_sub(padding.into())?)
}
