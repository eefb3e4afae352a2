//! The words for a path that a start cannot use.

use crate::facts::start::{PathFault, UnusablePath};
use crate::plan::{Cause, Finding};

/// An error, unless a command that runs earlier in the start may make the path usable.
/// `summary` leads up to the path.
pub fn finding(cause: Cause, summary: &str, path: &UnusablePath) -> Finding {
    let summary = format!("{summary} {}", fault(path));
    let finding = match path.may_be_prepared {
        false => Finding::error(cause, summary),
        true => Finding::unknown(
            cause,
            format!("unless an earlier command of its unit provides the path, {summary}"),
        ),
    };
    finding.about(path.path.to_string())
}

/// `/a is missing`
pub fn fault(UnusablePath { path, fault, .. }: &UnusablePath) -> String {
    let predicate = match fault {
        PathFault::Missing => "is missing".into(),
        PathFault::DanglingLink { link, target } if link == path => {
            format!("is a link to {target}, which is missing")
        }
        PathFault::DanglingLink { link, target } => {
            format!("leads through the link {link} to {target}, which is missing")
        }
        PathFault::NotADirectory => "is not a directory".into(),
        PathFault::NotAFile => "is not a regular file".into(),
        PathFault::ReadOnly => "is on a read-only filesystem".into(),
        PathFault::Full => "is on a full filesystem".into(),
        PathFault::NotExecutable => "is not executable".into(),
        PathFault::OnNoexecMount => "is on a noexec mount".into(),
        PathFault::MissingInterpreter(other) => format!("needs {other}, which is missing"),
        PathFault::NotAProgram => "is not a program".into(),
        PathFault::CutShort => "is truncated".into(),
        PathFault::OtherArchitecture => "is for another architecture".into(),
        PathFault::NotAKubelet => "is not a kubelet".into(),
        PathFault::DoesNotRun => "fails even with --version".into(),
    };
    format!("{path} {predicate}")
}

/// A sentence without its full stop, so that another remedy can follow.
pub fn remedy(UnusablePath { path, fault, .. }: &UnusablePath) -> String {
    match fault {
        PathFault::Missing => format!("Restore {path}"),
        PathFault::DanglingLink { link, target } => {
            format!("Restore {target}, mount its disk, or correct the link {link}")
        }
        PathFault::NotADirectory => {
            format!("Move the file that is in the way of the directory {path}")
        }
        PathFault::NotAFile => format!("Replace {path} with a regular file"),
        PathFault::ReadOnly => format!("Remount the filesystem of {path} read-write"),
        PathFault::Full => format!("Free space or inodes on the filesystem of {path}"),
        PathFault::NotExecutable => format!("Run `chmod +x {}`", path.shell_word()),
        PathFault::OnNoexecMount => format!("Remount the filesystem of {path} without noexec"),
        PathFault::MissingInterpreter(other) => format!("Install {other}"),
        PathFault::OtherArchitecture => {
            format!("Replace {path} with a build for the architecture that `uname -m` prints")
        }
        PathFault::NotAKubelet => format!("Replace {path} with a kubelet's binary"),
        PathFault::NotAProgram | PathFault::CutShort | PathFault::DoesNotRun => {
            format!("Download or install {path} again, and verify its checksum")
        }
    }
}
