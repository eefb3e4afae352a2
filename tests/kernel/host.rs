//! The guard in a container, with and without `--host`.

use crate::harness::*;

const ELSEWHERE: [&str; 1] = ["guard unknown"];

fn depth() -> usize {
    Table::read().depth(ACCOUNT)
}

#[test]
fn from_a_pod_it_repairs_the_node_under_the_nodes_settings_and_lock() {
    sandbox(|node| {
        node.double_token(5);
        let leak = node.leak_nested(&node.container(1));
        let (pod, guard) = (Container::pod(&[]), Guard::new().with("--host"));
        let on_the_node = Guard::new().run_idle("check");
        assert_eq!(pod.enter(|| guard.run("check")).report, on_the_node.report);
        let snapshot = pod.enter(|| Guard::bare().with("--host").run("snapshot"));
        assert!(snapshot.says(ACCOUNT) && snapshot.says(&leak));

        write("/etc/default/kubelet-guard", "KUBELET_GUARD_MODE=report\n");
        pod.enter(|| guard.run("fix"));
        // The stricter mode wins, whichever side has it.
        write("/etc/default/kubelet-guard", "KUBELET_GUARD_MODE=off\n");
        pod.enter(|| guard.clone().env("KUBELET_GUARD_MODE", "repair").run("fix --mode repair"));
        write("/etc/default/kubelet-guard", "KUBELET_GUARD_MODE=repair\n");
        pod.enter(|| guard.run("fix --mode report"));
        write("/etc/default/kubelet-guard", "");
        let lock = hold_the_lock();
        assert!(pod.enter(|| guard.run("fix --timeout 2")).says("another repair is still running"));
        assert_eq!(depth(), 16);
        drop(lock);

        assert_eq!(
            pod.enter(|| guard.run("fix")).verdicts(),
            ["cgroup-leak fixed", "mount-stack fixed"]
        );
        assert_eq!((depth(), Table::read().depth(&leak)), (1, 0));
        assert!(pod.enter(|| Guard::bare().run("history --host")).says("16 mounts are stacked"));
    });
}

#[test]
fn without_host_a_pod_says_so_and_unmounts_nothing() {
    sandbox(|node| {
        node.double_token(5);
        let pod = Container::pod(&[("/run", "/run", BIDIRECTIONAL)]);
        for guard in [Guard::new(), Guard::new().kubelet("")] {
            for verb in ["check", "fix", "fix --periodic"] {
                let outcome = pod.enter(|| guard.run_idle(verb));
                assert!(outcome.verdicts() == ELSEWHERE && outcome.says("--host"));
            }
        }
        let text = pod.enter(|| Guard::bare().run("check")).stdout;
        assert!(text.lines().last().unwrap().starts_with("inconclusive: "));
        assert!(pod.enter(|| Guard::bare().run("snapshot")).stderr.contains("--host"));
        assert_eq!(depth(), 16);
    });
}

#[test]
fn a_chroot_into_the_nodes_root_is_not_the_node() {
    sandbox_with(&[Need::Program("chroot"), Need::Program("unshare")], |node| {
        node.double_token(5);
        let _kubelet = node.start_kubelet();
        let pod = Container::pod(&[("/", "/host", NONE)]);
        let guard = Guard::new().under("chroot /host");
        assert_eq!(pod.enter(|| guard.run("fix")).verdicts(), ELSEWHERE);
        assert_eq!(pod.enter(|| guard.run("check --host")).verdicts(), ["mount-stack warning"]);
        let without_host_pid = guard.under("unshare --pid --fork chroot /host");
        assert_eq!(pod.enter(|| without_host_pid.run("check")).verdicts(), ELSEWHERE);
    });
}

#[test]
fn the_kubelets_own_container_is_still_repaired() {
    sandbox_with(&[Need::Program("unshare")], |node| {
        // Not a child of process 1, which would be a unit's sandbox.
        let guard = Guard::new().only("mount-stack").under("unshare --fork");
        let container = Namespace::slave();
        let fix = |guard: &Guard| {
            container.enter(|| {
                make(PRIVATE | RECURSIVE, "/");
                node.double_token(1);
                (0..16).for_each(|_| bind(TOKEN, ACCOUNT));
                guard.run("fix").verdicts()
            })
        };
        assert_eq!(fix(&guard), ["mount-stack fixed"], "as its entrypoint");
        let kubelet = container.enter(|| node.start_kubelet());
        assert_eq!(fix(&guard.clone().kubelet("")), ["mount-stack fixed"], "beside it");
        drop(kubelet);
        let _on_the_host = node.start_kubelet();
        assert_eq!(fix(&guard), ELSEWHERE);
    });
}

#[test]
fn a_container_with_processes_of_its_own_is_a_node_only_with_a_kubelet() {
    sandbox_with(&[Need::Program("unshare")], |_| {
        mkdir("/var/lib/docker/containers/1/hosts");
        let container = Container::start(&[
            ("/dev", "/dev", NONE),
            ("/var/lib/docker/containers/1/hosts", "/etc/hosts", NONE),
        ]);
        let guard =
            Guard::new().only("mount-stack").kubelet("").under("unshare --pid --fork --mount-proc");
        container.enter(|| {
            assert_eq!(guard.run("check").verdicts(), ELSEWHERE);
            write("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n");
            assert!(guard.run("check").findings().is_empty(), "as in kind");
        });
    });
}

#[test]
fn host_says_what_the_pod_lacks() {
    sandbox_with(&[Need::Program("unshare")], |_| {
        let pod = Container::pod(&[]);
        let without_host_pid = Guard::new().under("unshare --pid --fork --mount-proc");
        assert_eq!(pod.enter(|| without_host_pid.run("check")).verdicts(), ELSEWHERE);
        for guard in [without_host_pid, Guard::new().unprivileged()] {
            for verb in ["fix --host", "watch --host"] {
                let outcome = pod.enter(|| guard.run(verb));
                assert!(outcome.status == Some(2) && outcome.says("hostPID"));
            }
        }
    });
}

#[test]
fn the_variables_of_a_service_are_no_settings() {
    sandbox(|node| {
        let names = [
            "SERVICE_HOST",
            "SERVICE_PORT",
            "SERVICE_PORT_HTTP",
            "PORT",
            "PORT_9847_TCP_ADDR",
            "METRICS_SERVICE_HOST",
            "METRICS_PORT",
        ];
        let guard = names
            .iter()
            .fold(Guard::new(), |guard, name| guard.env(&format!("KUBELET_GUARD_{name}"), "1"));
        node.double_token(5);
        assert!(
            guard.clone().env("KUBELET_GUARD_REPORT", "1").run_idle("fix").says("no such setting")
        );
        assert_eq!(guard.run("fix").verdicts(), ["mount-stack fixed"]);
    });
}
