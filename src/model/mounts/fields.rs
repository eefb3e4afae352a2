//! Splitting a line of mountinfo at its spaces.

/// What is left of a line.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// The next field, or nothing at the end of the line.
    pub fn next(&mut self) -> &'a [u8] {
        self.take(|rest| rest.iter().position(|&byte| byte == b' '))
    }

    /// The same, where the field is long enough to repay a call.
    pub fn next_long(&mut self) -> &'a [u8] {
        self.take(|rest| memchr::memchr(b' ', rest))
    }

    /// The same, and whether it has a backslash.
    pub fn path(&mut self) -> (&'a [u8], bool) {
        let mut has_escapes = false;
        let field = self.take(|rest| {
            let first = memchr::memchr2(b' ', b'\\', rest)?;
            has_escapes = rest[first] == b'\\';
            if has_escapes { memchr::memchr(b' ', rest) } else { Some(first) }
        });
        (field, has_escapes)
    }

    fn take(&mut self, find_space: impl FnOnce(&[u8]) -> Option<usize>) -> &'a [u8] {
        self.skip_spaces();
        let (field, rest) = self.0.split_at(find_space(self.0).unwrap_or(self.0.len()));
        self.0 = rest;
        field
    }

    pub fn number(&mut self) -> Option<u32> {
        self.skip_spaces();
        self.digits().filter(|_| self.is_between_fields())
    }

    pub fn device(&mut self) -> Option<(u32, u32)> {
        self.skip_spaces();
        let major = self.digits()?;
        self.0 = self.0.strip_prefix(b":")?;
        Some((major, self.digits()?)).filter(|_| self.is_between_fields())
    }

    fn digits(&mut self) -> Option<u32> {
        let (mut number, mut rest) = (0, self.0);
        while let [digit @ b'0'..=b'9', tail @ ..] = rest {
            number = u32::try_from(u64::from(number) * 10 + u64::from(digit - b'0')).ok()?;
            rest = tail;
        }
        let has_digits = rest.len() < self.0.len();
        self.0 = rest;
        has_digits.then_some(number)
    }

    fn skip_spaces(&mut self) {
        while let [b' ', rest @ ..] = self.0 {
            self.0 = rest;
        }
    }

    fn is_between_fields(&self) -> bool {
        matches!(self.0, [] | [b' ', ..])
    }
}

pub(super) fn split_once(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let position = text.iter().position(|&byte| byte == separator);
    position.map_or((text, b""), |at| (&text[..at], &text[at + 1..]))
}

pub(super) fn number(field: &[u8]) -> Option<u32> {
    let mut rest = Fields(field);
    rest.digits().filter(|_| rest.0.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_a_whole_field_of_digits_that_fits() {
        for (field, value) in [
            ("0", Some(0)),
            ("4294967295", Some(u32::MAX)),
            ("4294967296", None),
            ("", None),
            ("1x", None),
            ("-1", None),
        ] {
            assert_eq!(number(field.as_bytes()), value, "{field}");
            assert_eq!(Fields(format!("  {field} ").as_bytes()).number(), value, "{field}");
        }
    }

    #[test]
    fn a_device_is_two_numbers() {
        assert_eq!(Fields(b" 8:17 /").device(), Some((8, 17)));
        for field in ["8", "8:", ":1", "8:1:2", "8 :1", "8: 1", "8.1"] {
            assert_eq!(Fields(field.as_bytes()).device(), None, "{field}");
        }
    }

    #[test]
    fn an_escape_belongs_to_its_own_path() {
        let mut fields = Fields(br"/a  /b\040c /d \");
        let paths = [(); 4].map(|()| fields.path());
        assert_eq!(
            paths,
            [(&b"/a"[..], false), (br"/b\040c", true), (b"/d", false), (br"\", true)]
        );
    }
}
