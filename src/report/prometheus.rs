//! The Prometheus text format. Labels come from fixed sets, so no path can reach one.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::SystemTime;

use super::{Reboot, Report};
use crate::checks;
use crate::checks::policy::FailOn;
use crate::history::{Outcome, Totals};
use crate::plan::Severity;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, usize)>| {
        writeln!(out, "# HELP kubelet_guard_{name} {help}\n# TYPE kubelet_guard_{name} gauge")?;
        samples
            .iter()
            .try_for_each(|(labels, value)| writeln!(out, "kubelet_guard_{name}{labels} {value}"))
    };
    let single =
        |value: Option<usize>| value.map(|value| (String::new(), value)).into_iter().collect();

    let build =
        format!("{{version=\"{}\",mode=\"{}\"}}", env!("CARGO_PKG_VERSION"), report.mode.name());
    gauge("info", "The guard's version, and the mode of its last run.", vec![(build, 1)])?;

    let of_finding = |check, severity: Severity| {
        format!("{{check=\"{check}\",severity=\"{}\"}}", severity.name())
    };
    // With one series that is always there, a sum over a healthy node is 0 and not empty.
    let mut findings =
        BTreeMap::from([(of_finding(checks::guard::CHECK.id, Severity::Unknown), 0)]);
    for finding in report.left() {
        *findings.entry(of_finding(finding.check, finding.severity)).or_default() += 1;
    }
    gauge("findings", "Findings that the last run left.", findings.into_iter().collect())?;

    let mut repairs = BTreeMap::new();
    for (_, action) in report.actions() {
        *repairs.entry((action.step.op(), action.status.name())).or_default() += 1;
    }
    let repairs = repairs
        .into_iter()
        .map(|((op, status), count)| (format!("{{op=\"{op}\",status=\"{status}\"}}"), count));
    gauge("repairs", "Actions of the last run.", repairs.collect())?;

    let harm = usize::from(report.fails(FailOn::Harm));
    gauge("harm", "1 if starting the kubelet would harm running pods.", single(Some(harm)))?;
    let reboot = match report.reboot() {
        Reboot::Fails(_) => Some(1),
        Reboot::Succeeds => Some(0),
        Reboot::InDoubt(_) | Reboot::NotJudged => None,
    };
    gauge("reboot_unsafe", "1 if the kubelet would not come back from a reboot.", single(reboot))?;
    let overview = Some(&report.overview).filter(|overview| overview.layout.is_some());
    gauge("mounts", "Mounts in the table.", single(overview.map(|overview| overview.mounts)))?;
    gauge(
        "mounts_max",
        "The limit fs.mount-max.",
        single(overview.and_then(|overview| overview.mount_max)),
    )?;
    gauge(
        "deepest_stack",
        "The most mounts on one mount point.",
        single(overview.map(|overview| overview.deepest_stack)),
    )?;
    let now = SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs() as usize);
    gauge("last_run_timestamp_seconds", "When the last run ended.", single(now))?;
    report.totals.as_ref().map_or(Ok(()), |totals| write_totals(totals, out))
}

fn write_totals(totals: &Totals, out: &mut dyn Write) -> io::Result<()> {
    const NAME: &str = "kubelet_guard_outcomes_total";
    writeln!(
        out,
        "# HELP {NAME} What the history of this node has recorded.\n# TYPE {NAME} counter"
    )?;
    for &checks::Check { id: check, repairs, .. } in checks::ALL {
        let mut counts = totals.get(check).cloned().unwrap_or_default();
        if repairs {
            // `increase` misses the first step of a series that did not start at 0.
            counts.entry(Outcome::Repaired).or_default();
        }
        for (outcome, count) in counts {
            writeln!(out, "{NAME}{{check=\"{check}\",outcome=\"{}\"}} {count}", outcome.name())?;
        }
    }
    Ok(())
}
