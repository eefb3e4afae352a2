//! What the guard makes of systemd's account of a boot, for which a script stands in. The real one
//! is asked in the guests.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread::sleep;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use crate::harness::*;

const NEEDS: &[Need] = &[
    Need::Program("bash"),
    Need::Program("cp"),
    Need::Program("install"),
    Need::Program("ln"),
    Need::Program("rm"),
    Need::Program("sed"),
    Need::Program("unshare"),
];
const UNIT: &str = "/etc/systemd/system/kubelet.service";
/// The stand-in prints this file, which only root may read.
const DUMP: &str = "/usr/lib/systemd/system/dump";

/// Each of `units` is its name and its lines, with `;` between them. All have a job.
fn boot_starts(units: &[&str]) {
    let block = |unit: &&str| {
        let (name, lines) = unit.split_once(';').unwrap_or((unit, ""));
        let lines = lines.replace(';', "\n\t\t");
        format!(
            "\t-> Unit {name}:\n\t\t{lines}\n\t\tUnit Load State: loaded\n\t\tAction: {name} -> start\n"
        )
    };
    let units: String = ["probe.mount"].iter().chain(units).map(block).collect();
    let not_wanted = "\t-> Unit kubelet.service:\n\t\tUnit Load State: loaded\n";
    write(DUMP, &format!("-> By units:\n{not_wanted}{units}-> By jobs:\n"));
    fs::set_permissions(DUMP, Permissions::from_mode(0o600)).unwrap();
}

/// A kubelet's unit with these lines, on a node that was set up after its boot.
fn node_with(lines: &str) -> Guard {
    // The sandbox shows none of the mounts in /usr/bin.
    write_program("/usr/bin/sh", fs::read("/usr/bin/bash").unwrap());
    let is_confined = "[[ $UID == 65521 && ! -e /run/systemd && ! -e /proc/self/ns && -w /sys ]]";
    write_program(
        "/usr/lib/systemd/systemd",
        format!("#!/usr/bin/sh\n{is_confined} && echo \"$(<{DUMP})\""),
    );
    // A node whose /etc is in memory is set up anew at each boot.
    unmount("/etc");
    write(
        UNIT,
        &format!(
            "[Service]\nExecStart=/usr/bin/kubelet\n{lines}\n[Install]\nWantedBy=multi-user.target"
        ),
    );
    run_systemd(
        json!({"ExecStart": exec_start(&["/usr/bin/kubelet"]), "ControlPID": ["u", 0], "FragmentPath": ["s", UNIT]}),
    );
    boot_starts(&["kubelet.service"]);
    Guard::new().kubelet("").only("next-boot").with("--unit kubelet")
}

#[test]
fn a_kubelet_is_started_by_a_job_or_by_a_command_of_the_boot() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("");
        write_program("/opt/start", "#!/bin/sh\nsystemctl start kubelet");
        write("/etc/cron.d/start", "@reboot root sleep 5; /opt/start");
        write("/var/done", "");
        let start = "a.service;-> ExecStart:;Command Line: /opt/start";
        for (unit, is_started) in [
            ("kubelet.service", true),
            ("nodeadm-run.service", true),
            ("cron.service", true),
            (start, true),
            (&format!("{start};ConditionFirstBoot: yes untested"), false),
            (&format!("{start};ConditionPathExists: !/var/done untested"), false),
            ("a.service;-> ExecStop:;Command Line: /opt/start", false),
        ] {
            boot_starts(&[unit]);
            let check = guard.clone().with("--reboot").run_idle("check");
            assert_eq!(
                check.causes().concat(),
                if is_started { "" } else { "not-enabled" },
                "{unit}"
            );
            assert_eq!(check.status, Some(i32::from(!is_started)));
        }
    });
}

/// Makes the files so far older than the boot, at which the kubelet came up by itself.
fn reboot(guard: &Guard) -> Guard {
    run_systemd(json!({
        "ExecStart": exec_start(&["/usr/bin/kubelet"]), "ControlPID": ["u", 0], "FragmentPath": ["s", UNIT],
        "MainPID": ["u", 1], "ActiveEnterTimestampMonotonic": ["t", 1],
    }));
    // unshare takes whole seconds, so the boot begins up to a second ago.
    sleep(Duration::from_millis(1100));
    let uptime = clock_gettime(ClockId::Boottime).tv_sec;
    sleep(Duration::from_millis(100));
    guard.clone().under(&format!("unshare --time --boottime -{uptime} --fork")).with("--reboot")
}

#[test]
fn this_boot_shows_what_starts_the_kubelet_until_a_unit_is_disabled() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("");
        boot_starts(&[]);
        for (change, verdict) in [
            (":", ""),
            ("ln -s a.timer timers.target.wants/new.timer", ""),
            ("ln -s a.service multi-user.target.wants/new.service", "not-enabled unknown"),
            ("rm multi-user.target.wants/a.service", "not-enabled error"),
            ("rm timers.target.wants/a.timer", "not-enabled error"),
            ("rm -r default.target.wants", "not-enabled unknown"),
        ] {
            let in_units = |script: &str| paste(&format!("cd /etc/systemd/system && {script}"));
            in_units("install -d {multi-user,timers,default}.target.wants");
            in_units("ln -sf a multi-user.target.wants/a.service");
            in_units("ln -sf a timers.target.wants/a.timer");
            let guard = reboot(&guard);
            in_units(change);
            let check = guard.run("check");
            assert_eq!(check.graded_causes(), verdict, "{change}");
            assert_eq!(check.status, Some(i32::from(!verdict.is_empty())));
        }
    });
}

#[test]
fn this_boot_shows_that_swap_stays_off_until_a_unit_changes() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("");
        boot_starts(&["kubelet.service", "a.swap;What: /dev/null"]);
        write("/etc/fstab", "");
        mkdir("/etc/systemd/system/multi-user.target.wants");
        for (change, verdict) in [
            (":", ""),
            ("rm kubelet.service.d/swapoff.conf", "swap-returns error"),
            ("rm a.swap", "swap-returns error"),
            ("install -d swap.target.wants", "swap-returns error"),
        ] {
            write("/etc/systemd/system/kubelet.service.d/swapoff.conf", "");
            write("/etc/systemd/system/a.swap", "");
            let guard = reboot(&guard);
            paste(&format!("cd /etc/systemd/system && {change}"));
            assert_eq!(guard.run("check").graded_causes(), verdict, "{change}");
        }
    });
}

#[test]
fn a_file_or_a_link_in_memory_is_lost_until_its_remedy_is_pasted() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("EnvironmentFile=/etc/node.env");
        write("/run/a b/100%.env", "");
        symlink("/run/a b/100%.env", "/run/link").unwrap();
        symlink("/run/link", "/etc/node.env").unwrap();
        mkdir("/etc/tmpfiles.d");
        assert_eq!(follow_remedy(&guard, "path-on-tmpfs"), ["path-on-tmpfs"]);
        assert!(follow_remedy(&guard, "path-on-tmpfs").is_empty());
        assert!(exists("/etc/kubelet-boot/run/a b/100%.env"));
    });
}

#[test]
fn a_services_directory_lasts_only_while_the_boot_starts_that_service() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("");
        write_program("/usr/bin/kubelet", fs::read("/usr/bin/bash").unwrap());
        write("/run/systemd/resolve/resolv.conf", "");
        symlink("../run/systemd/resolve/resolv.conf", "/etc/resolv.conf").unwrap();
        write("/usr/lib/systemd/system/systemd-resolved.service", "[Service]");
        assert_eq!(
            commands_for(&guard.run("check"), "path-on-tmpfs"),
            ["systemctl enable systemd-resolved.service"]
        );
        boot_starts(&["kubelet.service", "systemd-resolved.service"]);
        assert!(guard.run("check").causes().is_empty());
    });
}

#[test]
fn a_kubelet_that_is_only_tried_may_lie_on_a_tmpfs() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("");
        write_program("/run/download/kubelet", fs::read("/usr/bin/bash").unwrap());
        let check = guard.version("").with("--kubelet-binary /run/download/kubelet").run("check");
        assert!(check.causes().is_empty(), "{:?}", check.findings());
    });
}

#[test]
fn only_a_missing_device_that_the_boot_requires_is_found() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("");
        write("/etc/fstab", "# disks\n/dev/b /b ext4 nofail\n/dev/a /a ext4 defaults\n");
        boot_starts(&[
            "kubelet.service",
            "local-fs.target;Requires: a.mount (origin-file);Requires: c.mount;Wants: b.mount",
            "a.mount;Where: /a;What: /dev/a;Source Path: /etc/fstab",
            "b.mount;Where: /b;What: /dev/b",
            "c.mount;Where: /c;What: /dev/null",
        ]);
        let check = guard.run("check");
        assert_eq!(check.causes(), ["boot-device-missing"]);
        paste(&commands_for(&check, "boot-device-missing")[0]);
        assert!(
            fs::read_to_string("/etc/fstab")
                .unwrap()
                .ends_with("nofail\n#/dev/a /a ext4 defaults\n")
        );
    });
}

#[test]
fn a_systemd_that_leaves_out_fstab_gives_no_answer_and_the_hook_does_not_ask() {
    sandbox_with(NEEDS, |_| {
        let guard = node_with("");
        boot_starts(&[]);
        assert!(guard.run("fix --pre-start").causes().is_empty());
        write(DUMP, "-> By units:\n-> By jobs:\n");
        let check = guard.run("check");
        assert_eq!((check.causes(), check.status), (vec!["reboot-not-judged"], Some(0)));
        assert_eq!(guard.run("check --reboot").status, Some(1));
    });
}
