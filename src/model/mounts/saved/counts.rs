//! Numbers before the lines of a flat table: the counts of `uniq -c`, or line numbers.

use anyhow::{Result, bail};

/// `uniq -c` puts a count at the right of so many columns, and then a space.
const UNIQ_COLUMNS: usize = 7;

/// A mount whose line starts with a number and one space. `cat -n` and `nl` put a tab there.
pub struct Numbered {
    pub line: usize,
    pub number: usize,
    /// The line without that number.
    pub rest: Vec<u8>,
    is_aligned_by_uniq: bool,
}

impl Numbered {
    /// `raw` is the line as it was read, and `text` the same without markup.
    pub fn of(line: usize, raw: &[u8], text: &[u8]) -> Option<Self> {
        let (digits, rest) = text.split_at(text.iter().position(|byte| !byte.is_ascii_digit())?);
        let rest = rest.strip_prefix(b" ").filter(|rest| !rest.starts_with(b" "))?;
        let number = str::from_utf8(digits).ok()?.parse().ok()?;
        let is_aligned_by_uniq = raw.starts_with(format!("{number:UNIQ_COLUMNS$} ").as_bytes());
        Some(Self { line, number, rest: rest.to_vec(), is_aligned_by_uniq })
    }
}

/// Whether the numbers are counts. A paste may have lost the alignment that would tell.
pub fn are_counts(lines: &[Numbered]) -> Result<bool> {
    let pairs = || lines.windows(2).map(|pair| (pair[0].number, pair[1].number));
    if lines.iter().all(|line| line.is_aligned_by_uniq) || pairs().any(|(one, next)| next <= one) {
        return Ok(true);
    }
    let is_consecutive = pairs().all(|(one, next)| next - one == 1);
    match lines.len() {
        3.. if is_consecutive => Ok(false),
        1 => Ok(true),
        2 | 3 if !is_consecutive => Ok(true),
        _ => bail!(
            "line {}: the numbers before the mounts may be counts or line numbers; give the table without them",
            lines[0].line
        ),
    }
}
