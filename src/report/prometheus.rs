//! The Prometheus text format. Labels come from fixed sets, so no path can reach one.

use std::io::{self, Write};
use std::time::SystemTime;

use super::{FailOn, Report};
use crate::checks;
use crate::history::{Outcome, Totals};
use crate::plan::{Severity, Status, Step};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, usize)>| {
        writeln!(out, "# HELP kubelet_guard_{name} {help}\n# TYPE kubelet_guard_{name} gauge")?;
        samples
            .iter()
            .try_for_each(|(labels, value)| writeln!(out, "kubelet_guard_{name}{labels} {value}"))
    };
    let single =
        |value: Option<usize>| value.map(|value| (String::new(), value)).into_iter().collect();

    let mut findings = Vec::new();
    let ran = |id: &&str| report.checks.contains(id) || *id == checks::guard::CHECK.id;
    for check in checks::ALL.iter().map(|check| check.id).filter(ran) {
        findings.extend(Severity::ALL.map(|severity| {
            let left = report.left().filter(|it| (it.check, it.severity) == (check, severity));
            (format!("{{check=\"{check}\",severity=\"{}\"}}", severity.name()), left.count())
        }));
    }
    gauge("findings", "Findings that the last run left.", findings)?;

    let mut repairs = Vec::new();
    for op in Step::OPS {
        repairs.extend(Status::NAMES.map(|status| {
            let actions =
                report.actions().filter(|(_, it)| (it.step.op(), it.status.name()) == (op, status));
            (format!("{{op=\"{op}\",status=\"{status}\"}}"), actions.count())
        }));
    }
    gauge("repairs", "Actions of the last run.", repairs)?;

    let harm = usize::from(report.fails(FailOn::Harm));
    gauge("harm", "1 if starting the kubelet would harm running pods.", single(Some(harm)))?;
    let overview = Some(&report.overview).filter(|it| it.layout.is_some());
    gauge("mounts", "Mounts in the table.", single(overview.map(|it| it.mounts)))?;
    gauge("mounts_max", "The limit fs.mount-max.", single(overview.and_then(|it| it.mount_max)))?;
    gauge(
        "deepest_stack",
        "The most mounts on one mount point.",
        single(overview.map(|it| it.deepest_stack)),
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
    for check in checks::ALL.iter().map(|check| check.id) {
        let mut counts = totals.get(check).cloned().unwrap_or_default();
        // `increase` misses the first step of a series that did not start at 0.
        counts.entry(Outcome::Repaired).or_default();
        for (outcome, count) in counts {
            writeln!(out, "{NAME}{{check=\"{check}\",outcome=\"{}\"}} {count}", outcome.name())?;
        }
    }
    Ok(())
}
