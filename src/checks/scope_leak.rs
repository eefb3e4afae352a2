use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::kubelet::Complaint;
use crate::model::words::{count, list};
use crate::plan::{Action, Cause, Finding, Step};

pub const CHECK: Check = Check {
    id: "scope-leak",
    title: "The kubelet's transient mount scopes pile up",
    explanation: "\
systemd grows slow, and where it names scopes by process id a mount fails with:

    Failed to start transient scope unit: Unit run-16873.scope already exists.

The kubelet mounts some volumes through `systemd-run --scope`. Old versions of systemd and the
kernel lose track of when such a scope empties, and a failed one stays loaded.

`fix` stops the scopes that have the kubelet's description and no process, and resets the failed
ones. A scope with a process in it, such as a FUSE daemon, always stays.",
    causes: &[LEFT_BEHIND],
    sign: Some("`systemctl list-units --type=scope --all` has many run-*.scope"),
    runs: Runs::Always,
    repairs: true,
    after_reboot: AfterReboot::Gone,
    needs: |_, _| vec![Need::Scopes],
    judge,
};

const LEFT_BEHIND: Cause = Cause::new("scopes-left-behind").explaining(&[Complaint::ScopeExists]);

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let Some(systemd) = &view.live()?.systemd else { return Ok(Vec::new()) };
    if let Some(why) = &systemd.scopes_trouble {
        return Err(Unknown::because(why));
    }
    let scopes: Vec<_> = systemd.scopes.iter().filter(|scope| !scope.populated).cloned().collect();
    if scopes.is_empty() {
        return Ok(Vec::new());
    }
    let failed = scopes.iter().filter(|scope| scope.failed).count();
    let finding = Finding::warning(
        LEFT_BEHIND,
        format!("the kubelet left {} behind", count(scopes.len(), "mount scope")),
    )
    .detail(format!(
        "{} empty and {failed} failed: {}",
        scopes.len() - failed,
        list(scopes.iter().map(|scope| &scope.unit))
    ))
    .remedy("`kubelet-guard fix` clears them.");
    Ok(vec![finding.actions(vec![Action::planned(Step::clear_scopes(scopes))])])
}
