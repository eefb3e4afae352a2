//! A mount table that somebody saved or pasted.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail};

use super::{MountTable, TableBuilder};

/// Ten times the default of fs.mount-max.
const MAX_LINES: usize = 1_000_000;
const MAX_LINE_BYTES: usize = 256 << 10;
const MAX_BYTES: usize = 512 << 20;

const ASK_FOR_MOUNTINFO: &str = "save /proc/self/mountinfo (or /proc/1/mountinfo) instead";

/// Reads a table, passing over the prompt, title or code fence around it.
pub fn read(input: impl Read) -> Result<MountTable> {
    let mut table = TableBuilder::default();
    let (mut input, mut buffer) = (BufReader::with_capacity(64 << 10, input), Vec::new());
    let mut total = 0;
    let mut stray_text = None;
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
        } else if number == 1 && matches!(buffer[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            bail!("line 1: this is UTF-16; convert it with iconv -f UTF-16 -t UTF-8");
        } else if number == 1
            && buffer.split(|&byte| byte == b'\r').skip(1).any(starts_like_a_mount)
        {
            bail!("line 1: its lines end in a bare CR; convert it with tr '\\r' '\\n'");
        }
        let line = buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(buffer).trim_ascii();
        match table.push(line) {
            Ok(()) => {
                if let Some(stray) = stray_text {
                    bail!(
                        "line {stray}: not a line of mountinfo; was the table wrapped or edited?"
                    );
                }
            }
            Err(_) if line.is_empty() => {}
            Err(_) if lacks_mount_ids(line) => bail!(
                "line {number}: this is the format of /proc/mounts or mount(8), which lacks \
                 roots and propagation; {ASK_FOR_MOUNTINFO}"
            ),
            Err(cause) if starts_like_a_mount(line) => bail!("line {number}: {cause}"),
            Err(_) if table.is_empty() => {}
            Err(_) => stray_text = stray_text.or(Some(number)),
        }
    }
    if table.is_empty() {
        bail!("it holds no line of mountinfo; {ASK_FOR_MOUNTINFO}");
    }
    Ok(MountTable { mounts: table.finish(), incomplete: None })
}

fn words(line: &[u8]) -> Vec<&[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect()
}

fn starts_like_a_mount(line: &[u8]) -> bool {
    let is_number = |word: &[u8]| word.iter().all(u8::is_ascii_digit);
    matches!(words(line)[..], [id, ref rest @ ..] if is_number(id) && rest.first().is_none_or(|it| is_number(it)))
}

fn lacks_mount_ids(line: &[u8]) -> bool {
    matches!(
        words(line)[..],
        [_, [b'/', ..], _, .., b"0", b"0"] | [_, b"on", [b'/', ..], b"type", ..]
    )
}

#[cfg(test)]
mod tests {
    use std::io::repeat;

    use super::*;

    const CLEAN: &str = "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:5 / /run rw - tmpfs t rw\n";

    fn error(text: impl AsRef<[u8]>) -> String {
        read(text.as_ref()).unwrap_err().to_string()
    }

    #[test]
    fn a_paste_reads_like_the_clean_table() {
        let indented = CLEAN.replace('\n', " \r\n\r\n  ");
        let pasted =
            format!("\u{feff}```\nroot@a:~# cat /proc/1/mountinfo\n{indented}root@a:~# \n```");
        assert_eq!(read(pasted.as_bytes()).unwrap().mounts, read(CLEAN.as_bytes()).unwrap().mounts);
    }

    #[test]
    fn other_formats_are_asked_for_mountinfo() {
        for text in ["tmpfs /run tmpfs rw 0 0", "tmpfs on /run type tmpfs (rw)", "", "hello"] {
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
    fn endless_input_is_refused() {
        let endless = |byte| read(repeat(byte)).unwrap_err().to_string();
        assert_eq!(endless(b'x'), "line 1: longer than the limit of 256 KiB");
        assert!(endless(b'\n').starts_with("line 1000001: past the limit"));
    }
}
