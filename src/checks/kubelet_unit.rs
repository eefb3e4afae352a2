use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::{View, recorded};
use crate::facts::Unit;
use crate::model::path::BytePath;
use crate::plan::{Finding, Severity};

pub const CHECK: Check = Check {
    id: "kubelet-unit",
    title: "The kubelet fails, and no check explains why",
    explanation: "\
The kubelet's unit has failed, or systemd keeps restarting it, and no other check has found an
error. The severity is `unknown`, and the finding gives the `journalctl` command that shows the
kubelet's own words. Pipe those to `kubelet-guard explain -`.

The guard judges the node, not the kubelet's own settings. Flags, feature gates and credentials that
the kubelet rejects are found only in this way, once it has tried.",
    symptoms: &[],
    needs: super::needs_nothing,
    judge,
};

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    if live.unit.known().is_none() {
        view.settings()?;
    }
    let unit = recorded(&live.unit, "whether the kubelet's unit has failed")?;
    let report = |unit: &Unit| {
        let name = BytePath::new(&unit.name);
        let finding =
            Finding::unknown(format!("{name} {}, and no check explains it", trouble(unit)?))
                .about(UNEXPLAINED);
        Some(finding.remedy(format!(
            "`journalctl -u {} -n 100` has the kubelet's own error. If that is mended, restart the unit.",
            name.shell_word()
        )))
    };
    Ok(unit.as_ref().and_then(report).into_iter().collect())
}

fn trouble(unit: &Unit) -> Option<&'static str> {
    if unit.has_failed {
        Some("has failed")
    } else {
        unit.keeps_restarting().then_some("keeps restarting")
    }
}

const UNEXPLAINED: &str = "unexplained";

/// An error explains the failure, whether or not it has just been repaired.
pub fn drop_if_explained(findings: &mut Vec<Finding>) {
    if findings
        .iter()
        .any(|it| it.severity == Severity::Error || it.fixed && it.check == super::cpuset::CHECK.id)
    {
        findings.retain(|it| (it.check, &*it.subject) != (CHECK.id, UNEXPLAINED));
    }
}
