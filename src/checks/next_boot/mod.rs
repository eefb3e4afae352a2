mod foreseen;
mod lost;

use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::boot::{MissingDevice, NextBoot, OtherCommand, Unstarted, WhyUnstarted};
use crate::facts::trial::Outcome;
use crate::facts::{Fact, Need};
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Cause, Cure, Finding, Lack, Severity};

pub const CHECK: Check = Check {
    id: "next-boot",
    title: "The kubelet would not come back from a reboot",
    explanation: "\
The node works now, but part of its set-up does not last:

- Nothing starts the kubelet, its launcher or its runtime.
- Swap comes back on, or a sysctl that the kubelet insists on goes back to its default.
- The kubelet's start needs a file, a link, a directory or a cgroup that is in memory, or on a mount
  that the boot does not make, and nothing makes it again.
- A mount that the boot waits for has no device, so the node stops in emergency mode.
- containerd's files have changed since it started, and do not parse, turn the CRI off or change
  the cgroup driver.

The guard asks systemd what the next boot will start, and containerd what its files say. Both run
unprivileged, in a sandbox, on copies of their files. It then reads the commands of that boot:
those of units, their scripts, cron's `@reboot` and cloud-init's scripts for every boot. It also
trusts what has worked once: a set-up that is older than this boot, where the kubelet came up by
itself. Nodes of EKS, kOps and GKE, and those whose /etc does not last, are set up anew at each
boot, so only their swap and their devices are judged.

These are warnings, and errors in `check --reboot`. The hook, `exec` and `fix` leave the check out.
It is not run in a container, without root, or on a systemd before 235, whose test mode leaves out
fstab. The timer and `watch` ask again when the files change, and daily.

The guard only reports this, with a command that makes the set-up last.",
    causes: &[
        NOT_ENABLED,
        UNIT_IN_DOUBT,
        foreseen::SWAP,
        foreseen::SYSCTL,
        lost::IN_MEMORY,
        lost::NOT_MOUNTED,
        lost::CGROUP,
        NO_DEVICE,
        foreseen::RUNTIME_REFUSES,
        foreseen::CRI_OFF,
        foreseen::DRIVER,
        OTHER_COMMAND,
        NOT_JUDGED,
    ],
    sign: None,
    runs: Runs::UnlessHurried,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

const NOT_ENABLED: Cause = Cause::new("not-enabled");
const UNIT_IN_DOUBT: Cause = Cause::new("unit-not-loaded");
const NO_DEVICE: Cause = Cause::new("boot-device-missing");
const OTHER_COMMAND: Cause = Cause::new("settings-do-not-last");
const NOT_JUDGED: Cause = Cause::new("reboot-not-judged");

const FAILS: &str = "after a reboot, the kubelet would not start";

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    match view.live() {
        Ok(live) if !live.run.is_hook() => vec![Need::Sysctls, Need::UserNamespace, Need::NextBoot],
        _ => Vec::new(),
    }
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let boot = match &view.live()?.next_boot {
        Fact::Known(boot) => boot,
        Fact::Failed(why) => return Ok(vec![not_judged(why)]),
        Fact::NotRead => return Err(Unknown::left_out()),
    };
    let mut findings: Vec<_> = boot.missing_devices.iter().map(missing_device).collect();
    findings.extend(boot.unstarted.iter().map(unstarted));
    findings.extend(lost::findings(view, &boot.lost));
    findings.extend(boot.other_command.as_ref().and_then(other_command));
    findings.extend(foreseen::findings(view, boot));
    let trial = view.live()?.trial.known().map(|trial| &trial.outcome);
    if boot.has_new_settings && matches!(trial, Some(Outcome::NotTried(_) | Outcome::Postponed)) {
        findings
            .push(not_judged("no kubelet runs with the present settings, and they were not tried"));
    }
    Ok(findings)
}

/// Whether `finding` of `check` still holds after a reboot.
pub fn outlasts_a_reboot(view: &View, check: &Check, finding: &Finding) -> bool {
    let Ok(live) = view.live() else { return true };
    let is_foreseen = |boot: &NextBoot| foreseen::replaces(live, boot, check);
    check.after_reboot == AfterReboot::Stays
        && finding.cause.cure != Cure::Restart
        // With no pod and no kubelet, nothing keeps the hook from a repair.
        && (finding.actions.is_empty() || !live.hook.repairs())
        && !live.next_boot.known().is_some_and(is_foreseen)
}

fn not_judged(why: &str) -> Finding {
    let finding =
        Finding::new(NOT_JUDGED, Severity::Info, format!("the next boot was not checked: {why}"));
    Finding { lacks: Some(Lack::Attempt), ..finding }
}

fn unstarted(Unstarted { unit, why }: &Unstarted) -> Finding {
    let (name, word) = (BytePath::new(unit), BytePath::new(unit).shell_word());
    let add_to_the_boot = format!("systemctl add-wants multi-user.target {word}");
    let (state, command) = match why {
        WhyUnstarted::Disabled { has_install_section: true } => {
            ("it is not enabled".into(), format!("systemctl enable {word}"))
        }
        WhyUnstarted::Disabled { has_install_section: false } => {
            ("no unit of the boot wants it".into(), add_to_the_boot)
        }
        WhyUnstarted::Masked => {
            ("it is masked".into(), format!("systemctl unmask {word} && {add_to_the_boot}"))
        }
        WhyUnstarted::Gone => {
            ("its file does not last".into(), format!("{} && {add_to_the_boot}", save_unit(unit)))
        }
        WhyUnstarted::Requires { unit: other, is_masked } => (
            format!(
                "it requires {}, which will be {}",
                BytePath::new(other),
                if *is_masked { "masked" } else { "gone" }
            ),
            match is_masked {
                true => format!("systemctl unmask {}", BytePath::new(other).shell_word()),
                false => save_unit(other),
            },
        ),
        WhyUnstarted::MayBeStartedByAProgram => {
            let summary = format!(
                "cannot tell whether the next boot starts {name}: it is not enabled, but came up by itself at this boot"
            );
            return Finding::unknown(NOT_ENABLED, summary).about(unit).remedy(format!(
                "Unless a program starts it at each boot, run `{add_to_the_boot}`."
            ));
        }
        WhyUnstarted::Unknown => {
            let summary = format!(
                "cannot tell whether the next boot starts {name}: systemd did not load it, or dropped its job"
            );
            return Finding::unknown(UNIT_IN_DOUBT, summary)
                .about(unit)
                .remedy(format!("`systemd-analyze verify default.target {word}` may say why."));
        }
    };
    Finding::warning(NOT_ENABLED, format!("after a reboot, nothing would start {name}: {state}"))
        .about(unit)
        .remedy(format!("Run `{command}`."))
}

/// The command that copies the file of a loaded unit to /etc.
fn save_unit(unit: &str) -> String {
    let file = BytePath::new(format!("/etc/systemd/system/{unit}")).shell_word();
    let word = BytePath::new(unit).shell_word();
    format!("cp \"$(systemctl show --value -p FragmentPath {word})\" {file}")
}

fn missing_device(MissingDevice { unit, device, point, fstab_line }: &MissingDevice) -> Finding {
    let remedy = match fstab_line {
        Some(line) => format!(
            "Correct line {line} of /etc/fstab, or comment it out: `sed -i.bak '{line}s/^/#/' /etc/fstab`."
        ),
        None => format!(
            "Correct the unit, or run `systemctl disable {}`.",
            BytePath::new(unit).shell_word()
        ),
    };
    Finding::warning(NO_DEVICE, format!("a reboot would end in emergency mode: the boot waits for {point}, and {device} does not exist"))
        .about(unit)
        .remedy(remedy)
}

fn other_command(OtherCommand { without, trial, .. }: &OtherCommand) -> Option<Finding> {
    let files = list(without);
    let finding = match trial.as_ref()? {
        Outcome::Refused(part) => {
            Finding::warning(OTHER_COMMAND, format!("{FAILS}: without {files}, it refuses {part}"))
        }
        Outcome::Inconclusive(why) => Finding::unknown(
            OTHER_COMMAND,
            format!(
                "cannot tell whether the kubelet starts without {files}, which a reboot removes: {why}"
            ),
        ),
        _ => return None,
    };
    Some(finding.remedy(format!("Run `{}`.", lost::copy_at_each_boot(without))))
}
