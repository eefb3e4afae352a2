//! A stand-in for systemd's private socket, which answers questions about properties.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use rustix::net::sockopt::socket_peercred;
use serde_json::{Value, json};

use super::mkdir;

/// Stands for the process id of whoever asks.
pub const ASKER: &str = "the asker";

/// `properties` has `[SIGNATURE, VALUE]` by name, with `Manager.` before the manager's own.
/// Every unit has the same, but for the services that `Units` has by name.
pub fn run_systemd(properties: Value) {
    run_busy_systemd(properties, 0, || ());
}

/// The same, but it leaves its first connections unanswered, and calls `meanwhile` before it
/// answers the next.
pub fn run_busy_systemd(mut properties: Value, unanswered: usize, meanwhile: fn()) {
    for (name, signature) in [("Environment", "as"), ("EnvironmentFiles", "a(sb)")] {
        properties.as_object_mut().unwrap().entry(name).or_insert(json!([signature, []]));
    }
    mkdir("/run/systemd/system");
    let _ = std::fs::remove_file("/run/systemd/private");
    let listener = UnixListener::bind("/run/systemd/private").unwrap();
    thread::spawn(move || {
        let mut connections = listener.incoming().map(Result::unwrap).peekable();
        let mut kept_open = Vec::new();
        connections.by_ref().take(unanswered).for_each(|stream| kept_open.push(stream));
        connections.peek();
        meanwhile();
        connections.for_each(|stream| drop(serve(stream, &properties)));
    });
}

/// ExecStart= with these words, as the property has it.
pub fn exec_start(words: &[&str]) -> Value {
    json!(["a(sasbttttuii)", [[words[0], words, 0, 0, 0, 0, 0, 0, 0, 0]]])
}

fn serve(mut stream: UnixStream, properties: &Value) -> io::Result<()> {
    let asker = socket_peercred(&stream)?.pid.as_raw_nonzero().to_string();
    let mut input = BufReader::new(stream.try_clone()?);
    let mut greeting = String::new();
    while !greeting.ends_with("BEGIN\r\n") && input.read_line(&mut greeting)? > 0 {}
    assert!(input.buffer().is_empty(), "systemd would overlook this call");
    stream.write_all(b"OK 0123\r\n")?;
    loop {
        let mut start = [0; 16];
        input.read_exact(&mut start)?;
        let [body, serial, fields] =
            [4, 8, 12].map(|at| u32::from_le_bytes(start[at..at + 4].try_into().unwrap()));
        let mut rest = vec![0; (fields.next_multiple_of(8) + body) as usize];
        input.read_exact(&mut rest)?;
        let call = String::from_utf8_lossy(&rest);
        let prefix = if call.contains("systemd1.Manager") { "Manager." } else { "" };
        let name = format!("{prefix}{}", call.rsplit('\0').nth(1).unwrap());
        let mut others = properties["Units"].as_object().into_iter().flatten();
        let other = others.find(|(unit, _)| call.contains(&format!("/unit/{unit}_2eservice")));
        let value = other.map_or(properties, |(_, own)| own)[name]
            .to_string()
            .replace(&format!("{ASKER:?}"), &asker);
        let value: Value = serde_json::from_str(&value)?;
        let (error, answer, signal) = (3, 2, 4);
        stream.write_all(&message(signal, json!([]), &json!(["s", "noise"])))?;
        let kind = if value.is_null() { error } else { answer };
        stream.write_all(&message(kind, json!([[5, ["u", serial]]]), &value))?;
    }
}

fn message(kind: u8, fields: Value, variant: &Value) -> Vec<u8> {
    let (mut header, mut body) = (Vec::new(), Vec::new());
    if !variant.is_null() {
        encode(&mut body, &mut "v", variant);
    }
    encode(&mut header, &mut "(yyyyuua(yv))", &json!([b'l', kind, 0, 1, body.len(), 1, fields]));
    pad(&mut header, 8);
    [header, body].concat()
}

/// Writes `value` as the first type of `signature`, and moves past that type.
fn encode(out: &mut Vec<u8>, signature: &mut &str, value: &Value) {
    let size_of = |code: &str| match &code[..1] {
        "y" | "g" => 1,
        "t" | "(" => 8,
        _ => 4,
    };
    let (code, rest) = signature.split_at(1);
    *signature = rest;
    let number = |out: &mut Vec<u8>, number: u64| {
        pad(out, size_of(code));
        out.extend(&number.to_le_bytes()[..size_of(code)]);
    };
    match (code, value) {
        ("v", _) => {
            encode(out, &mut "g", &value[0]);
            encode(out, &mut value[0].as_str().unwrap(), &value[1]);
        }
        ("(", Value::Array(members)) => {
            pad(out, 8);
            members.iter().for_each(|member| encode(out, signature, member));
            *signature = &signature[1..];
        }
        ("a", Value::Array(items)) => {
            number(out, 0);
            let length_at = out.len() - 4;
            pad(out, size_of(rest));
            let start = out.len();
            items.iter().for_each(|item| encode(out, &mut { rest }, item));
            let length = (out.len() - start) as u32;
            out[length_at..length_at + 4].copy_from_slice(&length.to_le_bytes());
            // Arrays here hold one letter, or a struct that ends the signature.
            *signature = if rest.starts_with('(') { ")" } else { &rest[1..] };
        }
        (_, Value::String(text)) => {
            number(out, text.len() as u64);
            out.extend(text.bytes().chain([0]));
        }
        _ => number(out, value.as_u64().unwrap()),
    }
}

fn pad(out: &mut Vec<u8>, unit: usize) {
    out.resize(out.len().next_multiple_of(unit), 0);
}
