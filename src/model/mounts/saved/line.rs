//! What one line of a paste is.

use std::borrow::Cow;

use anstream::adapter::strip_bytes;

use super::flat::FlatMount;

pub enum Line<'a> {
    Mountinfo {
        fields: Vec<u8>,
        has_prefix: bool,
    },
    Flat {
        mount: FlatMount<'a>,
        has_prefix: bool,
    },
    /// The line has only a part of a mount.
    Damaged,
    /// The line stands for others that were left out.
    Omission,
    Text,
    /// The line has neither a letter nor a digit.
    Blank,
}

impl<'a> Line<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let words: Vec<_> =
            text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
        let has = |mark: &str| memchr::memmem::find(text, mark.as_bytes()).is_some();
        if let Some(start) = words.windows(5).position(starts_mountinfo) {
            // grep and Markdown put their marks right before the id.
            let id = words[start].rsplit(|byte| !byte.is_ascii_digit()).next().unwrap_or_default();
            let fields = [&[id], &words[start + 1..]].concat().join(&b' ');
            Self::Mountinfo { fields, has_prefix: start > 0 }
        } else if let Some((start, mount)) = FlatMount::find(&words) {
            Self::Flat { mount, has_prefix: start > 0 }
        } else if looks_like_a_mount(text) {
            Self::Damaged
        } else if ["...", ". . .", "…", "⋮", "<snip", "[snip"].into_iter().any(has) {
            Self::Omission
        } else if text.iter().any(u8::is_ascii_alphanumeric) {
            Self::Text
        } else {
            Self::Blank
        }
    }
}

/// The line without its colours, and without the Markdown or the dots at its end.
pub fn without_markup(line: &[u8]) -> Cow<'_, [u8]> {
    // A path may hold escape sequences too, but is unlikely to end a colour.
    let ends_a_colour = |at: usize| {
        ["[m", "[0m", "[00m", "[39m"]
            .iter()
            .any(|reset| line[at + 1..].starts_with(reset.as_bytes()))
    };
    match memchr::memchr_iter(0x1b, line).any(ends_a_colour) {
        true => trimmed(&strip_bytes(line).into_vec()).to_vec().into(),
        false => trimmed(line).into(),
    }
}

fn trimmed(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii();
    let marks = line.iter().rev().take_while(|byte| b"*`_\"|. ".contains(byte)).count();
    let is_omission = line.ends_with(b"...") && !looks_like_a_mount(line) || line == b". . .";
    if is_omission { line } else { &line[..line.len() - marks] }
}

/// What stands before the colon in `/proc/1/mountinfo:25 30 0:23 ...`.
pub fn file_named_by_grep(line: &[u8]) -> Option<&[u8]> {
    let file = &line[..memchr::memchr2(b':', b' ', line)?];
    (file.ends_with(b"/mountinfo") || file.ends_with(b"/mounts")).then_some(file)
}

/// Whether the line has any part that only the line of a mount has.
pub fn looks_like_a_mount(line: &[u8]) -> bool {
    let text = String::from_utf8_lossy(line);
    let words: Vec<_> = text.split_whitespace().map(str::as_bytes).collect();
    let is_part = |start| match words[start..] {
        [id, parent, ..] if start == 0 && is_number(id) && is_number(parent) => true,
        [device, [b'/', ..], [b'/', ..], ..] if is_device(device) => true,
        [_, [b'/', ..], _, options, ..] | [[b'/', ..], options, ..] if is_options(options) => true,
        [b"-", _, _, options, ..] if is_options(options) => true,
        [b"on", [b'/', ..], b"type", ..] | [b"-", b"cgroup" | b"cgroup2", ..] => true,
        [_, options, b"0", b"0"] | [b"type", _, [b'(', options @ ..], ..] => is_options(options),
        [b"cgroup" | b"cgroup2", [b'/', ..], b"cgroup" | b"cgroup2", ..] => true,
        [_, options] if is_options(options) && options.len() > 2 => true,
        _ => false,
    };
    (0..words.len()).any(is_part)
}

fn starts_mountinfo(words: &[&[u8]]) -> bool {
    matches!(words, [[.., b'0'..=b'9'], parent, device, _, [b'/', ..]] if is_number(parent) && is_device(device))
}

pub fn is_number(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

fn is_device(word: &[u8]) -> bool {
    let mut halves = word.split(|&byte| byte == b':');
    halves.clone().count() == 2 && halves.all(is_number)
}

/// The kernel starts every list of options so.
pub fn is_options(word: &[u8]) -> bool {
    matches!(word, [b'r', b'w' | b'o'] | [b'r', b'w' | b'o', b',' | b')', ..])
}

pub fn ends_in_options(line: &[u8]) -> bool {
    line.rsplit(u8::is_ascii_whitespace).next().is_some_and(is_options)
}
