//! Restarting the kubelet, so that its hook collapses a stack that nothing may touch while it runs.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::notice::Notice;
use crate::checks::mount_stack;
use crate::clients::systemd::systemctl;
use crate::facts::{Caller, Hook, Unit};
use crate::history::{self, Entry, History, Outcome};
use crate::os::clock;
use crate::os::deadline::{Deadline, Wait};
use crate::plan::{Finding, Reason, Severity};
use crate::report::Report;

const HOUR: u32 = 3600;

/// A stack whose only obstacle is the running kubelet.
pub fn stack_for_the_hook(report: &Report) -> Option<&Finding> {
    report.findings.iter().find(|finding| {
        let mut reasons =
            finding.actions.iter().filter_map(|action| action.status.reason()).peekable();
        finding.check == mount_stack::CHECK.id
            && !finding.fixed
            && reasons.peek().is_some()
            && reasons.all(Reason::is_running_kubelet)
    })
}

/// Restarts `unit`, or says why not.
pub fn for_stack(
    stack: &Finding,
    unit: Option<Unit>,
    check: impl FnOnce() -> Result<Report>,
) -> Result<Notice> {
    let unit = unit.filter(Unit::is_up).context("no systemd unit is known to run it")?.name;
    confirm_rate(&history::file::read()?.history, clock::now())?;
    let check = check()?;
    ensure!(
        check.overview.hook.is_some_and(Hook::repairs),
        "{unit} has no hook to collapse the stack"
    );
    confirm_safe(&check, &unit)?;

    // Recorded first: a restart that the history lacks would not count against the limit.
    let entry = Entry::new(Outcome::RestartedKubelet, Caller::Watch, stack);
    history::file::append(vec![entry], Deadline::after(Duration::from_secs(5)))?;
    let message = format!("restarting {unit}, whose hook collapses the stack: {}", stack.summary);
    log::info!("{message}");
    // A kubelet that somebody has just stopped stays so.
    ask_systemd(["--no-block", "try-restart", "--", &unit])?;
    Ok(Notice { is_an_action: true, ..Notice::new("KubeletRestarted".into(), stack, &message) })
}

/// A clock that was set back makes the wait longer, never shorter.
fn confirm_rate(history: &History, now: u32) -> Result<()> {
    let Some(at) = history.last_restart() else { return Ok(()) };
    let has_helped = history.entries[at..].iter().any(|entry| {
        (entry.outcome, entry.by, &*entry.check)
            == (Outcome::Repaired, Caller::Hook, mount_stack::CHECK.id)
    });
    match now.saturating_sub(history.entries[at].time) / HOUR {
        0 => bail!("the last restart is less than an hour ago"),
        1..24 if !has_helped => bail!("the last restart, less than a day ago, collapsed nothing"),
        _ => Ok(()),
    }
}

/// What `check` could not tell is not safe either.
fn confirm_safe(check: &Report, unit: &str) -> Result<()> {
    let is_a_doubt = |finding: &&Finding| {
        finding.is_of_this_boot() && matches!(finding.severity, Severity::Error | Severity::Unknown)
    };
    if let Some(doubt) = check.findings.iter().find(is_a_doubt) {
        bail!("`check` does not show its start to be safe: {} [{}]", doubt.summary, doubt.check);
    }
    ensure!(
        check.overview.unit.as_ref().is_some_and(|loaded| loaded.name == unit && loaded.is_up()),
        "{unit} has stopped"
    );
    ensure!(stack_for_the_hook(check).is_some() || has_plan(check), "the stack no longer needs it");
    Ok(())
}

/// `check` cannot see that a layer is busy, so it plans an unmount that `fix` could not make.
fn has_plan(check: &Report) -> bool {
    check
        .actions()
        .any(|(finding, action)| finding.check == mount_stack::CHECK.id && action.is_planned())
}

fn ask_systemd(arguments: [&str; 4]) -> Result<Vec<u8>> {
    systemctl::run(arguments, Deadline::after(Wait::Systemd.limit())).context("systemctl")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_waits_an_hour_or_a_day_if_the_last_did_not_help() {
        let stack = Finding {
            check: mount_stack::CHECK.id,
            ..Finding::warning(crate::plan::Cause::new("a"), "")
        };
        let mut history = History::default();
        assert!(confirm_rate(&history, 0).is_ok());
        let restart = Entry {
            time: 100 * HOUR,
            ..Entry::new(Outcome::RestartedKubelet, Caller::Watch, &stack)
        };
        history.entries.push(restart);
        let allowed = |history: &History| {
            [50, 100, 101, 124].map(|hours| confirm_rate(history, hours * HOUR).is_ok())
        };
        assert_eq!(allowed(&history), [false, false, false, true]);
        history.entries.push(Entry::new(Outcome::Repaired, Caller::Hook, &stack));
        assert_eq!(allowed(&history), [false, false, true, true]);
    }
}
