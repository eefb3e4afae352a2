//! Lines of a large input, without copying them.

use std::io::{self, ErrorKind, Read};

const CHUNK_BYTES: usize = 64 << 10;

pub struct Lines<R> {
    input: R,
    buffer: Vec<u8>,
    /// The part of `buffer` that has been read and not yet returned.
    pending: std::ops::Range<usize>,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: vec![0; CHUNK_BYTES], pending: 0..0 }
    }

    /// The next line, without its newline. One longer than `limit` may come cut short.
    pub fn next(&mut self, limit: usize) -> io::Result<Option<&[u8]>> {
        loop {
            let start = self.pending.start;
            if let Some(length) = memchr::memchr(b'\n', &self.buffer[self.pending.clone()]) {
                self.pending.start += length + 1;
                return Ok(Some(&self.buffer[start..start + length]));
            }
            if self.pending.len() > limit || self.fill()? == 0 {
                let rest = std::mem::take(&mut self.pending);
                return Ok((!rest.is_empty()).then(|| &self.buffer[rest]));
            }
        }
    }

    fn fill(&mut self) -> io::Result<usize> {
        self.buffer.copy_within(self.pending.clone(), 0);
        self.pending = 0..self.pending.len();
        if self.pending.end == self.buffer.len() {
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        let count = loop {
            match self.input.read(&mut self.buffer[self.pending.end..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        self.pending.end += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_span_chunks_and_the_last_needs_no_newline() {
        let long = "x".repeat(3 * CHUNK_BYTES);
        let text = format!("a\n\n{long}\nb");
        let mut lines = Lines::new(text.as_bytes());
        for expected in [Some("a"), Some(""), Some(&long), Some("b"), None] {
            assert_eq!(lines.next(usize::MAX).unwrap(), expected.map(str::as_bytes));
        }
    }
}
