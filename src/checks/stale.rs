//! What a launcher wrote at its last start may be stale. It can warn, and never creates a cgroup.

use crate::checks::view::View;
use crate::model::words::list;
use crate::plan::{Finding, Severity};

pub fn soften(view: &View, finding: Finding) -> Finding {
    let is_stale = |key: &&&str| view.settings().is_ok_and(|settings| settings.is_stale(key));
    let stale: Vec<_> = finding.cause.rests_on.iter().filter(is_stale).collect();
    if stale.is_empty() || finding.severity > Severity::Warning {
        return finding;
    }
    let reason = format!("the launcher sets {} anew at each start", list(stale));
    let has_repair = !finding.actions.is_empty();
    let finding = Finding {
        severity: Severity::Warning,
        summary: format!("if its launcher keeps the settings, {}", finding.summary),
        actions: finding.actions.into_iter().map(|action| action.refused(reason.clone())).collect(),
        ..finding
    };
    match has_repair {
        true => finding.remedy("If the kubelet does fail, correct its settings, or state them: `kubelet-guard fix -- kubelet FLAG...`."),
        false => finding.detail(format!("This may be out of date: {reason}.")),
    }
}
