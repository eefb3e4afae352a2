//! The reports that programs read, against the schema, rules and configuration that ship with them.
//! Every run judges a table written here, and nothing of this machine.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

const HEALTHY: &str = "\
1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 0:2 / /sys rw shared:2 - sysfs sysfs rw
3 2 0:3 / /sys/fs/cgroup ro shared:3 - tmpfs tmpfs ro
4 3 0:4 / /sys/fs/cgroup/systemd rw shared:4 - cgroup cgroup rw,name=systemd
5 3 0:5 / /sys/fs/cgroup/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpu,cpuacct
6 3 0:6 / /sys/fs/cgroup/cpuset rw shared:6 - cgroup cgroup rw,cpuset
7 3 0:7 / /sys/fs/cgroup/memory rw shared:7 - cgroup cgroup rw,memory
8 3 0:8 / /sys/fs/cgroup/pids rw shared:8 - cgroup cgroup rw,pids
";

/// A quote, a newline, a backslash, a terminal escape, and a byte that is not UTF-8.
const ODD_PATH: &[u8] = b"/\"\\012\\134\x1b[2J\xff";

/// `point` is escaped as the kernel does it. A short one is what the kubelet picks.
fn leak(point: &[u8]) -> Vec<u8> {
    let start = b"20 1 0:7 /kubepods/burstable/pod0b1c2d3e-0000-4000-8000-000000000001 ";
    [HEALTHY.as_bytes(), start, point, b" rw - cgroup cgroup rw,memory\n"].concat()
}

fn stack(layers: u32) -> Vec<u8> {
    let layer = |id: u32| {
        let parent = if id == 100 { 1 } else { id - 1 };
        format!("{id} {parent} 0:50 / /mnt/token rw - tmpfs tmpfs rw\n")
    };
    [HEALTHY.to_owned(), (100..100 + layers).map(layer).collect()].concat().into_bytes()
}

fn packaged(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging").join(file)
}

fn packaged_json(file: &str) -> Value {
    serde_json::from_slice(&fs::read(packaged(file)).unwrap()).unwrap()
}

fn feed(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().unwrap().write_all(input)?;
    child.wait_with_output()
}

fn guard(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubelet-guard"));
    command.env_clear().args(arguments).args(["--mountinfo=-", "--kubelet-version=1.34.3"]);
    command
}

fn check(table: &[u8], options: &[&str]) -> Output {
    feed(guard(&["check"]).args(options), table).unwrap()
}

fn validate(report: &Value) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:report", packaged_json("report.schema.json")).unwrap();
    let schema = compiler.compile("urn:report", &mut schemas).unwrap();
    schemas.validate(report, schema).map_err(|error| format!("{error:#}"))
}

/// The schema lets unknown fields and values pass, so validation alone would miss a new one.
fn assert_described(value: &Value, schema: &Value, whole: &Value) {
    let target = schema["$ref"].as_str().map(|reference| whole.pointer(&reference[1..]).unwrap());
    let schema = target.unwrap_or(schema);
    if let Some(examples) = schema["examples"].as_array() {
        assert!(examples.contains(value), "the schema does not list {value}");
    }
    for item in value.as_array().into_iter().flatten() {
        assert_described(item, &schema["items"], whole);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let described = schema["properties"].get(name).or(schema.get("additionalProperties"));
        assert_described(field, described.unwrap_or_else(|| panic!("no schema for {name}")), whole);
    }
}

fn valid_report(table: &[u8], options: &[&str]) -> Value {
    let output = check(table, &[&["--output=json"], options].concat());
    let report = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(validate(&report), Ok(()));
    let schema = packaged_json("report.schema.json");
    assert_described(&report, &schema, &schema);
    report
}

#[test]
fn reports_follow_the_schema() {
    assert_eq!(valid_report(HEALTHY.as_bytes(), &[])["actions"], json!([]));
    assert_eq!(valid_report(HEALTHY.as_bytes(), &["--mode=off"])["findings"], json!([]));

    let report = valid_report(&leak(b"/mnt/cg"), &[]);
    assert_eq!(report["findings"][0]["severity"], "error");
    assert_eq!(report["actions"][0]["mount_ids"], json!([20]));

    let report = valid_report(&leak(b"/mnt/cg"), &["--keep=/mnt"]);
    assert_eq!(report["actions"][0]["status"], "refused");

    let report = valid_report(&stack(20), &[]);
    assert_eq!(report["mounts"]["deepest_stack"], 20);
    assert_eq!(report["actions"][0]["check"], "mount-stack");
}

#[test]
fn an_odd_path_reaches_json_exactly() {
    let action = &valid_report(&leak(ODD_PATH), &[])["actions"][0];
    assert_eq!(action["path"], "/\"\n\\\x1b[2J\u{fffd}");
    assert_eq!(action["path_bytes"], json!(b"/\"\n\\\x1b[2J\xff"));
}

#[test]
fn the_schema_takes_additions_and_refuses_changes() {
    let report = valid_report(&leak(b"/mnt/cg"), &[]);
    let accepts = |object: &str, field: &str, value: Value| {
        let mut edited = report.clone();
        edited.pointer_mut(object).unwrap()[field] = value;
        validate(&edited).is_ok()
    };
    assert!(accepts("", "new", json!(1)));
    assert!(accepts("/findings/0", "new", json!(1)));
    assert!(accepts("/actions/0", "op", json!("new")));
    assert!(!accepts("", "schema", json!(2)));
    assert!(!accepts("/findings/0", "fixed", json!("no")));
    assert!(!accepts("/actions/0", "mount_ids", json!(["20"])));
    assert!(!accepts("/actions/0", "status", json!("refused")), "it gives no reason");
}

#[test]
fn the_detectors_rule_gets_a_status_and_one_line() {
    let config = packaged_json("monitoring/npd.json");
    let rule = &config["rules"][0];
    assert_eq!(rule["condition"], config["conditions"][0]["type"]);
    let arguments: Vec<String> = serde_json::from_value(rule["args"].clone()).unwrap();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    assert_eq!(arguments[0], "check");
    let limit = config["pluginConfig"]["max_output_length"].as_u64().unwrap() as usize;

    for (table, mode, status, start) in [
        (HEALTHY.into(), "repair", 0, "no cgroup or mount fault"),
        (leak(b"/mnt/cg"), "repair", 1, "cgroup-leak"),
        (leak(b"/mnt/cg"), "report", 1, "cgroup-leak"),
        (leak(ODD_PATH), "repair", 1, "cgroup-leak"),
        (leak(b"/mnt/cg"), "off", 0, "nothing was checked"),
        (HEALTHY.into(), "mistyped", 2, "guard"),
    ] {
        let output = feed(guard(&arguments).env("KUBELET_GUARD_MODE", mode), &table).unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let line = text.strip_suffix('\n').unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}");
        assert!(line.starts_with(start) && line.len() <= limit, "{line}");
        assert!(!line.contains(char::is_control), "{line:?}");
    }
}

fn metrics(table: &[u8]) -> String {
    String::from_utf8(check(table, &["--output=prometheus"]).stdout).unwrap()
}

#[test]
fn metrics_count_findings_repairs_and_mounts() {
    for (table, sample) in [
        (HEALTHY.into(), r#"findings{check="guard",severity="unknown"} 0"#),
        (
            HEALTHY.into(),
            concat!(r#"info{version=""#, env!("CARGO_PKG_VERSION"), r#"",mode="repair"} 1"#),
        ),
        (leak(ODD_PATH), r#"findings{check="cgroup-leak",severity="error"} 1"#),
        (leak(ODD_PATH), r#"repairs{op="unmount",status="planned"} 1"#),
        (stack(20), "mounts 28"),
        (stack(20), "deepest_stack 20"),
    ] {
        let text = metrics(&table);
        assert!(text.contains(&format!("\nkubelet_guard_{sample}\n")), "no {sample} in\n{text}");
    }
}

#[test]
fn the_metrics_file_is_replaced_whole() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("guard.prom");
    fs::write(&file, "old").unwrap();
    let mut reader = fs::File::open(&file).unwrap();

    let output = check(&stack(20), &["--metrics-file", file.to_str().unwrap()]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("mount-stack"));
    assert!(fs::read_to_string(&file).unwrap().contains("\nkubelet_guard_deepest_stack 20\n"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o133, 0);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1, "a draft is left");

    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!(seen, "old", "the file changed under its reader");
}

#[test]
fn a_metrics_file_that_cannot_be_written_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("missing/guard.prom");
    let output = check(HEALTHY.as_bytes(), &["--metrics-file", file.to_str().unwrap()]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("missing/guard.prom"));
}

#[test]
fn the_alerts_use_metrics_that_exist() {
    let names = |text: &str| -> BTreeSet<String> {
        let words =
            text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        words.filter(|word| word.starts_with("kubelet_guard_")).map(Into::into).collect()
    };
    let rules = fs::read_to_string(packaged("monitoring/alerts.yml")).unwrap();
    // A saved table has no history. tests/kernel/history.rs has the counter.
    assert_eq!(
        names(&(rules + " kubelet_guard_info")),
        names(&(metrics(HEALTHY.as_bytes()) + "kubelet_guard_outcomes_total"))
    );
}

#[test]
fn promtool_accepts_the_metrics_and_the_alerts() {
    if Command::new("promtool").arg("--version").output().is_err() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "promtool is missing");
        // eprintln! would be captured, and the test would pass in silence.
        let notice = b"\n*** SKIPPED: promtool is missing; metrics and alerts are unchecked ***\n";
        return io::stderr().write_all(notice).unwrap();
    }
    let promtool = |arguments: &[&str], input: &str| {
        let mut command = Command::new("promtool");
        command.args(arguments).current_dir(packaged("monitoring"));
        let output = feed(&mut command, input.as_bytes()).unwrap();
        assert!(output.status.success(), "{arguments:?}: {output:?}");
    };
    for table in [HEALTHY.into(), leak(ODD_PATH), stack(20)] {
        promtool(&["check", "metrics"], &metrics(&table));
    }
    promtool(&["check", "rules", "alerts.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");
}
