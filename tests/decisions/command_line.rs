//! Usage, exit statuses and the text that an operator reads.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::{CONTAINER, Node, ROOT, Report, guard};

fn text(arguments: &str, input: &str) -> (String, String, i32) {
    let output = guard(&arguments.split(' ').collect::<Vec<_>>(), input.as_bytes());
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (stdout, stderr, output.status.code().unwrap())
}

fn leak_at(point: &str) -> Node {
    let mut node = Node::hybrid();
    node.bind(Node::real("memory"), CONTAINER, ROOT, point);
    node
}

#[test]
fn a_healthy_table_gets_one_line_even_with_copies() {
    let mut node = Node::hybrid();
    node.tree("/", ROOT, "/tmp/cg");
    let (stdout, _, status) = text("check --mountinfo -", &node.mountinfo());
    assert!(stdout.starts_with("ok: ") && stdout.contains("/tmp/cg"), "{stdout}");
    assert!(stdout.contains("cgroupfs driver, cgroup layout hybrid"), "{stdout}");
    assert_eq!((stdout.lines().count(), status), (1, 0));
}

#[test]
fn text_gives_the_fault_then_the_cause_then_the_plan() {
    let (stdout, _, _) =
        text("check --mountinfo - --kubelet-version 1.34", &leak_at("/m").mountinfo());
    let lines: Vec<_> = stdout.lines().collect();
    assert!(
        lines[0].starts_with("error: the kubelet would not start")
            && lines[0].ends_with("[cgroup-leak]")
    );
    assert_eq!(lines[1], "  mount 12 on /m shows the cgroup of container 0123456789ab of pod a-b");
    assert_eq!(lines[3], "  planned: unmount /m");
}

#[test]
fn the_exit_status_follows_fail_on() {
    for (level, on_warning, on_error) in
        [("warning", 1, 1), ("error", 0, 1), ("harm", 0, 0), ("never", 0, 0)]
    {
        let status = |point| {
            leak_at(point).saved(&format!("--kubelet-version 1.34 --fail-on {level}")).status
        };
        assert_eq!(
            (status("/a-path-longer-than-the-real-one"), status("/m")),
            (on_warning, on_error),
            "{level}"
        );
    }
    for options in ["--skip cgroup-leak", "--only mount-stack,cgroup-root", "--mode off"] {
        assert_eq!(leak_at("/m").saved(&format!("--kubelet-version 1.34 {options}")).status, 0);
    }
}

#[test]
fn the_detectors_line_gives_the_reason_for_its_status() {
    let node = leak_at("/a-path-longer-than-the-real-one");
    for (level, expected, start) in [("error", 2, "cgroup-version"), ("warning", 1, "cgroup-leak")]
    {
        let options = format!("--output npd --only cgroup-leak,cgroup-version --fail-on {level}");
        let arguments = format!(
            "check --mountinfo - {options} --kubelet-version 1.34 -- kubelet --config=/none"
        );
        let (stdout, _, status) = text(&arguments, &node.mountinfo());
        assert!(status == expected && stdout.starts_with(start), "{status}: {stdout}");
    }
}

#[test]
fn bad_usage_and_bad_files_exit_2_with_the_cause() {
    for (arguments, input, cause) in [
        ("check --mountinfo - --only cgroup-leek", "", "did you mean cgroup-leak?"),
        ("explain nothing-like-it", "", "`kubelet-guard explain` lists them"),
        ("check --mountinfo - --keep relative", "", "absolute"),
        ("check --mountinfo /no/such/file", "", "/no/such/file: No such file"),
        (
            "check --mountinfo -",
            "proc /proc proc rw\n",
            "standard input: line 1: it looks like a mount",
        ),
        ("check --snapshot -", "{\"kubelet_guard_snapshot\": 2}", "use a newer one"),
        ("check --snapshot -", "{\n\"kubelet_guard", "line 2"),
    ] {
        let (stdout, stderr, status) = text(arguments, input);
        assert!(stderr.contains(cause), "{arguments}: {stderr}");
        assert_eq!((&*stdout, status), ("", 2), "{arguments}");
    }
}

#[test]
fn a_hostile_path_stays_data_in_every_format() {
    let table = leak_at("/m\\012error:\\040\x1b[2J\"'$(x)").mountinfo();
    for format in ["text", "npd", "prometheus", "json"] {
        let (stdout, _, _) = text(&format!("check --mountinfo - --output {format}"), &table);
        assert!(!stdout.contains('\x1b') && !stdout.contains("\nerror: \\x1b"), "{stdout}");
    }
    let action = &Report::of("--mountinfo", table.as_bytes(), "").json["actions"][0];
    assert_eq!(action["path"], "/m\nerror: \x1b[2J\"'$(x)");
    let action = &leak_at("/m\\377").saved("").json["actions"][0];
    assert_eq!(action["path_bytes"], serde_json::json!([b'/', b'm', 255]));
}

#[test]
fn the_kubelets_files_are_merged_in_its_order_and_a_broken_one_is_unknown() {
    let directory = tempfile::tempdir().unwrap();
    let head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
    fs::create_dir_all(directory.path().join("d/20")).unwrap();
    for (name, body) in [
        ("config", "cgroupDriver: systemd\ncgroupRoot: /a"),
        ("d/10.conf", "cgroupRoot: /b"),
        ("d/20/x.conf", "cgroupRoot: /c"),
        ("d/30.yaml", "cgroupRoot: /d"),
        ("broken", "a: ["),
        ("case.conf", "cgrouproot: /f"),
    ] {
        fs::write(directory.path().join(name), format!("{head}{body}\n")).unwrap();
    }
    let report = |flags: &str| {
        let flags = flags.replace('@', directory.path().to_str().unwrap());
        leak_at("/m").saved(&format!("--kubelet-version 1.34 -- kubelet {flags}"))
    };
    assert_eq!(
        report("--config @/config --config-dir=@/d").json["cgroups"]["pods"]["pids"],
        "/sys/fs/cgroup/pids/c.slice/c-kubepods.slice"
    );
    assert_eq!(
        report("--cgroup-root=/e --config @/config --config-dir=@/d").json["kubelet"]["cgroup_root"],
        "/e"
    );
    std::os::unix::fs::symlink("d", directory.path().join("link")).unwrap();
    for (flags, root) in [
        ("--config-dir=@/link", "/a"),
        ("--config-dir=@/link/", "/c"),
        ("--config-dir=@/d/10.conf", "/b"),
        ("--config=@/case.conf", "/"),
        ("--dynamic-config-dir=@", "/a"),
    ] {
        assert_eq!(
            report(&format!("--config @/config {flags}")).json["kubelet"]["cgroup_root"],
            root,
            "{flags}"
        );
    }
    report("--config-dir=@/case.conf").says("case.conf: line 3: cgrouproot should be cgroupRoot");
    fs::create_dir_all(directory.path().join("store/meta")).unwrap();
    fs::write(directory.path().join("store/meta/assigned"), "a reference").unwrap();
    report("--config @/config --dynamic-config-dir=@").says("from a ConfigMap");
    assert_eq!(report("--config @/broken").says("broken: line 3").status, 0);
    assert_eq!(report("--config @/missing").says("No such file").status, 0);
}

#[test]
fn secrets_reach_no_report() {
    let table = format!(
        "{}99 1 0:99 / /share rw - cifs //u:s3cret@h rw,pass=s3cret word\n",
        Node::v2().mountinfo()
    );
    let report = Report::of("--mountinfo", table.as_bytes(), "-- kubelet --token=s3cret");
    assert!(!report.says("/share").json.to_string().contains("s3cret"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubelet-guard"));
    let output = command.arg("explain").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}
