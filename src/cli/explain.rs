//! `explain`: a check by its id, or the checks that explain an error.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::process::ExitCode;

use anstream::adapter::strip_str;
use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{USAGE_OR_INPUT, print};
use crate::checks::{self, Check};
use crate::model::kubelet::log::{self as kubelet_log, Level};
use crate::model::kubelet::{Complaint, matcher};
use crate::model::path::is_unprintable;
use crate::model::text::decode;
use crate::model::words::shorten;

/// A longer line is searched in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_LOG_BYTES: u64 = 128 << 20;
const SHOWN_BYTES: usize = 600;

/// For each check, by its id, the last line that it explains.
#[derive(Default)]
struct Matches(BTreeMap<&'static str, String>);

pub fn run(words: &[String]) -> ExitCode {
    let text = words.join(" ");
    let matches = match &*text {
        "" | "-" => match read_log(text == "-") {
            Ok(Some(matches)) => matches,
            Ok(None) => {
                return print(|out| {
                    checks::ALL.iter().try_for_each(|check| write_title(out, check))
                });
            }
            Err(error) => return refuse(&format!("standard input: {error}")),
        },
        _ => match (checks::find(text.trim()), Matches::of_one_error(&text)) {
            (Ok(check), _) => {
                return print(|out| {
                    writeln!(out, "{}: {}\n\n{}", check.id, check.title, check.explanation)
                });
            }
            (Err(why), matches) if matches.0.is_empty() && !text.trim().contains(' ') => {
                return refuse(&why.to_string());
            }
            (_, matches) => matches,
        },
    };
    if matches.0.is_empty() {
        log::error!(
            "no check explains this; `kubelet-guard check` on the node quotes a kubelet's fatal line"
        );
        return ExitCode::FAILURE;
    }
    print(|out| matches.write(out))
}

impl Matches {
    /// An error that is given alone is taken for fatal, unless its header says otherwise.
    fn of_one_error(text: &str) -> Self {
        let mut matches = Self::default();
        let is_fatal = || kubelet_log::level_of(text) != Some(Level::Routine);
        matches.add(text, &matcher::complaints_in(text, is_fatal));
        matches
    }

    fn add(&mut self, line: &str, complaints: &[Complaint]) {
        if !complaints.is_empty() {
            self.0.extend(checks::explaining(complaints).map(|check| (check.id, line.into())));
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let found: Vec<_> =
            checks::ALL.iter().filter(|check| self.0.contains_key(check.id)).collect();
        found.iter().try_for_each(|check| write_title(out, check))?;
        for group in found.chunk_by(|one, next| self.0[one.id] == self.0[next.id]) {
            let ids: Vec<_> = group.iter().map(|check| check.id).collect();
            let line = strip_str(self.0[ids[0]].trim()).to_string().replace(is_unprintable, " ");
            writeln!(out, "\nThe line for {}:\n  {}", ids.join(", "), shorten(&line, SHOWN_BYTES))?;
            for check in group.iter().filter(|_| group.len() > 1) {
                if let Some(sign) = check.sign {
                    writeln!(out, "It is {} if {sign}.", check.id)?;
                }
            }
        }
        writeln!(
            out,
            "\n`kubelet-guard check` on the node tells which applies; `kubelet-guard explain CHECK` says more."
        )
    }
}

/// Returns None if nothing was piped in. Without `-`, only a pipe or a file that has text counts.
fn read_log(is_asked_for: bool) -> Result<Option<Matches>> {
    let mut input = io::stdin().lock();
    if !is_asked_for && (input.is_terminal() || !has_input_soon() || input.fill_buf()?.is_empty()) {
        return Ok(None);
    }
    let mut input = BufReader::new(decode(input)).take(MAX_LOG_BYTES + 1);
    let (mut matches, mut bytes, mut is_first) = (Matches::default(), Vec::new(), true);
    // A structured message of several lines stands between `=<` and `>`.
    let mut continues_a_fatal_line = false;
    while input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        if std::mem::take(&mut is_first) && input.fill_buf()?.is_empty() {
            return Ok(Some(Matches::of_one_error(&line)));
        }
        let is_fatal =
            || continues_a_fatal_line || kubelet_log::level_of(&line) == Some(Level::Fatal);
        matches.add(&line, &matcher::complaints_in(&line, is_fatal));
        continues_a_fatal_line = match continues_a_fatal_line {
            true => !line.ends_with('>') && kubelet_log::level_of(&line).is_none(),
            false => line.ends_with("=<") && is_fatal(),
        };
        bytes.clear();
    }
    ensure!(input.limit() > 0, "past the limit of 128 MiB; give the end of the log, as with tail");
    Ok(Some(matches))
}

/// A script or ssh may leave standard input open, and never write to it.
fn has_input_soon() -> bool {
    let wait = Timespec { tv_sec: 2, tv_nsec: 0 };
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&wait)).is_ok_and(|ready| ready > 0)
}

fn write_title(out: &mut dyn Write, check: &Check) -> io::Result<()> {
    writeln!(out, "{:20}{}", check.id, check.title)
}

fn refuse(why: &str) -> ExitCode {
    log::error!("{why}");
    ExitCode::from(USAGE_OR_INPUT)
}
