//! The `systemd-run` link and `scope`, in front of a systemd-run that prints its arguments.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::{Command, Output};

use tempfile::TempDir;

const GUARD: &str = env!("CARGO_BIN_EXE_kubelet-guard");

/// Holds `link/systemd-run`, `second/systemd-run` and `real/systemd-run`.
struct Node(TempDir);

impl Node {
    /// Files are written by a shell: a descriptor open for writing, inherited by another test's
    /// child, would make running them fail.
    fn with(script: &str) -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        for directory in ["link", "second", "real"] {
            fs::create_dir(node.0.path().join(directory)).unwrap();
        }
        symlink(GUARD, node.0.path().join("link/systemd-run")).unwrap();
        let setup = r##"cp "$0" second/systemd-run; printf '#!/bin/sh\n%s\n' "$1" >real/systemd-run; chmod +x real/*"##;
        assert!(
            Command::new("sh")
                .args(["-ec", setup, GUARD, script])
                .current_dir(&node.0)
                .status()
                .unwrap()
                .success()
        );
        node
    }

    fn of_release(release: u32) -> Self {
        Self::with(&format!(
            r#"[ "$1" != --version ] || exec echo "systemd {release} (x)"; printf '%s\0' "$@"; exit 7"#
        ))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.0.path().join(program));
        command
            .current_dir(&self.0)
            .env_clear()
            .env("PATH", "link:./link/:second:real:/bin:/usr/bin");
        command.env("KUBELET_GUARD_MODE", "repair");
        command
    }

    /// What the link put before `arguments`, which must arrive as they were.
    fn added(&self, arguments: &[&[u8]], mode: &str) -> Vec<String> {
        let mut link = self.command("link/systemd-run");
        link.env("KUBELET_GUARD_MODE", mode)
            .args(arguments.iter().map(|argument| OsStr::from_bytes(argument)));
        let Output { status, stdout, stderr } = link.output().unwrap();
        assert_eq!((status.code(), &*stderr), (Some(7), &b""[..]));
        let added = stdout.strip_suffix(&[arguments.join(&0), vec![0]].concat()[..]).unwrap();
        String::from_utf8_lossy(added).split_terminator('\0').map(Into::into).collect()
    }
}

const MOUNT: &[&[u8]] = &[
    b"--description=Kubernetes transient mount for /a b",
    b"--scope",
    b"--",
    b"mount",
    b"--unit=x",
    b"-o",
    b"pass=$A\xff",
    b"",
    b"/proc/1/fd/9",
];

#[test]
fn each_scope_gets_a_uuid_of_its_own() {
    let node = Node::of_release(219);
    let probe: &[&[u8]] = &[b"--description=Kubernetes systemd probe", b"--scope", b"true"];
    let units = [MOUNT, MOUNT, probe].map(|arguments| {
        let [unit] = &node.added(arguments, "repair")[..] else { panic!("not one flag") };
        uuid::Uuid::parse_str(unit.strip_prefix("--unit=").unwrap()).unwrap()
    });
    assert!(units[0] != units[1] && units[1] != units[2]);
}

#[test]
fn other_calls_and_other_modes_pass_through() {
    let node = Node::of_release(258);
    assert!(node.added(&[b"--scope", b"--unit", b"mine", b"true"], "repair").is_empty());
    assert!(node.added(&[b"true", b"--scope"], "repair").is_empty());
    for mode in ["report", "off", "mistyped"] {
        assert!(node.added(MOUNT, mode).is_empty(), "{mode}");
    }
}

#[test]
fn a_dollar_is_protected_only_where_systemd_has_the_flag() {
    assert_eq!(Node::of_release(253).added(MOUNT, "repair").len(), 1);
    assert_eq!(Node::of_release(254).added(MOUNT, "repair")[1], "--expand-environment=no");
}

#[test]
fn scope_passes_on_the_status_the_streams_and_the_descriptors() {
    let node = Node::with(r#"while [ "$1" != -- ]; do shift; done; shift; exec "$@""#);
    let script = r#""$0" scope -- sh -c 'echo out; echo err >&2; echo three >&3; exit 9' 3>&1"#;
    let output = node.command("/bin/sh").args(["-c", script, GUARD]).output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout, &*output.stderr),
        (Some(9), &b"out\nthree\n"[..], &b"err\n"[..])
    );
    for (program, status) in [("no-such-program", 127), ("/dev/null", 126)] {
        let output = node.command(GUARD).args(["scope", "--", program, "s3cret"]).output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("s3cret"));
    }
}
