//! The reports of many snapshots, grouped by cause. Only names and one sentence for each cause are kept.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::Report;
use crate::model::words::{count, list};
use crate::os::destination::{Destination, Priority};
use crate::plan::{Finding, Severity};

#[derive(Default)]
pub struct Fleet {
    snapshots: Vec<Snapshot>,
    causes: BTreeMap<CauseKey, Cause>,
}

/// The gravest sorts first. The text is a summary without the words that differ between nodes.
type CauseKey = (Severity, &'static str, String);

#[derive(Serialize)]
struct Snapshot {
    file: String,
    node: Option<String>,
    /// `error`, `warning`, `unknown`, `ok` or `unreadable`.
    status: &'static str,
}

#[derive(Serialize)]
struct Cause {
    check: &'static str,
    severity: &'static str,
    harm: bool,
    /// The summary of the first of the nodes.
    summary: String,
    /// A node without a name goes by its file.
    nodes: Vec<String>,
}

impl Fleet {
    pub fn add(&mut self, file: String, report: &Report) {
        let node = report.overview.node.clone();
        let matters = |finding: &&Finding| {
            finding.severity <= Severity::Warning || finding.is_open_question()
        };
        let mut findings = BTreeMap::new();
        for finding in report.left().filter(matters) {
            findings.insert(key_of(finding), finding);
        }
        let status = match findings.keys().next() {
            Some((gravest, ..)) => gravest.name(),
            None if report.checks.is_empty() => Severity::Unknown.name(),
            None => "ok",
        };
        for (key, Finding { check, severity, harm, summary, .. }) in findings {
            let new = || Cause {
                check,
                severity: severity.name(),
                harm: *harm,
                summary: summary.clone(),
                nodes: Vec::new(),
            };
            self.causes
                .entry(key)
                .or_insert_with(new)
                .nodes
                .push(node.as_ref().unwrap_or(&file).clone());
        }
        self.snapshots.push(Snapshot { file, node, status });
    }

    pub fn add_unreadable(&mut self, file: String) {
        self.snapshots.push(Snapshot { file, node: None, status: "unreadable" });
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let causes = Vec::from_iter(self.causes.values());
        writeln!(out, "{}", json!({"schema": 1, "snapshots": self.snapshots, "causes": causes}))
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut line = |text: String| {
            out.write_all(Destination::Plain.line(Priority::Info, "", text).as_bytes())
        };
        for Cause { check, severity, summary, nodes, .. } in self.causes.values() {
            line(format!("{severity} on {}: {summary} [{check}]", count(nodes.len(), "node")))?;
            line(format!("  {}", list(nodes)))?;
        }
        let tally =
            ["error", "warning", "unknown", "unreadable", "ok"].into_iter().filter_map(|status| {
                let snapshots =
                    self.snapshots.iter().filter(|snapshot| snapshot.status == status).count();
                (snapshots > 0).then(|| format!("{snapshots} {status}"))
            });
        line(format!("{}: {}", count(self.snapshots.len(), "snapshot"), list(tally)))
    }
}

/// Counts, versions, paths and the names of pods all have a digit or a slash.
fn key_of(finding: &Finding) -> CauseKey {
    let is_particular = |word: &str| {
        word.contains(|character: char| character.is_ascii_digit() || character == '/')
    };
    let words = finding.summary.split(' ').filter(|word| !is_particular(word));
    (finding.severity, finding.check, words.map(|word| word.trim_end_matches('s')).collect())
}
