//! For node-problem-detector, which makes one short line the message of a node condition.

use std::io::{self, Write};

use super::{Health, Report};
use crate::os::destination::{Destination, Priority};
use crate::plan::Severity;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut left = report.by_urgency();
    left.retain(|finding| {
        !finding.fixed
            && (report.is_for_a_reboot || finding.is_of_this_boot())
            && (finding.severity <= Severity::Warning || finding.is_open_question())
    });
    // Without a failure, an open question is what sets the condition.
    if let Some(at) =
        left.iter().position(|finding| finding.is_open_question() && !report.has_failed)
    {
        left.swap(0, at);
    }
    // The check comes first, since the detector cuts the line at its max_output_length.
    let message = match &left[..] {
        [] if report.health() == Health::Unchecked => "nothing was checked".into(),
        [] => "no cgroup or mount fault found".into(),
        [only] => format!("{}: {}", only.check, only.summary),
        [first, rest @ ..] => {
            format!("{} (and {} more): {}", first.check, rest.len(), first.summary)
        }
    };
    out.write_all(Destination::Plain.line(Priority::Info, "", message).as_bytes())
}
