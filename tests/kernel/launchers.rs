//! Finding the kubelet behind each launcher, from files laid out as that launcher lays them out.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::harness::*;

const HEAD: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const STRAY: &str = "/kubepods.slice/kubepods";
const POD_SLICE: &str = "/kubepods.slice/kubepods-poda.slice";

fn install_unit(name: &str, command: &str) {
    write(
        &format!("/etc/systemd/system/{name}.service"),
        &format!("[Service]\nExecStart={command}\n"),
    );
}

fn enable(name: &str) {
    mkdir("/etc/systemd/system/multi-user.target.wants");
    symlink("..", format!("/etc/systemd/system/multi-user.target.wants/{name}.service")).unwrap();
}

fn guard() -> Guard {
    Guard::new().kubelet("")
}

fn kubelet() -> Value {
    guard().only("cgroup-version").version("").run("check").report["kubelet"].clone()
}

/// The launcher, the version, the driver, the root and the runtime.
fn found() -> String {
    let (kubelet, keys) =
        (kubelet(), ["launcher", "version", "cgroup_driver", "cgroup_root", "runtime_endpoint"]);
    keys.map(|key| kubelet[key].as_str().unwrap_or("-")).join(" ")
}

#[test]
fn k3s_merges_its_files_its_arguments_and_the_kubelets_drop_ins() {
    sandbox(|_| {
        write_program("/usr/local/bin/k3s", "#!/bin/sh\n: >/run/started # v1.30.3+k3s1\n");
        install_unit("k3s-agent", "/usr/local/bin/k3s agent");
        assert_eq!(found(), "k3s 1.30.3 systemd / /run/k3s/containerd/containerd.sock");

        write(
            "/etc/rancher/k3s/config.yaml",
            "\u{feff}token: s3cret\r\ndata-dir: /var/k3s\r\nkubelet-arg: cgroup-root=/a\r\n",
        );
        write("/etc/rancher/k3s/config.yaml.d/00-empty.yaml", "# nothing\n");
        write("/etc/rancher/k3s/config.yaml.d/10.yml", "kubelet-arg+: [config=/etc/mine.yaml]\n");
        write("/etc/rancher/k3s/config.yaml.d/20.yaml.bak", "kubelet-arg: []\n");
        write(
            "/etc/mine.yaml",
            &format!("{HEAD}cgroupDriver: cgroupfs\ncontainerRuntimeEndpoint: /mine\n"),
        );
        let directory = "/var/k3s/agent/etc/kubelet.conf.d";
        write(
            &format!("{directory}/10-cli-config.conf"),
            &format!("{HEAD}cgroupDriver: systemd\n"),
        );
        write(
            &format!("{directory}/50.conf"),
            &format!("{HEAD}containerRuntimeEndpoint: /later\n"),
        );
        // Before 1.32 it writes no defaults there, and passes its choices as flags.
        assert_eq!(found(), "k3s 1.30.3 systemd /a /run/k3s/containerd/containerd.sock");
        write(&format!("{directory}/00-k3s-defaults.conf"), HEAD);
        assert_eq!(found(), "k3s 1.30.3 cgroupfs /a /later");
        assert_eq!(kubelet()["origins"]["runtime_endpoint"], format!("{directory}/50.conf"));

        install_unit("k3s-agent", "/usr/local/bin/k3s agent --kubelet-arg --cgroup-root=/b");
        let text = guard().output("").with("--log debug").run("check");
        assert!(text.says(
            "kubelet: launcher k3s, with flags from k3s-agent.service on disk, /etc/rancher"
        ));
        assert!(found().contains(" /b ") && !text.says("s3cret") && !exists("/run/started"));

        write("/etc/rancher/k3s/config.yaml", "a: b\nc: d: s3cret\n");
        let broken = guard().run("check");
        assert!(broken.says("/etc/rancher/k3s/config.yaml: line 2") && !broken.says("s3cret"));
    });
}

#[test]
fn what_a_launcher_wrote_creates_no_cgroup() {
    sandbox(|node| {
        install_unit("rke2-server", "/usr/local/bin/rke2 server");
        let written = "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d/00-rke2-defaults.conf";
        write(written, &format!("{HEAD}cgroupDriver: cgroupfs\ncgroupRoot: /old\n"));
        let snapshot = guard().only("").output("").run("snapshot").report;
        assert_eq!(
            snapshot["node"]["settings"]["Ok"]["stale_keys"],
            json!(["cgroupDriver", "cgroupRoot"])
        );
        guard().only("cgroup-root").run("fix");
        assert!(!exists(&node.directory("/old")));
    });
}

#[test]
fn k0s_and_the_snaps_are_read() {
    sandbox(|node| {
        write_program("/usr/local/bin/k0s", "v1.31.2+k0s.0");
        install_unit(
            "k0sworker",
            "/usr/local/bin/k0s worker --kubelet-extra-args=--v=2\\x20--cgroup-root=/a",
        );
        assert_eq!(found(), "k0s 1.31.2 cgroupfs /a /run/k0s/containerd.sock");
        write("/run/k0s/kubelet/config.yaml", &format!("{HEAD}cgroupDriver: systemd\n"));
        assert_eq!(found(), "k0s 1.31.2 systemd /a /run/k0s/containerd.sock");

        node.reboot();
        install_unit("snap.microk8s.daemon-kubelite", "/usr/bin/snap run microk8s.daemon-kubelite");
        write("/snap/microk8s/current/meta/snap.yaml", "name: microk8s\nversion: v1.29.4\n");
        let args = "# --cgroup-root=/no\n--container-runtime-endpoint=${SNAP_COMMON}/c.sock\n--cgroup-root \"/a\"\n";
        write("/var/snap/microk8s/current/args/kubelet", args);
        assert_eq!(found(), "microk8s 1.29.4 cgroupfs /a /var/snap/microk8s/common/c.sock");

        node.reboot();
        install_unit("snap.k8s.kubelet", "/usr/bin/snap run k8s.kubelet");
        write("/snap/k8s/current/meta/snap.yaml", "version: 'v1.32.2'\n");
        write("/var/snap/k8s/common/args/kubelet", "--cgroup-driver=\"systemd\"\n");
        assert_eq!(found(), "k8s-snap 1.32.2 systemd / /run/containerd/containerd.sock");
    });
}

#[test]
fn a_leftover_unit_misleads_nobody() {
    sandbox(|_| {
        install_unit("kubelet", "/usr/bin/kubelet");
        install_unit("k3s", "/usr/local/bin/k3s server");
        enable("kubelet");
        assert_eq!(kubelet()["launcher"], "systemd");
        enable("k3s");
        assert_eq!(kubelet()["launcher"], "k3s");
        assert_eq!(
            guard().with("--unit kubelet").run("check").report["kubelet"]["launcher"],
            "systemd"
        );
    });
}

#[test]
fn a_running_kubelet_is_read_at_its_own_root_if_it_is_roots() {
    sandbox_with(&["echo", "setpriv", "unshare"].map(Need::Program), |_| {
        install_unit("kubelet", "/usr/bin/kubelet --cgroup-root=/leftover");
        write("/etc/real.yaml", &format!("{HEAD}cgroupRoot: /of-the-host\n"));
        let flag = "--config=/etc/link.yaml";
        let impostor = run_as("/var/kubelet", flag, &["/usr/bin/setpriv", "--reuid=65534"]);
        assert_eq!(kubelet()["cgroup_root"], "/leftover");
        drop(impostor);

        mkdir("/var/root");
        rbind("/", "/var/root");
        make(PRIVATE | RECURSIVE, "/var/root");
        tmpfs("/var/root/etc");
        write("/var/root/etc/real.yaml", &format!("{HEAD}cgroupRoot: /of-the-container\n"));
        symlink("/etc/real.yaml", "/var/root/etc/link.yaml").unwrap();
        let _kubelet = run_as("/var/kubelet", flag, &["/usr/bin/unshare", "--root=/var/root"]);
        assert_eq!(
            (&kubelet()["launcher"], &kubelet()["cgroup_root"]),
            (&"process".into(), &"/of-the-container".into())
        );
    });
}

#[test]
fn under_kubens_the_kubelets_namespace_is_judged_and_repaired() {
    sandbox(|node| {
        install_unit("kubelet", "/usr/local/bin/kubenswrapper /usr/bin/kubelet --cgroup-root=/a");
        // No process is in it before the kubelet starts.
        let kubens = Namespace::kubens().into_handle();
        let has_leak = || enter(&kubens, || Table::read().depth("/run/cg") > 0);
        enter(&kubens, || bind(&node.directory(&node.container(1)), "/run/cg"));
        assert!(has_leak() && Table::read().depth("/run/cg") == 0);
        let fix = guard().only("cgroup-leak").run_idle("fix");
        assert_eq!(
            (fix.verdicts(), &fix.report["kubelet"]["cgroup_root"]),
            (vec!["cgroup-leak fixed".into()], &"/a".into())
        );
        assert!(!has_leak());
    });
}

#[test]
fn with_no_kubelet_in_sight_a_stray_beside_pods_is_removed_or_holds_the_start() {
    sandbox(|node| {
        [STRAY, POD_SLICE].iter().for_each(|cgroup| node.create_cgroup(cgroup));
        assert_eq!(guard().run("fix --pre-start").verdicts(), ["nested-kubepods unknown"]);
        let _pod = node.run_in(POD_SLICE);
        assert_eq!(guard().repair().verdicts(), ["nested-kubepods fixed"]);
        node.create_cgroup(&format!("{STRAY}/child"));
        assert_eq!(guard().run("fix --pre-start").status, Some(1));
    });
}

#[test]
fn a_program_of_any_name_counts_as_a_kubelet_by_its_socket_its_flags_or_its_unit() {
    sandbox_with(&[Need::Program("echo")], |node| {
        bind(&node.directory(&node.container(1)), "/run/cg");
        let stays = |guard: Guard| assert!(guard.run_idle("fix").says("may have picked it"));
        mkdir("/var/lib/kubelet/pod-resources");
        let socket = UnixListener::bind("/var/lib/kubelet/pod-resources/kubelet.sock").unwrap();
        stays(Guard::new());
        drop(socket);
        let agent = run_as("/var/agent", "--fail-swap-on=false", &[]);
        stays(Guard::new());
        drop(agent);
        let agent = Process::sleeping("/usr/bin/sleep");
        run_systemd(
            json!({"ExecStart": exec_start(&["/opt/agent"]), "ControlPID": ["u", 0], "MainPID": ["u", agent.id()]}),
        );
        stays(guard());
        drop(agent);
        assert_eq!(Guard::new().repair().verdicts(), ["cgroup-leak fixed"]);
    });
}

#[test]
fn a_socket_that_only_systemd_holds_gets_no_connection() {
    sandbox(|_| {
        let runtime = UnixListener::bind("/run/cri-dockerd.sock").unwrap();
        runtime.set_nonblocking(true).unwrap();
        let guard =
            Guard::new().kubelet("kubelet --container-runtime-endpoint=/run/cri-dockerd.sock");
        // The test is process 1.
        for (name, is_asked) in [("systemd", false), ("other", true)] {
            fs::write("/proc/1/comm", name).unwrap();
            guard.clone().with("--timeout 2").run("check");
            assert_eq!(runtime.accept().is_ok(), is_asked);
        }
    });
}
