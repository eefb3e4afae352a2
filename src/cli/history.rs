//! `history`, as text or JSON.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::ValueEnum;
use serde_json::json;

use super::{print, refuse};
use crate::facts::Caller;
use crate::history::{Entry, History, Outcome, file};
use crate::os::destination::{Destination, Priority};

#[derive(Clone, Copy, ValueEnum)]
pub enum HistoryFormat {
    Text,
    Json,
}

pub fn run(format: HistoryFormat) -> ExitCode {
    let file::Contents { mut history, damaged, .. } = match file::read() {
        Ok(contents) => contents,
        Err(error) => return refuse(&error),
    };
    for number in damaged {
        log::warn!("{}, line {number}: it is damaged, and is passed over", file::PATH);
    }
    history.fold_repeats();
    print(|out| match format {
        HistoryFormat::Text if history.entries.is_empty() => {
            writeln!(out, "nothing has been repaired, refused or held back on this node")
        }
        HistoryFormat::Text => history.entries.iter().try_for_each(|it| write_text(it, out)),
        HistoryFormat::Json => write_json(&history, out),
    })
}

fn write_text(entry: &Entry, out: &mut dyn Write) -> io::Result<()> {
    let what = match entry.outcome {
        Outcome::Repaired => "repaired",
        Outcome::Failed => "failed to repair",
        Outcome::Refused => "refused to repair",
        Outcome::HeldBack => "held the kubelet back",
        Outcome::RestartedKubelet => "restarted the kubelet",
    };
    let who = match entry.by {
        Caller::Hook => "the hook",
        Caller::Timer => "the timer",
        Caller::Watch => "watch",
        Caller::Operator => "fix",
    };
    let lines = [
        Some(format!("{} {who} {what}: {} [{}]", date(entry.time), entry.summary, entry.check)),
        entry.reason.as_ref().map(|it| format!("  {it}")),
        (entry.count > 1)
            .then(|| format!("  {} times since {}", entry.count, date(entry.first_time))),
    ];
    // The file could hold anything.
    let mut lines =
        lines.iter().flatten().map(|it| Destination::Plain.line(Priority::Info, "", it));
    lines.try_for_each(|it| out.write_all(it.as_bytes()))
}

fn write_json(history: &History, out: &mut dyn Write) -> io::Result<()> {
    let entry = |it: &Entry| {
        json!({
            "time": date(it.time), "first_time": date(it.first_time), "count": it.count,
            "outcome": it.outcome, "by": it.by, "check": it.check,
            "summary": it.summary, "reason": it.reason, "pods": it.pods,
        })
    };
    let entries: Vec<_> = history.entries.iter().map(entry).collect();
    writeln!(out, "{}", json!({"schema": 1, "entries": entries, "totals": history.totals()}))
}

fn date(seconds: u32) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()))
        .to_string()
}
