//! Counts and lists in sentences.

use std::fmt::Display;

/// "1 mount", "2 mounts".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b and c"; a long list ends in "and 7 more".
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let mut names: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        more => names.push(format!("{more} more")),
    }
    match names.pop() {
        Some(last) if !names.is_empty() => format!("{} and {last}", names.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// Takes the lines that a finding has room for: the first few, and fewer if they are long.
pub fn first_few(lines: &mut impl Iterator<Item = String>) -> Vec<String> {
    const MOST_LINES: usize = 8;
    const ENOUGH_BYTES: usize = 640;
    let mut shown = Vec::<String>::new();
    while shown.len() < MOST_LINES && shown.iter().map(String::len).sum::<usize>() < ENOUGH_BYTES {
        let Some(line) = lines.next() else { break };
        shown.push(line);
    }
    shown
}

/// `text`, or its start and "..." within `max_bytes`.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let end = (0..=max_bytes - "...".len()).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    format!("{}...", &text[..end])
}
