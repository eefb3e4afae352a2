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
        HistoryFormat::Text => history.entries.iter().try_for_each(|entry| write_text(entry, out)),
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
        entry.reason.as_ref().map(|reason| format!("  {reason}")),
        (entry.count > 1)
            .then(|| format!("  {} times since {}", entry.count, date(entry.first_time))),
    ];
    // The history file could hold control characters.
    let mut lines =
        lines.iter().flatten().map(|line| Destination::Plain.line(Priority::Info, "", line));
    lines.try_for_each(|line| out.write_all(line.as_bytes()))
}

fn write_json(history: &History, out: &mut dyn Write) -> io::Result<()> {
    let entry = |entry: &Entry| {
        json!({
            "time": date(entry.time), "first_time": date(entry.first_time), "count": entry.count,
            "outcome": entry.outcome, "by": entry.by, "check": entry.check,
            "summary": entry.summary, "reason": entry.reason, "pods": entry.pods,
        })
    };
    let entries: Vec<_> = history.entries.iter().map(entry).collect();
    writeln!(out, "{}", json!({"schema": 1, "entries": entries, "totals": history.totals()}))
}

fn date(seconds: u32) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()))
        .to_string()
}
