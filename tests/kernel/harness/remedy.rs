//! Running the commands of a remedy as an operator does: pasted into bash, as they are printed.

use std::process::{Command, Stdio};

use super::sandbox::require_isolation;
use super::{Guard, Need, Outcome, note};

/// The programs that remedies call.
pub const SHELL: &[Need] = &[
    Need::Program("bash"),
    Need::Program("find"),
    Need::Program("findmnt"),
    Need::Program("mount"),
    Need::Program("mv"),
    Need::Program("sort"),
    Need::Program("umount"),
    Need::Program("wc"),
];

const SCREEN_ROWS: usize = 40;
const SCREEN_COLUMNS: usize = 120;

/// What the first finding with `cause` advises: its remedy, and then how to prevent it.
#[track_caller]
fn advice_for<'a>(check: &'a Outcome, cause: &str) -> &'a str {
    let finding = check.findings().iter().find(|finding| finding["cause"] == cause);
    finding.unwrap_or_else(|| panic!("no {cause}"))["remedy"].as_str().unwrap()
}

fn commands_in(text: &str) -> Vec<String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[track_caller]
pub fn commands_for(check: &Outcome, cause: &str) -> Vec<String> {
    commands_in(advice_for(check, cause))
}

pub fn paste(command: &str) -> Outcome {
    require_isolation();
    note(&format!("$ {command}"));
    let mut bash = Command::new("/usr/bin/bash");
    bash.args(["-c", command]).env_clear().env("PATH", "/usr/bin");
    bash.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Outcome::of(bash.spawn().unwrap())
}

/// Pastes the remedy for `cause`, and returns the causes that `check` finds afterwards.
#[track_caller]
pub fn follow_remedy(guard: &Guard, cause: &str) -> Vec<String> {
    let (check, text) = (guard.run("check"), guard.clone().output("").run("check").stdout);
    assert_each_finding_fits_a_screen(&text);
    // The text report has the remedy on a line of its own, unless it only mentions the finding.
    let advice = advice_for(&check, cause);
    let line = text.lines().map(str::trim).find(|line| advice.starts_with(line));
    let commands = commands_in(line.unwrap_or(advice));
    assert!(!commands.is_empty(), "the remedy for {cause} has no command");
    for command in commands {
        let status = paste(&command).status;
        // The guard's own status also counts the controllers that the sandbox lacks.
        assert!(status == Some(0) || command.starts_with("kubelet-guard "), "`{command}` fails");
    }
    guard.run("check").causes().into_iter().map(str::to_owned).collect()
}

#[track_caller]
pub fn assert_each_finding_fits_a_screen(report: &str) {
    let mut rows = 0;
    for line in report.lines() {
        rows = line.len().div_ceil(SCREEN_COLUMNS) + if line.starts_with("  ") { rows } else { 0 };
        assert!(rows <= SCREEN_ROWS, "a finding is longer than a screen");
    }
}
