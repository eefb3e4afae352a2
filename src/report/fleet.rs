//! The reports of many snapshots, grouped by cause. Only names and one sentence for each cause are kept.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::{Health, Report};
use crate::model::words::{count, list};
use crate::os::destination::{Destination, Priority};
use crate::plan::{Finding, Severity};

#[derive(Default)]
pub struct Fleet {
    snapshots: Vec<Snapshot>,
    causes: BTreeMap<CauseKey, Cause>,
}

/// A severity, a check and a cause. The gravest sorts first.
type CauseKey = (Severity, &'static str, &'static str);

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
    cause: &'static str,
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
        let health = report.health();
        // What an old snapshot lacks is worth a line only if nothing else explains its status.
        let matters = |finding: &&Finding| match finding.severity {
            Severity::Unknown if finding.is_beyond_the_file() => health == Health::Inconclusive,
            severity => severity <= Severity::Unknown,
        };
        let key_of = |finding: &Finding| (finding.severity, finding.check, finding.cause.id);
        let findings: BTreeMap<_, _> =
            report.left().filter(matters).map(|finding| (key_of(finding), finding)).collect();
        let status = match health {
            Health::Error => "error",
            Health::Warning => "warning",
            Health::Inconclusive | Health::Unchecked => "unknown",
            Health::Ok => "ok",
        };
        for (key, Finding { check, cause, severity, harm, summary, .. }) in findings {
            let new = || Cause {
                check,
                cause: cause.id,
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
