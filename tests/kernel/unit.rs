//! Finding the kubelet from its unit, and handing it the `systemd-run` link.

use std::fs;

use crate::harness::*;

const UNIT: &str = "/etc/systemd/system/kubelet.service";
const ENVIRONMENT_FILE: &str = "/run/kubelet-guard/kubelet.env";
const STRAY: &str = "/kubepods.slice/kubepods";

#[test]
fn the_settings_of_kubeadms_layout_decide_the_repair() {
    sandbox(|node| {
        write(UNIT, "[Service]\nExecStart=/usr/bin/kubelet\n");
        write(
            &format!("{UNIT}.d/10-kubeadm.conf"),
            "[Service]\n\
             Environment=\"KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml\"\n\
             EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\n\
             EnvironmentFile=-/etc/default/kubelet\n\
             ExecStart=\n\
             ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS \\\n\
             $KUBELET_EXTRA_ARGS\n",
        );
        node.create_cgroup(STRAY);
        let guard = Guard::new().kubelet("");
        let before_joining = guard.run("fix --pre-start");
        assert_eq!(before_joining.verdicts(), ["nested-kubepods unknown"]);
        assert_eq!(before_joining.status, Some(0));

        write(
            "/var/lib/kubelet/config.yaml",
            "apiVersion: kubelet.config.k8s.io/v1beta1\n\
             kind: KubeletConfiguration\n\
             cgroupDriver: systemd\n",
        );
        write(
            "/var/lib/kubelet/kubeadm-flags.env",
            "KUBELET_KUBEADM_ARGS=\"--v=2 --node-ip=::\"\n",
        );
        write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--cgroup-driver cgroupfs\n");
        assert_eq!(guard.run("fix").report["kubelet"]["cgroup_driver"], "cgroupfs");
        assert!(exists(&node.directory(STRAY)));

        fs::remove_file("/etc/default/kubelet").unwrap();
        assert_eq!(guard.repair().verdicts(), ["nested-kubepods fixed"]);
    });
}

#[test]
fn a_wrapper_script_is_named_and_never_run() {
    sandbox_with(&[Need::Program("sh")], |node| {
        write_program("/usr/bin/kubelet", "#!/usr/bin/sh\n: >/run/started\n");
        write(UNIT, "[Service]\nExecStart=/usr/bin/kubelet --cgroup-driver=systemd\n");
        node.create_cgroup(STRAY);
        // Only the version tells whether this one has to go.
        let _container = node.run_in(&node.container(1));
        node.leak_tree(&node.container(1), "/run/rootfs");

        let guard = Guard::new().version("");
        let fix = guard.clone().kubelet("").run_idle("fix --pre-start");
        assert_eq!(fix.verdicts(), ["cgroup-leak unknown", "nested-kubepods unknown"]);
        assert!(fix.status == Some(0) && fix.says("wrapper script"));
        assert_eq!(guard.run_idle("fix").verdicts(), ["cgroup-leak unknown"]);
        assert!(exists(&node.directory(STRAY)) && !exists("/run/started"));
    });
}

#[test]
fn the_hook_puts_the_link_before_the_units_path() {
    sandbox(|_| {
        let path_after_hook = |path| {
            Guard::new().env("PATH", path).run("fix --pre-start");
            let line = fs::read_to_string(ENVIRONMENT_FILE).unwrap();
            line.trim_end().strip_prefix("PATH=").unwrap().trim_matches('"').to_owned()
        };
        let path = path_after_hook("/opt/my tools:/usr/bin");
        let (first, rest) = path.split_once(':').unwrap();
        assert_eq!(rest, "/opt/my tools:/usr/bin");
        assert_eq!(fs::canonicalize(format!("{first}/systemd-run")).unwrap().to_str(), Some(GUARD));
        // At the next start the hook inherits what it wrote.
        assert_eq!(path_after_hook(&path), path);

        fs::remove_file(ENVIRONMENT_FILE).unwrap();
        Guard::new().run("fix");
        assert!(!exists(ENVIRONMENT_FILE));
    });
}

#[test]
fn a_start_that_is_held_back_leaves_no_path_behind() {
    sandbox(|node| {
        node.create_cgroup(&format!("{STRAY}/child"));
        let fix = Guard::new().kubelet("kubelet --cgroup-driver=systemd").run("fix --pre-start");
        assert!(fix.status == Some(1) && !exists(ENVIRONMENT_FILE));
    });
}

#[test]
fn the_kubelet_is_found_behind_a_launcher_and_no_other_program_is_taken_for_it() {
    sandbox(|_| {
        mkdir("/var/lib/kubelet");
        for (command, root) in [
            ("kubelet-guard exec --unit kubelet -- /usr/bin/kubelet --cgroup-root=/a", Some("/a")),
            ("env -C /var/lib/kubelet A=/kubelet kubelet --cgroup-root=/a", Some("/a")),
            ("/hyperkube kubelet --cgroup-root=/a", Some("/a")),
            ("/opt/node-agent --cgroup-root=/a --kubeconfig=/k", Some("/a")),
            ("/usr/bin/bash --login -c 'kubelet --kubeconfig=/k'", None),
            ("/usr/bin/k3s --debug server", Some("/")),
        ] {
            write(UNIT, &format!("[Service]\nExecStart={command}\n"));
            let report = Guard::new().kubelet("").run("check").report;
            assert_eq!(report["kubelet"]["cgroup_root"].as_str(), root, "{command}");
        }
    });
}
