//! Decide: facts in, findings and actions out. Nothing here touches the system.

pub mod cgroup_controllers;
pub mod cgroup_driver;
pub mod cgroup_leak;
pub mod cgroup_root;
pub mod cgroup_version;
pub mod checkpoints;
pub mod cpuset;
pub mod dead_mounts;
pub mod guard;
pub mod inotify;
pub mod kmsg;
pub mod kubelet_settings;
pub mod kubelet_unit;
pub mod mount_count;
pub mod mount_propagation;
pub mod mount_stack;
pub mod mount_table;
pub mod nested_kubepods;
pub mod next_boot;
pub mod reserved_cgroups;
pub mod runtime;
pub mod scope_leak;
pub mod scope_names;
pub mod stuck_pod;
pub mod swap;
pub mod sysctls;

mod explained;
pub mod outcome;
pub mod overview;
pub mod policy;
mod reload;
mod stale;
mod support;
mod unknown;
mod unusable;
pub mod view;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};

pub use self::explained::drop_repeats;
use self::outcome::{Outcome, Outcomes};
use self::support::Planner;
pub use self::unknown::CAUSES as UNKNOWN_CAUSES;
use crate::checks::overview::Overview;
use crate::checks::policy::Policy;
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::{Need, Node};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::plan::{Cause, Finding};

/// The checks plan, and their repairs run, in this order. One that reports what the kubelet has said
/// comes after those that may explain it.
pub const ALL: &[Check] = &[
    nested_kubepods::CHECK,
    cgroup_leak::CHECK,
    cgroup_root::CHECK,
    cgroup_controllers::CHECK,
    cpuset::CHECK,
    cgroup_version::CHECK,
    cgroup_driver::CHECK,
    reserved_cgroups::CHECK,
    mount_propagation::CHECK,
    mount_stack::CHECK,
    mount_count::CHECK,
    mount_table::CHECK,
    dead_mounts::CHECK,
    stuck_pod::CHECK,
    scope_leak::CHECK,
    scope_names::CHECK,
    checkpoints::CHECK,
    runtime::CHECK,
    swap::CHECK,
    sysctls::CHECK,
    inotify::CHECK,
    kmsg::CHECK,
    kubelet_settings::CHECK,
    kubelet_unit::CHECK,
    next_boot::CHECK,
    guard::CHECK,
];

pub struct Check {
    pub id: &'static str,
    pub title: &'static str,
    /// Markdown, for `explain`, the man page and docs/checks.md.
    pub explanation: &'static str,
    /// What it can find. Any check may also be `unknown`, for one of `UNKNOWN_CAUSES`.
    pub causes: &'static [Cause],
    /// What tells its fault from others that give the same error.
    pub sign: Option<&'static str>,
    pub runs: Runs,
    /// Whether any of its findings can have a repair.
    pub repairs: bool,
    after_reboot: AfterReboot,
    /// The facts that `judge` reads, besides the mount table and the kubelet's settings. It is asked
    /// again once they are read, since they may lead to others.
    needs: fn(&View, &Tree) -> Vec<Need>,
    judge: fn(&View, &mut Planner) -> Verdict,
}

/// Which runs include a check, unless `--only` names it.
#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    /// Also the glance of `watch`: a new mount can change its answer, or it finds harm.
    AtEveryGlance,
    Always,
    /// Not the hook, `exec` or a plain `fix`: it may be slow, and repairs nothing.
    UnlessHurried,
}

/// What a reboot does to the faults that a check finds.
#[derive(Clone, Copy, PartialEq)]
enum AfterReboot {
    Gone,
    /// Unless the hook repairs them, or `next-boot` has other facts for the check.
    Stays,
}

type Verdict = Result<Vec<Finding>, Unknown>;

#[derive(Default)]
pub struct Judgement {
    pub overview: Overview,
    pub findings: Vec<Finding>,
    pub outcomes: Outcomes,
}

impl Judgement {
    pub fn add(&mut self, finding: Finding) {
        self.outcomes.add_finding(&finding);
        self.findings.push(finding);
    }
}

/// What the checks of `policy` need to know of `node`.
pub fn needs(node: &Node, policy: &Policy) -> BTreeSet<Need> {
    if node.is_a_foreign_container() {
        return BTreeSet::new();
    }
    let tree = &node.tree();
    let view = View::new(node, tree, policy);
    let of_checks = selected(policy).flat_map(|check| (check.needs)(&view, tree));
    of_checks.chain(view.need()).chain(reload::needs(node, policy)).collect()
}

/// `on_finding` hears of each at once, whatever becomes of the checks that follow.
pub fn judge(node: &Node, policy: &Policy, on_finding: &dyn Fn(&Finding)) -> Judgement {
    let mut judgement = Judgement::default();
    if node.is_a_foreign_container() {
        judgement.add(guard::in_a_foreign_container());
        return judgement;
    }
    let tree = node.tree();
    let view = View::new(node, &tree, policy);
    judgement.overview = overview::of(&view, &tree);
    let mut planner = Planner::new(tree, &view);
    for check in selected(policy) {
        let (outcome, findings) = match (check.judge)(&view, &mut planner) {
            Ok(findings) => (Outcome::Passed, findings),
            Err(why) => (Outcome::NotRun, Vec::from_iter(why.into_finding())),
        };
        judgement.outcomes.add(check.id, outcome);
        for finding in findings {
            debug_assert!(
                check.causes.iter().chain(UNKNOWN_CAUSES).any(|cause| *cause == finding.cause),
                "{finding:?}"
            );
            let finding = stale::soften(&view, Finding { check: check.id, ..finding });
            let finding = explained::in_light_of(&judgement.outcomes, finding);
            let outlasts_reboot = next_boot::outlasts_a_reboot(&view, check, &finding);
            let finding = Finding { outlasts_reboot, ..finding };
            on_finding(&finding);
            judgement.add(finding);
        }
    }
    let after_reload = reload::new_findings(node, policy, &judgement.findings);
    drop_repeats(&mut judgement.findings);
    after_reload.into_iter().for_each(|finding| judgement.add(finding));
    judgement
}

/// The checks that can find the cause of one of `complaints`.
pub fn explaining(complaints: &[Complaint]) -> impl Iterator<Item = &'static Check> {
    ALL.iter().filter(|check| check.causes.iter().any(|cause| cause.explains_any(complaints)))
}

fn selected(policy: &Policy) -> impl Iterator<Item = &'static Check> {
    ALL.iter().filter(|check| policy.runs(check.id))
}

fn needs_nothing(_: &View, _: &Tree) -> Vec<Need> {
    Vec::new()
}

/// The check called `id`, or an error that suggests one.
pub fn find(id: &str) -> Result<&'static Check> {
    let distance = |check: &Check| strsim::damerau_levenshtein(check.id, &id.to_lowercase());
    match ALL.iter().min_by_key(|check| (distance(check), check.id != id)) {
        Some(check) if check.id == id => Ok(check),
        Some(check) if distance(check) <= check.id.len() / 3 => {
            Err(anyhow!("there is no such check; did you mean {}?", check.id))
        }
        _ => Err(anyhow!("there is no such check; `kubelet-guard explain` lists them")),
    }
}
