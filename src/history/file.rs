//! The history on disk: a header, and a line of JSON for each entry. A torn write spoils one line.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Entry, History, Totals};
use crate::os::deadline::Deadline;
use crate::os::{files, lock, state};

const DIRECTORY: &str = "/var/lib/kubelet-guard";
pub const PATH: &str = "/var/lib/kubelet-guard/history.jsonl";
const VERSION: u32 = 1;
/// Beyond this the file is written anew, at half the size.
const MAX_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Header {
    kubelet_guard_history: u32,
    /// Parsed once the version is known.
    #[serde(default)]
    dropped: serde_json::Value,
}

#[derive(Default)]
pub struct Contents {
    pub history: History,
    /// The numbers of the lines that were passed over.
    pub damaged: Vec<usize>,
    /// The length of the file. None if the file must be rewritten before lines are added.
    sound_bytes: Option<usize>,
}

pub fn read() -> Result<Contents> {
    let text = files::if_exists(
        state::confirm_is_roots(Path::new(PATH)).and_then(|()| files::read_text(PATH)),
    )
    .context(PATH)?;
    parse(&text.unwrap_or_default()).context(PATH)
}

/// Returns the totals with `entries` counted.
pub fn append(entries: Vec<Entry>, deadline: Deadline) -> Result<Totals> {
    state::own_directory(Path::new(DIRECTORY)).context(DIRECTORY)?;
    let lock = lock::open(&Path::new(DIRECTORY).join("lock")).context(DIRECTORY)?;
    lock::acquire(&lock, deadline).context(DIRECTORY)?;
    let Contents { mut history, sound_bytes, .. } = read()?;
    let added: String = entries.iter().map(line).collect();
    history.entries.extend(entries);
    let written = match sound_bytes.filter(|bytes| bytes + added.len() <= MAX_BYTES) {
        Some(_) => File::options()
            .append(true)
            .open(PATH)
            .and_then(|mut file| file.write_all(added.as_bytes())),
        None => replace(&compact(&mut history)),
    };
    written.context(PATH).map(|()| history.totals())
}

fn parse(text: &[u8]) -> Result<Contents> {
    let (mut contents, mut has_header) = (Contents::default(), false);
    let lines = text.split(|&byte| byte == b'\n');
    for (line, number) in lines.zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()) {
        if !has_header && let Ok(header) = serde_json::from_slice::<Header>(line) {
            let version = header.kubelet_guard_history;
            ensure!(
                version <= VERSION,
                "line {number}: format {version} is too new for this release"
            );
            contents.history.dropped = serde_json::from_value(header.dropped).unwrap_or_default();
            has_header = true;
        } else if let Ok(entry) = serde_json::from_slice(line) {
            contents.history.entries.push(entry);
        } else {
            contents.damaged.push(number);
        }
    }
    let is_sound = has_header && contents.damaged.is_empty() && text.ends_with(b"\n");
    Ok(Contents { sound_bytes: is_sound.then_some(text.len()), ..contents })
}

/// The text of a new file.
fn compact(history: &mut History) -> String {
    history.fold_repeats();
    let mut bytes = 0;
    let too_old = history.entries.iter().rposition(|entry| {
        bytes += line(entry).len();
        bytes > MAX_BYTES / 2
    });
    history.drop_before(too_old.map_or(0, |at| at + 1));
    let dropped = serde_json::to_value(&history.dropped).unwrap_or_default();
    let header = line(&Header { kubelet_guard_history: VERSION, dropped });
    [header].into_iter().chain(history.entries.iter().map(line)).collect()
}

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default() + "\n"
}

/// Without the sync, a crash could leave an empty file in place of the old one.
fn replace(text: &str) -> io::Result<()> {
    state::replace(Path::new(PATH), |draft| {
        let mut file = state::create_file(draft, 0o644)?;
        file.write_all(text.as_bytes())?;
        file.sync_data()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Caller;
    use crate::history::Outcome;
    use crate::plan::Finding;

    const FORMAT_1: &str = r#"{"kubelet_guard_history":1,"dropped":{"mount-stack":{"repaired":5}}}
{"first_time":10,"time":20,"count":2,"outcome":"repaired","by":"watch","check":"mount-stack","subject":7,"summary":"a","reason":null,"pods":["red/b"]}
{"first_time":30,"time":30,"count":1,"outcome":"held-back","by":"hook","check":"nested-kubepods","subject":8,"summary":"c","reason":null,"pods":[]}
"#;

    fn entry(outcome: Outcome, subject: usize) -> Entry {
        Entry::new(
            outcome,
            Caller::Watch,
            &Finding {
                check: "c",
                ..Finding::warning(crate::plan::Cause::new("a"), subject.to_string())
                    .about(subject.to_string())
            },
        )
    }

    #[test]
    fn format_1_opens_however_an_editor_saved_it() {
        for text in [FORMAT_1.to_owned(), FORMAT_1.replace('\n', "\r\n\n")] {
            let Contents { history, damaged, .. } = parse(text.as_bytes()).unwrap();
            assert_eq!((history.entries.len(), damaged.len()), (2, 0));
            assert_eq!(history.totals()["mount-stack"][&Outcome::Repaired], 7);
        }
    }

    #[test]
    fn a_file_that_is_cut_anywhere_keeps_its_whole_lines() {
        for end in 0..FORMAT_1.len() - 1 {
            for padding in ["", "\0\0\0"] {
                let text = format!("{}{padding}", &FORMAT_1[..end]);
                let contents = parse(text.as_bytes()).unwrap();
                assert!(contents.history.entries.len() + 1 >= text.matches('\n').count(), "{text}");
                assert_eq!(contents.sound_bytes.is_some(), text.ends_with('\n'), "{text}");
            }
        }
    }

    #[test]
    fn compacting_keeps_the_totals_the_newest_entries_and_the_last_restart() {
        let mut entries = vec![entry(Outcome::RestartedKubelet, 0)];
        entries.extend((0..2000).map(|time| entry(Outcome::Refused, time)));
        entries.extend((0..2000).map(|_| entry(Outcome::Repaired, 0)));
        let mut history = History { entries, ..History::default() };
        let totals = history.totals();
        let text = compact(&mut history);
        let history = parse(text.as_bytes()).unwrap().history;
        assert!(text.len() < MAX_BYTES);
        assert_eq!(history.totals(), totals);
        assert_eq!(history.last_restart(), Some(0));
        let [.., refused, repaired] = &history.entries[..] else { panic!() };
        assert_eq!((&*refused.summary, repaired.count), ("1999", 2000));
    }
}
