//! A restart is `systemctl daemon-reload` and `restart`, or `restart` alone. Where the unit's files
//! differ from what systemd has loaded, a finding says which of the two it is about.

use super::policy::Policy;
use super::support::Planner;
use super::view::View;
use super::{Check, cgroup_driver, reserved_cgroups, runtime, stale, sysctls};
use crate::facts::{Fact, Need, Node};
use crate::plan::{Cure, Finding, Lack, Severity};

/// These judge settings that a trial's sandbox accepts whatever they are.
const REPEATED: [Check; 4] =
    [cgroup_driver::CHECK, reserved_cgroups::CHECK, runtime::CHECK, sysctls::CHECK];

/// The hook's start runs what is loaded.
pub fn needs(node: &Node, policy: &Policy) -> Vec<Need> {
    let has_a_unit = node
        .live
        .as_ref()
        .is_some_and(|live| !live.run.is_hook() && matches!(live.unit, Fact::Known(Some(_))));
    let checks = || REPEATED.iter().filter(|check| policy.runs(check.id));
    let mut needs =
        Vec::from_iter((has_a_unit && checks().next().is_some()).then_some(Need::AfterReload));
    if let Some(next) = node.after_reload() {
        let tree = &next.tree();
        let view = &View::new(&next, tree, policy);
        // The answer to any other need would replace the one for the loaded unit.
        let is_additive = |need: &Need| matches!(need, Need::Cgroup(_));
        needs.extend(checks().flat_map(|check| (check.needs)(view, tree)).filter(is_additive));
    }
    needs
}

/// What only the settings after a reload give. Holds and repairs rest on the loaded unit alone.
pub fn new_findings(node: &Node, policy: &Policy, loaded: &[Finding]) -> Vec<Finding> {
    let Some(next) = node.after_reload() else { return Vec::new() };
    let (tree, policy) = (next.tree(), Policy { create_reserved: false, ..policy.clone() });
    let view = View::new(&next, &tree, &policy);
    let mut planner = Planner::new(tree, &view);
    let mut findings = Vec::new();
    for check in REPEATED.iter().filter(|check| policy.runs(check.id)) {
        let found = (check.judge)(&view, &mut planner).unwrap_or_else(|why| vec![why.into()]);
        findings.extend(
            found
                .into_iter()
                .map(|finding| stale::soften(&view, Finding { check: check.id, ..finding })),
        );
    }
    findings.retain(|finding| {
        finding.severity != Severity::Info
            && finding.lacks != Some(Lack::Attempt)
            && !is_among(finding, loaded)
    });
    findings.into_iter().map(only_on_disk).collect()
}

/// The findings on the unit as it is `loaded`, and those that only its files `on_disk` give.
pub fn compare(loaded: Vec<Finding>, on_disk: Vec<Finding>) -> Vec<Finding> {
    let new = on_disk.iter().filter(|finding| !is_among(finding, &loaded));
    let new: Vec<_> = new.cloned().map(only_on_disk).collect();
    let old = loaded.into_iter().map(|finding| {
        let is_gone = finding.severity == Severity::Error && !is_among(&finding, &on_disk);
        if is_gone { only_as_loaded(finding) } else { finding }
    });
    old.chain(new).collect()
}

fn is_among(finding: &Finding, all: &[Finding]) -> bool {
    all.iter().any(|other| other.is_same(finding) && other.severity == finding.severity)
}

fn only_as_loaded(finding: Finding) -> Finding {
    let summary = format!("until `systemctl daemon-reload`, {}", finding.summary);
    Finding { summary, cause: finding.cause.cured_by(Cure::Restart), ..finding }.remedy(
        "Run `systemctl daemon-reload`: the unit's files have changed since systemd loaded them.",
    )
}

/// What other checks have found of the loaded unit does not explain it, so it has no complaints.
fn only_on_disk(finding: Finding) -> Finding {
    Finding {
        summary: format!("after `systemctl daemon-reload`, {}", finding.summary),
        key: format!("after-reload:{}", finding.key),
        complaints: Vec::new(),
        actions: Vec::new(),
        ..finding
    }
}
