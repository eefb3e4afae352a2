//! `explain`, on one error and on a log.

use crate::support::guard;

fn explained(arguments: &[&str], input: &str) -> (Vec<String>, i32) {
    let output = guard(&[&["explain"], arguments].concat(), input.as_bytes());
    let text = String::from_utf8(output.stdout).unwrap();
    let ids = text.lines().map_while(|line| Some(line.split_once(' ')?.0.into()));
    (ids.collect(), output.status.code().unwrap())
}

#[test]
fn an_error_or_a_log_names_the_checks_that_explain_it() {
    let log = "I0101 Starting\nE0101 err=\"cgroup [\\\"kubepods\\\"] has some missing controllers: cpuset\"\n\
               F0101 inotify_add_watch /sys/fs/cgroup: no space left on device\n";
    for arguments in [&[][..], &["-"]] {
        assert_eq!(explained(arguments, log).0, ["cgroup-controllers", "cpuset", "inotify"]);
    }
    assert_eq!(
        explained(&["Running", "with swap on is", "not supported"], ""),
        (vec!["swap".into()], 0)
    );
    for (error, checks) in [
        ("unknown flag: --network-plugin", "kubelet-settings"),
        ("F0102 15:04:05.000000 7 server.go:1] something new", ""),
        (
            "error mounting \"/a\" to rootfs: mount /a:/b: no space left on device",
            "mount-stack mount-count",
        ),
        ("MountVolume.SetUp failed: write /a: no space left on device", ""),
        ("no space left on device", ""),
        ("could not retrieve port mappings: checkpoint is corrupted", ""),
        (
            "UnmountVolume.TearDown failed: transport endpoint is not connected",
            "dead-mounts stuck-pod",
        ),
    ] {
        let (found, status) = explained(&[error], "");
        assert_eq!((&*found.join(" "), status), (checks, i32::from(checks.is_empty())), "{error}");
    }
    assert_eq!(explained(&["mount-stak"], "").1, 2);
}

#[test]
fn every_error_that_the_manual_quotes_leads_to_its_check() {
    for check in kubelet_guard::internals::CHECKS {
        for quoted in check.explanation.lines().filter(|line| line.starts_with("    ")) {
            assert!(explained(&[quoted], "").0.contains(&check.id.into()), "{quoted}");
        }
    }
}

#[test]
fn a_log_is_blamed_on_a_check_only_for_a_line_that_is_known() {
    let kubelet = |level, text| {
        format!("May 01 10:00:00 a kubelet[7]: {level}0501 10:00:00.000000 7 a.go:1] {text}")
    };
    let systemd = |text| format!("May 01 10:00:00 a systemd[1]: {text}");
    let refused = "rpc error: code = Unavailable desc = dial unix /run/cri-dockerd.sock: connect: connection refused";
    for (line, checks) in [
        (
            kubelet(
                'I',
                "Registration of the crio container factory failed: dial unix /run/crio/crio.sock: connect: no",
            ),
            "",
        ),
        (kubelet('W', "No kubeconfig, and the grace period is over"), ""),
        (
            kubelet(
                'F',
                "open /proc/sys/net/netfilter/nf_conntrack_max: no such file or directory",
            ),
            "",
        ),
        (kubelet('F', "no client provided, cannot use webhook authentication"), "kubelet-settings"),
        (
            kubelet('E', "\"command failed\" err=<\n\tinvalid configuration: maxPods\n >"),
            "kubelet-settings",
        ),
        (kubelet('E', refused), "runtime"),
        (
            systemd("kubelet.service: Main process exited, code=exited, status=203/EXEC"),
            "kubelet-unit",
        ),
        (systemd("cron.service: Main process exited, code=exited, status=1/FAILURE"), ""),
        ("time=\"2026\" level=error msg=\"Kubelet exited: exit status 1\"".into(), "kubelet-unit"),
    ] {
        let log = format!(
            "{}\n{line}\n{}\n",
            systemd("Started kubelet."),
            kubelet('I', "feature gates: {}")
        );
        assert_eq!(explained(&["-"], &log).0.join(" "), checks, "{line}");
    }
}

#[test]
fn the_line_that_matched_is_shown_and_stays_data() {
    let output =
        guard(&["explain", "-"], b"first\nF0101 \x1b[31mopen /dev/kmsg: \x07denied\nlast\n");
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("  F0101 open /dev/kmsg: denied\n") && !text.contains("first"), "{text}");
}
