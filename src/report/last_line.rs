//! The last line of the text report: what the run has established.

use super::{Health, Reboot, Report, Start};
use crate::checks::overview::Overview;
use crate::model::words::count;

/// Returns the line's label and its text. A `fix` that has met a fault ends with that fault.
pub fn of(report: &Report, has_fault: bool, asides: Vec<String>) -> Option<(&'static str, String)> {
    let kubelet = of_the_kubelet(report);
    if has_fault {
        return kubelet.filter(|_| report.run.only_checks()).map(|text| ("result: ", text));
    } else if report.is_cut_short() {
        return Some(("inconclusive: ", "the node was not judged".into()));
    }
    let (label, scope) = match report.health() {
        Health::Ok if report.overview.is_of_a_saved_table => ("ok: ", " in this table"),
        Health::Ok => ("ok: ", ""),
        _ => ("inconclusive: ", " by the checks that could tell"),
    };
    let verdict = format!("no fault found{scope} ({})", figures(&report.overview));
    Some((label, [verdict].into_iter().chain(kubelet).chain(asides).collect::<Vec<_>>().join("; ")))
}

/// Whether the kubelet runs now, would start, and would come back from a reboot. In the hook it is about to.
fn of_the_kubelet(report: &Report) -> Option<String> {
    let overview = &report.overview;
    if overview.is_of_a_saved_table || report.is_cut_short() || report.run.is_hook() {
        return None;
    } else if overview.launch.as_ref().is_some_and(|launch| launch.has_no_kubelet) {
        return Some("this node is meant to have no kubelet".into());
    }
    let now = match overview.kubelet_runs {
        Some(true) => "the kubelet is running",
        Some(false) => "the kubelet is not running",
        None => "the kubelet's state is not known",
    };
    let reboot = match report.reboot() {
        Reboot::Succeeds => "it would come back from a reboot",
        Reboot::NotJudged => "a reboot was not judged",
        Reboot::InDoubt(_) => "whether it would come back from a reboot is not known",
        Reboot::Fails(_) => "a reboot is not safe",
    };
    if report.is_for_a_reboot {
        return Some(format!("{now}, and {reboot}"));
    }
    let next = match report.start() {
        Start::Succeeds => "it would start",
        Start::PartlyChecked => "it passes its trial, but not every check was run",
        Start::NotTried => "its start was not tried",
        Start::InDoubt(_) => "whether it would start is not known",
        Start::Fails(_) => "its next start is not safe",
    };
    Some(format!("{now}, and {next}; {reboot}"))
}

fn figures(overview: &Overview) -> String {
    let figures = [
        overview.version.map(|version| format!("kubelet {version}")),
        overview.driver.map(|driver| format!("{driver} driver")),
        overview.layout.map(|layout| format!("cgroup layout {}", layout.name())),
        Some(count(overview.mounts, "mount")),
    ];
    figures.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
