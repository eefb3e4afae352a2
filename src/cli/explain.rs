//! `explain`: a check by its id, or the checks that explain an error.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{USAGE_OR_INPUT, print};
use crate::checks::symptoms::{self, Symptoms};
use crate::checks::{self, Check};
use crate::model::text::decode;

/// A longer line is searched in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_LOG_BYTES: u64 = 128 << 20;

pub fn run(words: &[String]) -> ExitCode {
    let text = words.join(" ");
    let found = match &*text {
        "" | "-" => match read_log(text == "-") {
            Ok(Some(found)) => found,
            Ok(None) => {
                return print(|out| {
                    checks::ALL.iter().try_for_each(|check| write_title(out, check))
                });
            }
            Err(error) => return refuse(&format!("standard input: {error}")),
        },
        _ => match (checks::find(text.trim()), Symptoms::new().checks_or_settings_for(&text)) {
            (Ok(check), _) => {
                return print(|out| {
                    writeln!(out, "{}: {}\n\n{}", check.id, check.title, check.explanation)
                });
            }
            (Err(why), found) if found.is_empty() && !text.trim().contains(' ') => {
                return refuse(&why.to_string());
            }
            (_, found) => found,
        },
    };
    if found.is_empty() {
        log::error!(
            "no check explains this; `kubelet-guard check` on the node quotes a kubelet's fatal line"
        );
        return ExitCode::FAILURE;
    }
    print(|out| {
        found.iter().try_for_each(|check| write_title(out, check))?;
        let distinctions: Vec<_> = found
            .iter()
            .filter_map(|check| Some((check.id, symptoms::distinction(check)?)))
            .collect();
        if distinctions.len() > 1 {
            writeln!(out)?;
            distinctions
                .iter()
                .try_for_each(|(id, sign)| writeln!(out, "It is {id} if {sign}."))?;
        }
        writeln!(
            out,
            "\n`kubelet-guard check` on the node tells which applies; `kubelet-guard explain CHECK` says more."
        )
    })
}

/// Returns None if nothing was piped in. Without `-`, only a pipe or a file that has text counts.
fn read_log(is_asked_for: bool) -> Result<Option<Vec<&'static Check>>> {
    let mut input = io::stdin().lock();
    if !is_asked_for && (input.is_terminal() || !has_input_soon() || input.fill_buf()?.is_empty()) {
        return Ok(None);
    }
    let (symptoms, mut found, mut line) = (Symptoms::new(), BTreeSet::new(), Vec::new());
    let mut input = BufReader::new(decode(input)).take(MAX_LOG_BYTES + 1);
    while input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        found.extend(
            symptoms
                .checks_or_settings_for(&String::from_utf8_lossy(&line))
                .iter()
                .map(|check| check.id),
        );
        line.clear();
    }
    ensure!(input.limit() > 0, "past the limit of 128 MiB; give the end of the log, as with tail");
    Ok(Some(checks::ALL.iter().filter(|check| found.contains(check.id)).collect()))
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
