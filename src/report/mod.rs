//! Report: one run's outcome, in each output format.

pub mod fleet;
mod json;
mod last_line;
mod npd;
pub mod prometheus;
mod text;
mod verdict;

use std::io::{self, Write};

use clap::ValueEnum;

pub use self::verdict::{Health, Reboot, Start};
use crate::checks;
use crate::checks::outcome::Outcomes;
use crate::checks::overview::Overview;
use crate::facts::{Mode, RunKind, Task};
use crate::history::Totals;
use crate::os::destination::Destination;
use crate::plan::{Action, Finding, Severity};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// node-problem-detector's custom plugin protocol
    Npd,
    Prometheus,
}

#[derive(Default)]
pub struct Report {
    pub overview: Overview,
    /// The findings are in the order in which their actions run.
    pub findings: Vec<Finding>,
    pub outcomes: Outcomes,
    pub run: RunKind,
    pub mode: Mode,
    /// The question is whether the kubelet would come back from a reboot, and nothing else.
    pub is_for_a_reboot: bool,
    /// A finding at the --fail-on level is left, which makes the exit status 1.
    pub has_failed: bool,
    /// The history's totals, if this is the local node and its history could be read.
    pub totals: Option<Totals>,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.outcomes.add_finding(&finding);
        self.findings.push(finding);
    }

    /// Adds trouble of the guard's own.
    pub fn add_trouble(&mut self, finding: Finding) {
        self.add(Finding { check: checks::guard::CHECK.id, ..finding });
    }

    pub fn write(
        &self,
        format: Format,
        out: &mut dyn Write,
        destination: Destination,
    ) -> io::Result<()> {
        match format {
            Format::Text => text::write(self, out, destination),
            Format::Json => json::write(self, out),
            Format::Npd => npd::write(self, out),
            Format::Prometheus => prometheus::write(self, out),
        }?;
        out.flush()
    }

    /// The reports of the timer and of `watch` end up in logs that are shipped elsewhere.
    fn quote<'a>(&self, finding: &'a Finding) -> Option<&'a str> {
        finding.quote.as_deref().filter(|_| !self.run.is_in_background())
    }

    /// Whether the run ended before it had judged the node.
    pub fn is_cut_short(&self) -> bool {
        self.overview.layout.is_none() && self.run.task != Task::Nothing
    }

    /// Faults, fixed or not, and trouble of the guard's own.
    pub fn news(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| {
            finding.severity <= Severity::Warning || finding.check == checks::guard::CHECK.id
        })
    }

    fn left(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !finding.fixed)
    }

    /// What is left comes before what is fixed, and the gravest first.
    pub fn by_urgency(&self) -> Vec<&Finding> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.sort_by_key(|finding| {
            (finding.severity > Severity::Warning, finding.fixed, !finding.harm, finding.severity)
        });
        findings
    }

    pub fn actions(&self) -> impl Iterator<Item = (&Finding, &Action)> {
        self.findings
            .iter()
            .flat_map(|finding| finding.actions.iter().map(move |action| (finding, action)))
    }
}
