//! What the next boot will start, and what it will not bring back.

mod ask_containerd;
mod ask_systemd;
mod kernel;
mod kubelet;
mod memory;
mod places;
mod programs;
mod this_boot;
mod units;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::kubelet::Start;
use self::places::Places;
use self::this_boot::Evidence;
use super::need::Reading;
use super::trial::{Schedule, confirm_a_sandbox_can_be_made};
use crate::clients::systemd::manager::{self, Loaded};
use crate::facts::Fact;
use crate::facts::boot::NextBoot;
use crate::model::boot::commands::Program;
use crate::model::boot::transaction::Transaction;
use crate::model::mounts::Tree;
use crate::os::deadline::Deadline;
use crate::os::progress;

/// At each boot these write the files of the kubelet and its runtime, and start both: EKS, kOps and GKE.
const PROVISIONERS: [&str; 3] =
    ["nodeadm-run.service", "kops-configuration.service", "kube-node-configuration.service"];

/// The next boot, as systemd has described it.
struct Boot<'a> {
    transaction: &'a Transaction,
    /// With the kubelet and its runtime, so that one fault hides no other.
    started: BTreeSet<&'a str>,
    programs: Vec<Program>,
    evidence: Evidence,
    /// A program sets the node up at each boot, so its files say little of the next one.
    is_provisioned: bool,
    schedule: Schedule,
    deadline: Deadline,
}

impl Reading<'_> {
    pub fn next_boot(&mut self) {
        let kubelet = &self.observer.kubelet;
        if let Some(loaded) =
            kubelet.loaded.as_ref().filter(|_| manager::is_booted() && !kubelet.is_given)
        {
            progress::set("asking systemd about the next boot", 0);
            self.live.next_boot = self.foresee(loaded).into();
        }
    }

    fn foresee(&self, loaded: &Loaded) -> Result<NextBoot> {
        let (schedule, deadline) = (self.observer.schedule, self.deadline);
        ensure!(!Path::new("/run/systemd/container").exists(), "this node is a container");
        ensure!(!self.live.has_yet_to_join, "the node has yet to join a cluster");
        confirm_a_sandbox_can_be_made(self.table)?;
        let kubelet = loaded.unit.name.as_str();
        let runtime =
            units::of_the_runtime(self.observer).filter(|runtime| runtime.unit != kubelet);
        let needed: Vec<_> =
            [kubelet].into_iter().chain(runtime.as_ref().map(|runtime| &*runtime.unit)).collect();

        let transaction = &ask_systemd::transaction(&needed, schedule, deadline)?;
        let started = transaction.started(&needed);
        let boot = Boot {
            transaction,
            programs: programs::of(transaction, &started, loaded),
            evidence: Evidence::read(self.observer, loaded, deadline)
                .context("systemd did not say how this boot went")?,
            is_provisioned: PROVISIONERS.iter().any(|unit| started.contains(unit))
                || is_etc_in_memory(self.tree),
            started,
            schedule,
            deadline,
        };
        let places = Places::new(&boot, self.tree, loaded)?;
        let start = Start::after_a_reboot(loaded, &places)?;
        let unstarted = units::unstarted(&boot, &needed);
        let mut next = NextBoot {
            swap: kernel::swap(&boot),
            sysctls: kernel::sysctls(&boot)?,
            missing_devices: units::missing_devices(&boot, self.tree),
            starts_the_runtime: runtime
                .as_ref()
                .is_some_and(|runtime| unstarted.iter().all(|each| each.unit != runtime.unit)),
            has_new_settings: self
                .observer
                .kubelet
                .candidate
                .known()
                .is_some_and(|candidate| !candidate.is_what_runs()),
            unstarted,
            ..NextBoot::default()
        };
        if !boot.is_provisioned {
            next.lost = start.lost(self.observer, &places)?;
            next.other_command = start.other_command(self.observer, &boot);
            let containerd = runtime
                .as_ref()
                .and_then(|runtime| ask_containerd::files(&boot, runtime).transpose());
            next.containerd = containerd.map_or(Fact::NotRead, Fact::from);
        }
        Ok(next)
    }
}

/// As on Container-Optimized OS and Bottlerocket.
fn is_etc_in_memory(tree: &Tree) -> bool {
    tree.resolve(b"/etc")
        .map(|mount| &tree[mount])
        .is_some_and(|mount| *mount.point == *b"/etc" && (mount.is("tmpfs") || mount.is("overlay")))
}
