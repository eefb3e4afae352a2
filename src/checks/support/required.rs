//! A cgroup that the kubelet validates and never creates: its root, or a reserved one.
//! This models `Validate` of its cgroup managers.

use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::cgroups::{Hierarchy, Layout, UNIFIED, orphans};
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Action, Step};

/// On v2 the kubelet needs each of these that the top cgroup has.
const NEEDED_ON_V2: &[&str] = &["cpu", "cpuset", "memory", "hugetlb", "pids"];

pub struct Required<'a> {
    pub view: &'a View<'a>,
    pub cgroup: BytePath,
    pub driver: Driver,
}

impl<'a> Required<'a> {
    /// The facts by which the cgroup root and the pod root are judged.
    pub fn needs_of_the_root(pods: &PodTree) -> Vec<Need> {
        let may_be_mistyped = pods.cgroup_root != BytePath::root();
        let others = may_be_mistyped.then(|| Need::OtherPodRoots(pods.pod_root.clone()));
        [Need::Cgroup(pods.pod_root.clone())].into_iter().chain(others).collect()
    }

    /// The hierarchies that lack the cgroup, if the kubelet insists on any of them.
    pub fn missing_in(&self) -> Result<Vec<&'a Hierarchy<'a>>, Unknown> {
        let mut missing = Vec::new();
        for hierarchy in self.view.hierarchies.validated() {
            missing
                .extend((!self.view.cgroup(hierarchy, &self.cgroup)?.exists).then_some(hierarchy));
        }
        let answers: Vec<_> =
            missing.iter().map(|hierarchy| insists_on(self.view, hierarchy)).collect();
        if answers.iter().any(|answer| matches!(answer, Ok(true))) {
            return Ok(missing);
        }
        answers.into_iter().find_map(Result::err).map_or(Ok(Vec::new()), Err)
    }

    /// On v2, the needed controllers that `ancestor` does not hand to its children.
    pub fn withheld_by(&self, ancestor: &BytePath) -> Result<Vec<String>, Unknown> {
        let Some(unified) = self.unified() else { return Ok(Vec::new()) };
        let available = &self.view.cgroup(unified, &BytePath::root())?.controllers;
        let enabled = &self.view.cgroup(unified, ancestor)?.enabled;
        let needed =
            available.iter().filter(|controller| NEEDED_ON_V2.contains(&controller.as_str()));
        Ok(needed.filter(|controller| !enabled.contains(controller)).cloned().collect())
    }

    /// On v2, the needed controllers that the cgroup does not get.
    pub fn lacking_controllers(&self) -> Result<Vec<String>, Unknown> {
        self.ancestors().last().map_or(Ok(Vec::new()), |parent| self.withheld_by(&parent))
    }

    pub fn ancestors(&self) -> impl Iterator<Item = BytePath> {
        self.cgroup.descent().filter(|step| **step != *self.cgroup).map(BytePath::new)
    }

    /// Creates the cgroup wherever it is missing, with its controllers.
    pub fn creation(&self) -> Result<Vec<Action>, Unknown> {
        let mut steps = Vec::new();
        if self.driver == Driver::Systemd {
            // A slice that systemd does not know of would be taken for debris.
            steps.push(Step::start_slice(BytePath::new(self.cgroup.name()).to_string()));
        }
        if self.driver == Driver::Cgroupfs || self.view.layout().is_v1() {
            steps.extend(self.missing_in()?.into_iter().map(|hierarchy| {
                Step::create_cgroup(hierarchy.mount.point.clone(), self.cgroup.clone())
            }));
        }
        let actions = steps.into_iter().map(Action::planned).chain(self.enabling()?);
        let refusal =
            if self.cgroup.descent().any(|step| orphans::is_mistakable(&BytePath::new(step))) {
                Some("a kubelet would take it for an orphaned pod")
            } else if self.driver == Driver::Systemd && self.view.live()?.systemd.is_none() {
                Some("a slice belongs to systemd, which does not run here")
            } else {
                None
            };
        Ok(refused_if(refusal, actions))
    }

    /// Hands the needed controllers down to the cgroup, where that lasts until the kubelet starts.
    pub fn lasting_enabling(&self) -> Result<Vec<Action>, Unknown> {
        let live = self.view.live()?;
        let lasts = live.run.is_hook()
            || live.systemd.is_none()
            || self.driver == Driver::Cgroupfs
            || self.lacking_controllers()? == ["hugetlb"];
        let refusal =
            "systemd would undo it; the guard does it when it runs just before the kubelet";
        Ok(refused_if((!lasts).then_some(refusal), self.enabling()?))
    }

    fn enabling(&self) -> Result<Vec<Action>, Unknown> {
        let Some(unified) = self.unified() else { return Ok(Vec::new()) };
        // systemd cannot take back a controller that a cgroup of somebody else hands on.
        let hands_on = self.driver == Driver::Cgroupfs && self.is_cgroup_root();
        let mut actions = Vec::new();
        for cgroup in self.ancestors().chain(hands_on.then(|| self.cgroup.clone())) {
            let controllers = self.withheld_by(&cgroup)?;
            if !controllers.is_empty() {
                let path = unified.directory(&cgroup);
                let is_occupied = self.view.cgroup(unified, &cgroup)?.is_occupied;
                let action = Action::planned(Step::enable_controllers(path, controllers));
                actions.extend(refused_if(
                    is_occupied.then_some("it has processes of its own"),
                    [action],
                ));
            }
        }
        Ok(actions)
    }

    /// Refuses `actions` while pods run under another root: once its root is valid, a kubelet
    /// kills every pod that is not in it.
    pub fn unless_pods_run_elsewhere(&self, actions: Vec<Action>) -> Result<Vec<Action>, Unknown> {
        let refusal = match self.view.live()?.cgroups.other_pod_roots.get() {
            Ok(others) if others.is_empty() => None,
            Ok(others) => Some(format!(
                "pods run under {}, and a kubelet that starts under {} would kill them all",
                list(others),
                self.cgroup
            )),
            Err(why) => {
                Some(format!("whether pods run under another root could not be seen: {why}"))
            }
        };
        Ok(refused_if(refusal.as_deref(), actions))
    }

    fn is_cgroup_root(&self) -> bool {
        self.view.pods().is_some_and(|pods| pods.cgroup_root == self.cgroup)
    }

    fn unified(&self) -> Option<&'a Hierarchy<'a>> {
        self.view.hierarchies.with(UNIFIED).filter(|_| self.view.layout() == Layout::V2)
    }
}

fn refused_if(reason: Option<&str>, actions: impl IntoIterator<Item = Action>) -> Vec<Action> {
    let judge = |action: Action| match reason {
        Some(reason) => action.refused(reason),
        None => action,
    };
    actions.into_iter().map(judge).collect()
}

/// Whether the kubelet fails if its cgroups are missing in `hierarchy`.
pub fn insists_on(view: &View, hierarchy: &Hierarchy) -> Result<bool, Unknown> {
    if hierarchy.subsystems == ["pids"]
        && view.settings().is_ok_and(|settings| settings.ignores_pids)
    {
        return Ok(false);
    }
    view.by_version("whether the kubelet needs its cgroups in hugetlb", |kubelet| {
        hierarchy.is_validated()
            && (kubelet.validates_v1_hugetlb || hierarchy.subsystems != ["hugetlb"])
    })
}
