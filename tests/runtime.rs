//! `check` asking a container runtime, which a socket of the test's own plays.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::thread;

use serde_json::Value;

const SERVER_SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];
/// A DATA frame with a message that says `systemd`.
const SYSTEMD: &[u8] = &[0, 0, 7, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 2, 0x0a, 0];
/// Headers that end the stream, as for a call that is not implemented.
const REFUSAL: &[u8] = &[0, 0, 1, 1, 5, 0, 0, 0, 1, 0x88];

/// The report for a kubelet configured with cgroupfs, whose `flag` names a server that says `reply`.
fn check(version: &str, flag: &str, reply: Vec<u8>, hangs_up: bool) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let _ = connection.read(&mut [0; 4096]).and_then(|_| connection.write_all(&reply));
            if !hangs_up {
                let _ = connection.read_to_end(&mut Vec::new());
            }
        }
    });
    let absent = directory.path().join("absent");
    let output = Command::new(env!("CARGO_BIN_EXE_kubelet-guard"))
        .args([
            "check",
            "--output=json",
            "--only=cgroup-driver",
            "--kubelet-version",
            version,
            "--",
            "kubelet",
        ])
        .args(
            ["container-runtime", "docker"]
                .map(|it| format!("--{it}-endpoint=unix://{}", absent.display())),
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
    let refused = ask_cri("1.34", REFUSAL);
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
