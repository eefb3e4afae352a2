//! Trials of the kubelet, for which bash stands in. Real kubelets are tried in the guest.

use std::fs::{self, File};
use std::net::TcpListener;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::harness::*;

const KUBELET: &str = "/usr/bin/kubelet";
/// The stand-in runs this file, which a flag has the guard copy.
const SCRIPT: &str = "/etc/script";
pub const COMMAND: [&str; 3] = [KUBELET, SCRIPT, "--cloud-config=/etc/script"];
pub const NEEDS: &[Need] = &[Need::Program("bash"), Strace::NEED];
pub const PASSES: &str = "echo Starting Kubelet Plugin Manager; while :; do :; done";
const SURVIVES_THE_LACK_OF_SYSTEMD: &str =
    "echo Observed a panic: systemd cgroup manager not available; while :; do :; done";

pub fn install(script: &str) -> Guard {
    // A kubelet's binary has the name of its Go package in it.
    let package = b"k8s.io/kubernetes/cmd/kubelet".into();
    write_program(KUBELET, [fs::read("/usr/bin/bash").unwrap(), package].concat());
    write(SCRIPT, script);
    write("/etc/resolv.conf", "");
    Guard::new().only("kubelet-settings").version("").kubelet(&COMMAND.join(" "))
}

pub fn failing_with(words: &str) -> String {
    format!("echo 'E0102 15:04:05.000000 7 run.go:72] \"command failed\" err=\"{words}\"'; exit 1")
}

/// Has systemd start the stand-in, and returns a guard that finds it so.
pub fn in_a_unit(guard: Guard, mut properties: Value) -> Guard {
    properties["ExecStart"] = exec_start(&COMMAND);
    properties.as_object_mut().unwrap().entry("ControlPID").or_insert(json!(["u", 0]));
    run_systemd(properties);
    guard.kubelet("").with("--unit kubelet")
}

fn trial_processes() -> usize {
    let names = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|entry| fs::read_to_string(entry.path().join("comm")));
    names.filter(|name| name == "settings-trial\n").count()
}

#[test]
fn only_a_cause_that_no_sandbox_can_produce_is_an_error() {
    sandbox_with(NEEDS, |_| {
        write("/etc/present", "");
        for (script, verdict) in [
            (PASSES.into(), ""),
            (SURVIVES_THE_LACK_OF_SYSTEMD.into(), ""),
            (failing_with("unknown flag: --a"), "kubelet-settings error"),
            (failing_with("open /etc/absent: no such file or directory"), "kubelet-settings error"),
            (
                failing_with("open /etc/present: no such file or directory"),
                "kubelet-settings unknown",
            ),
            (failing_with("could not init cloud provider"), "kubelet-settings unknown"),
            ("exit 1".into(), "kubelet-settings unknown"),
            ("while :; do :; done".into(), "kubelet-settings unknown"),
        ] {
            assert_eq!(
                install(&script).with("--timeout 10").run_idle("check").verdicts().concat(),
                verdict,
                "{script}"
            );
            assert_eq!(trial_processes(), 0);
        }
    });
}

#[test]
fn a_directory_in_the_place_of_a_file_is_one_in_the_sandbox_too() {
    sandbox_with(NEEDS, |_| {
        mkdir("/etc/directory");
        let refusal = failing_with("invalid kubeconfig: read /etc/directory: is a directory");
        let guard = install(&format!("[ -d /etc/directory ] || exit 1; {refusal}"))
            .kubelet(&format!("{} --kubeconfig=/etc/directory", COMMAND.join(" ")));
        assert_eq!(guard.run_idle("check").verdicts(), ["kubelet-settings error"]);
    });
}

#[test]
fn only_check_quotes_the_kubelet() {
    sandbox_with(NEEDS, |_| {
        let guard = install(&failing_with("unknown flag: --hunter2"));
        assert!(
            guard.run("check").says("hunter2")
                && guard.clone().output("text").run("check").says("hunter2")
        );
        let snapshot = guard.clone().only("").output("").run("snapshot");
        assert!(snapshot.says("a flag that it does not have") && !snapshot.says("hunter2"));
        for format in ["npd", "prometheus"] {
            let what_if = guard.clone().output(format).with("--kubelet-arg=--a").run("check");
            assert!(what_if.status == Some(1) && !what_if.says("hunter2"));
        }
        assert!(guard.run("fix --periodic").says("only just changed"));
    });
}

#[test]
fn the_kubelet_sees_its_own_files_and_nothing_else_of_the_node() {
    sandbox_with(NEEDS, |node| {
        node.double_token(0);
        write("/etc/kubeconfig", "users: [{user: {client-key: keys/own}}]");
        ["/etc/keys/own", "/etc/keys/other", "/run/lock"].iter().for_each(|file| write(file, "a"));
        let probe = format!(
            "for file in /etc/keys/* {TOKEN} /proc/1/root/etc /proc/self/fd/[4-9] /run/lock; do [[ -e $file ]] && seen+=$file; done
             echo b >/etc/keys/own; echo \"Error: $UID sees $seen $(</etc/keys/own).\"; exit 1"
        );
        let flags = "--kubeconfig=/etc/kubeconfig --lock-file=/run/lock --client-ca-file=/run/lock";
        let guard = install(&probe).kubelet(&format!("{} {flags}", COMMAND.join(" ")));
        let inherited = File::open("/etc").unwrap();
        fcntl_setfd(&inherited, FdFlags::empty()).unwrap();
        for kernel in ["", "-e inject=statx:error=ENOSYS"] {
            let options = format!("-e trace=open,openat,statx {kernel}");
            let check = Strace::around(&guard, &options).run_idle("check");
            assert!(check.says("65521 sees /etc/keys/own b."));
            assert_eq!(fs::read_to_string("/etc/keys/own").unwrap(), "a");
            let opens_the_lock = |call: &String| {
                call.contains(" open")
                    && call.contains("\"/run/lock\"")
                    && !call.contains("O_DIRECTORY")
            };
            assert!(!Strace::log().iter().any(opens_the_lock), "{kernel}");
        }
    });
}

#[test]
fn a_trial_is_no_running_kubelet_and_ends_with_the_guard() {
    sandbox_with(NEEDS, |node| {
        let guard = Process::of(install("while :; do :; done").spawn("check"));
        eventually("the trial", || trial_processes() == 1);
        bind(&node.directory(&node.container(1)), "/run/m");
        assert_eq!(Guard::new().run("fix").verdicts(), ["cgroup-leak fixed"]);
        fs::write(KUBELET, "an upgrade").unwrap();
        drop(guard);
        eventually("its end", || trial_processes() == 0);
    });
}

#[test]
fn a_checkpoint_is_renamed_only_if_the_kubelet_gets_further_without_it() {
    sandbox_with(NEEDS, |_| {
        let checkpoint = format!("{KUBELET_DIRECTORY}/dra_manager_state");
        write(&checkpoint, "{}");
        let refusal = failing_with("failed to create claimInfo cache");
        install(&refusal).only("kubelet-settings,checkpoints").run("fix");
        assert!(exists(&checkpoint));
        let guard = install(&format!("if [[ -e {checkpoint} ]]; then {refusal}; fi; {PASSES}"));
        assert_eq!(
            guard.only("kubelet-settings,checkpoints").repair().verdicts(),
            ["checkpoints fixed"]
        );
    });
}

#[test]
fn a_what_if_changes_one_thing_and_never_passes_untried() {
    sandbox_with(NEEDS, |_| {
        let script = format!("if [[ $2 ]]; then {}; fi; {PASSES}", failing_with("unknown flag"));
        let guard = in_a_unit(install(&script), json!({}));
        let verdict = |options| guard.clone().with(options).run("check").verdicts().concat();
        assert_eq!(verdict(""), "");
        assert_eq!(verdict("--kubelet-arg --a"), "kubelet-settings error");
        assert_eq!(verdict("--kubelet-binary /usr/bin/bash"), "");
        assert_eq!(verdict("--kubelet-binary /usr/bin/sleep"), "kubelet-settings error");
        assert_eq!(verdict("--kubelet-binary /missing"), "kubelet-settings error");
        assert_eq!(verdict("--kubelet-version 1.99"), "kubelet-settings unknown");
        let untried = guard.kubelet("k3s server").output("text").run("check");
        assert!(untried.stdout.lines().last().unwrap().contains("settings were not tried"));
    });
}

#[test]
fn what_the_sandbox_hides_is_judged_on_the_node() {
    sandbox_with(NEEDS, |_| {
        let guard = install(PASSES);
        let listener = TcpListener::bind("0.0.0.0:10250").unwrap();
        assert!(guard.run("check").says("(process 1) listens on its port 10250"));
        drop(listener);
        fs::remove_file("/etc/resolv.conf").unwrap();
        tmpfs(KUBELET_DIRECTORY);
        make_read_only(KUBELET_DIRECTORY);
        let check = guard.run("check");
        assert!(check.says("resolvConf names /etc/resolv.conf") && check.says("is read-only"));
    });
}

#[test]
fn a_crash_loop_is_an_error_with_its_last_words_even_where_systemd_counts_no_restarts() {
    sandbox_with(NEEDS, |_| {
        let exit = "kubelet.service: main process exited, code=exited, status=1/FAILURE";
        let check = |state: &str, ending: &str| {
            let journal =
                format!("Error: old\n{exit}\nError: unknown flag: --new\n{exit}\n{ending}");
            write_program("/usr/bin/journalctl", format!("#!/usr/bin/bash\necho '{journal}'"));
            let now = clock_gettime(ClockId::Monotonic).tv_sec * 1_000_000;
            let unit =
                json!({"SubState": ["s", state], "ActiveEnterTimestampMonotonic": ["t", now]});
            in_a_unit(install(PASSES), unit).only("kubelet-unit").run("check")
        };
        for (state, ending) in
            [("failed", ""), ("auto-restart", ""), ("running", "scheduling restart.")]
        {
            let outcome = check(state, ending);
            assert!(outcome.status == Some(1) && outcome.says("unknown flag: --new"), "{state}");
        }
        assert_eq!(check("running", "scheduling restart.\nStopping kubelet").status, Some(0));
    });
}
