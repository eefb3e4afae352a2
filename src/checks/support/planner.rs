//! Plans unmounts one after another, each against the tree that the earlier ones leave.

use crate::checks::view::View;
use crate::facts::NamespaceName;
use crate::model::kubelet::pods::{Pod, PodVolume};
use crate::model::mounts::safety::{self, Difference, Objection, Purpose};
use crate::model::mounts::{Index, Removal, Tree};
use crate::model::path::BytePath;
use crate::plan::{Action, Reason, Step, Unmount};

const SANDBOXED: &str = "the unit's sandboxing (PrivateTmp=, ProtectSystem=, RootDirectory= and the \
    like) gives the guard a view of its own, so it cannot unmount for the kubelet; stop the kubelet \
    and run `kubelet-guard fix` from a shell";

pub struct Planner<'a> {
    tree: Tree<'a>,
    view: &'a View<'a>,
    /// Why no mount may be changed.
    barrier: Option<Reason>,
    /// Why no mount may be changed if the change could reach another namespace.
    unread_namespace: Option<Reason>,
}

impl<'a> Planner<'a> {
    pub fn new(tree: Tree<'a>, view: &'a View<'a>) -> Self {
        let barrier = match view.whole_table().and_then(|()| view.is_sandboxed()) {
            Ok(is_sandboxed) => is_sandboxed.then(|| SANDBOXED.into()),
            Err(unknown) => Some(unknown.why.into()),
        };
        let unread_namespace = view.whole_namespaces().err().map(|unknown| unknown.why.into());
        Self { tree, view, barrier, unread_namespace }
    }

    pub fn tree(&self) -> &Tree<'a> {
        &self.tree
    }

    /// The tree as it was read, if planned unmounts have changed `tree`. An operator's own commands
    /// meet the node without those repairs.
    pub fn original_tree(&self) -> Option<Tree<'a>> {
        let node = self.view.node;
        (self.tree.indices().count() < node.table.mounts.len()).then(|| node.tree())
    }

    /// All that unmounting `target` would remove, or why it may not be unmounted.
    pub fn removal(&self, target: Index, purpose: Purpose) -> Result<Removal, Reason> {
        let tree = &self.tree;
        self.confirm_may_change(target)?;
        if let Some(why) = self
            .unread_namespace
            .as_ref()
            .filter(|_| tree.propagates(target) || purpose != Purpose::Leak)
        {
            return Err(why.clone());
        }
        let removal = tree.removal(target);
        if self.view.node.live.is_some()
            && !removal.all().iter().all(|&mount| tree.is_in_order(mount))
        {
            return Err("this kernel has put mounts side by side on one mount point, and which is seen is not certain".into());
        }
        if !tree.is_own(target) && removal.all().iter().any(|&mount| tree.is_own(mount)) {
            return Err("mounts of the host would go with it".into());
        }
        safety::confirm(tree, &removal, purpose).map_err(|objection| self.explain(objection))?;
        self.confirm_none_is_kept(removal.all())?;
        // A leaked tree can go one mount at a time. A layer's volumes would vanish meanwhile.
        if purpose != Purpose::Leak
            && tree.has_mounts_inside(target)
            && let Some(kubelet) = self.view.active_kubelet()
        {
            return Err(Reason::KubeletRuns(kubelet));
        }
        Ok(removal)
    }

    /// Takes `removal` out of the tree.
    pub fn unmount(&mut self, removal: &Removal, purpose: Purpose) -> Action {
        let step = self.step(removal.all(), purpose);
        self.tree.remove(removal.all());
        Action::planned(step)
    }

    pub fn refusal(&self, target: Index, purpose: Purpose, reason: Reason) -> Action {
        Action::planned(self.step(&[target], purpose)).refused(reason)
    }

    /// Puts `layer` into the peer group of the layer beneath, if a member of that can be named.
    pub fn rejoin(&self, layer: Index) -> Option<Action> {
        let tree = &self.tree;
        let group = tree[tree.below(layer)?].shared?;
        // The conditions of the kernel's `do_set_group`.
        let is_usable = |&peer: &Index| {
            tree.is_own(peer)
                && tree[peer].shared == Some(group)
                && tree[layer].root.is_within(&tree[peer].root)
                && tree.is_visible(peer)
        };
        let peer = tree.mounts_of_group(group).find(is_usable)?;
        let action = Action::planned(Step::Rejoin {
            layer: tree[layer].clone().into(),
            peer: tree[peer].clone().into(),
        });
        let obstacle = (self.confirm_may_change(layer).err())
            .or_else(|| self.confirm_none_is_kept(&[layer]).err())
            .or(self.view.active_kubelet().map(Reason::KubeletRuns));
        Some(match obstacle {
            Some(reason) => action.refused(reason),
            None => action,
        })
    }

    /// The namespace of `mount`, unless it is the guard's own.
    pub fn namespace(&self, mount: Index) -> Option<NamespaceName> {
        self.tree
            .namespace(mount)
            .among_others()
            .map(|position| self.view.node.namespaces()[position].name)
    }

    /// The pod whose container has `mount`: by its cgroup, or else by the volume that `mount` shows.
    pub fn pod_with(&self, mount: Index) -> Option<Pod> {
        let namespace = &self.view.node.namespaces()[self.tree.namespace(mount).among_others()?];
        let is_private = self.tree[mount].shared.is_none() && self.tree[mount].master.is_none();
        match &namespace.pod {
            Some(uid) => Some(self.view.pod(uid)),
            None => is_private.then(|| self.pod_shown_by(mount))?,
        }
    }

    /// The pod whose own volume `mount` shows. That is the lowest layer on the volume's path.
    pub fn pod_shown_by(&self, mount: Index) -> Option<Pod> {
        let tree = &self.tree;
        let same = tree
            .indices()
            .filter(|&other| tree[other].shows_same(&tree[mount]) && tree.below(other).is_none());
        let paths = [&tree[mount].root].into_iter().chain(same.map(|mount| &tree[mount].point));
        let volume = paths
            .filter_map(|path| PodVolume::of(path))
            .find(|volume| !volume.is_published_by_a_driver());
        Some(self.view.pod(&volume?.uid()))
    }

    /// The mount point, with the pod or the namespace if that is not the guard's own.
    pub fn place(&self, mount: Index) -> String {
        let point = &self.tree[mount].point;
        match (self.pod_with(mount), self.namespace(mount)) {
            (Some(pod), Some(NamespaceName { pid: Some(pid), .. })) => {
                format!("{point} in process {pid} of {pod}")
            }
            (Some(pod), _) => format!("{point} in {pod}"),
            (None, Some(namespace)) => format!("{point} in {namespace}"),
            (None, None) => point.to_string(),
        }
    }

    fn confirm_may_change(&self, mount: Index) -> Result<(), Reason> {
        match &self.barrier {
            Some(barrier) => Err(barrier.clone()),
            None if *self.tree[mount].point == *b"/" => Err("it is the root directory".into()),
            None if self.is_locked(mount) => Err(Reason::Locked),
            None if self.tree.is_visible(mount) => Ok(()),
            None => Err("another mount covers it, and only the top one can be unmounted".into()),
        }
    }

    fn is_locked(&self, mount: Index) -> bool {
        let mut noted = self.view.node.live.iter().flat_map(|live| &live.unfinished.locked);
        noted.any(|layer| layer.identity() == self.tree[mount].identity())
    }

    fn confirm_none_is_kept(&self, mounts: &[Index]) -> Result<(), Reason> {
        let protects = |kept: &&BytePath| {
            mounts
                .iter()
                .any(|&mount| self.tree.is_own(mount) && self.tree[mount].point.is_within(kept))
        };
        match self.view.policy.keep.iter().find(protects) {
            Some(kept) => {
                Err(format!("--keep {kept} protects it or a mount that would go with it").into())
            }
            None => Ok(()),
        }
    }

    fn explain(&self, Objection { mount, difference }: Objection) -> Reason {
        let effect = match difference {
            Difference::Files => "it is no duplicate",
            Difference::Flags => "the layer beneath has other options",
            Difference::MountsInside => "the layer beneath has other mounts inside",
            Difference::Propagation => {
                "it is no peer of the layer beneath, so new mounts would reach other places"
            }
        };
        format!("the mount on {} would go, and {effect}", self.place(mount)).into()
    }

    fn step(&self, mounts: &[Index], purpose: Purpose) -> Step {
        let (tree, target) = (&self.tree, mounts[0]);
        let here = mounts.iter().filter(|&&mount| tree.namespace(mount) == tree.namespace(target));
        let mounts = here.map(|&mount| tree[mount].clone()).collect();
        Step::Unmount(Unmount { namespace: self.namespace(target), mounts, purpose })
    }
}
