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
pub mod reserved_cgroups;
pub mod runtime;
pub mod scope_leak;
pub mod scope_names;
pub mod stuck_pod;
pub mod swap;
pub mod sysctls;

pub mod overview;
pub mod policy;
mod stale;
mod support;
pub mod symptoms;
mod unknown;
pub mod view;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};

use self::support::Planner;
use crate::checks::overview::Overview;
use crate::checks::policy::Policy;
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::{Need, Node};
use crate::model::mounts::Tree;
use crate::plan::{Finding, Severity};

/// The checks plan, and their repairs run, in this order.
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
    guard::CHECK,
];

pub struct Check {
    pub id: &'static str,
    pub title: &'static str,
    /// Markdown, for `explain`, the man page and docs/checks.md.
    pub explanation: &'static str,
    /// Parts of the errors that it explains, by which `explain` finds it. ` ... ` stands for any text.
    pub symptoms: &'static [&'static str],
    /// Whether any of its findings can have a repair.
    pub repairs: bool,
    /// The facts that `judge` reads, besides the mount table and the kubelet's settings. It is asked
    /// again once they are read, since they may lead to others.
    needs: fn(&View, &Tree) -> Vec<Need>,
    judge: fn(&View, &mut Planner) -> Verdict,
}

type Verdict = Result<Vec<Finding>, Unknown>;

pub struct Judgement {
    pub overview: Overview,
    pub findings: Vec<Finding>,
}

/// What the checks of `policy` need to know of `node`.
pub fn needs(node: &Node, policy: &Policy) -> BTreeSet<Need> {
    if node.is_a_foreign_container() {
        return BTreeSet::new();
    }
    let tree = &node.tree();
    let view = View::new(node, tree, policy);
    selected(policy).flat_map(|check| (check.needs)(&view, tree)).chain(view.need()).collect()
}

/// `on_finding` hears of each at once, whatever becomes of the checks that follow.
pub fn judge(node: &Node, policy: &Policy, on_finding: &dyn Fn(&Finding)) -> Judgement {
    if node.is_a_foreign_container() {
        return Judgement {
            overview: Overview::default(),
            findings: vec![guard::in_a_foreign_container()],
        };
    }
    let tree = node.tree();
    let view = View::new(node, &tree, policy);
    let overview = overview::of(&view, &tree);
    let mut planner = Planner::new(tree, &view);
    let mut findings = Vec::new();
    for check in selected(policy) {
        for finding in (check.judge)(&view, &mut planner).unwrap_or_else(|why| vec![why.into()]) {
            let finding = stale::soften(&view, Finding { check: check.id, ..finding });
            on_finding(&finding);
            findings.push(finding);
        }
    }
    drop_what_is_explained(node, &mut findings);
    Judgement { overview, findings }
}

/// Where a check has found the cause of the kubelet's complaint, that finding gets the quote.
pub fn drop_what_is_explained(node: &Node, findings: &mut Vec<Finding>) {
    let trial = node.live.as_ref().and_then(|live| live.trial.known());
    let is_explained = |finding: &Finding, all: &[Finding]| {
        kubelet_settings::is_explained(finding, trial, all)
            || kubelet_unit::is_explained(finding, all)
    };
    while let Some(position) = findings.iter().position(|finding| is_explained(finding, findings)) {
        let quote = findings.remove(position).quote;
        if let Some(cause) = findings.iter_mut().find(|finding| finding.severity == Severity::Error)
        {
            cause.quote = cause.quote.take().or(quote);
        }
    }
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
