//! `watch`, as mounts come and go and its passes die.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use crate::harness::*;

fn guard() -> Guard {
    Guard::new().output("")
}

/// One mount at a time, as a pod makes them, until the stack has been collapsed once more.
#[track_caller]
fn expect_a_collapse(watcher: &Watcher) {
    let repairs = || watcher.said().matches("fixed warning").count();
    let before = repairs();
    while Table::read().depth(ACCOUNT) < 8 {
        bind(TOKEN, ACCOUNT);
    }
    bind(TOKEN, ACCOUNT);
    eventually("a collapse", || repairs() > before);
    assert_eq!(Table::read().depth(ACCOUNT), 1);
}

#[test]
fn from_a_pod_it_collapses_a_stack_each_time_that_it_comes_back() {
    sandbox(|node| {
        node.double_token(1);
        let watcher = Container::pod(&[]).enter(|| Watcher::start(&guard().with("--host")));
        (0..3).for_each(|_| expect_a_collapse(&watcher));
        assert_eq!(std::fs::read_to_string(format!("{ACCOUNT}/token")).unwrap(), "the token");
        assert_eq!(watcher.stop(), Some(0));
        let history = Guard::bare().output("json").run("history").report;
        assert_eq!(
            (&history["entries"][0]["by"], &history["entries"][0]["count"]),
            (&"watch".into(), &3.into())
        );
    });
}

#[test]
fn it_follows_the_kubelet_into_kubens() {
    sandbox(|node| {
        let kubens = Namespace::kubens();
        kubens.enter(|| make(SHARED | RECURSIVE, "/"));
        kubens.enter(|| node.double_token(5));
        let watcher = Watcher::start(&guard().kubelet("kubensenter kubelet"));
        watcher.await_words("fixed warning");
        eventually("the first look ends", || watcher.pass().is_none());
        (0..2).for_each(|_| kubens.enter(|| expect_a_collapse(&watcher)));
    });
}

#[test]
fn a_full_look_finds_what_no_mount_announces() {
    sandbox(|node| {
        let watcher = Watcher::start(
            &guard().with("--interval 1").kubelet("kubelet --cgroup-driver=systemd"),
        );
        for _ in 0..2 {
            node.create_cgroup("/kubepods.slice/kubepods");
            eventually("the stray goes", || !exists(&node.directory("/kubepods.slice/kubepods")));
        }
        watcher.await_words("is a stray cgroup");
    });
}

#[test]
fn a_fault_that_stays_is_told_again_only_when_it_grows() {
    sandbox(|node| {
        node.double_token(1);
        let watcher = Watcher::start(&guard().with("--mode report --log debug"));
        let change_mounts = |times: usize| {
            for _ in 0..times {
                let reads = || watcher.said().matches("mounts from /proc/self").count();
                eventually("the pass ends", || watcher.pass().is_none());
                let before = reads();
                tmpfs("/run/other");
                unmount("/run/other");
                eventually("a pass", || reads() > before);
            }
        };
        change_mounts(2);
        (0..4).for_each(|_| bind(TOKEN, ACCOUNT));
        watcher.await_words("16 mounts are stacked");
        change_mounts(2);
        assert_eq!(watcher.said().matches("mounts are stacked").count(), 1);
        bind(TOKEN, ACCOUNT);
        watcher.await_words("32 mounts are stacked");
        assert!(!exists("/run/kubelet-guard") && !exists("/var/lib/kubelet-guard"));
    });
}

#[test]
fn it_outlives_a_pass_that_dies_or_hangs() {
    sandbox(|node| {
        node.double_token(1);
        let lock = hold_the_lock();
        let watcher = Watcher::start(&guard().with("--interval 1 --timeout 4"));
        for (signal, words) in
            [(Signal::SIGKILL, "without an answer"), (Signal::SIGSTOP, "did not end in time")]
        {
            eventually(words, || {
                let _ = watcher.pass().map(|pass| kill(pass, signal));
                watcher.said().contains(words)
            });
        }
        drop(lock);
        let _ = watcher.pass().map(|pass| kill(pass, Signal::SIGCONT));
        expect_a_collapse(&watcher);
    });
}

#[test]
fn sigterm_ends_it_and_its_pass() {
    sandbox(|_| {
        let _lock = hold_the_lock();
        let watcher = Watcher::start(&guard());
        eventually("a pass", || watcher.pass().is_some());
        let pass = watcher.pass().unwrap();
        assert_eq!(watcher.stop(), Some(0));
        assert!(!exists(&format!("/proc/{pass}")));
    });
}

#[test]
fn it_serves_metrics_beside_clients_that_say_nothing() {
    sandbox_with(&[Need::Loopback], |node| {
        node.double_token(1);
        write("/etc/default/kubelet-guard", "KUBELET_GUARD_LISTEN=127.0.0.1:0\n");
        let watcher = Watcher::start(&guard());
        let said = watcher.said();
        let address = said.split("http://").nth(1).unwrap().split('/').next().unwrap();
        let get = |path: &str| {
            let (mut server, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
            server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            write!(server, "GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").unwrap();
            server.read_to_string(&mut answer).unwrap();
            answer
        };
        let _silent: Vec<_> = (0..300).map(|_| TcpStream::connect(address).unwrap()).collect();
        let repairs = |count| {
            format!(
                "\nkubelet_guard_outcomes_total{{check=\"mount-stack\",outcome=\"repaired\"}} {count}\n"
            )
        };
        eventually("a counter at 0", || get("/metrics").contains(&repairs(0)));
        expect_a_collapse(&watcher);
        eventually("the repair is counted", || get("/metrics").contains(&repairs(1)));
        assert!(get("/").starts_with("HTTP/1.1 404"));
        let second = guard().run(&format!("watch --listen {address}"));
        assert!(second.status == Some(2) && second.says(&format!("cannot listen on {address}")));
    });
}
