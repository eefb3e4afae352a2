//! `check --snapshot` with several files.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const LEAK: &[u8] = include_bytes!("data/format-1-leak.snapshot");
const STRAY: &[u8] = include_bytes!("data/format-1-stray.snapshot");

fn named(snapshot: &[u8], name: &str) -> Vec<u8> {
    let mut snapshot: Value = serde_json::from_slice(snapshot).unwrap();
    snapshot["node"]["name"] = name.into();
    snapshot.to_string().into()
}

/// The files are called 0, 1 and so on. Returns the exit status, standard output and standard error.
fn check(files: &[&[u8]], options: &[&str]) -> (i32, String, String) {
    let directory = tempfile::tempdir().unwrap();
    let mut guard = Command::new(env!("CARGO_BIN_EXE_kubelet-guard"));
    guard.env_clear().current_dir(&directory).arg("check").args(options).arg("--snapshot");
    for (number, contents) in files.iter().enumerate() {
        fs::write(directory.path().join(number.to_string()), contents).unwrap();
        guard.arg(number.to_string());
    }
    let output = guard.output().unwrap();
    let [out, error] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, error)
}

#[test]
fn nodes_with_one_cause_are_one_group_whatever_their_paths() {
    let of_another_pod = String::from_utf8_lossy(LEAK).replace("/pod", "/pod0");
    let files = [&named(LEAK, "a")[..], STRAY, &named(of_another_pod.as_bytes(), "c")];
    let (status, out, _) = check(&files, &["--output=json"]);
    let fleet: Value = serde_json::from_str(&out).unwrap();
    let causes = fleet["causes"].as_array().unwrap().iter();
    let groups: Value = causes.map(|cause| json!([cause["check"], cause["nodes"]])).collect();
    assert_eq!(
        (status, groups),
        (1, json!([["cgroup-leak", ["a", "c"]], ["nested-kubepods", ["1"]]]))
    );
    assert_eq!(fleet["snapshots"][0], json!({"file": "0", "node": "a", "status": "error"}));

    let (status, out, _) = check(&files, &["--only=nested-kubepods"]);
    assert!(
        status == 1
            && out.starts_with("error on 1 node: ")
            && out.ends_with("3 snapshots: 1 error and 2 ok\n"),
        "{out}"
    );
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_stops_no_other() {
    let (status, out, error) = check(&[b"{", LEAK], &[]);
    assert!(status == 2 && error.contains("0: not a whole snapshot"), "{error}");
    assert!(out.ends_with("2 snapshots: 1 error and 1 unreadable\n"), "{out}");
    assert_eq!(check(&[LEAK, LEAK], &["--output=npd"]).0, 2);
}

#[test]
fn the_report_of_one_snapshot_names_its_node() {
    let (_, out, _) = check(&[&named(LEAK, "a")], &["--output=json"]);
    assert_eq!(serde_json::from_str::<Value>(&out).unwrap()["node"], "a");
}
