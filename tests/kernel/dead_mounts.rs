//! `dead-mounts`, and the promise of safety rule 6 that the guard never hangs on one.

use std::fs;
use std::time::{Duration, Instant};

use nix::mount::MsFlags;

use crate::harness::*;

fn guard() -> Guard {
    Guard::new().only("dead-mounts")
}

#[test]
fn a_disconnected_volume_is_reported_and_stays() {
    sandbox_with(&[Need::Fuse], |_| {
        for point in [TOKEN, "/var/not-the-kubelets"] {
            mkdir(point);
            drop(fuse(point));
        }
        assert_eq!(fs::metadata(TOKEN).unwrap_err().kind(), std::io::ErrorKind::NotConnected);
        for verb in ["check", "fix"] {
            let outcome = guard().run_idle(verb);
            assert_eq!(outcome.verdicts(), ["dead-mounts warning"]);
            assert!(outcome.says("disconnected") && outcome.says(&format!("pod {POD}")));
        }
    });
}

#[test]
fn a_volume_that_never_answers_is_reported_in_time() {
    sandbox_with(&[Need::Fuse], |_| {
        mkdir(TOKEN);
        let _daemon = fuse(TOKEN);
        let started = Instant::now();
        let check = guard().with("--timeout 2").run_idle("check");
        assert_eq!(check.verdicts(), ["dead-mounts warning"]);
        assert!(check.says("does not answer") && started.elapsed() < Duration::from_secs(10));
    });
}

#[test]
fn repairs_go_on_beside_volumes_that_never_answer() {
    sandbox_with(&[Need::Fuse], |node| {
        let covered = node.directory(&node.container(2));
        bind(&covered, "/run/covered");
        make(PRIVATE, "/run/covered");
        mkdir(TOKEN);
        let _daemons = [TOKEN, "/run/covered", &covered].map(fuse);
        bind(&node.directory(&node.container(1)), "/run/m");
        let fix = Guard::new().only("").with("--timeout 10").run("fix --pre-start");
        assert!(fix.verdicts().iter().all(|verdict| !verdict.starts_with("guard")));
        assert_eq!(Table::read().depth("/run/m"), 0);
    });
}

#[test]
fn a_stack_of_a_volume_that_never_answers_collapses() {
    sandbox_with(&[Need::Fuse], |node| {
        // Other namespaces are looked at differently once the stack is deep.
        for starts in [6, 11] {
            node.reboot();
            [TOKEN, ACCOUNT].into_iter().for_each(mkdir);
            let _daemon = fuse(TOKEN);
            (0..starts).for_each(|_| try_bind(TOKEN, ACCOUNT, MsFlags::empty()).unwrap());
            let _container = Namespace::slave();
            let fix = Guard::new().with("--timeout 10").run("fix");
            assert_eq!(fix.verdicts(), ["mount-stack fixed"]);
        }
    });
}

#[test]
fn the_timer_reports_a_volume_that_never_answers_and_the_hook_does_not_wait_for_it() {
    sandbox_with(&[Need::Fuse], |_| {
        mkdir(TOKEN);
        let _daemon = fuse(TOKEN);
        let reports_it = |verb| Guard::new().only("").run(verb).says("does not answer");
        assert!(reports_it("fix --periodic") && !reports_it("fix --pre-start"));
    });
}

#[test]
fn a_probe_that_is_still_stuck_counts_as_the_answer() {
    sandbox_with(&[Need::Fuse], |_| {
        Daemon::serve(TOKEN).stop();
        for _ in 0..3 {
            assert!(guard().run("fix --periodic").says("does not answer"));
        }
        let command_lines = fs::read_dir("/proc").unwrap().flatten();
        let command_lines =
            command_lines.flat_map(|entry| fs::read_to_string(entry.path().join("cmdline")));
        assert_eq!(command_lines.filter(|line| line.contains("probe-mount")).count(), 1);
    });
}
