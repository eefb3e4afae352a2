//! A service's mount restrictions that an interrupted collapse has not restored.
//!
//! Where a service's layer is read-only, the layer beneath is remounted just after the unmount.
//! A guard that is killed between the two leaves the service a path that it can write.

use super::RESTRICTIONS_LOST;
use crate::checks::support::Planner;
use crate::checks::view::View;
use crate::facts::Restriction;
use crate::plan::{Action, Finding, Step};

pub fn finding(view: &View, planner: &Planner) -> Option<Finding> {
    let noted = &view.node.live.as_ref()?.unfinished.restrictions;
    let owed: Vec<_> = noted.iter().filter(|noted| is_owed(view, planner, noted)).collect();
    let Restriction { namespace, mount } = owed.first()?;
    let action = |&owed: &&Restriction| Action::planned(Step::Restrict(owed.clone().into()));
    let finding = Finding::warning(
        RESTRICTIONS_LOST,
        format!("{} has lost its restrictions in {namespace}", mount.point),
    )
    .detail(
        "A collapse was interrupted after it had unmounted the layer that systemd had restricted.",
    )
    .remedy("`kubelet-guard fix` restores them, and so does a restart of that service.");
    Some(finding.actions(owed.iter().map(action).collect()))
}

fn is_owed(view: &View, planner: &Planner, Restriction { namespace, mount }: &Restriction) -> bool {
    let tree = planner.tree();
    let others = tree.namespaces().skip(1).zip(view.node.namespaces());
    let mut services =
        others.filter(|(index, known)| known.name == *namespace && tree.is_service(*index));
    let visible = services.next().and_then(|(index, _)| tree.resolve_in(index, &mount.point));
    visible.map(|index| &tree[index]).is_some_and(|now| {
        now.identity() == mount.identity() && now.flags.restricted_like(mount.flags) != now.flags
    })
}
