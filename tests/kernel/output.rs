//! What a repair logs and prints: safety rules 3 and 10.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};

use crate::harness::*;

#[test]
fn at_debug_level_each_mount_is_logged_with_its_id_root_and_path() {
    sandbox(|node| {
        node.leak_tree(&node.container(1), "/run/rootfs");
        node.double_token(5);
        let before = Table::read();
        let fix = Guard::new().with("--log debug").repair();
        for mount in before.iter().filter(|mount| fix.mount_ids("done").contains(&mount.id)) {
            let ending = format!(" root={} path={}", mount.root, mount.point);
            let lists = fix.stderr.lines().filter_map(|line| line.strip_suffix(&ending));
            let mut ids = lists.flat_map(|line| line.split(['=', ',']));
            assert!(ids.any(|id| id == mount.id.to_string()), "{mount:?} was not logged");
        }
    });
}

#[test]
fn a_healthy_node_gets_one_line_and_none_from_the_timer() {
    sandbox(|_| {
        let guard = Guard::new().output("");
        let fix = guard.run("fix --pre-start");
        assert!(fix.stdout.starts_with("ok: ") && fix.stdout.lines().count() == 1);
        let periodic = guard.run("fix --periodic");
        assert_eq!([fix.stderr, periodic.stdout, periodic.stderr], ["", "", ""]);
    });
}

#[test]
fn lines_for_the_journal_carry_their_priority() {
    sandbox(|node| {
        bind(&node.directory(&node.container(1)), "/run/m");
        let journal = File::create("/var/journal").unwrap();
        let file = journal.metadata().unwrap();
        let stream = format!("{}:{}", file.dev(), file.ino());
        let mut fix = Guard::new().output("").env("JOURNAL_STREAM", &stream).command("fix");
        fix.stdout(journal.try_clone().unwrap()).stderr(journal).status().unwrap();
        let lines = fs::read_to_string("/var/journal").unwrap();
        assert!(lines.starts_with("<5>kubelet-guard: unmounting"), "{lines}");
        assert!(lines.lines().all(|line| line.starts_with("<5>")), "{lines}");
    });
}

#[test]
fn an_odd_path_is_repaired_and_stays_data() {
    sandbox(|node| {
        let healthy = Table::read();
        let point = "/run/a b\n<3>forged\x1b[2J\t'\"\\";
        bind(&node.directory(&node.container(1)), point);
        assert_eq!(Guard::new().run("check").actions("planned")[0]["path"], point);
        let fix = Guard::new().output("").run("fix");
        assert!(!fix.says("\x1b") && !fix.says("\n<3>"));
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn mount_sources_and_kubelet_arguments_are_never_shown() {
    sandbox(|node| {
        mkdir(TOKEN);
        let none = nix::mount::MsFlags::empty();
        nix::mount::mount(Some("user:hunter2@host"), TOKEN, Some("tmpfs"), none, Some("")).unwrap();
        (0..5).for_each(|_| bind(TOKEN, ACCOUNT));
        node.leak_tree(&node.container(1), "/run/rootfs");
        let guard = Guard::bare().kubelet("kubelet --provider-id=hunter2 --node-labels a=hunter2");
        let guard = guard.with("--log debug");
        for verb in ["snapshot", "check", "check --output json", "check --output npd", "fix"] {
            let outcome = guard.run(verb);
            assert!(!outcome.stdout.is_empty() && !outcome.says("hunter2"));
        }
    });
}

#[test]
fn a_systemd_that_does_not_name_the_journal_is_known_by_its_socket() {
    sandbox(|node| {
        node.double_token(5);
        mkdir("/run/systemd/journal");
        for (path, start) in
            [("/run/systemd/journal/stdout", "<4>warning"), ("/run/other", "warning")]
        {
            let listener = UnixListener::bind(path).unwrap();
            let stream = OwnedFd::from(UnixStream::connect(path).unwrap());
            Guard::new().output("").command("check").stdout(stream).status().unwrap();
            assert!(io::read_to_string(listener.accept().unwrap().0).unwrap().starts_with(start));
        }
    });
}
