//! The two kinds of pass, and what each tells the watcher.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::condition::{Condition, Conditions, Status};
use super::notice::Notice;
use crate::checks::guard;
use crate::facts::Hook;
use crate::facts::trial::Outcome;
use crate::model::path::BytePath;
use crate::plan::{Action, Finding, Reason};
use crate::report::{Report, prometheus};

pub const GLANCE_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_NOTICES: usize = 64;

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    /// Tells cheaply whether a look is needed, and changes nothing
    Glance,
    /// Runs every check, and the repairs that are safe while a kubelet runs
    Look,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    /// What a glance has found. The list differs from the last one if a fault or its plan has changed.
    pub faults: Vec<String>,
    pub has_repaired: bool,
    /// The pass died, or left work that another try may get done.
    pub is_unfinished: bool,
    pub notices: Vec<Notice>,
    pub conditions: Option<Conditions>,
    /// The kubelet's settings have only just changed, and have yet to be tried.
    pub awaits_a_trial: bool,
    /// How soon the last trial is to be made again.
    pub next_trial: Option<Duration>,
    pub metrics: Option<String>,
    /// Path of the kubelet's mount namespace, if it has its own.
    pub mount_namespace: Option<BytePath>,
    pub processor_time: Duration,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Glance => "glance",
            Self::Look => "look",
        }
    }
}

impl Summary {
    /// Leaves out the words of a finding, which may count mounts and so change with each.
    pub fn of_glance(report: &Report) -> Self {
        let depth = report.overview.deepest_stack.next_power_of_two();
        let describe = |finding: &Finding| {
            let planned = finding.actions.iter().filter(|action| action.is_planned()).count();
            format!(
                "{} {} {planned} {} {depth}",
                finding.cause.id,
                finding.severity.name(),
                finding.pods.len()
            )
        };
        Self { faults: report.news().map(describe).collect(), ..Self::default() }
    }

    pub fn of_look(report: &Report) -> Self {
        let (mut metrics, hook) = (Vec::new(), report.overview.hook.unwrap_or_default());
        Self {
            has_repaired: report.actions().any(|(_, action)| action.is_done()),
            is_unfinished: report.is_cut_short()
                || report.run.repairs()
                    && report.actions().any(|(_, action)| is_left_undone(action)),
            notices: report
                .news()
                .flat_map(|finding| Notice::all_of(finding, hook))
                .take(MOST_NOTICES)
                .collect(),
            conditions: Condition::both_of(report),
            awaits_a_trial: report.overview.trial == Some(Outcome::Postponed),
            metrics: prometheus::write(report, &mut metrics)
                .ok()
                .and_then(|()| String::from_utf8(metrics).ok()),
            mount_namespace: report
                .overview
                .launch
                .as_ref()
                .and_then(|launch| launch.mount_namespace.clone()),
            ..Self::default()
        }
    }

    /// The summary of a pass that has failed. The metrics stay as they are, and so go stale.
    pub fn of_trouble(trouble: String) -> Self {
        let finding =
            Finding { check: guard::CHECK.id, ..Finding::unknown(guard::FAILED, trouble.clone()) };
        Self {
            faults: vec![trouble],
            is_unfinished: true,
            notices: Notice::all_of(&finding, Hook::default()),
            conditions: Some(Condition::of_finding(Status::Unknown, &finding).for_both()),
            ..Self::default()
        }
    }

    /// Standard output is for the report, so the watcher makes standard input a socket.
    pub fn send(self) -> Result<()> {
        let processor_time = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        let line = serde_json::to_string(&Self { processor_time, ..self })? + "\n";
        match File::from(io::stdin().as_fd().try_clone_to_owned()?).write_all(line.as_bytes()) {
            // The watcher has been told to stop.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

fn is_left_undone(action: &Action) -> bool {
    action.is_planned()
        || matches!(action.status.reason(), Some(Reason::TableChanged | Reason::OutOfTime))
}
