//! Running the guard, and reading its report.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::sandbox::require_isolation;
use super::{NOBODY, Table, note};

pub const GUARD: &str = "/usr/bin/kubelet-guard";

/// A command line for the guard. Its parts are split at spaces.
#[derive(Clone)]
pub struct Guard {
    launcher: String,
    /// The others would rightly miss the real controllers.
    only: &'static str,
    output: &'static str,
    version: &'static str,
    options: String,
    kubelet: String,
    environment: Vec<(String, String)>,
    is_unprivileged: bool,
}

impl Guard {
    pub fn new() -> Self {
        Self {
            launcher: String::new(),
            only: "nested-kubepods,cgroup-leak,mount-stack",
            output: "json",
            version: "1.30.3",
            options: String::new(),
            kubelet: "kubelet".into(),
            environment: vec![("PATH".into(), "/usr/bin".into())],
            is_unprivileged: false,
        }
    }

    /// With no option and no kubelet.
    pub fn bare() -> Self {
        Self::new().only("").output("").version("").kubelet("")
    }

    pub fn only(self, only: &'static str) -> Self {
        Self { only, ..self }
    }

    pub fn output(self, output: &'static str) -> Self {
        Self { output, ..self }
    }

    pub fn version(self, version: &'static str) -> Self {
        Self { version, ..self }
    }

    pub fn with(self, options: &str) -> Self {
        Self { options: format!("{} {options}", self.options), ..self }
    }

    pub fn kubelet(self, command: &str) -> Self {
        Self { kubelet: command.into(), ..self }
    }

    pub fn under(self, launcher: &str) -> Self {
        Self { launcher: launcher.into(), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn unprivileged(self) -> Self {
        Self { is_unprivileged: true, ..self }
    }

    pub fn command(&self, verb: &str) -> Command {
        require_isolation();
        let mut line = format!("{} {GUARD} {verb} {}", self.launcher, self.options);
        for (flag, value) in [
            ("--only", self.only),
            ("--output", self.output),
            ("--kubelet-version", self.version),
            ("--", &self.kubelet),
        ] {
            if !value.is_empty() {
                line += &format!(" {flag} {value}");
            }
        }
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().envs(self.environment.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if self.is_unprivileged {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn spawn(&self, verb: &str) -> Child {
        note(&format!("$ kubelet-guard {verb}{}", self.options));
        self.command(verb).spawn().unwrap()
    }

    pub fn run(&self, verb: &str) -> Outcome {
        Outcome::of(self.spawn(verb))
    }

    /// Runs a command that must leave every mount as it is.
    #[track_caller]
    pub fn run_idle(&self, verb: &str) -> Outcome {
        let before = Table::read();
        let outcome = self.run(verb);
        assert_eq!(Table::read(), before, "`{verb}` changed the mounts");
        outcome
    }

    /// Runs `fix`, and holds it to what every repair promises: it does what `check` planned,
    /// those mounts go and no others, the rest keep their peers, and a second run does nothing.
    #[track_caller]
    pub fn repair(&self) -> Outcome {
        let (fix, further) = self.repair_in_rounds();
        assert!(further.is_empty(), "`fix` went beyond the plan: {further:?}");
        fix
    }

    /// As `repair`, where one repair may uncover a fault that `check` could not reach or judge.
    /// Also returns the steps that `fix` then added.
    #[track_caller]
    pub fn repair_in_rounds(&self) -> (Outcome, BTreeSet<String>) {
        let before = Table::read();
        let plan = self.run_idle("check");
        let fix = self.run("fix");
        let after = Table::read();
        let (planned, done) = (plan.steps("planned"), fix.steps("done"));
        assert!(done.is_superset(&planned), "`fix` left out {:?}", &planned - &done);
        assert_eq!(planned.is_empty(), done.is_empty(), "`check` planned nothing");
        assert_eq!(&before.ids() - &after.ids(), fix.mount_ids("done"), "other mounts went");
        for mount in after.iter() {
            let earlier = before.iter().find(|other| other.id == mount.id).expect("a mount is new");
            assert_eq!(mount.shared, earlier.shared, "{} left its peer group", mount.point);
        }
        let again = self.run_idle("fix");
        assert!(again.actions("done").is_empty(), "a second `fix` did something");
        (fix, &done - &planned)
    }
}

pub struct Outcome {
    /// Absent after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Null unless standard output is JSON.
    pub report: Value,
}

impl Outcome {
    pub fn of(guard: Child) -> Self {
        let output = guard.wait_with_output().unwrap();
        Self::new(output.status.code(), &output.stdout, &output.stderr)
    }

    pub fn new(status: Option<i32>, stdout: &[u8], stderr: &[u8]) -> Self {
        let outcome = Self {
            status,
            report: serde_json::from_slice(stdout).unwrap_or_default(),
            stdout: String::from_utf8_lossy(stdout).into(),
            stderr: String::from_utf8_lossy(stderr).into(),
        };
        note(&format!("{:.4000}{:.8000}status {status:?}", outcome.stderr, outcome.stdout));
        outcome
    }

    #[track_caller]
    pub fn findings(&self) -> &[Value] {
        self.report["findings"].as_array().expect("there is no report")
    }

    /// Each finding as "CHECK SEVERITY" or "CHECK fixed", sorted.
    #[track_caller]
    pub fn verdicts(&self) -> Vec<String> {
        let verdict = |finding: &Value| {
            let state = if finding["fixed"] == true { "fixed" } else { text(&finding["severity"]) };
            format!("{} {state}", text(&finding["check"]))
        };
        let mut verdicts: Vec<_> = self.findings().iter().map(verdict).collect();
        verdicts.sort();
        verdicts
    }

    #[track_caller]
    pub fn causes(&self) -> Vec<&str> {
        self.findings().iter().map(|finding| text(&finding["cause"])).collect()
    }

    /// "CAUSE SEVERITY, ..." of all findings.
    #[track_caller]
    pub fn graded_causes(&self) -> String {
        let graded =
            |finding: &Value| [&finding["cause"], &finding["severity"]].map(text).join(" ");
        self.findings().iter().map(graded).collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    pub fn actions(&self, status: &str) -> Vec<&Value> {
        let actions = self.report["actions"].as_array().expect("there is no report");
        actions.iter().filter(|action| action["status"] == status).collect()
    }

    /// The actions in a form that does not depend on their status or their order.
    pub fn steps(&self, status: &str) -> BTreeSet<String> {
        let step =
            |action: &Value| format!("{} {} {}", action["op"], action["path"], action["mount_ids"]);
        self.actions(status).into_iter().map(step).collect()
    }

    pub fn mount_ids(&self, status: &str) -> BTreeSet<u64> {
        let lists =
            self.actions(status).into_iter().map(|action| action["mount_ids"].as_array().unwrap());
        lists.flatten().map(|id| id.as_u64().unwrap()).collect()
    }

    /// Why actions have this status, one a line.
    pub fn reasons(&self, status: &str) -> String {
        self.actions(status).iter().map(|action| format!("{}\n", text(&action["reason"]))).collect()
    }

    pub fn says(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
