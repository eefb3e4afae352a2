//! The stable identity of a finding, for programs.

use crate::model::kubelet::Complaint;

/// Each check declares its own, and lists them.
#[derive(Clone, Copy, Debug)]
pub struct Cause {
    /// The name in JSON, which stays the same from release to release.
    pub id: &'static str,
    /// The keys of the kubelet's configuration on which the finding depends.
    pub rests_on: &'static [&'static str],
    /// What a kubelet with this fault says.
    pub explains: &'static [Complaint],
    pub cure: Cure,
}

/// What the remedy takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cure {
    Operator,
    /// A command of the guard's, which a node that has only the DaemonSet lacks.
    Guard,
    /// A repair while no kubelet runs.
    StoppedKubelet,
    /// A reload of systemd and a restart of the unit, and so a reboot too.
    Restart,
}

impl Cause {
    pub const fn new(id: &'static str) -> Self {
        Self { id, rests_on: &[], explains: &[], cure: Cure::Operator }
    }

    pub const fn resting_on(self, rests_on: &'static [&'static str]) -> Self {
        Self { rests_on, ..self }
    }

    pub const fn explaining(self, explains: &'static [Complaint]) -> Self {
        Self { explains, ..self }
    }

    pub const fn cured_by(self, cure: Cure) -> Self {
        Self { cure, ..self }
    }

    pub fn explains_any(&self, complaints: &[Complaint]) -> bool {
        self.explains.iter().any(|explained| complaints.contains(explained))
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}
