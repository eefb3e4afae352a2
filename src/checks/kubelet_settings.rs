use super::support::Planner;
use super::{Check, Runs, Verdict};
use crate::checks::support::hurry::keeps_a_kubelet_waiting;
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::trial::{Outcome, Trial};
use crate::facts::{Fact, Need, Obstacle};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::plan::{Cause, Finding, Lack, Severity};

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
        REFUSED,
        NO_ANSWER,
        NOT_TRIED,
        PORT_IN_USE,
        FOREIGN_ADDRESS,
        READ_ONLY_ROOT_DIR,
        FULL_ROOT_DIR,
        NO_RESOLV_CONF,
    ],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    needs,
    judge,
};

const REFUSED: Cause = Cause::new("settings-refused");
const NO_ANSWER: Cause = Cause::new("trial-inconclusive");
const NOT_TRIED: Cause = Cause::new("not-tried");
const PORT_IN_USE: Cause =
    Cause::new("port-in-use").resting_on(&["port"]).explaining(&[Complaint::PortInUse]);
const FOREIGN_ADDRESS: Cause = Cause::new("address-not-on-node")
    .resting_on(&["address"])
    .explaining(&[Complaint::ForeignAddress]);
const READ_ONLY_ROOT_DIR: Cause = Cause::new("root-dir-read-only");
const FULL_ROOT_DIR: Cause = Cause::new("root-dir-full");
const NO_RESOLV_CONF: Cause = Cause::new("resolv-conf-missing")
    .resting_on(&["resolvConf"])
    .explaining(&[Complaint::ResolvConf]);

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
    match live.trial {
        Fact::NotRead if findings.is_empty() => Err(Unknown::left_out()),
        _ => Ok(findings),
    }
}

fn of_trial(Trial { outcome, quote, complaints, .. }: &Trial) -> Option<Finding> {
    let not_tried = |why: &str| {
        let summary = format!("the kubelet's settings were not tried: {why}");
        Finding { lacks: Some(Lack::Attempt), ..Finding::new(NOT_TRIED, Severity::Info, summary) }
    };
    let finding = match outcome {
        Outcome::Passed => return None,
        Outcome::Refused(part) => {
            let cause = CHECK.causes.iter().find(|cause| cause.explains_any(complaints));
            Finding::error(
                *cause.unwrap_or(&REFUSED),
                format!("the kubelet would not start: it refuses {part}"),
            )
            .remedy("Mend that before the kubelet restarts.")
        }
        Outcome::Inconclusive(why) => Finding::unknown(
            NO_ANSWER,
            format!("the trial of the kubelet's settings gave no answer: {why}"),
        ),
        Outcome::Postponed => not_tried("they have only just changed"),
        Outcome::NotTried(why) => not_tried(why),
    };
    Some(finding.quoting(quote).complaining_of(complaints))
}

fn of_obstacle(view: &View, obstacle: &Obstacle) -> Result<Finding, Unknown> {
    let root_dir = view.root_dir()?;
    let fatal = |cause, fault: String| {
        Finding::error(cause, format!("the kubelet would not start: {fault}"))
    };
    Ok(match obstacle {
        Obstacle::PortInUse { port, holder } => {
            let holder = holder
                .as_ref()
                .map_or("another program".into(), |(pid, name)| format!("{name} (process {pid})"));
            fatal(PORT_IN_USE, format!("{holder} listens on its port {port}"))
                .about(port.to_string())
                .remedy("Stop that program, or give the kubelet another port.")
        }
        Obstacle::ForeignAddress(address) => fatal(
            FOREIGN_ADDRESS,
            format!("it is to listen on {address}, which the node does not have"),
        )
        .remedy("Set `address` to one of the node's own, or to 0.0.0.0."),
        Obstacle::ReadOnlyRootDir => fatal(READ_ONLY_ROOT_DIR, format!("{root_dir} is read-only"))
            .remedy("`dmesg` tells whether the kernel has remounted it after an error."),
        Obstacle::FullRootDir => {
            fatal(FULL_ROOT_DIR, format!("the filesystem of {root_dir} is full"))
                .remedy("Free some space, or some inodes.")
        }
        Obstacle::MissingResolvConf(file) => Finding::error(
            NO_RESOLV_CONF,
            format!("no pod would start: resolvConf names {file}, which is missing"),
        )
        .remedy("Start systemd-resolved if the file is its own, or name another file."),
    })
}
