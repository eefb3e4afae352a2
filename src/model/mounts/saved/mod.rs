//! A mount table that somebody saved or pasted.

mod counts;
mod flat;
mod line;

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};

use self::counts::Numbered;
use self::flat::Converter;
use self::line::Line;
use super::{Mount, MountTable, TableBuilder};
use crate::model::text;

/// Ten times the default of fs.mount-max.
const MAX_LINES: usize = 1_000_000;
const MAX_LINE_BYTES: usize = 256 << 10;
const MAX_BYTES: usize = 512 << 20;

const CUT_SHORT: &str = "this line of a cgroup mount is cut short";

/// Reads mountinfo, /proc/mounts or the output of mount(8), and passes over the text around it.
pub fn read(input: impl Read) -> Result<MountTable> {
    let mut paste = Paste::default();
    let (mut input, mut buffer) =
        (BufReader::with_capacity(64 << 10, text::decode(input)), Vec::new());
    let mut total = 0;
    for number in 1.. {
        buffer.clear();
        if input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        let buffer = buffer.strip_suffix(b"\n").unwrap_or(&buffer);
        total += buffer.len();
        if buffer.len() > MAX_LINE_BYTES {
            bail!("line {number}: longer than the limit of {} KiB", MAX_LINE_BYTES >> 10);
        } else if number > MAX_LINES || total > MAX_BYTES {
            bail!("line {number}: past the limit of {MAX_LINES} lines or {} MiB", MAX_BYTES >> 20);
        } else if number == 1
            && buffer.split(|&byte| byte == b'\r').skip(1).any(line::looks_like_a_mount)
        {
            bail!("line 1: its lines end in a bare CR; convert it with tr '\\r' '\\n'");
        }
        paste.add(number, buffer)?;
    }
    paste.finish()
}

#[derive(Default)]
struct Paste {
    table: TableBuilder,
    /// Whether the lines lack mount ids. The first mount decides.
    is_flat: Option<bool>,
    converter: Converter,
    has_omissions: bool,
    /// Something stands before the mounts, so other lines of a log may stand between them.
    is_log: bool,
    /// The first line that follows a mount and is not one.
    stray_text: Option<usize>,
    /// The file that grep names before each line.
    file: Option<Vec<u8>>,
    /// The first mount with each set of cgroup v1 options, and its line.
    hierarchies: Vec<(usize, Mount)>,
    numbered: Vec<Numbered>,
}

impl Paste {
    fn add(&mut self, number: usize, raw: &[u8]) -> Result<()> {
        let text = &*line::without_markup(raw);
        let filesystems = self.table.count_filesystems();
        let is_flat = match self.table.push(text) {
            Ok(()) => false,
            Err(cause) => {
                match self
                    .add_unusual(number, text, cause)
                    .with_context(|| format!("line {number}"))?
                {
                    Some(is_flat) => is_flat,
                    None => return Ok(()),
                }
            }
        };
        if let Some(stray) = self.stray_text {
            bail!("line {stray}: not a line of a mount table; was the table wrapped or edited?");
        } else if *self.is_flat.get_or_insert(is_flat) != is_flat {
            bail!("line {number}: its format is not that of the lines before; give one table");
        } else if self.table.count_filesystems() > filesystems {
            self.confirm_is_whole(number, is_flat || line::ends_in_options(text))?;
        }
        if is_flat {
            self.numbered.extend(Numbered::of(number, raw, text));
        }
        Ok(())
    }

    /// Reads a line that the mountinfo parser has refused with `cause`. Returns whether it is flat, or
    /// None if it is not a mount.
    fn add_unusual(
        &mut self,
        number: usize,
        text: &[u8],
        cause: anyhow::Error,
    ) -> Result<Option<bool>> {
        let line = Line::of(text);
        if matches!(line, Line::Mountinfo { .. } | Line::Flat { .. })
            && let Some(file) = line::file_named_by_grep(text)
            && self.file.get_or_insert_with(|| file.to_vec()) != file
        {
            bail!("it comes from another file than the lines before; give one table");
        }
        match line {
            Line::Mountinfo { fields, has_prefix } => {
                self.is_log |= has_prefix;
                self.table.push(&fields)?;
                return Ok(Some(false));
            }
            Line::Flat { mount, has_prefix } => {
                self.is_log |= has_prefix;
                self.table.push(&self.converter.mountinfo(number, &mount))?;
                return Ok(Some(true));
            }
            Line::Damaged if self.is_flat != Some(true) && text[0].is_ascii_digit() => {
                return Err(cause);
            }
            Line::Damaged => bail!("it looks like a mount, but is cut short or altered"),
            Line::Omission => self.has_omissions = true,
            Line::Text if self.is_flat.is_some() && !self.is_log => {
                self.stray_text.get_or_insert(number);
            }
            Line::Text | Line::Blank => {}
        }
        Ok(None)
    }

    /// The end of a cgroup mount's line names its hierarchy. Cut, a leak would pass for a new one.
    fn confirm_is_whole(&mut self, number: usize, has_options: bool) -> Result<()> {
        const MOST_HIERARCHIES: usize = 256;
        let mount = self.table.last().context("no mount was added")?;
        let names = |mount: &Mount| mount.filesystem.subsystems.join(",");
        let is_cut_type = mount.fields < 5 && "cgroup".starts_with(&mount.filesystem.kind);
        if is_cut_type || mount.is("cgroup") && (!has_options || names(mount).is_empty()) {
            bail!("line {number}: {CUT_SHORT}");
        } else if !mount.is("cgroup") || self.hierarchies.len() == MOST_HIERARCHIES {
            return Ok(());
        }
        for (earlier, other) in
            self.hierarchies.iter().filter(|known| known.1.device == mount.device)
        {
            for (line, short, long) in [(number, mount, other), (*earlier, other, mount)] {
                if names(short) != names(long) && names(long).starts_with(&names(short)) {
                    bail!("line {line}: {CUT_SHORT}");
                }
            }
        }
        self.hierarchies.push((number, mount.clone()));
        Ok(())
    }

    /// Adds the mounts that `uniq -c` has folded into one line.
    fn unfold_counts(&mut self) -> Result<()> {
        if !counts::are_counts(&self.numbered)? {
            return Ok(());
        }
        // No line has these numbers.
        let mut ids = MAX_LINES + 1..2 * MAX_LINES;
        let mut bytes = 0;
        for Numbered { line, number, rest, .. } in &self.numbered {
            let Line::Flat { mount, has_prefix: false } = Line::of(rest) else { continue };
            bytes = number.saturating_mul(rest.len()).saturating_add(bytes);
            if *number > ids.len() || bytes > MAX_BYTES {
                bail!(
                    "line {line}: its count is past the limit of {MAX_LINES} mounts or {} MiB",
                    MAX_BYTES >> 20
                );
            }
            for id in ids.by_ref().take(number.saturating_sub(1)) {
                self.table.push(&self.converter.mountinfo(id, &mount))?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<MountTable> {
        self.unfold_counts()?;
        let Some(is_flat) = self.is_flat else {
            bail!("it holds no mount; save /proc/self/mountinfo (or /proc/1/mountinfo)");
        };
        let has_omissions = self.has_omissions;
        Ok(MountTable { mounts: self.table.finish(), incomplete: None, is_flat, has_omissions })
    }
}

#[cfg(test)]
mod tests {
    use std::io::repeat;

    use super::*;

    const CLEAN: &str = "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:5 / /run rw - tmpfs t rw\n";

    fn error(text: impl AsRef<[u8]>) -> String {
        format!("{:#}", read(text.as_ref()).unwrap_err())
    }

    #[test]
    fn a_paste_reads_like_the_clean_table() {
        let indented = CLEAN.replace('\n', " \r\n\r\n  ");
        let pasted =
            format!("\u{feff}```\nroot@a:~# cat /proc/1/mountinfo\n{indented}root@a:~# \n```");
        assert_eq!(read(pasted.as_bytes()).unwrap().mounts, read(CLEAN.as_bytes()).unwrap().mounts);
    }

    #[test]
    fn text_without_a_mount_is_asked_for_mountinfo() {
        for text in ["", "hello", "/dev/sda1 / ext4 defaults 0 1"] {
            assert!(error(text).contains("/proc/self/mountinfo"), "{text}");
        }
    }

    #[test]
    fn damage_is_named_by_line_and_never_quoted() {
        assert_eq!(error(format!("{CLEAN}3 1 secret")), "line 3: the device is not MAJOR:MINOR");
        assert!(error(CLEAN.replace('\n', "\r")).contains("bare CR"));
        assert!(error(format!("{CLEAN}wrapped\n{CLEAN}")).starts_with("line 3: not a line"));
    }

    #[test]
    fn counts_are_unfolded_and_line_numbers_are_not() {
        let table = |prefixes: &[&str]| -> String {
            let line = |(at, prefix)| format!("{prefix}/dev/a on /m{at} type ext4 (rw)\n");
            prefixes.iter().enumerate().map(line).collect()
        };
        for (prefixes, mounts) in [
            (&["      1 ", "     45 ", "  32767 "][..], 32_813),
            (&["      1 ", "      2 ", "      3 "], 6),
            (&["300 ", "2 ", "1 ", "1 "], 304),
            (&["1 ", "45 ", "300 "], 346),
            (&["    17\t", "    45\t"], 2),
            (&["    17  ", "    45  "], 2),
            (&["17 ", "18 ", "19 "], 3),
        ] {
            let read = read(table(prefixes).as_bytes()).unwrap();
            assert_eq!(read.mounts.len(), mounts, "{prefixes:?}");
        }
        assert!(error(table(&["3 ", "17 ", "45 ", "46 "])).contains("counts or line numbers"));
        assert!(error(table(&["1 ", "99999999999 "])).starts_with("line 2: its count is past"));
    }

    #[test]
    fn endless_input_is_refused() {
        let endless = |byte| format!("{:#}", read(repeat(byte)).unwrap_err());
        assert_eq!(endless(b'x'), "line 1: longer than the limit of 256 KiB");
        assert!(endless(b'\n').starts_with("line 1000001: past the limit"));
    }
}
