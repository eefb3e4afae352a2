//! Decide: facts in, findings and actions out. Nothing here touches the system.

pub mod cgroup_controllers;
pub mod cgroup_driver;
pub mod cgroup_leak;
pub mod cgroup_root;
pub mod cgroup_version;
pub mod dead_mounts;
pub mod guard;
pub mod mount_count;
pub mod mount_propagation;
pub mod mount_stack;
pub mod mount_table;
pub mod nested_kubepods;
pub mod reserved_cgroups;
pub mod scope_leak;
pub mod scope_names;

pub mod policy;
mod support;
pub mod view;

use self::support::Planner;
use crate::checks::policy::Policy;
use crate::checks::view::{Overview, Unknown, View};
use crate::facts::Node;
use crate::model::mounts::Tree;
use crate::plan::Finding;

/// They plan, and their repairs run, in this order.
pub const ALL: &[Check] = &[
    nested_kubepods::CHECK,
    cgroup_leak::CHECK,
    cgroup_root::CHECK,
    cgroup_controllers::CHECK,
    cgroup_version::CHECK,
    cgroup_driver::CHECK,
    reserved_cgroups::CHECK,
    mount_stack::CHECK,
    mount_count::CHECK,
    mount_table::CHECK,
    mount_propagation::CHECK,
    dead_mounts::CHECK,
    scope_leak::CHECK,
    scope_names::CHECK,
    guard::CHECK,
];

pub struct Check {
    pub id: &'static str,
    pub title: &'static str,
    /// Markdown, for `explain`, the man page and docs/checks.md.
    pub explanation: &'static str,
    judge: fn(&View, &mut Planner) -> Verdict,
}

type Verdict = Result<Vec<Finding>, Unknown>;

pub struct Judgement {
    pub overview: Overview,
    pub findings: Vec<Finding>,
}

pub fn judge(node: &Node, policy: &Policy) -> Judgement {
    let tree = Tree::new(&node.table.mounts);
    let view = View::new(node, &tree, policy);
    let overview = view.overview(&tree);
    let mut planner = Planner::new(tree, &view);
    let mut findings = Vec::new();
    for check in ALL.iter().filter(|check| policy.runs(check.id)) {
        let found = (check.judge)(&view, &mut planner).unwrap_or_else(|why| vec![why.into()]);
        findings.extend(found.into_iter().map(|finding| Finding { check: check.id, ..finding }));
    }
    Judgement { overview, findings }
}

/// The check called `id`, or an error that suggests one.
pub fn find(id: &str) -> Result<&'static Check, String> {
    let distance = |check: &Check| strsim::damerau_levenshtein(check.id, &id.to_lowercase());
    match ALL.iter().min_by_key(|check| (distance(check), check.id != id)) {
        Some(check) if check.id == id => Ok(check),
        Some(check) if distance(check) <= check.id.len() / 3 => {
            Err(format!("there is no such check; did you mean {}?", check.id))
        }
        _ => Err("there is no such check; `kubelet-guard explain` lists them".into()),
    }
}
