//! `mount-stack`: safety rules 3 and 5.

use std::fs::{self, File};

use crate::harness::*;

const FIXED: [&str; 1] = ["mount-stack fixed"];
const LEFT: [&str; 1] = ["mount-stack warning"];

/// Repairs, and confirms that every path shows what it did, here and in `watchers`.
#[track_caller]
fn collapse(watchers: &[Namespace]) -> Outcome {
    let here = Namespace::current();
    let everywhere = || watchers.iter().chain([&here]);
    let tables: Vec<_> = everywhere().map(|namespace| namespace.enter(Table::read)).collect();
    let sights = || -> Vec<Sights> {
        everywhere()
            .zip(&tables)
            .map(|(namespace, table)| namespace.enter(|| table.sights()))
            .collect()
    };
    let before = sights();
    let fix = Guard::new().repair();
    assert_eq!(sights(), before, "a path shows something else");
    assert_eq!(fix.status, Some(0));
    fix
}

fn depths<const N: usize>(points: [&str; N]) -> [usize; N] {
    let table = Table::read();
    points.map(|point| table.depth(point))
}

/// Layers that are no peers of each other, so that each bind adds one.
fn pile_up(source: &str, point: &str, layers: usize) {
    for _ in 0..layers {
        bind(source, point);
        make(PRIVATE, point);
        make(SHARED, point);
    }
}

#[test]
fn a_doubled_volume_collapses_in_one_unmount_and_names_its_pod() {
    sandbox(|node| {
        mkdir(&format!("/var/log/pods/default_crasher_{POD}"));
        node.double_token(8);
        assert_eq!(depths([TOKEN, ACCOUNT]), [128, 128]);
        let fix = collapse(&[]);
        assert_eq!(fix.verdicts(), FIXED);
        assert_eq!((fix.actions("done").len(), depths([TOKEN, ACCOUNT])), (1, [1, 1]));
        assert!(fix.says(&format!("default/crasher ({POD})")) && fix.says("HostToContainer"));
        assert_eq!(fs::read_to_string(format!("{ACCOUNT}/token")).unwrap(), "the token");
    });
}

#[test]
fn a_stack_that_containers_build_through_their_own_root_collapses() {
    sandbox(|node| {
        node.double_token(0);
        mkdir(ACCOUNT);
        let start = || {
            let container = Namespace::peer();
            container.enter(|| {
                make(SLAVE, "/var");
                rbind("/run", "/var/rootfs/run");
                rbind(TOKEN, &format!("/var/rootfs{ACCOUNT}"));
            });
            container
        };
        (0..5).for_each(|_| drop(start()));
        let running = start();
        assert_eq!(depths([TOKEN, ACCOUNT]), [32, 32]);
        assert_eq!(collapse(&[running]).verdicts(), FIXED);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 1]);
    });
}

#[test]
fn a_stack_built_one_at_a_time_collapses() {
    sandbox(|node| {
        node.double_token(0);
        pile_up(TOKEN, ACCOUNT, 40);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 40]);
        assert_eq!(collapse(&[]).verdicts(), FIXED);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 1]);
    });
}

#[test]
fn binds_of_a_directory_in_a_shared_filesystem_collapse() {
    sandbox(|node| {
        for target in [ACCOUNT, "/var/target"] {
            node.reboot();
            write(&format!("{TOKEN}/token"), "");
            (0..6).for_each(|_| bind(TOKEN, target));
            assert_eq!(depths([TOKEN, target]), [31, 32]);
            assert_eq!(collapse(&[Namespace::slave(), Namespace::peer()]).verdicts(), FIXED);
            assert_eq!(depths([TOKEN, target]), [0, 1]);
        }
    });
}

#[test]
fn binds_of_a_file_collapse() {
    sandbox(|_| {
        write("/var/hosts", "the hosts");
        write("/etc/hosts", "");
        (0..6).for_each(|_| bind("/var/hosts", "/etc/hosts"));
        assert_eq!(collapse(&[]).verdicts(), FIXED);
        assert_eq!(depths(["/etc/hosts"]), [1]);
    });
}

#[test]
fn a_directory_bound_onto_itself_needs_no_bind_unless_that_made_it_shared() {
    sandbox(|node| {
        for (var, depth) in [(SHARED, 0), (PRIVATE, 1)] {
            node.reboot();
            make(var, "/var");
            mkdir("/var/lib/kubelet");
            for _ in 0..6 {
                bind("/var/lib/kubelet", "/var/lib/kubelet");
                make(SHARED, "/var/lib/kubelet");
            }
            assert_eq!(collapse(&[]).verdicts(), FIXED);
            assert_eq!(depths(["/var/lib/kubelet"]), [depth]);
        }
    });
}

#[test]
fn other_layers_beneath_stay() {
    sandbox(|node| {
        (0..5).for_each(|_| tmpfs(ACCOUNT));
        let others = Table::read().ids();
        node.double_token(6);
        assert_eq!(depths([TOKEN, ACCOUNT]), [32, 37]);
        assert_eq!(collapse(&[]).verdicts(), FIXED);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 6]);
        assert!(Table::read().ids().is_superset(&others));
    });
}

#[test]
fn a_stack_under_another_mount_is_reported() {
    sandbox(|node| {
        node.double_token(0);
        pile_up(TOKEN, ACCOUNT, 20);
        tmpfs(ACCOUNT);
        let fix = Guard::new().run_idle("fix");
        assert_eq!(fix.verdicts(), LEFT);
        assert!(fix.reasons("refused").contains("on top"));
    });
}

#[test]
fn a_read_only_top_layer_is_not_traded_for_a_writable_one() {
    sandbox(|node| {
        node.double_token(6);
        make_read_only(ACCOUNT);
        collapse(&[]);
        assert!(fs::write(format!("{ACCOUNT}/token"), "").is_err());
    });
}

#[test]
fn peers_with_the_same_mounts_inside_collapse() {
    sandbox(|node| {
        node.double_token(5);
        let volume = format!("{ACCOUNT}/volume");
        tmpfs(&volume);
        assert_eq!(depths([ACCOUNT, &volume]), [16, 16]);
        assert_eq!(collapse(&[Namespace::slave(), Namespace::peer()]).verdicts(), FIXED);
        assert!(depths([TOKEN, ACCOUNT]).iter().all(|depth| *depth < 16));
        // A volume that comes later still reaches both paths.
        tmpfs(&format!("{TOKEN}/later"));
        write(&format!("{TOKEN}/later/file"), "");
        assert!(exists(&format!("{ACCOUNT}/later/file")));
    });
}

#[test]
fn a_mount_inside_the_top_layer_alone_keeps_it() {
    sandbox(|node| {
        node.double_token(0);
        pile_up(TOKEN, ACCOUNT, 20);
        tmpfs(&format!("{ACCOUNT}/volume"));
        assert_eq!(Guard::new().run_idle("fix").verdicts(), LEFT);
    });
}

#[test]
fn a_mount_hidden_inside_a_lower_layer_stays_hidden() {
    sandbox(|node| {
        node.double_token(0);
        pile_up(TOKEN, ACCOUNT, 1);
        tmpfs(&format!("{ACCOUNT}/hidden"));
        pile_up(TOKEN, ACCOUNT, 20);
        assert_eq!(collapse(&[]).verdicts(), FIXED);
        assert_eq!(depths([ACCOUNT]), [2]);
    });
}

#[test]
fn a_busy_stack_collapses_and_open_files_stay_readable() {
    sandbox(|node| {
        node.double_token(4);
        let open = |directory| File::open(format!("{directory}/token")).unwrap();
        let in_the_middle = open(ACCOUNT);
        (0..2).for_each(|_| bind(TOKEN, ACCOUNT));
        let files = [in_the_middle, open(ACCOUNT), open(TOKEN)];
        assert_eq!(collapse(&[Namespace::slave()]).verdicts(), FIXED);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 1]);
        assert!(files.iter().all(|file| std::io::read_to_string(file).unwrap() == "the token"));
    });
}

#[test]
fn slave_and_peer_namespaces_shrink_too_and_keep_their_files() {
    sandbox(|node| {
        node.double_token(1);
        let [slave, peer] = [Namespace::slave(), Namespace::peer()];
        (0..5).for_each(|_| bind(TOKEN, ACCOUNT));
        let watchers = [slave, peer, Namespace::slave(), Namespace::peer()];
        for watcher in &watchers {
            assert_eq!(watcher.enter(|| depths([TOKEN, ACCOUNT])), [32, 32]);
        }
        assert_eq!(collapse(&watchers).verdicts(), FIXED);
        for watcher in &watchers {
            assert_eq!(watcher.enter(|| depths([TOKEN, ACCOUNT])), [1, 1]);
        }
    });
}

#[test]
fn a_container_keeps_its_own_volume_on_top_of_the_stack() {
    sandbox(|node| {
        for starts in [6, 11] {
            node.reboot();
            node.double_token(starts);
            let container = Namespace::slave();
            container.enter(|| tmpfs(ACCOUNT));
            assert_eq!(collapse(&[container]).verdicts(), LEFT);
        }
    });
}

#[test]
fn so_does_one_that_gets_the_stack_through_a_slave_on_the_host() {
    sandbox(|node| {
        node.double_token(1);
        bind(TOKEN, "/run/relay");
        make(SLAVE, "/run/relay");
        make(SHARED, "/run/relay");
        let container = Namespace::slave();
        container.enter(|| tmpfs("/run/relay"));
        (0..5).for_each(|_| bind(TOKEN, ACCOUNT));
        collapse(&[container]);
    });
}

#[test]
fn so_does_one_whose_volume_holds_only_a_leak_that_goes_first() {
    sandbox(|node| {
        node.double_token(6);
        mkdir("/var/volume");
        let container = Namespace::slave();
        container.enter(|| bind("/var/volume", ACCOUNT));
        let sight = || container.enter(|| Table::read().sights()[ACCOUNT]);
        let before = sight();
        bind(&node.directory(&node.container(1)), "/var/volume/leak");
        Guard::new().run("fix");
        assert_eq!(sight(), before);
    });
}

#[test]
fn only_the_offending_container_loses_its_read_only_remount() {
    sandbox(|node| {
        let bystander = || Container::start(&[("/run", "/run", HOST_TO_CONTAINER)]);
        for (start, verdicts, stays) in [
            (Namespace::peer as fn() -> _, FIXED, false),
            (Namespace::slave, FIXED, true),
            (bystander, LEFT, true),
        ] {
            node.reboot();
            node.double_token(6);
            let container = start();
            container.enter(|| make_read_only(ACCOUNT));
            assert_eq!(Guard::new().repair().verdicts(), verdicts);
            container.enter(|| {
                assert_eq!(fs::read_to_string(format!("{ACCOUNT}/token")).unwrap(), "the token");
                assert_eq!(Table::read().top(ACCOUNT).read_only, stays);
            });
        }
    });
}

#[test]
fn a_containers_mount_that_the_stack_has_hidden_stays_hidden() {
    sandbox(|_| {
        let container = Namespace::slave();
        let has_its_file = || container.enter(|| exists("/var/source/own/file"));
        container.enter(|| {
            tmpfs("/var/source/own");
            write("/var/source/own/file", "");
        });
        (0..6).for_each(|_| bind("/var/source", ACCOUNT));
        assert!(!has_its_file());
        assert_eq!(Guard::new().repair().verdicts(), LEFT);
        assert!(!has_its_file());
    });
}

#[test]
fn a_container_keeps_its_mounts_inside_the_stack_and_its_binds_of_it() {
    sandbox(|node| {
        node.double_token(6);
        let watchers = [Namespace::slave(), Namespace::slave()];
        watchers[0].enter(|| tmpfs(&format!("{ACCOUNT}/inner")));
        watchers[1].enter(|| bind(TOKEN, "/var/rootfs/token"));
        assert_eq!(collapse(&watchers).verdicts(), FIXED);
    });
}

#[test]
fn the_threshold_and_keep_leave_a_stack_alone() {
    sandbox(|node| {
        node.double_token(0);
        pile_up(TOKEN, ACCOUNT, 15);
        assert!(Guard::new().run_idle("fix").findings().is_empty());
        let guard = Guard::new().with("--stack-depth 15");
        assert_eq!(guard.clone().with("--keep /run/secrets").run_idle("fix").verdicts(), LEFT);
        assert_eq!(guard.repair().verdicts(), FIXED);
    });
}

#[test]
fn the_timer_collapses_a_stack_beside_a_running_kubelet() {
    sandbox(|node| {
        let _kubelet = node.start_kubelet();
        node.double_token(6);
        assert_eq!(Guard::new().run("fix --periodic").verdicts(), FIXED);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 1]);
    });
}

#[test]
fn the_table_is_opened_once_before_the_repair() {
    sandbox_with(&[Strace::NEED], |node| {
        node.double_token(11);
        let guard = Guard::new().only("").with("--fail-on never");
        Strace::around(&guard, "-e trace=%file").run("fix");
        let log = Strace::log();
        let before_repair = log.iter().take_while(|line| !line.contains("umount2("));
        let opens_table = |line: &&String| line.contains("/mountinfo") || line.contains("/mounts");
        assert_eq!(before_repair.filter(opens_table).count(), 1);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 1]);
    });
}

#[test]
fn the_kubelet_is_asked_for_its_version_only_after_the_attempt_on_a_slow_table() {
    sandbox_with(&[Strace::NEED], |node| {
        // It prints no version, so asking it gives `unknown`.
        write_program("/usr/bin/kubelet", fs::read("/usr/bin/sleep").unwrap());
        let guard = Guard::new().only("mount-stack,cgroup-version").version("");
        let slow = "-e trace=read,execve,umount2 -e inject=read:delay_exit=20ms";
        node.double_token(10);
        for (fault, depth) in [("-e inject=umount2:error=EINVAL", 512), ("", 1)] {
            let fix = Strace::around(&guard, &format!("{slow} {fault}")).run("fix");
            let position =
                |call| Strace::log().iter().position(|line| line.contains(call)).unwrap();
            assert!(position("umount2(") < position("\"--version\""));
            assert!(fix.says("printed no Kubernetes version"));
            assert_eq!(depths([TOKEN, ACCOUNT]), [depth; 2]);
        }
    });
}

#[test]
fn a_deadline_that_cuts_the_read_names_the_stack_and_unmounts_nothing() {
    sandbox_with(&[Strace::NEED, Need::Program("bash")], |node| {
        node.double_token(13);
        bind(&node.directory(&node.container(1)), "/run/m");
        // The kernel gives a page at a time. Slow pages stand in for a far deeper stack.
        let slow = "-e trace=read -e inject=read:delay_exit=50ms:when=20+";
        // The read may take four fifths of this. The rest has to suffice on a busy machine too.
        let guard = Guard::new().with("--timeout 12");
        let fix = Strace::around(&guard, slow).run_idle("fix --pre-start");
        assert_eq!(fix.status, Some(0));
        assert!(fix.verdicts().contains(&LEFT[0].into()));
        assert!(fix.says(ACCOUNT) && fix.says("at least"));
        paste(&commands_for(&fix, "stack")[0]);
        assert_eq!(depths([TOKEN, ACCOUNT]), [1, 1]);
    });
}

#[test]
fn a_path_that_was_collapsed_may_have_two_layers_again() {
    sandbox(|node| {
        // A stack that stays, for the mount on top of it.
        tmpfs("/var/source");
        make(PRIVATE, "/var/source");
        (0..16).for_each(|_| bind("/var/source", "/var/source/stuck"));
        tmpfs("/var/source/stuck");
        node.double_token(5);
        assert!(!Guard::new().run("fix").actions("done").is_empty());
        bind(TOKEN, ACCOUNT);
        assert_eq!(Guard::new().run_idle("fix").verdicts(), ["mount-stack warning"]);
    });
}

#[test]
fn a_run_that_skips_stacks_leaves_a_half_done_one_to_the_next() {
    sandbox(|node| {
        node.double_token(3);
        write("/run/kubelet-guard/unfinished.json", &format!(r#"{{"stacks": [{ACCOUNT:?}]}}"#));
        Guard::new().only("cgroup-leak").run_idle("fix");
        assert_eq!(Guard::new().repair().verdicts(), ["mount-stack fixed"]);
    });
}
