use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::support::hurry::keeps_a_kubelet_waiting;
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::trial::{Outcome, Trial};
use crate::facts::{Fact, Need, Obstacle};
use crate::model::mounts::Tree;
use crate::plan::{Finding, Severity};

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
tries it only after a start has failed. Before an upgrade or an edit, ask what it would do, with
`--kubelet-binary` and `--kubelet-arg`.

What the sandbox hides is judged on the node: a port that another program holds, an address that
the node lacks, a directory that is full or read-only, and a missing `resolvConf`.

The guard only reports this.",
    symptoms: &[
        "unknown flag: ",
        "unrecognized feature gate",
        "unable to load client CA file",
        "failed to load kubelet config file",
        "invalid Node Allocatable configuration",
        "unable to load bootstrap kubeconfig",
        "bootstrap client certificate ... expired",
        "Failed to listen and serve ... address already in use",
        "resolv.conf: no such file or directory",
    ],
    repairs: false,
    needs,
    judge,
};

const TRIAL: &str = "trial";

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let is_needed = view.settings().is_ok() && !keeps_a_kubelet_waiting(view);
    is_needed.then_some(Need::Obstacles).into_iter().collect()
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    view.confirm_has_a_kubelet()?;
    let mut findings = Vec::from_iter(live.trial.known().and_then(of_trial));
    if !matches!(live.host.obstacles, Fact::NotRead) {
        match known(&live.host.obstacles, "whether the kubelet's ports and files are usable") {
            Ok(obstacles) => findings.extend(
                obstacles
                    .iter()
                    .map(|obstacle| of_obstacle(view, obstacle))
                    .collect::<Result<Vec<_>, _>>()?,
            ),
            Err(unknown) => findings.push(unknown.into()),
        }
    }
    Ok(findings)
}

fn of_trial(Trial { outcome, quote, .. }: &Trial) -> Option<Finding> {
    let finding = match outcome {
        Outcome::Passed => return None,
        Outcome::Refused(part) => {
            Finding::error(format!("the kubelet would not start: it refuses {part}"))
                .remedy("Mend that before the kubelet restarts.")
        }
        Outcome::Inconclusive(why) => {
            Finding::unknown(format!("the trial of the kubelet's settings gave no answer: {why}"))
        }
        Outcome::Postponed => Finding::new(
            Severity::Info,
            "the kubelet's settings were not tried: they have only just changed",
        ),
        Outcome::NotTried(why) => {
            Finding::new(Severity::Info, format!("the kubelet's settings were not tried: {why}"))
        }
    };
    Some(finding.about(TRIAL).quoting(quote))
}

fn of_obstacle(view: &View, obstacle: &Obstacle) -> Result<Finding, Unknown> {
    let (settings, root_dir) = (view.settings()?, view.root_dir()?);
    let (key, cause, remedy) = match obstacle {
        Obstacle::PortInUse { port, holder } => {
            let holder = holder
                .as_ref()
                .map_or("another program".into(), |(pid, name)| format!("{name} (process {pid})"));
            (
                "port",
                format!("{holder} listens on its port {port}"),
                "Stop that program, or give the kubelet another port.",
            )
        }
        Obstacle::ForeignAddress(address) => (
            "address",
            format!("it is to listen on {address}, which the node does not have"),
            "Set `address` to one of the node's own, or to 0.0.0.0.",
        ),
        Obstacle::ReadOnlyRootDir => (
            "",
            format!("{root_dir} is read-only"),
            "`dmesg` tells whether the kernel has remounted it after an error.",
        ),
        Obstacle::FullRootDir => (
            "",
            format!("the filesystem of {root_dir} is full"),
            "Free some space, or some inodes.",
        ),
        Obstacle::MissingResolvConf(file) => {
            let severity =
                if settings.is_stale("resolvConf") { Severity::Warning } else { Severity::Error };
            let finding = Finding::new(
                severity,
                format!("no pod would start: resolvConf names {file}, which is missing"),
            );
            return Ok(finding
                .remedy("Start systemd-resolved if the file is its own, or name another file."));
        }
    };
    Ok(match settings.is_stale(key) {
        true => Finding::warning(format!("the kubelet may not start: {cause}")),
        false => Finding::error(format!("the kubelet would not start: {cause}")),
    }
    .remedy(remedy))
}

/// Whether `finding` only repeats, in the kubelet's words, what one of `others` says of the node.
pub fn is_explained(finding: &Finding, trial: Option<&Trial>, others: &[Finding]) -> bool {
    let explains = |other: &Finding| {
        other.severity == Severity::Error
            && trial.is_some_and(|trial| trial.checks.iter().any(|check| check == other.check))
    };
    (finding.check, &*finding.subject) == (CHECK.id, TRIAL)
        && others.iter().filter(|other| other.check != CHECK.id).any(explains)
}
