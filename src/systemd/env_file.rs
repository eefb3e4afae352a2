//! The format of EnvironmentFile=, which the guard's own settings file shares.

use super::words::Word;

#[derive(Debug, PartialEq)]
pub struct Line {
    pub number: usize,
    pub name: Word,
    /// Absent on a line that is no assignment, which systemd passes over.
    pub value: Option<Word>,
    pub has_open_quote: bool,
}

pub fn parse(text: &[u8]) -> Vec<Line> {
    let mut lines = Vec::new();
    let (mut rest, mut number) = (text, 1);
    while !rest.is_empty() {
        let before = rest;
        let end = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let line = &rest[..end];
        let is_comment = matches!(line.trim_ascii(), [] | [b'#' | b';', ..]);
        match memchr::memchr(b'=', line).filter(|_| !is_comment) {
            Some(equals) => {
                rest = &rest[equals + 1..];
                let (value, has_open_quote) = value(&mut rest);
                let name = line[..equals].trim_ascii().to_vec();
                lines.push(Line { number, name, value: Some(value), has_open_quote });
            }
            None => {
                rest = rest.get(end + 1..).unwrap_or_default();
                if !is_comment {
                    let name = line.trim_ascii().to_vec();
                    lines.push(Line { number, name, value: None, has_open_quote: false });
                }
            }
        }
        number += memchr::memchr_iter(b'\n', &before[..before.len() - rest.len()]).count();
    }
    lines
}

/// Takes a value off `text`. Quotes count only at its start or right after other quotes.
fn value(text: &mut &[u8]) -> (Word, bool) {
    let mut value = Word::new();
    let (mut quote, mut is_bare) = (None, false);
    // The length without trailing blanks that nothing protects.
    let mut length = 0;
    while let Some(&byte) = text.split_off_first() {
        match (quote, byte) {
            (Some(open), _) if open == byte => quote = None,
            (Some(b'"') | None, b'\\') => {
                is_bare |= quote.is_none();
                match text.split_off_first() {
                    None | Some(b'\n') => {}
                    Some(b'\r') if quote.is_none() => {}
                    Some(&next) if quote.is_none() || b"\"\\`$".contains(&next) => value.push(next),
                    Some(&next) => value.extend([byte, next]),
                }
            }
            (Some(_), _) => value.push(byte),
            (None, b'\n' | b'\r') => break,
            (None, b'"' | b'\'') if !is_bare => quote = Some(byte),
            (None, b' ' | b'\t') => {
                value.extend(is_bare.then_some(byte));
                continue;
            }
            (None, _) => {
                is_bare = true;
                value.push(byte);
            }
        }
        length = value.len();
    }
    value.truncate(length);
    (value, quote.is_some())
}

/// A line that reads back as `value`.
pub fn assignment(name: &str, value: &[u8]) -> Vec<u8> {
    let mut line = format!("{name}=\"").into_bytes();
    for &byte in value {
        line.extend(b"\"\\`$".contains(&byte).then_some(b'\\'));
        line.push(byte);
    }
    line.extend(b"\"\n");
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_systemd_reads_them() {
        let text =
            "# a=1\r\n;b=2\n A = x \"y\"  \r\nB=\"1\n2\\\" \\n\" 'q\\'\nC=a\\\nb # c\nstray\nD='";
        let read: Vec<_> = parse(text.as_bytes())
            .into_iter()
            .map(|line| {
                let value = line.value.map(|value| String::from_utf8(value).unwrap());
                (line.number, String::from_utf8(line.name).unwrap(), value, line.has_open_quote)
            })
            .collect();
        let expected = [
            (3, "A", Some("x \"y\""), false),
            (4, "B", Some("1\n2\" \\nq\\"), false),
            (6, "C", Some("ab # c"), false),
            (8, "stray", None, false),
            (9, "D", Some(""), true),
        ];
        assert_eq!(
            read,
            expected.map(|(at, name, value, open)| (at, name.into(), value.map(Into::into), open))
        );
    }

    #[test]
    fn an_assignment_reads_back() {
        let value = b" a\"b\\c$d\n'e ";
        assert_eq!(parse(&assignment("PATH", value))[0].value.as_deref(), Some(&value[..]));
    }
}
