//! Finding the known phrases in a line.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use anstream::adapter::strip_str;

use super::complaint::Complaint;
use super::phrases::{PHRASES, UNITS, Weight};

static MATCHER: LazyLock<Matcher> = LazyLock::new(Matcher::new);

struct Matcher {
    /// Finds the longest part of every phrase in one pass. Pattern `n` is of `phrases[n]`.
    search: AhoCorasick,
    phrases: Vec<Phrase>,
}

struct Phrase {
    row: usize,
    parts: Vec<String>,
}

impl Matcher {
    fn new() -> Self {
        let mut phrases = Vec::new();
        for (row, (.., texts)) in PHRASES.iter().enumerate() {
            for text in *texts {
                let units = if text.contains("UNIT") { UNITS } else { &[""] };
                let parts = |unit| text.replace("UNIT", unit).split(" ... ").map(plain).collect();
                phrases.extend(units.iter().map(|unit| Phrase { row, parts: parts(unit) }));
            }
        }
        let longest =
            phrases.iter().flat_map(|phrase| phrase.parts.iter().max_by_key(|part| part.len()));
        Self { search: AhoCorasick::new(longest).expect("the table is small"), phrases }
    }
}

/// The rows of the table that have a phrase in `line`, in the table's order.
pub fn rows_in(line: &str) -> Vec<(Complaint, Weight)> {
    let text = plain(line);
    let hits = MATCHER.search.find_overlapping_iter(&text);
    let mut candidates: Vec<_> = hits.map(|hit| hit.pattern().as_usize()).collect();
    candidates.sort_unstable();
    candidates.dedup();
    let appears = |phrase: &&Phrase| {
        phrase.parts.iter().try_fold(&*text, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    };
    let phrases = candidates.into_iter().map(|number| &MATCHER.phrases[number]).filter(appears);
    let mut rows: Vec<_> =
        phrases.map(|phrase| (PHRASES[phrase.row].0, PHRASES[phrase.row].1)).collect();
    rows.retain(|row| row.0 != Complaint::FullMountTable || !is_out_of_other_space(line));
    rows.dedup();
    rows
}

/// What `line` complains of. `is_fatal` is called only if its answer matters.
pub fn complaints_in(line: &str, is_fatal: impl FnOnce() -> bool) -> Vec<Complaint> {
    let rows = rows_in(line);
    let of = |weight| rows.iter().filter(move |row| row.1 == weight).map(|row| row.0);
    match of(Weight::Precise).next() {
        Some(Complaint::Harmless) => Vec::new(),
        Some(_) => of(Weight::Precise).collect(),
        None => {
            let vague = of(Weight::IfFatal).next().filter(|_| is_fatal());
            let vague = vague.filter(|complaint| *complaint != Complaint::SystemError);
            vague.or(of(Weight::LastResort).next()).into_iter().collect()
        }
    }
}

/// A full disk, inotify, keyrings and namespaces fail with the words of a full mount table. Go names
/// the call that failed just before them.
fn is_out_of_other_space(error: &str) -> bool {
    const OTHER_CALLS: &[&str] = &[
        "write",
        "mkdir",
        "mkdirat",
        "open",
        "openat",
        "symlink",
        "link",
        "rename",
        "close",
        "sync",
        "fork/exec",
        "unshare",
        "inotify_add_watch",
        "keyring",
        "key",
    ];
    let error = error.to_lowercase();
    let before = error.split(": no space left").next().unwrap_or_default();
    let clause = before.rsplit(": ").next().unwrap_or_default();
    clause.split([' ', '"', '=']).any(|word| OTHER_CALLS.contains(&word))
}

/// Logs and editors each colour, quote, escape and wrap in their own way.
fn plain(text: &str) -> String {
    let counts = |character: &char| character.is_ascii_alphanumeric() || *character == ':';
    let mut plain = String::with_capacity(text.len());
    plain.extend(strip_str(text).flat_map(str::chars).filter(counts));
    plain.make_ascii_lowercase();
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vague_phrase_counts_only_in_a_fatal_line_that_says_nothing_more_precise() {
        let vague = "invalid configuration: maxPods must not be negative";
        assert_eq!(complaints_in(vague, || true), [Complaint::Configuration]);
        assert_eq!(complaints_in(vague, || false), []);
        let precise = "invalid configuration: cgroup-root [\"a\"] doesn't exist";
        assert_eq!(complaints_in(precise, || true), [Complaint::InvalidCgroupRoot]);
        assert_eq!(complaints_in("invalid kubeconfig: permission denied", || true), []);
    }

    #[test]
    fn every_phrase_is_found() {
        for (complaint, weight, texts) in PHRASES {
            for text in *texts {
                let line = text.replace("UNIT", UNITS[1]).replace("...", "and so on");
                assert!(rows_in(&line).contains(&(*complaint, *weight)), "{line}");
            }
        }
    }
}
