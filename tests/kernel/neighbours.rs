//! Repairs beside what real hosts run: hardened services, snaps, rootless containers and FUSE.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use crate::harness::*;

const OVERLAP: &[Volume] =
    &[(KUBELET_DIRECTORY, KUBELET_DIRECTORY, BIDIRECTIONAL), (PODS, PODS, BIDIRECTIONAL)];

fn can_write(namespace: &Namespace, directory: &str) -> bool {
    namespace.enter(|| fs::write(format!("{directory}/written"), "").is_ok())
}

fn depth_in(namespace: &Namespace, path: &str) -> usize {
    namespace.enter(Table::read).depth(path)
}

/// Doubles the token six times, and starts a hardened service after `starts` of them.
fn token_stack_with_a_service(node: &Node, starts: u32) -> Namespace {
    node.reboot();
    node.double_token(starts);
    let service = Namespace::hardened_service();
    (starts..6).for_each(|_| bind(TOKEN, ACCOUNT));
    service
}

#[test]
fn a_hardened_service_blocks_nothing_keeps_no_stack_and_gains_no_write_access() {
    sandbox(|node| {
        for starts in [1, 3, 6] {
            let service = token_stack_with_a_service(node, starts);
            let could_write = [TOKEN, ACCOUNT].map(|path| can_write(&service, path));
            assert!(starts < 6 || could_write == [false; 2]);
            assert_eq!(Guard::new().repair().verdicts(), ["mount-stack fixed"], "{starts}");
            for (path, could_write) in [TOKEN, ACCOUNT].into_iter().zip(could_write) {
                assert_eq!(depth_in(&service, path), 1);
                assert!(could_write || !can_write(&service, path), "{path} after {starts}");
                fs::write(format!("{path}/written"), "").unwrap();
            }
        }
    });
}

#[test]
fn the_volumes_inside_a_services_layer_stay_read_only_too() {
    sandbox(|node| {
        node.double_token(0);
        drop(Container::crash_loop(5, OVERLAP));
        let service = Namespace::hardened_service();
        assert_eq!(Guard::new().repair().verdicts(), ["mount-stack fixed"]);
        assert!(depth_in(&service, PODS) <= 1);
        assert!(!can_write(&service, PODS) && !can_write(&service, TOKEN));
    });
}

#[test]
fn the_next_run_restricts_what_a_killed_one_has_uncovered() {
    sandbox(|node| {
        let mut was_ever_open = false;
        for survives in 1.. {
            let (service, mut changes) = (token_stack_with_a_service(node, 6), 0);
            let first = trace(&Guard::new(), "fix", |call| {
                changes += usize::from(call == Call::ChangeMounts);
                if changes > survives { Next::Kill } else { Next::Continue }
            });
            was_ever_open |= can_write(&service, ACCOUNT);
            Guard::new().run("fix");
            assert!(!can_write(&service, TOKEN) && !can_write(&service, ACCOUNT), "{survives}");
            if first.status.is_some() {
                break;
            }
        }
        assert!(was_ever_open);
    });
}

#[test]
fn a_snaps_pinned_namespace_blocks_nothing() {
    sandbox(|node| {
        for is_in_use in [false, true] {
            node.reboot();
            let snap = Namespace::pinned("/run/snapd/ns");
            let _snap = is_in_use.then_some(snap);
            drop(Container::crash_loop(5, &[("/run", "/run", BIDIRECTIONAL); 2]));
            assert!(Table::read().depth("/run") >= 16);
            Guard::new().run("fix --pre-start");
            assert!(
                Table::read().depth("/run") < 3 && Table::read().depth("/run/snapd/ns/mnt") == 1
            );
        }
    });
}

#[test]
fn layers_that_the_kernel_has_locked_are_reported_and_not_planned_again() {
    sandbox_with(USERS_TOOLS, |node| {
        for launcher in [AS_NOBODY, &[]] {
            node.reboot();
            node.double_token(6);
            let rootless = Namespace::in_user_namespace(launcher);
            Guard::new().run("fix");
            assert!(Table::read().depth(ACCOUNT) == 1 && depth_in(&rootless, ACCOUNT) >= 16);
            let again = Guard::new().run("fix");
            assert_eq!(again.verdicts(), ["mount-stack warning"]);
            assert!(
                again.says(&format!("process {}", rootless.resident.id())) && again.says("locks")
            );
            assert!(
                ["planned", "done", "failed"].iter().all(|status| again.actions(status).is_empty())
            );
            drop(rootless);
            assert!(Guard::new().run("fix").verdicts().is_empty());
        }
    });
}

#[test]
fn a_namespace_that_hangs_stops_only_the_unmounts_that_reach_it() {
    sandbox_with(&[Need::Fuse], |node| {
        let stacked = "/var/stacked";
        node.double_token(6);
        let daemon = Daemon::serve("/var/image");
        let in_fuse = Namespace::slave();
        in_fuse.enter(|| rbind("/run", "/var/image/host/run"));
        tmpfs(stacked);
        (0..5).for_each(|_| bind(stacked, stacked));

        daemon.stop();
        let fix = Guard::new().run("fix");
        assert!(fix.reasons("refused").contains(&format!("process {}", in_fuse.resident.id())));
        assert_eq!((Table::read().depth(stacked), Table::read().depth(ACCOUNT)), (1, 32));
    });
}

#[test]
fn no_deadline_leaves_a_layer_cut_off_from_its_peers() {
    sandbox(|node| {
        node.double_token(0);
        drop(Container::crash_loop(5, OVERLAP));
        let mut changes = 0;
        // The first change is the unmount that finds the layer busy, and the second is the cut.
        let hook = trace(&Guard::new().with("--timeout 2"), "fix --pre-start", |call| {
            changes += usize::from(call == Call::ChangeMounts);
            if call == Call::ChangeMounts && changes == 2 {
                sleep(Duration::from_millis(2500));
            }
            Next::Continue
        });
        assert_eq!(hook.status, Some(0));
        assert!(Table::read().depth(PODS) > 1);
        assert!(Table::read().iter().all(|mount| mount.shared.is_some()));
    });
}

#[test]
fn what_the_kubelet_needs_is_repaired_before_a_collapse_begins() {
    sandbox(|node| {
        node.double_token(6);
        let checkpoint = format!("{KUBELET_DIRECTORY}/cpu_manager_state");
        write(&checkpoint, "{");
        let kill = |call| if call == Call::ChangeMounts { Next::Kill } else { Next::Continue };
        trace(&Guard::new().only("mount-stack,checkpoints"), "fix --pre-start", kill);
        assert!(!exists(&checkpoint) && Table::read().depth(ACCOUNT) == 32);
    });
}

#[test]
fn the_hook_collapses_a_stack_in_a_container_alone_once_a_look_has_seen_it() {
    sandbox(|node| {
        for look in ["check", "fix --periodic"] {
            node.reboot();
            node.double_token(0);
            let container = Container::start(&[(PODS, PODS, HOST_TO_CONTAINER)]);
            container.enter(|| (0..20).for_each(|_| rbind(PODS, PODS)));
            let kubelet = node.start_kubelet();
            assert!(Guard::new().run("fix --pre-start").verdicts().is_empty());
            assert!(Guard::new().run(look).says("Restarting the kubelet clears it"));
            drop(kubelet);
            assert_eq!(Guard::new().run("fix --pre-start").verdicts(), ["mount-stack fixed"]);
            assert!(!exists("/run/kubelet-guard/stack-in-a-container"));
        }
    });
}

#[test]
fn a_look_that_is_killed_is_tried_again() {
    sandbox(|node| {
        let lock = hold_the_lock();
        node.double_token(6);
        let watcher = Watcher::start(&Guard::new());
        eventually("a look", || watcher.pass().is_some());
        kill(watcher.pass().unwrap(), Signal::SIGKILL).unwrap();
        watcher.await_words("a pass of watch has failed");
        drop(lock);
        eventually("the collapse", || Table::read().depth(ACCOUNT) == 1);
    });
}

#[test]
fn the_history_tells_two_pods_apart_whose_tokens_had_one_device_number() {
    sandbox(|_| {
        tmpfs("/var/token");
        for pod in ["first", "second"] {
            let token = format!("{PODS}/{pod}/volumes/kubernetes.io~projected/token");
            bind("/var/token", &token);
            make(PRIVATE, &token);
            make(SHARED, &token);
            (0..6).for_each(|_| bind(&token, ACCOUNT));
            Guard::new().run("fix");
            while detach(ACCOUNT) || detach(&token) {}
        }
        let history = Guard::bare().run("history");
        assert!(history.says("pod first") && history.says("pod second"));
    });
}
