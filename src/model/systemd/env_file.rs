//! The format of EnvironmentFile=, which the guard's own settings file shares.

use super::syntax::{self, Word};

#[derive(Debug, Default, PartialEq)]
pub struct Line {
    pub number: usize,
    pub name: Word,
    /// None on a line that is no assignment, which systemd passes over.
    pub value: Option<Word>,
    pub has_open_quote: bool,
    /// Where a shell would end the value. systemd knows no comment after one.
    pub length_before_comment: usize,
}

/// Before this release, a comment that ends in a backslash takes the next line with it.
const COMMENTS_END_WITH_THEIR_LINE: u32 = 254;
/// Before this release, a backslash protects any byte, in single quotes too.
const QUOTES_ARE_THE_SHELLS: u32 = 241;

/// Reads `text` as that release of systemd does, or else the newest.
pub fn parse(text: &[u8], release: Option<u32>) -> Vec<Line> {
    let is_before = |change| release.is_some_and(|release| release < change);
    let mut continues_comment = false;
    let mut lines = Vec::new();
    let (mut rest, mut number) = (text, 1);
    while !rest.is_empty() {
        let before = rest;
        let end = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let line = &rest[..end];
        let is_comment = continues_comment || matches!(line.trim_ascii(), [] | [b'#' | b';', ..]);
        continues_comment =
            is_comment && is_before(COMMENTS_END_WITH_THEIR_LINE) && syntax::is_continued(line);
        match memchr::memchr(b'=', line).filter(|_| !is_comment) {
            Some(equals) => {
                rest = &rest[equals + 1..];
                let line_of_value = value(&mut rest, is_before(QUOTES_ARE_THE_SHELLS));
                let name = line[..equals].trim_ascii().to_vec();
                lines.push(Line { number, name, ..line_of_value });
            }
            None => {
                rest = rest.get(end + 1..).unwrap_or_default();
                if !is_comment {
                    let name = line.trim_ascii().to_vec();
                    lines.push(Line { number, name, ..Line::default() });
                }
            }
        }
        number += memchr::memchr_iter(b'\n', &before[..before.len() - rest.len()]).count();
    }
    lines
}

/// Takes a value off `text`. Quotes count only at its start or right after other quotes.
fn value(text: &mut &[u8], has_old_quotes: bool) -> Line {
    let mut value = Word::new();
    let (mut quote, mut is_bare) = (None, false);
    // The length without trailing blanks that nothing protects.
    let mut length = 0;
    let (mut comment, mut follows_blank) = (None, false);
    while let Some(&byte) = text.split_off_first() {
        if std::mem::take(&mut follows_blank) && byte == b'#' {
            comment.get_or_insert(length);
        }
        match (quote, byte) {
            (Some(open), _) if open == byte => quote = None,
            (_, b'\\') if has_old_quotes || quote != Some(b'\'') => {
                is_bare |= quote.is_none();
                match text.split_off_first() {
                    None | Some(b'\n') => {}
                    Some(b'\r') if quote.is_none() => {}
                    Some(&next)
                        if quote.is_none() || has_old_quotes || b"\"\\`$".contains(&next) =>
                    {
                        value.push(next)
                    }
                    Some(&next) => value.extend([byte, next]),
                }
            }
            (Some(_), _) => value.push(byte),
            (None, b'\n' | b'\r') => break,
            (None, b'"' | b'\'') if !is_bare => quote = Some(byte),
            (None, b' ' | b'\t') => {
                value.extend(is_bare.then_some(byte));
                follows_blank = true;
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
    Line {
        value: Some(value),
        has_open_quote: quote.is_some(),
        length_before_comment: comment.unwrap_or(length),
        ..Line::default()
    }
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
        let read: Vec<_> = parse(text.as_bytes(), None)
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
    fn old_releases_read_backslashes_differently() {
        let values = |release| {
            let lines = parse(b"# A=1 \\\nB=2\nC='x \\\ny'\nD=\"\\n\"", Some(release));
            lines
                .into_iter()
                .map(|line| String::from_utf8(line.value.unwrap()).unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(values(240), ["x y", "n"]);
        assert_eq!(values(241), ["x \\\ny", "\\n"]);
        assert_eq!(values(253), values(241));
        assert_eq!(values(254), ["2", "x \\\ny", "\\n"]);
    }

    #[test]
    fn an_assignment_reads_back() {
        let value = b" a\"b\\c$d\n'e ";
        assert_eq!(parse(&assignment("PATH", value), None)[0].value.as_deref(), Some(&value[..]));
    }
}
