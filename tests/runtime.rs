//! `check` asking a container runtime, which a socket of the test's own plays.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::{env, thread};

use serde_json::Value;

const SERVER_SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];
/// A DATA frame with a message that says `systemd`.
const SYSTEMD: &[u8] = &[0, 0, 7, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 2, 0x0a, 0];
const UNIMPLEMENTED: &str = "12";

fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
}

/// Headers that end the stream with this gRPC status.
fn refusal(status: &str) -> Vec<u8> {
    frame(1, 5, &[b"\x88\0\x0bgrpc-status", &[status.len() as u8][..], status.as_bytes()].concat())
}

/// The report for a kubelet configured with cgroupfs, whose `flag` names a server that says `reply`.
fn check(version: &str, flag: &str, reply: Vec<u8>, hangs_up: bool) -> Value {
    check_with(version, flag, move |_| reply.clone(), hangs_up)
}

/// The same, with a reply that depends on the request.
fn check_with(
    version: &str,
    flag: &str,
    reply: impl Fn(&[u8]) -> Vec<u8> + Send + 'static,
    hangs_up: bool,
) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let _ = connection
                .read(&mut request)
                .and_then(|length| connection.write_all(&reply(&request[..length])));
            if !hangs_up {
                let _ = connection.read_to_end(&mut Vec::new());
            }
        }
    });
    let absent = directory.path().join("absent");
    let output = Command::new(
        env::var_os("GUARD_BINARY").unwrap_or(env!("CARGO_BIN_EXE_kubelet-guard").into()),
    )
    // `check` in the hook's role, which judges the same where the tests run in a pod.
    .args(["fix", "--dry-run", "--pre-start"])
    .args(["--output=json", "--only=cgroup-driver", "--kubelet-version", version, "--", "kubelet"])
    .args(
        ["container-runtime", "docker"]
            .map(|kind| format!("--{kind}-endpoint=unix://{}", absent.display())),
    )
    .arg(format!("--{flag}=unix://{}", socket.display()))
    .output()
    .unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

fn ask_cri(version: &str, reply: &[u8]) -> Value {
    check(version, "container-runtime-endpoint", [SERVER_SETTINGS, reply].concat(), false)
}

#[test]
fn a_new_kubelet_takes_the_offered_driver_and_an_old_one_disagrees() {
    assert_eq!(ask_cri("1.34", SYSTEMD)["kubelet"]["cgroup_driver"], "systemd");
    let old = ask_cri("1.30", SYSTEMD);
    assert_eq!(old["kubelet"]["cgroup_driver"], "cgroupfs");
    assert_eq!(old["findings"][0]["severity"], "warning");
}

#[test]
fn a_refusal_leaves_the_configured_driver_and_silence_is_unknown() {
    let refused = ask_cri("1.34", &refusal(UNIMPLEMENTED));
    assert_eq!(
        (&refused["kubelet"]["cgroup_driver"], refused["findings"].get(0)),
        (&"cgroupfs".into(), None)
    );
    let finding = &ask_cri("1.34", &[])["findings"][0];
    assert_eq!(finding["severity"], "unknown");
    assert!(finding["summary"].as_str().unwrap().ends_with("it did not answer in time"));
}

#[test]
fn dockers_driver_must_be_that_of_an_old_kubelet() {
    let reply = b"HTTP/1.0 200 OK\r\n\r\n{\"CgroupDriver\":\"systemd\"}".to_vec();
    assert_eq!(check("1.19", "docker-endpoint", reply, true)["findings"][0]["severity"], "error");
}

#[test]
fn a_runtime_that_is_still_starting_has_not_refused_the_call() {
    for status in ["14", "2"] {
        assert_eq!(ask_cri("1.34", &refusal(status))["findings"][0]["severity"], "unknown");
    }
}

/// How much the client that sent `request` lets a server send on one stream (RFC 9113, 6.9).
fn window(request: &[u8]) -> usize {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let (mut connection, mut stream, mut rest) = (65_535, 65_535, &request[24..]);
    while let Some((header, tail)) = rest.split_at_checked(9) {
        let payload;
        (payload, rest) = tail.split_at(number(&header[..3]));
        match (header[3], payload) {
            (4, [0, 4, size @ ..]) => stream = number(size),
            (8, increment) if number(&header[5..]) == 0 => connection += number(increment),
            _ => {}
        }
    }
    connection.min(stream)
}

#[test]
fn a_reply_may_be_larger_than_the_default_window() {
    // An unknown field of 128 KiB comes before the driver.
    let message = [&[0x7a, 0x80, 0x80, 0x08][..], &[0; 1 << 17], &[0x0a, 0]].concat();
    let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let reply = move |request: &[u8]| {
        let frames =
            body[..body.len().min(window(request))].chunks(1 << 14).map(|chunk| frame(0, 0, chunk));
        [SERVER_SETTINGS.to_vec()].into_iter().chain(frames).flatten().collect()
    };
    let report = check_with("1.34", "container-runtime-endpoint", reply, false);
    assert_eq!(report["kubelet"]["cgroup_driver"], "systemd");
}
