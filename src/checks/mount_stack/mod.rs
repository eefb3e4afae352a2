mod collapse;
mod find;
mod wording;

use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::View;
use crate::facts::{Fact, Need, Role};
use crate::model::mounts::Tree;

pub const CHECK: Check = Check {
    id: "mount-stack",
    title: "The same thing is mounted on one path again and again",
    explanation: "\
The node runs out of CPU, everything that reads the mount table slows down, and at last mounts
fail with:

    no space left on device

A container with a `Bidirectional` volume gets another volume mounted inside it, often the
service-account token by way of the image's link from /var/run to /run. That mount reaches the
host, lands on a peer of itself, and the count doubles at each restart. A program that mounts at
each start without looking builds the same, one layer at a time.

A path is reported from 16 identical layers (`--stack-depth`), on the host or in a container that
receives the host's mounts. `fix` unmounts only layers that lie on an identical one, and only if
every path in every namespace then has the same files, flags and propagation: the volume and all
other layers stay. What propagation does not take from a container is unmounted there. A stack
stays while another container has a mount of its own on it, and so do mounts over autofs.

A layer that has mounts inside, or is in use, takes two system calls, and a volume that is mounted
between them would be lost. It waits until no kubelet runs: restarting the kubelet clears it and
keeps the pods. A guard that is killed between the two leaves the path unshared. The next run
finishes the unmount, or on Linux 5.15 and later makes the path shared with its peers again.

The stack grows while the kubelet runs. `systemctl enable --now kubelet-guard.timer` collapses what
it can every five minutes, until the pod is mended.",
    needs,
    judge,
};

fn needs(view: &View, tree: &Tree) -> Vec<Need> {
    let Ok(live) = view.live() else { return Vec::new() };
    let has_work =
        !find::stacks_by_source(view, tree).is_empty() || !live.unfinished.stacks.is_empty();
    if has_work {
        vec![Need::Namespaces, Need::RunningKubelet, Need::PodNames]
    } else if live.role == Role::PreStart {
        // A stack in a container alone does not stop a kubelet, so none waits for the search.
        Vec::new()
    } else {
        vec![Need::Namespaces]
    }
}

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let mut findings = Vec::new();
    for stacks in find::stacks_by_source(view, planner.tree()) {
        let finding = wording::describe(view, planner, &stacks);
        let actions = collapse::plan(view, planner, &stacks);
        // What an earlier run left shallow is a fault only while more of it can go.
        if !actions.is_empty() || stacks.iter().any(|it| find::is_too_deep(view, it)) {
            findings.push(wording::with_actions(view, finding, actions));
        }
    }
    if findings.is_empty() {
        view.whole_table()?;
        if view.node.live.as_ref().is_some_and(|it| !matches!(it.namespaces, Fact::NotRead)) {
            view.whole_namespaces()?;
        }
    }
    Ok(findings)
}
