mod certificates;
mod obstacles;
mod trial;

use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict, reload};
use crate::checks::support::hurry::keeps_a_kubelet_waiting;
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::trial::{Outcome, Trial};
use crate::facts::{Fact, Need, Obstacle};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::plan::{Cause, Finding, Severity};

pub const CHECK: Check = Check {
    id: "kubelet-settings",
    title: "The kubelet refuses its own flags, configuration or credentials",
    explanation: "\
The kubelet exits with a line such as:

    failed to parse kubelet flag: unknown flag: --container-runtime
    unrecognized feature gate: CSIMigration
    unable to load client CA file /etc/kubernetes/pki/ca.crt

The kubelet has no dry run, so the guard starts this node's own binary, with its own flags,
environment and files, in a sandbox in which it can change nothing, and quotes its fatal line. That
takes root. A failure that the sandbox may have caused is `unknown`. A kubelet that is built into
its launcher, or whose command the launcher builds, is not tried, and the report says so.

`check` and `fix` try it every time. The timer, `watch` and the outputs for monitoring try it once a
day, and a minute after its binary, its command or a file of its settings has changed. The hook
tries it only in a crash loop, never after a single crash. Before an upgrade or an edit, ask what it
would do, with `--kubelet-binary` and `--kubelet-arg`. If systemd has yet to load an edit of the
unit, both commands are tried, and the finding says which one fails.

What the sandbox replaces is judged on the node: the binary, the ports and the address, the
kubelet's directories and their disk, `resolvConf`, and the memory of a reserved cgroup.

A certificate gives a warning once it is past 90% of its life and should have been rotated, or 30
days before its end if nothing rotates it. A self-signed serving certificate gives none. Keys of the
configuration that the kubelet ignores are `info`.

The guard only reports this.",
    causes: &[
        // One for each part of its settings that a kubelet may refuse.
        Cause::new("refused-feature-gate").explaining(&[Complaint::FeatureGate]),
        Cause::new("refused-unknown-flag").explaining(&[Complaint::UnknownFlag]),
        Cause::new("refused-flag-value").explaining(&[Complaint::FlagValue]),
        Cause::new("refused-node-label").explaining(&[Complaint::NodeLabel]),
        Cause::new("refused-no-endpoint").explaining(&[Complaint::NoEndpoint]),
        Cause::new("refused-flags").explaining(&[Complaint::Flags]),
        Cause::new("refused-config-file").explaining(&[Complaint::ConfigFile]),
        Cause::new("refused-kubeconfig").explaining(&[Complaint::Kubeconfig]),
        Cause::new("refused-authority").explaining(&[Complaint::Authority]),
        Cause::new("refused-tls").explaining(&[Complaint::Tls]),
        Cause::new("refused-authentication").explaining(&[Complaint::Authentication]),
        Cause::new("refused-reservations").explaining(&[Complaint::Reservations]),
        Cause::new("refused-eviction").explaining(&[Complaint::Eviction]),
        Cause::new("refused-manager-policy").explaining(&[Complaint::ManagerPolicy]),
        Cause::new("refused-cloud-provider").explaining(&[Complaint::CloudProvider]),
        Cause::new("refused-credential-providers").explaining(&[Complaint::CredentialProviders]),
        Cause::new("refused-logging").explaining(&[Complaint::Logging]),
        Cause::new("refused-allowed-sysctls").explaining(&[Complaint::AllowedSysctls]),
        Cause::new("refused-configuration").explaining(&[Complaint::Configuration]),
        Cause::new("refused-user-ids").explaining(&[Complaint::UserIds]),
        Cause::new("refused-runtime").explaining(&[Complaint::RuntimeConfig]),
        trial::REFUSED,
        trial::NO_ANSWER,
        trial::NOT_TRIED,
        trial::IGNORED_KEYS,
        obstacles::BINARY,
        obstacles::PORT_IN_USE,
        obstacles::PORT_TWICE,
        obstacles::FOREIGN_ADDRESS,
        obstacles::READ_ONLY_ROOT_DIR,
        obstacles::FULL_ROOT_DIR,
        obstacles::DIRECTORY,
        obstacles::UNKNOWN_DISK,
        obstacles::NO_RESOLV_CONF,
        obstacles::SYSTEM_CGROUPS,
        obstacles::RESERVATION,
        certificates::KUBECONFIG_LOST,
        certificates::CLIENT_LOST,
        certificates::CLIENT_EXPIRED,
        certificates::CLIENT_ENDING,
        certificates::SERVING_ENDING,
        certificates::AUTHORITY_ENDING,
    ],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    match view.confirm_has_a_kubelet().is_ok() && !keeps_a_kubelet_waiting(view) {
        true => vec![Need::Obstacles, Need::Credentials],
        false => Vec::new(),
    }
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    view.confirm_has_a_kubelet()?;
    let (host, trial) = (&live.host, live.trial.known());
    let obstacles = host.obstacles.known().map_or(&[][..], Vec::as_slice);
    let next_trial = trial.and_then(|trial| trial.after_reload.as_deref());
    let next_obstacles = host.obstacles_after_reload.as_deref();

    let mut findings = of_a_start(view, trial, obstacles);
    if next_trial.is_some() || next_obstacles.is_some() {
        let mut next = of_a_start(view, next_trial.or(trial), next_obstacles.unwrap_or(obstacles));
        next.extend(trial.into_iter().flat_map(trial::of_checkpoints_after_reload));
        findings = reload::compare(findings, next);
    }
    if let Fact::Failed(_) = host.obstacles {
        let doubt = known(&host.obstacles, "whether the kubelet's ports and files are usable");
        findings.extend(doubt.err().map(Finding::from));
    }
    if !matches!(host.credentials, Fact::NotRead) && !live.has_yet_to_join {
        match known(&host.credentials, "whether the kubelet's certificates are valid") {
            Ok(credentials) => {
                add_causes(&mut findings, certificates::findings(view, credentials, trial));
            }
            Err(unknown) => findings.push(Finding::from(unknown).about("certificates")),
        }
    }
    match live.trial {
        Fact::NotRead if findings.is_empty() => Err(Unknown::left_out()),
        _ => Ok(findings),
    }
}

fn of_a_start(view: &View, trial: Option<&Trial>, obstacles: &[Obstacle]) -> Vec<Finding> {
    // A binary that has only just changed may still be being copied.
    let is_changing = trial.is_some_and(|trial| trial.outcome == Outcome::Postponed);
    let is_of_the_binary = |obstacle: &Obstacle| matches!(obstacle, Obstacle::Binary { .. });
    let lasting = obstacles.iter().filter(|obstacle| !(is_changing && is_of_the_binary(obstacle)));
    // The trial of a binary that cannot run says nothing of its settings.
    let trial = trial.filter(|_| !lasting.clone().any(is_of_the_binary));
    let of_obstacles = lasting.map(|obstacle| obstacles::finding(view, obstacle));
    trial.into_iter().flat_map(|trial| trial::findings(view, trial)).chain(of_obstacles).collect()
}

/// An error that names the cause of a refusal takes its place, and its quote.
fn add_causes(findings: &mut Vec<Finding>, causes: Vec<Finding>) {
    for cause in causes {
        let is_explained = |finding: &Finding| {
            cause.severity == Severity::Error && cause.cause.explains_any(&finding.complaints)
        };
        let refusal = findings.iter().position(is_explained).map(|at| findings.remove(at));
        findings.push(Finding { quote: refusal.and_then(|refusal| refusal.quote), ..cause });
    }
}

/// Its path, unless the kubelet has several.
fn configuration_file<'a>(view: &View<'a>) -> &'a str {
    let launch = view.live().ok().and_then(|live| live.launch.as_ref());
    let origins = launch.iter().flat_map(|launch| &launch.origins.configuration);
    match origins.filter(|origin| origin.starts_with('/')).collect::<Vec<_>>()[..] {
        [file] => file,
        _ => "the kubelet's configuration",
    }
}
