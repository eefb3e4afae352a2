//! What was repaired, refused or held back on this node.

pub mod file;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::facts::Caller;
use crate::model::words::shorten;
use crate::os::clock::now;
use crate::plan::{Finding, PodRole, Status};

/// An entry that equals one within this time is a repeat.
const REPEAT_SECONDS: u32 = 3600;
const MAX_TEXT_BYTES: usize = 512;
const MAX_PODS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Repaired,
    Failed,
    Refused,
    HeldBack,
    RestartedKubelet,
}

/// Stored files must keep opening: add fields with defaults, and never rename or remove one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// In seconds since 1970. The two times differ once repeats are folded in.
    pub first_time: u32,
    pub time: u32,
    pub count: u64,
    pub outcome: Outcome,
    pub by: Caller,
    pub check: String,
    /// Tells the faults of one check apart.
    pub subject: u64,
    pub summary: String,
    pub reason: Option<String>,
    /// The culprits, as `NAMESPACE/NAME`, or by UID.
    pub pods: Vec<String>,
}

/// How often each check has had each outcome.
pub type Totals = BTreeMap<String, BTreeMap<Outcome, u64>>;

#[derive(Default)]
pub struct History {
    /// The totals of the entries that have been dropped to keep the file small.
    dropped: Totals,
    /// The oldest first.
    pub entries: Vec<Entry>,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Repaired => "repaired",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::HeldBack => "held-back",
            Self::RestartedKubelet => "restarted-kubelet",
        }
    }
}

impl Entry {
    pub fn new(outcome: Outcome, by: Caller, finding: &Finding) -> Self {
        let culprits = finding
            .pods
            .iter()
            .filter(|involved| involved.role == PodRole::Culprit)
            .map(|involved| &involved.pod);
        let pods = culprits.take(MAX_PODS).map(|pod| match (&pod.namespace, &pod.name) {
            (Some(namespace), Some(name)) => format!("{namespace}/{name}"),
            _ => pod.uid.clone(),
        });
        let time = now();
        Self {
            first_time: time,
            time,
            count: 1,
            outcome,
            by,
            check: finding.check.into(),
            subject: finding.subject_hash(),
            summary: shorten(&finding.summary, MAX_TEXT_BYTES),
            reason: None,
            pods: pods.collect(),
        }
    }

    /// One entry for each outcome that the finding's actions have had.
    pub fn of_actions(by: Caller, finding: &Finding) -> Vec<Self> {
        let mut reasons = BTreeMap::new();
        for action in &finding.actions {
            let outcome = match action.status {
                Status::Planned => continue,
                Status::Done => Outcome::Repaired,
                Status::Failed(_) => Outcome::Failed,
                Status::Refused(_) => Outcome::Refused,
            };
            reasons.entry(outcome).or_insert(action.status.reason());
        }
        let entries = reasons.into_iter().map(|(outcome, reason)| Self {
            reason: reason.map(|reason| shorten(&reason.to_string(), MAX_TEXT_BYTES)),
            ..Self::new(outcome, by, finding)
        });
        entries.collect()
    }

    fn add_to(&self, totals: &mut Totals) {
        let total = totals.entry(self.check.clone()).or_default().entry(self.outcome).or_default();
        *total = total.saturating_add(self.count);
    }

    fn is_repeated_by(&self, later: &Self) -> bool {
        (self.outcome, self.by, self.subject, &self.check)
            == (later.outcome, later.by, later.subject, &later.check)
            && later.first_time.abs_diff(self.time) < REPEAT_SECONDS
    }
}

impl History {
    pub fn totals(&self) -> Totals {
        let mut totals = self.dropped.clone();
        self.entries.iter().for_each(|entry| entry.add_to(&mut totals));
        totals
    }

    /// Merges repeats into one entry, so that a recurring fault does not hide the others.
    pub fn fold_repeats(&mut self) {
        for mut entry in std::mem::take(&mut self.entries) {
            if let Some(at) = self.entries.iter().rposition(|other| other.is_repeated_by(&entry)) {
                let earlier = self.entries.remove(at);
                entry.first_time = earlier.first_time;
                entry.count = entry.count.saturating_add(earlier.count);
            }
            self.entries.push(entry);
        }
    }

    pub fn last_restart(&self) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.outcome == Outcome::RestartedKubelet)
    }

    /// Drops all entries before `start`, except the last restart, which the rate limit needs.
    fn drop_before(&mut self, start: usize) {
        let restart =
            self.last_restart().filter(|&at| at < start).map(|at| self.entries.remove(at));
        let end = start - usize::from(restart.is_some());
        self.entries.splice(..end, restart).for_each(|entry| entry.add_to(&mut self.dropped));
    }
}
