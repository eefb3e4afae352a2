//! What the cluster is told of a finding: the contents of a Kubernetes Event.

use const_fnv1a_hash::fnv1a_hash_str_64;
use serde::{Deserialize, Serialize};

use super::sentence::{self, MAX_BYTES, reason_of};
use crate::facts::{Hook, Mode};
use crate::model::kubelet::pods::Pod;
use crate::plan::{Action, Cure, Finding, InvolvedPod, NoteToOwner};

/// In bytes, so that more than half of a message is left for the problem.
const LONGEST_REMEDY: usize = 90;

#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// None for an Event about the node.
    pub pod: Option<Pod>,
    pub reason: String,
    /// Distinguishes notices that have the same reason.
    pub subject: u64,
    pub message: String,
    pub is_warning: bool,
    /// The notice tells of something that was done, so each one counts. A fault that stays counts once.
    pub is_an_action: bool,
}

impl Notice {
    /// A notice for whoever runs the node, and one for the owner of each culprit.
    pub fn all_of(finding: &Finding, hook: Hook) -> Vec<Self> {
        let reason = reason_of(finding.check);
        let (suffix, prefix) = if finding.fixed { ("Repaired", "repaired: ") } else { ("", "") };
        let message = message_of(
            &format!("{prefix}{}", finding.summary),
            &advice_for_the_node(finding, hook),
        );
        let of_pod = |culprit: &InvolvedPod| {
            let NoteToOwner { problem, advice } = culprit.note.as_ref()?;
            Some(Self {
                pod: Some(culprit.pod.clone()),
                reason: reason.clone(),
                // A pod can have several such volumes.
                subject: fnv1a_hash_str_64(&format!("{} {:?}", finding.key, culprit.volumes)),
                message: message_of(problem, advice),
                is_warning: true,
                is_an_action: finding.fixed,
            })
        };
        let of_node = Self::new(format!("{reason}{suffix}"), finding, &message);
        [of_node].into_iter().chain(finding.pods.iter().filter_map(of_pod)).collect()
    }

    pub fn new(reason: String, finding: &Finding, message: &str) -> Self {
        // Each leak has a new path, and an Event for each would bury the node's others.
        let subject = if finding.fixed { 0 } else { finding.subject_hash() };
        Self {
            pod: None,
            reason,
            subject,
            message: sentence::fit(message, MAX_BYTES),
            is_warning: !finding.fixed,
            is_an_action: finding.fixed,
        }
    }
}

fn message_of(problem: &str, advice: &str) -> String {
    format!("{}. {advice}", sentence::fit(problem, MAX_BYTES - ". ".len() - advice.len()))
}

/// The reader may have only the DaemonSet, and so neither the hook nor the command on the node.
fn advice_for_the_node(finding: &Finding, hook: Hook) -> String {
    let Finding { check, remedy, .. } = finding;
    let needs_a_stopped_kubelet = finding.cause.cure == Cure::StoppedKubelet
        || finding
            .actions
            .iter()
            .filter_map(|action| action.status.reason())
            .any(|reason| reason.is_running_kubelet());
    match (hook.is_loaded, hook.mode) {
        _ if finding.fixed && finding.pods.iter().any(|pod| pod.note.is_some()) => {
            "It comes back until the pod's volumes are changed: see the pod's Event."
        }
        _ if finding.fixed => {
            return format!("`kubelet-guard explain {check}` tells what causes it.");
        }
        (Some(true), Mode::Repair) if needs_a_stopped_kubelet => {
            "Restart the kubelet; the pods keep running."
        }
        (Some(true), _) if needs_a_stopped_kubelet => {
            "Put the node's hook in mode repair, and restart the kubelet."
        }
        _ if needs_a_stopped_kubelet => {
            "Drain and reboot the node, or install the hook and restart the kubelet."
        }
        _ if finding.actions.iter().any(Action::is_planned) => {
            "KUBELET_GUARD_MODE=repair lets the guard repair it."
        }
        _ if (1..=LONGEST_REMEDY).contains(&remedy.len())
            && finding.cause.cure == Cure::Operator
            && finding.actions.is_empty()
            && finding.quote.is_none() =>
        {
            remedy
        }
        _ => "`kubelet-guard check --host` in the guard's pod tells what to do.",
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Cause, PodRole};

    fn stack(subject: &str) -> Finding {
        let pod = |name: &str, role| {
            let note = NoteToOwner {
                problem: format!("{name} is /{}", "x".repeat(300)),
                advice: "Fix it.",
            };
            let pod =
                Pod { namespace: Some(name.into()), name: Some(name.into()), uid: name.into() };
            InvolvedPod {
                note: (role == PodRole::Culprit).then_some(note),
                ..InvolvedPod::new(role, pod)
            }
        };
        let pods =
            [pod("a", PodRole::Culprit), pod("b", PodRole::Blocker), pod("c", PodRole::Culprit)];
        Finding {
            check: "mount-stack",
            ..Finding::warning(Cause::new("a"), "é\n ".repeat(999)).about(subject).pods(pods)
        }
    }

    #[test]
    fn each_reader_gets_advice_of_their_own_within_200_bytes() {
        let notices = Notice::all_of(&stack("x"), Hook::default());
        assert!(
            notices
                .iter()
                .all(|notice| notice.message.len() <= 200 && !notice.message.contains('\n'))
        );
        let [node, a, c] = &notices[..] else { panic!("only culprits are told") };
        assert!(node.message.ends_with("tells what to do."));
        assert!(
            a.message.starts_with("a is /x")
                && a.message.ends_with("x. Fix it.")
                && c.message.starts_with('c')
        );
    }

    #[test]
    fn a_restart_alone_is_advised_only_where_the_hook_repairs() {
        for (is_loaded, mode, advice) in [
            (Some(true), Mode::Repair, "Restart the kubelet"),
            (Some(true), Mode::Report, "Put the node's hook"),
            (Some(false), Mode::Repair, "Drain"),
            (None, Mode::Repair, "Drain"),
        ] {
            let hook = Hook { is_loaded, mode };
            assert!(
                advice_for_the_node(
                    &Finding {
                        cause: Cause::new("a").cured_by(Cure::StoppedKubelet),
                        ..stack("x")
                    },
                    hook
                )
                .starts_with(advice)
            );
        }
    }

    #[test]
    fn faults_that_stay_are_kept_apart_and_repairs_are_counted_together() {
        let subject = |name, fixed| {
            Notice::all_of(&Finding { fixed, ..stack(name) }, Hook::default())[0].subject
        };
        assert_ne!(subject("x", false), subject("y", false));
        assert_eq!(subject("x", true), subject("y", true));
    }
}
