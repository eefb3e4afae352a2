//! Short texts for Events and the node's condition, which `kubectl` shows on one line.

use crate::checks::guard;
use crate::model::path::is_unprintable;
use crate::model::words::shorten;

pub const MAX_BYTES: usize = 200;
/// The path of a pod's token just fits.
const LONGEST_WORD: usize = 48;

/// `mount-stack` becomes `MountStack`.
pub fn reason_of(check: &str) -> String {
    if check == guard::CHECK.id {
        return "GuardInTrouble".into();
    }
    check.split('-').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// Fits `text` into `max_bytes`. Long paths lose their middle before the text loses its end.
pub fn fit(text: &str, max_bytes: usize) -> String {
    let text = text.replace(is_unprintable, "\u{fffd}");
    if text.len() <= max_bytes {
        return text;
    }
    shorten(&text.split(' ').map(without_middle).collect::<Vec<_>>().join(" "), max_bytes)
}

fn without_middle(word: &str) -> String {
    let characters: Vec<_> = word.chars().collect();
    if characters.len() <= LONGEST_WORD {
        return word.into();
    }
    let (start, end) =
        (&characters[..LONGEST_WORD / 3], &characters[characters.len() - LONGEST_WORD / 2..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}
