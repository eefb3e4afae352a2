//! What the cluster is told of a finding: the contents of a Kubernetes Event.

use serde::{Deserialize, Serialize};

use crate::checks::{guard, mount_stack};
use crate::model::kubelet::pods::Pod;
use crate::model::path::is_unprintable;
use crate::model::words::shorten;
use crate::plan::{Finding, PodRole};

/// The API's limit for the note of an Event.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// Without one it is about the node.
    pub pod: Option<Pod>,
    pub reason: String,
    /// Tells notices with one reason apart.
    pub subject: u64,
    pub message: String,
    pub is_warning: bool,
    /// It tells of something that was done, so each one counts. A fault that stays counts once.
    pub is_an_action: bool,
}

impl Notice {
    /// One for the node, and one for each culprit.
    pub fn all_of(finding: &Finding) -> Vec<Self> {
        let reason = match finding.check {
            id if id == guard::CHECK.id => "GuardInTrouble".into(),
            id => {
                id.split('-').map(|word| word[..1].to_uppercase() + &word[1..]).collect::<String>()
            }
        };
        let (suffix, prefix) = if finding.fixed { ("Repaired", "repaired: ") } else { ("", "") };
        let advice = finding.advice().collect::<Vec<_>>().join(" ");
        let message = format!("{prefix}{}. {advice}", finding.summary);
        let of_node = Self::new(format!("{reason}{suffix}"), finding, &message);
        let culprits = finding.pods.iter().filter(|it| it.role == PodRole::Culprit);
        let of_pods = culprits.map(|it| Self {
            pod: Some(it.pod.clone()),
            // A pod can have several such volumes.
            subject: const_fnv1a_hash::fnv1a_hash_str_64(&it.advice),
            is_warning: true,
            ..Self::new(
                reason.clone(),
                finding,
                &if finding.check == mount_stack::CHECK.id {
                    format!("Mounts pile up on the node. {}", it.advice)
                } else {
                    it.advice.clone()
                },
            )
        });
        [of_node].into_iter().chain(of_pods).collect()
    }

    pub fn new(reason: String, finding: &Finding, message: &str) -> Self {
        let subject = match finding.subject == finding.summary {
            // Each leak has a new path, and an Event for each would bury the node's others.
            _ if finding.fixed => 0,
            // A finding without a subject of its own has its summary there, whose figures may change.
            true => {
                const_fnv1a_hash::fnv1a_hash_str_64(&finding.summary.replace(char::is_numeric, ""))
            }
            false => finding.subject_hash(),
        };
        Self {
            pod: None,
            reason,
            subject,
            message: shorten(
                &message.trim_end().replace(is_unprintable, "\u{fffd}"),
                MAX_MESSAGE_BYTES,
            ),
            is_warning: !finding.fixed,
            is_an_action: finding.fixed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::InvolvedPod;

    fn stack(subject: &str) -> Finding {
        let pod = |name: &str, role| {
            let pod =
                Pod { namespace: Some(name.into()), name: Some(name.into()), uid: name.into() };
            InvolvedPod { advice: format!("Mend {name}."), ..InvolvedPod::new(role, pod) }
        };
        let pods =
            [pod("a", PodRole::Culprit), pod("b", PodRole::Blocker), pod("c", PodRole::Culprit)];
        Finding {
            check: "mount-stack",
            ..Finding::warning("é\n".repeat(999)).about(subject).pods(pods)
        }
    }

    #[test]
    fn only_a_culprit_is_told_and_only_of_itself() {
        let notices = Notice::all_of(&stack("x"));
        let [node, pods @ ..] = &notices[..] else { panic!() };
        assert!(node.message.len() <= MAX_MESSAGE_BYTES && !node.message.contains('\n'));
        let told: Vec<_> = pods.iter().map(|it| (&*it.reason, &*it.message)).collect();
        assert_eq!(
            told,
            [
                ("MountStack", "Mounts pile up on the node. Mend a."),
                ("MountStack", "Mounts pile up on the node. Mend c.")
            ]
        );
    }

    #[test]
    fn faults_that_stay_are_kept_apart_and_repairs_are_counted_together() {
        let subject = |name, fixed| Notice::all_of(&Finding { fixed, ..stack(name) })[0].subject;
        assert_ne!(subject("x", false), subject("y", false));
        assert_eq!(subject("x", true), subject("y", true));
    }
}
