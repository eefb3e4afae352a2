//! What a kubelet's fatal line says about its settings.

use super::checkpoint::Kind;
use super::phrases::Weight;
use super::{Complaint, matcher};

const MISSING: &str = "no such file or directory";

#[derive(Debug, PartialEq)]
pub enum Reading<'a> {
    /// The kubelet refuses a part of its settings, and no sandbox can be the reason.
    Refuses(Complaint),
    /// The kubelet misses a file. That is a refusal only if the file is missing on the node too.
    Misses {
        /// The part of its settings that names the file, if the line tells.
        part: Option<Complaint>,
        file: &'a str,
    },
    /// The kubelet may be refusing this checkpoint.
    Suspects(Kind),
    ReachedTheCgroups,
    ReachedDocker,
    /// The line has no known phrase, and shows nothing of a sandbox either.
    Unlisted,
    Other,
}

pub fn read(fatal_line: &str) -> Reading<'_> {
    let rows = matcher::rows_in(fatal_line);
    let has_no_endpoint = rows.iter().any(|row| row.0 == Complaint::NoEndpoint);
    let vague = rows.iter().find(|row| row.1 == Weight::IfFatal).map(|row| row.0);
    match vague {
        Some(Complaint::CheckpointOf(kind)) => Reading::Suspects(kind),
        Some(Complaint::PodCgroups) => Reading::ReachedTheCgroups,
        Some(Complaint::Docker) => Reading::ReachedDocker,
        _ if has_no_endpoint => Reading::Refuses(Complaint::NoEndpoint),
        // A refusal by the system may be caused by the sandbox.
        Some(complaint) if !complaint.is_of_the_settings() => Reading::Other,
        part if fatal_line.contains(MISSING) => {
            missing_file(fatal_line).map_or(Reading::Other, |file| Reading::Misses { part, file })
        }
        part => part.map_or(Reading::Unlisted, Reading::Refuses),
    }
}

/// Go writes `open PATH: no such file or directory`.
fn missing_file(line: &str) -> Option<&str> {
    let before = line[..line.find(MISSING)?].strip_suffix(": ")?;
    let calls = ["open ", "stat "].iter().filter_map(|call| Some(before.rfind(call)? + call.len()));
    Some(&before[calls.max()?..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_sandbox_can_cause_is_a_refusal() {
        let authority = Complaint::Authority;
        for (line, expected) in [
            ("panic: unrecognized feature gate: A", Reading::Refuses(Complaint::FeatureGate)),
            (
                "rpc error: Error while dialing dial unix: missing address",
                Reading::Refuses(Complaint::NoEndpoint),
            ),
            (
                "unable to load client CA file /a: error reading /a: no certificates",
                Reading::Refuses(authority),
            ),
            ("unable to load client CA file /a: open /a: permission denied", Reading::Other),
            (
                "unable to load client CA file /a b: open /a b: no such file or directory",
                Reading::Misses { part: Some(authority), file: "/a b" },
            ),
            ("could not init cloud provider \"aws\"", Reading::Unlisted),
            (
                "\"Failed to listen and serve\" err=\"bind: cannot assign requested address\"",
                Reading::Other,
            ),
            (
                "\"Failed to start ContainerManager\" err=\"failed to initialize top level QOS containers\"",
                Reading::ReachedTheCgroups,
            ),
            (
                "\"Failed to start ContainerManager\" err=\"start cpu manager error: other CPUs\"",
                Reading::Suspects(Kind::Cpu),
            ),
        ] {
            assert_eq!(read(line), expected, "{line}");
        }
    }
}
