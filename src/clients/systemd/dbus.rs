//! Reading properties on a new connection: as much of the D-Bus wire protocol as that takes.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

const METHOD_CALL: u8 = 1;
const METHOD_RETURN: u8 = 2;
const ERROR: u8 = 3;
const NO_AUTO_START: u8 = 2;
const PROTOCOL_VERSION: u8 = 1;

const PATH: u8 = 1;
const INTERFACE: u8 = 2;
const MEMBER: u8 = 3;
const REPLY_SERIAL: u8 = 5;
const DESTINATION: u8 = 6;
const SIGNATURE: u8 = 8;

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The server has no such property, or would not give it.
    Absent,
    Number(u64),
    Text(Vec<u8>),
    /// An array or a struct.
    List(Vec<Value>),
}

impl Value {
    pub fn number(&self) -> Option<u64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn text(&self) -> &[u8] {
        if let Self::Text(text) = self { text } else { &[] }
    }

    pub fn items(&self) -> &[Value] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn item(&self, position: usize) -> &Value {
        self.items().get(position).unwrap_or(&Self::Absent)
    }
}

pub struct Property<'a> {
    pub object: &'a str,
    pub interface: &'a str,
    pub name: &'a str,
}

/// The value of each of `properties`. `owner` is their server's name, where a bus is in between.
pub fn get(
    connection: &mut dyn Connection,
    owner: Option<&str>,
    properties: &[Property],
) -> io::Result<Vec<Value>> {
    let mut connection = BufReader::new(connection);
    authenticate(&mut connection)?;
    let mut calls = Vec::new();
    if owner.is_some() {
        const BUS: &str = "org.freedesktop.DBus";
        calls = call(u32::MAX, Some(BUS), ["/org/freedesktop/DBus", BUS, "Hello"], &[]);
    }
    for (serial, Property { object, interface, name }) in (1..).zip(properties) {
        let method = [object, "org.freedesktop.DBus.Properties", "Get"];
        calls.extend(call(serial, owner, method, &[interface, name]));
    }
    connection.get_mut().write_all(&calls)?;

    let mut values = vec![None; properties.len()];
    while values.contains(&None) {
        // systemd sends its signals to every direct connection, asked or not.
        if let Some((serial, value)) = reply(&receive(&mut connection)?)
            && let Some(slot) = values.get_mut(serial.wrapping_sub(1) as usize)
        {
            *slot = Some(value);
        }
    }
    Ok(values.into_iter().flatten().collect())
}

pub trait Connection: Read + Write {}

impl<T: Read + Write> Connection for T {}

/// Waits for the answer: systemd can overlook a call that arrives together with BEGIN.
fn authenticate(connection: &mut BufReader<&mut dyn Connection>) -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw().to_string();
    let in_hex: String = user.bytes().map(|digit| format!("{digit:x}")).collect();
    connection.get_mut().write_all(format!("\0AUTH EXTERNAL {in_hex}\r\nBEGIN\r\n").as_bytes())?;
    let mut answer = Vec::new();
    connection.read_until(b'\n', &mut answer)?;
    if answer.starts_with(b"OK ") { Ok(()) } else { Err(ErrorKind::PermissionDenied.into()) }
}

fn call(
    serial: u32,
    destination: Option<&str>,
    [object, interface, member]: [&str; 3],
    arguments: &[&str],
) -> Vec<u8> {
    let pad = |bytes: &mut Vec<u8>, unit| bytes.resize(bytes.len().next_multiple_of(unit), 0);
    let push_text = |bytes: &mut Vec<u8>, text: &str, length_bytes| {
        pad(bytes, length_bytes);
        bytes.extend([&text.len().to_le_bytes()[..length_bytes], text.as_bytes(), b"\0"].concat());
    };
    let signature = "s".repeat(arguments.len());
    let fields = [
        (PATH, b'o', object),
        (INTERFACE, b's', interface),
        (MEMBER, b's', member),
        (SIGNATURE, b'g', &signature),
        (DESTINATION, b's', destination.unwrap_or_default()),
    ];
    let (mut header, mut body) = (Vec::new(), Vec::new());
    for (code, kind, text) in fields.into_iter().filter(|field| !field.2.is_empty()) {
        pad(&mut header, 8);
        header.extend([code, 1, kind, 0]);
        push_text(&mut header, text, if kind == b'g' { 1 } else { 4 });
    }
    arguments.iter().for_each(|argument| push_text(&mut body, argument, 4));
    let numbers = [body.len() as u32, serial, header.len() as u32].map(u32::to_le_bytes);
    pad(&mut header, 8);
    let start = [b'l', METHOD_CALL, NO_AUTO_START, PROTOCOL_VERSION];
    [&start, numbers.as_flattened(), &header, &body].concat()
}

fn receive(connection: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut message = vec![0; 16];
    connection.read_exact(&mut message)?;
    let length_at = |position| Reader { message: &message, position }.number(4).unwrap_or(0);
    let rest = length_at(12).next_multiple_of(8) + length_at(4);
    if rest > MAX_MESSAGE_BYTES {
        return Err(ErrorKind::InvalidData.into());
    }
    message.resize(16 + rest as usize, 0);
    connection.read_exact(&mut message[16..])?;
    Ok(message)
}

/// The serial of the call that `message` answers, and the variant in it.
fn reply(message: &[u8]) -> Option<(u64, Value)> {
    let mut reader = Reader { message, position: 12 };
    let fields = reader.value(b"a(yv)", 0)?;
    let is_serial = |field: &&Value| field.item(0).number() == Some(REPLY_SERIAL.into());
    let serial = fields.items().iter().find(is_serial)?.item(1).number()?;
    reader.align(8);
    match message[1] {
        METHOD_RETURN => Some((serial, reader.value(b"v", 0).unwrap_or(Value::Absent))),
        ERROR => Some((serial, Value::Absent)),
        _ => None,
    }
}

struct Reader<'a> {
    /// The whole message: it starts with the byte order, and alignment counts from its start.
    message: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    fn value(&mut self, signature: &[u8], depth: usize) -> Option<Value> {
        let mut items = Vec::new();
        match signature {
            _ if depth > MAX_DEPTH => return None,
            b"y" | b"b" | b"i" | b"u" | b"x" | b"t" => {
                return self.number(alignment(signature)).map(Value::Number);
            }
            b"s" | b"o" | b"g" => {
                return Some(Value::Text(self.text(alignment(signature))?.into()));
            }
            b"v" => return self.text(1).and_then(|inner| self.value(inner, depth + 1)),
            [b'a', element @ ..] => {
                let length = self.number(4)? as usize;
                self.align(alignment(element));
                let end = self.position.checked_add(length)?;
                while self.position < end {
                    items.push(self.value(element, depth + 1)?);
                }
            }
            [b'(', members @ .., b')'] if !members.is_empty() => {
                self.align(8);
                let mut members = members;
                while !members.is_empty() {
                    let first = members.split_off(..length_of_first_type(members)?)?;
                    items.push(self.value(first, depth + 1)?);
                }
            }
            _ => return None,
        }
        Some(Value::List(items))
    }

    fn number(&mut self, size: usize) -> Option<u64> {
        self.align(size);
        let bytes = self.take(size)?.iter();
        let shift_in = |number, &byte| number << 8 | u64::from(byte);
        let is_big_endian = self.message[0] == b'B';
        Some(if is_big_endian { bytes.fold(0, shift_in) } else { bytes.rfold(0, shift_in) })
    }

    fn text(&mut self, length_bytes: usize) -> Option<&'a [u8]> {
        let length = self.number(length_bytes)? as usize;
        self.take(length).filter(|_| self.take(1) == Some(b"\0"))
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let bytes = self.message.get(self.position..)?.get(..length)?;
        self.position += length;
        Some(bytes)
    }

    fn align(&mut self, unit: usize) {
        self.position = self.position.next_multiple_of(unit);
    }
}

/// The alignment of a type, which is also the size of a number and of a text's length.
fn alignment(signature: &[u8]) -> usize {
    match signature.first() {
        Some(b'y' | b'g' | b'v') => 1,
        Some(b'x' | b't' | b'(') => 8,
        _ => 4,
    }
}

fn length_of_first_type(signature: &[u8]) -> Option<usize> {
    let mut open = 0;
    let is_last = |&code: &u8| {
        open += i32::from(code == b'(') - i32::from(code == b')');
        open == 0 && code != b'a'
    };
    signature.iter().position(is_last).map(|last| last + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(order: u8, signature: &str, bytes: &[u8]) -> Option<Value> {
        let message = [&[order; 8], bytes].concat();
        Reader { message: &message, position: 8 }.value(signature.as_bytes(), 0)
    }

    #[test]
    fn values_are_aligned_and_in_the_senders_byte_order() {
        let pair = Value::List(vec![Value::Text("/a".into()), Value::Number(1)]);
        let expected = Some(Value::List(vec![pair]));
        assert_eq!(read(b'l', "a(sb)", b"\x0c\0\0\0\0\0\0\0\x02\0\0\0/a\0\0\x01\0\0\0"), expected);
        assert_eq!(read(b'B', "a(sb)", b"\0\0\0\x0c\0\0\0\0\0\0\0\x02/a\0\0\0\0\0\x01"), expected);
    }

    #[test]
    fn what_is_cut_short_or_would_never_end_is_refused() {
        assert_eq!(read(b'l', "as", b"\x08\0\0\0\x03\0\0\0a"), None);
        assert_eq!(read(b'l', "a()", b"\x08\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), None);
        assert_eq!(read(b'l', "v", &[&b"\x01v\0".repeat(100), &b"\x01y\0\x07"[..]].concat()), None);
        assert!(receive(&mut &b"l\x02\0\x01\xff\xff\xff\xff\x01\0\0\0\0\0\0\0"[..]).is_err());
    }
}
