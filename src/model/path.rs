//! Paths as the kernel has them: bytes that need not be text.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A path that is cheap to clone and compare. It displays with everything escaped that a
/// terminal or a log could act on, and that form reads back without loss.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BytePath(Arc<[u8]>);

impl BytePath {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    pub fn root() -> Self {
        Self::new("/")
    }

    pub fn from_path(path: impl AsRef<Path>) -> Self {
        Self::new(path.as_ref().as_os_str().as_bytes())
    }

    /// The absolute path that `bytes` spells, without `.`, `..` or repeated slashes.
    pub fn cleaned(bytes: impl AsRef<[u8]>) -> Self {
        let mut kept = Vec::new();
        for component in components(bytes.as_ref()) {
            match component {
                b"." => {}
                b".." => drop(kept.pop()),
                name => kept.push(name),
            }
        }
        Self::root().join(kept.join(&b'/'))
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self))
    }

    /// Appends `tail`, whether or not it starts with a slash.
    pub fn join(&self, tail: impl AsRef<[u8]>) -> Self {
        let tail = tail.as_ref();
        let tail = tail.strip_prefix(b"/").unwrap_or(tail);
        if tail.is_empty() {
            return self.clone();
        }
        let head = self.strip_suffix(b"/").unwrap_or(self);
        Self::new([head, b"/", tail].concat())
    }

    /// What follows `ancestor`: empty for the path itself, else starting with a slash.
    pub fn below(&self, ancestor: &[u8]) -> Option<&[u8]> {
        let (head, rest) = self.split_at_checked(ancestor.len())?;
        let rest = match (head, rest) {
            ([stem @ .., b'/'], [_, ..]) => &self[stem.len()..],
            (_, [] | [b'/', ..]) => rest,
            _ => return None,
        };
        (head == ancestor).then_some(rest)
    }

    pub fn is_within(&self, ancestor: &[u8]) -> bool {
        self.below(ancestor).is_some()
    }

    pub fn directory_and_name(&self) -> (&[u8], &[u8]) {
        match memchr::memrchr(b'/', self) {
            Some(slash) => (&self[..slash.max(1)], &self[slash + 1..]),
            None => (b"", self),
        }
    }

    pub fn directory(&self) -> &[u8] {
        self.directory_and_name().0
    }

    pub fn name(&self) -> &[u8] {
        self.directory_and_name().1
    }

    /// `/`, `/a` and `/a/b` for `/a/b`.
    pub fn descent(&self) -> impl Iterator<Item = &[u8]> {
        let inner = memchr::memchr_iter(b'/', self).map(|slash| &self[..slash.max(1)]);
        inner.chain((self.len() > 1).then_some(&**self))
    }

    /// One shell word, for a command that an operator may paste.
    pub fn shell_word(&self) -> String {
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-,:@+=~".contains(byte);
        if self.iter().all(plain) && !self.starts_with(b"~") {
            return self.to_string();
        }
        let escape = |character: char| match character {
            ' ' => " ".into(),
            // A backtick would end the command in the sentence that quotes it, and a no-break
            // space may be copied as a plain one.
            _ if "'`".contains(character) || character.is_whitespace() => {
                character.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect()
            }
            _ => character.to_string(),
        };
        format!("$'{}'", self.to_string().chars().map(escape).collect::<String>())
    }

    fn from_displayed(text: &str) -> Option<Self> {
        let mut pieces = text.split('\\');
        let mut bytes = pieces.next()?.as_bytes().to_vec();
        for piece in pieces {
            let (digits, rest) = piece.strip_prefix('x')?.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(digits, 16).ok()?);
            bytes.extend(rest.as_bytes());
        }
        Some(Self::new(bytes))
    }
}

pub fn components(mut path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        path = &path[path.iter().position(|&byte| byte != b'/')?..];
        path.split_off(..memchr::memchr(b'/', path).unwrap_or(path.len()))
    })
}

pub fn contains(haystack: &[u8], needle: &str) -> bool {
    memchr::memmem::find(haystack, needle.as_bytes()).is_some()
}

/// Characters that move the cursor, end a line or reorder the text around them.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl fmt::Display for BytePath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |out: &mut fmt::Formatter<'_>, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))
        };
        for chunk in self.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character == '\\' || is_unprintable(character) {
                    escape(out, character.encode_utf8(&mut [0; 4]).as_bytes())?;
                } else {
                    out.write_char(character)?;
                }
            }
            escape(out, chunk.invalid())?;
        }
        Ok(())
    }
}

impl fmt::Debug for BytePath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\"{self}\"")
    }
}

impl Deref for BytePath {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for BytePath {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Serialize for BytePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for BytePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_displayed(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom(r"a backslash in a path must start \xNN"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ancestors_end_at_a_component() {
        let path = BytePath::new("/run/foo");
        assert_eq!(path.below(b"/run"), Some(&b"/foo"[..]));
        assert_eq!(path.below(b"/"), Some(&b"/run/foo"[..]));
        assert_eq!(path.below(b"/run/foo"), Some(&b""[..]));
        assert_eq!(path.below(b"/run/"), Some(&b"/foo"[..]));
        for other in ["/run/fo", "/run/foo/", "/nur", "/nur/"] {
            assert_eq!(path.below(other.as_bytes()), None, "{other}");
        }
        assert_eq!(BytePath::root().below(b"/"), Some(&b""[..]));
        assert_eq!(path.descent().collect::<Vec<_>>(), [&b"/"[..], b"/run", b"/run/foo"]);
        assert_eq!(BytePath::root().descent().count(), 1);
    }

    #[test]
    fn cleaning_cannot_leave_the_root() {
        assert_eq!(BytePath::cleaned("a//./b/../c/"), BytePath::new("/a/c"));
        assert_eq!(BytePath::cleaned("/../.."), BytePath::root());
    }

    #[test]
    fn every_byte_survives_display() {
        let path = BytePath::new((0..=255).chain("é\u{202e}".bytes()).collect::<Vec<u8>>());
        let shown = path.to_string();
        assert!(!shown.contains(is_unprintable));
        assert_eq!(BytePath::from_displayed(&shown), Some(path));
    }

    #[test]
    fn a_shell_word_cannot_end_its_quotes() {
        assert_eq!(BytePath::new("/a/b").shell_word(), "/a/b");
        assert_eq!(BytePath::new("/a'; $(x)\n").shell_word(), r"$'/a\x27; $(x)\x0a'");
    }
}
