//! For people: what is wrong, then why, then what was or can be done.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Health, Report, last_line};
use crate::checks::overview::Overview;
use crate::facts::{Hook, Launch, Mode, Task};
use crate::model::words::{count, first_few, list};
use crate::os::destination::{Destination, Priority};
use crate::plan::{Action, Finding, Severity, Status};

pub fn write(report: &Report, out: &mut dyn Write, destination: Destination) -> io::Result<()> {
    let mut line = |priority, label: &str, text: &str| {
        out.write_all(destination.line(priority, label, text).as_bytes())
    };
    if report.health() == Health::Unchecked {
        return line(
            Priority::Info,
            "off: ",
            "nothing was checked; `--mode report` looks and changes nothing",
        );
    }
    let findings = report.by_urgency();
    let has_fault = findings.iter().any(|finding| finding.severity <= Severity::Warning);
    let is_shown = |finding: &&Finding| {
        !finding.is_beyond_the_file() && (has_fault || finding.severity != Severity::Info)
    };
    let (shown, mentioned): (Vec<_>, Vec<_>) = findings.into_iter().partition(is_shown);

    // One cause, such as a missing configuration, can stop many checks. It is said once.
    let mut stopped = BTreeMap::<_, Vec<_>>::new();
    for finding in shown.iter().filter(|finding| finding.severity == Severity::Unknown) {
        stopped.entry(&finding.summary).or_default().push(finding.check);
    }
    for finding in &shown {
        let checks = match finding.severity {
            Severity::Unknown => stopped.remove(&finding.summary),
            _ => Some(vec![finding.check]),
        };
        let Some(checks) = checks else { continue };
        let (priority, label) = heading(finding);
        line(priority, &label, &format!("{} [{}]", finding.summary, checks.join(", ")))?;
        let quote = report.quote(finding).map(|quote| format!("The kubelet says: {quote}"));
        for text in quote.into_iter().chain(body(finding)) {
            line(priority, "", &format!("  {text}"))?;
        }
    }
    if report.run.task == Task::Report && report.actions().any(|(_, action)| action.is_planned()) {
        line(Priority::Notice, "note: ", "the settings allow no repairs, so nothing was changed")?;
    }
    // How the kubelet was found helps only where the guard may have found the wrong one.
    let is_in_doubt = shown.iter().any(|finding| {
        finding.severity == Severity::Unknown
            || !finding.cause.rests_on.is_empty()
            || !finding.complaints.is_empty()
    });
    let mut about_the_kubelet = launch(&report.overview);
    about_the_kubelet.retain(|_| is_in_doubt || log::log_enabled!(log::Level::Debug));
    about_the_kubelet.extend(report.overview.hook.and_then(describe_hook));
    for (position, text) in
        about_the_kubelet.iter().filter(|_| report.run.only_checks()).enumerate()
    {
        line(Priority::Info, if position == 0 { "kubelet: " } else { "  " }, text)?;
    }
    let asides = asides(&mentioned);
    for aside in asides.iter().filter(|_| has_fault) {
        line(Priority::Info, "note: ", aside)?;
    }
    last_line::of(report, has_fault, asides)
        .map_or(Ok(()), |(label, text)| line(Priority::Info, label, &text))
}

fn heading(finding: &Finding) -> (Priority, String) {
    let name = finding.severity.name();
    match finding.severity {
        _ if finding.fixed => (Priority::Notice, format!("fixed {name}: ")),
        Severity::Error => (Priority::Error, format!("{name}: ")),
        Severity::Warning => (Priority::Warning, format!("{name}: ")),
        Severity::Unknown => (Priority::Notice, format!("{name}: ")),
        Severity::Info => (Priority::Info, format!("{name}: ")),
    }
}

fn body(finding: &Finding) -> Vec<String> {
    let mut lines = finding.details.clone();
    for status in Status::NAMES {
        let actions: Vec<_> =
            finding.actions.iter().filter(|action| action.status.name() == status).collect();
        let mut groups = actions.chunk_by(|one, next| one.belongs_with(next));
        let mut last_reason = None;
        let describe = |group: &[&Action]| {
            let (layers, reason) = (Action::describe_layers(group), group[0].status.reason());
            let ending = match reason {
                Some(_) if reason == last_reason.as_ref() => ": likewise".into(),
                Some(reason) => format!(": {reason}"),
                None if layers.is_some() => "; its files and volumes stay".into(),
                None => String::new(),
            };
            let step = layers
                .map_or_else(|| group[0].step.to_string(), |layers| format!("unmount {layers}"));
            last_reason = reason.cloned();
            format!("{status}: {step}{ending}")
        };
        lines.extend(first_few(&mut groups.by_ref().map(describe)));
        if let more @ 1.. = groups.count() {
            lines.push(format!("{status}: {more} more, which --output json lists"));
        }
    }
    lines.extend(finding.advice().map(str::to_owned));
    lines
}

/// What does not deserve a line of its own.
fn asides(findings: &[&Finding]) -> Vec<String> {
    let (unjudged, infos): (Vec<&Finding>, Vec<_>) =
        findings.iter().partition(|finding| finding.severity == Severity::Unknown);
    let mut asides: Vec<_> =
        infos.iter().map(|finding| format!("{} [{}]", finding.summary, finding.check)).collect();
    match unjudged[..] {
        [] => {}
        [only] => asides.push(format!("this file is not enough for {}", only.check)),
        _ => asides.push(format!("this file is not enough for {}", count(unjudged.len(), "check"))),
    }
    asides
}

/// How the kubelet is started, and where each part of that was learnt.
fn launch(overview: &Overview) -> Vec<String> {
    let Some(Launch { launcher: Some(launcher), origins, mount_namespace, .. }) = &overview.launch
    else {
        return Vec::new();
    };
    let from = |what: Option<String>, origin: &Option<String>| {
        Some(format!("{} from {}", what?, origin.as_ref()?))
    };
    let lines = [
        Some(format!("launcher {launcher}, with flags from {}", list(&origins.command_line))),
        overview.node.as_ref().map(|name| format!("on the node {name}")),
        (!origins.configuration.is_empty())
            .then(|| format!("configuration from {}", list(&origins.configuration))),
        from(overview.version.map(|version| format!("version {version}")), &origins.version),
        from(
            overview.runtime_socket.as_ref().map(|path| format!("runtime {path}")),
            &origins.runtime_endpoint,
        ),
        mount_namespace.as_ref().map(|path| format!("mounts as in the namespace {path}")),
    ];
    lines.into_iter().flatten().collect()
}

fn describe_hook(Hook { is_loaded, mode }: Hook) -> Option<String> {
    let name = mode.name();
    Some(match (is_loaded, mode) {
        (None, Mode::Repair) => return None,
        (None, _) => format!("the mode is {name}: a start repairs nothing"),
        (Some(true), Mode::Repair) => "the hook is loaded, in mode repair".into(),
        (Some(true), _) => format!("the hook is loaded, in mode {name}: a start repairs nothing"),
        (Some(false), _) => "the hook is not loaded: a start repairs nothing \
            (if the package is installed, run `systemctl daemon-reload`)"
            .into(),
    })
}
