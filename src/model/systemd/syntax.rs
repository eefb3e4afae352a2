//! Quoting, specifiers and variables in unit files, as systemd.syntax(7) and systemd.service(5) give them.

use std::collections::BTreeMap;

pub type Word = Vec<u8>;
pub type Environment = BTreeMap<Word, Word>;

#[derive(Clone, Copy, PartialEq)]
enum Backslash {
    /// `\n`, `\x41` and so on, as in a unit file.
    CEscape,
    /// Takes the next byte as it is, as in the value of a `$VARIABLE`.
    Quotes,
}

/// Whether `line` ends in a backslash that no other protects.
pub fn is_continued(line: &[u8]) -> bool {
    line.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Splits the value of ExecStart= or Environment=.
pub fn split(text: &[u8]) -> Vec<Word> {
    split_with(text, Backslash::CEscape)
}

fn split_with(mut text: &[u8], backslash: Backslash) -> Vec<Word> {
    let mut words = Vec::new();
    let mut word: Option<Word> = None;
    let mut quote = None;
    while let [byte, rest @ ..] = text {
        text = rest;
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match *byte {
            b'\\' if backslash == Backslash::CEscape => text = unescape(text, word),
            b'\\' => word.extend(text.split_off_first()),
            b'"' | b'\'' if quote.is_none() => quote = Some(*byte),
            byte if quote == Some(byte) => quote = None,
            byte => word.push(byte),
        }
    }
    words.extend(word);
    words
}

/// Decodes the escape that starts `text`, and returns what follows. An unknown one stays.
fn unescape<'a>(text: &'a [u8], word: &mut Word) -> &'a [u8] {
    let number = |digits: std::ops::Range<usize>, radix| {
        let value = u8::from_str_radix(str::from_utf8(text.get(digits.clone())?).ok()?, radix);
        Some((value.ok()?, digits.end))
    };
    let decoded = match text.first() {
        Some(b'x') => number(1..3, 16),
        Some(b'0'..=b'3') => number(0..3, 8),
        Some(letter) => (b"abfnrtvs\\\"';".iter().position(|known| known == letter))
            .map(|at| (b"\x07\x08\x0c\n\r\t\x0b \\\"';"[at], 1)),
        None => None,
    };
    let (byte, length) = decoded.unwrap_or((b'\\', 0));
    word.push(byte);
    &text[length..]
}

/// Specifiers that depend on the machine, such as %H, stay as they are.
pub fn resolve_specifiers(mut value: &[u8], unit: &str) -> Word {
    let stem = unit.rsplit_once('.').map_or(unit, |(stem, _)| stem);
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let credentials = super::unit::credentials_directory(unit);
    let meaning = |letter| match letter {
        b'%' => Some("%"),
        b'n' => Some(unit),
        b'N' => Some(stem),
        b'p' => Some(prefix),
        b'i' => Some(instance),
        b't' => Some("/run"),
        b'E' => Some("/etc"),
        b'S' => Some("/var/lib"),
        b'C' => Some("/var/cache"),
        b'L' => Some("/var/log"),
        b'd' => Some(&*credentials),
        _ => None,
    };
    let mut resolved = Word::new();
    while let Some(&byte) = value.split_off_first() {
        match value.first().filter(|_| byte == b'%').and_then(|&letter| meaning(letter)) {
            Some(text) => {
                resolved.extend(text.bytes());
                value = &value[1..];
            }
            None => resolved.push(byte),
        }
    }
    resolved
}

/// The variables that `NAME=VALUE` words set.
pub fn variables(assignments: Vec<Word>) -> Environment {
    let variable = |word: &Word| {
        let equals = memchr::memchr(b'=', word)?;
        Some((word[..equals].into(), word[equals + 1..].into()))
    };
    assignments.iter().filter_map(variable).collect()
}

/// A word that is just `$NAME` becomes any number of words; `${NAME}` never splits.
pub fn expand(words: &[Word], environment: &Environment) -> Vec<Word> {
    let value = |name: &[u8]| environment.get(name).map_or(&[][..], Vec::as_slice);
    let mut expanded = Vec::new();
    for word in words {
        if let [b'$', name @ ..] = &word[..]
            && !matches!(name, [b'{' | b'$', ..])
        {
            expanded.extend(split_with(value(name), Backslash::Quotes));
            continue;
        }
        let (mut result, mut rest) = (Word::new(), &word[..]);
        while let [byte, tail @ ..] = rest {
            rest = match (byte, tail, memchr::memchr(b'}', tail)) {
                // There is no `${NAME:-DEFAULT}` in a command line.
                (b'$', [b'{', ..], Some(end)) if !tail[..end].contains(&b':') => {
                    result.extend(value(&tail[1..end]));
                    &tail[end + 1..]
                }
                (b'$', [b'$', tail @ ..], _) | (_, tail, _) => {
                    result.push(*byte);
                    tail
                }
            };
        }
        expanded.push(result);
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(words: Vec<Word>) -> Vec<String> {
        words.into_iter().map(|word| String::from_utf8(word).unwrap()).collect()
    }

    #[test]
    fn quotes_group_and_escapes_decode() {
        let words = split(br#"a "b c" --d='e "f"' '' g\x41\101\s\"  h\q"#);
        assert_eq!(text(words), ["a", "b c", "--d=e \"f\"", "", "gAA \"", r"h\q"]);
    }

    #[test]
    fn only_a_bare_variable_splits() {
        let environment = Environment::from([(b"V".to_vec(), br"a 'b c' d\ e".to_vec())]);
        let words = expand(&split(b"$V ${V} x$V $$V $UNSET y${UNSET}z ${"), &environment);
        assert_eq!(text(words), ["a", "b c", "d e", r"a 'b c' d\ e", "x$V", "$V", "yz", "${"]);
        assert_eq!(text(expand(&split(b"${V:-x}"), &environment)), ["${V:-x}"]);
    }
}
