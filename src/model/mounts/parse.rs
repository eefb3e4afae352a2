//! The mountinfo format, as proc(5) describes it.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::fields::{Fields, number, split_once};
use super::{Filesystem, Flags, Mount};
use crate::model::path::BytePath;

/// Options of a cgroup v1 mount that are not controllers.
const CGROUP_OPTIONS: &[&str] = &[
    "rw",
    "ro",
    "none",
    "all",
    "xattr",
    "noprefix",
    "clone_children",
    "cpuset_v2_mode",
    "seclabel",
    "favordynmods",
    "nofavordynmods",
    "sane_behavior",
    "sync",
    "dirsync",
    "mand",
    "lazytime",
];

/// Stacks and leaked trees repeat the paths of the last few lines, which are then shared.
const RECENT_LINES: usize = 3;

/// Collects mounts line by line.
#[derive(Default)]
pub struct TableBuilder {
    mounts: Vec<Mount>,
    last_options: (Vec<u8>, Flags),
    /// What follows the `-` on a line, with the filesystem and the count of words that it gives.
    endings: HashMap<Vec<u8>, (Arc<Filesystem>, usize)>,
}

impl TableBuilder {
    /// Adds the mount on `line`. The error never quotes the line, which may hold secrets.
    pub fn push(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let mount = self.parse(line)?;
        self.mounts.push(mount);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.mounts.is_empty()
    }

    /// A line that is there twice, from a paste or a read during changes, counts once.
    pub fn finish(mut self) -> Vec<Mount> {
        let by_id = super::by_id(&self.mounts);
        let is_repeat = |pair: &&[(u32, u32)]| {
            pair[0].0 == pair[1].0
                && self.mounts[pair[0].1 as usize].is_same_mount(&self.mounts[pair[1].1 as usize])
        };
        let repeats: HashSet<_> =
            by_id.windows(2).filter(is_repeat).map(|pair| pair[1].1).collect();
        let mut positions = 0..;
        self.mounts.retain(|_| positions.next().is_some_and(|it| !repeats.contains(&it)));
        self.mounts
    }

    fn parse(&mut self, line: &[u8]) -> Result<Mount, &'static str> {
        let mut fields = Fields(line);
        let id = fields.number().ok_or("the mount id is not a number")?;
        let parent_id = fields.number().ok_or("the parent's id is not a number")?;
        let device = fields.device().ok_or("the device is not MAJOR:MINOR")?;
        let ((root, root_escapes), (point, point_escapes)) = (fields.path(), fields.path());
        if !point.starts_with(b"/") {
            return Err("the mount point is not an absolute path");
        }
        let mut flags = self.flags(fields.next_long());
        let (mut shared, mut master) = (None, None);
        loop {
            match split_once(fields.next(), b':') {
                (b"", _) => {
                    return Err("it ends before the \"-\" that precedes the filesystem type");
                }
                (b"-", _) => break,
                (b"shared", group) => shared = number(group),
                // propagate_from follows master, and names the group to follow in this table.
                (b"master" | b"propagate_from", group) => master = number(group),
                (b"unbindable", _) => flags.unbindable = true,
                _ => {}
            }
        }
        let (filesystem, words) = self.ending(fields.0)?;
        let live_root = root.strip_suffix(b"//deleted");
        let words_in_path = if is_plain(point) { 1 } else { word_count(point) };
        let recent = self.mounts.iter().rev().take(RECENT_LINES);
        Ok(Mount {
            id,
            parent_id,
            device,
            root: path(
                live_root.unwrap_or(root),
                root_escapes,
                recent.clone().map(|mount| &mount.root),
            ),
            point: path(point, point_escapes, recent.map(|mount| &mount.point)),
            filesystem,
            flags,
            shared,
            master,
            deleted: live_root.is_some(),
            // /proc/mounts has the same words, and two zeros.
            fields: u8::try_from(words_in_path + words + 2).unwrap_or(u8::MAX),
        })
    }

    fn flags(&mut self, options: &[u8]) -> Flags {
        if self.last_options.0 != options {
            self.last_options = (options.to_vec(), flags(options));
        }
        self.last_options.1
    }

    fn ending(&mut self, text: &[u8]) -> Result<(Arc<Filesystem>, usize), &'static str> {
        // Endings mostly repeat, but each overlay has its own.
        const REMEMBERED: usize = 256;
        if let Some(known) = self.endings.get(text) {
            return Ok(known.clone());
        }
        let kind = Fields(text).next();
        if kind.is_empty() {
            return Err("it ends before the filesystem type");
        }
        let options = memchr::memrchr(b' ', text).map_or(&b""[..], |space| &text[space + 1..]);
        let filesystem = Filesystem {
            kind: BytePath::new(kind).to_string(),
            subsystems: if kind == b"cgroup" { subsystems(options) } else { Vec::new() },
        };
        let ending = (Arc::new(filesystem), word_count(text));
        if self.endings.len() == REMEMBERED {
            self.endings.clear();
        }
        self.endings.insert(text.to_vec(), ending.clone());
        Ok(ending)
    }
}

fn flags(options: &[u8]) -> Flags {
    let mut flags = Flags::default();
    for option in options.split(|&byte| byte == b',') {
        match option {
            b"ro" => flags.read_only = true,
            b"nosuid" => flags.nosuid = true,
            b"nodev" => flags.nodev = true,
            b"noexec" => flags.noexec = true,
            b"idmapped" => flags.idmapped = true,
            _ => {}
        }
    }
    flags
}

fn subsystems(options: &[u8]) -> Vec<String> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
    };
    String::from_utf8_lossy(options)
        .split(',')
        .filter(|option| is_word(option.strip_prefix("name=").unwrap_or(option)))
        .filter(|option| !CGROUP_OPTIONS.contains(option))
        .map(str::to_owned)
        .collect()
}

/// Decodes octal escapes.
fn path<'a>(
    field: &[u8],
    has_escapes: bool,
    mut recent: impl Iterator<Item = &'a BytePath>,
) -> BytePath {
    let mut decoded = Cow::Borrowed(field);
    if has_escapes {
        let mut bytes = Vec::with_capacity(field.len());
        let mut rest = field;
        while let [first, tail @ ..] = rest {
            let (byte, tail) = match (first, tail) {
                (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..]) => {
                    ((a & 7) * 64 + (b & 7) * 8 + (c & 7), tail)
                }
                _ => (*first, tail),
            };
            bytes.push(byte);
            rest = tail;
        }
        decoded = bytes.into();
    }
    recent.find(|it| ***it == *decoded).map_or_else(|| BytePath::new(&decoded), BytePath::clone)
}

/// Counts words as Go's `strings.Fields` does: any Unicode space separates them.
fn word_count(text: &[u8]) -> usize {
    if is_plain(text) {
        let mut fields = Fields(text);
        return std::iter::repeat_with(|| fields.next_long())
            .take_while(|it| !it.is_empty())
            .count();
    }
    String::from_utf8_lossy(text).split_whitespace().count()
}

/// Whether it is all ASCII and has no control character, tested eight bytes at a time.
fn is_plain(text: &[u8]) -> bool {
    let (words, rest) = text.as_chunks();
    let spread = |byte: u8| u64::from_ne_bytes([byte; 8]);
    // A byte's top bit is set if it is not ASCII, and becomes set if taking 0x20 from it wraps.
    let tops = words
        .iter()
        .map(|&it| u64::from_ne_bytes(it))
        .fold(0, |tops, word| tops | word | word.wrapping_sub(spread(0x20)));
    tops & spread(0x80) == 0 && rest.iter().all(|byte| (0x20..0x80).contains(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: impl AsRef<[u8]>) -> Mount {
        TableBuilder::default().parse(line.as_ref()).unwrap()
    }

    #[test]
    fn paths_are_decoded_bytes() {
        let mount = parse(b"2 1 0:5 /a\\040b//deleted /\xff\\012\\134\\9 rw - tmpfs t rw");
        assert_eq!((&*mount.root, mount.deleted), (&b"/a b"[..], true));
        assert_eq!(&*mount.point, b"/\xff\n\\\\9");
    }

    #[test]
    fn tags_are_read_and_unknown_ones_skipped() {
        let mount = parse("2 1 0:5 / /m ro shared:3 new master:4 propagate_from:7 - tmpfs - rw");
        assert_eq!((mount.shared, mount.master), (Some(3), Some(7)));
        assert!(mount.flags.read_only && mount.is("tmpfs"));
    }

    #[test]
    fn only_subsystems_are_kept_of_the_options() {
        let line = "2 1 0:5 / /m rw - cgroup  rw,xattr,cpu,release_agent=/secret,name=systemd";
        assert_eq!(parse(line).filesystem.subsystems, ["cpu", "name=systemd"]);
        assert!(
            !format!("{:?}", parse("2 1 0:5 / /m rw - cifs //secret pw=secret")).contains("secret")
        );
    }

    #[test]
    fn fields_are_counted_as_the_kubelet_counts_them() {
        assert_eq!(parse(r"2 1 0:5 / /a\040b rw - tmpfs t rw").fields, 6);
        assert_eq!(parse("2 1 0:5 / /m rw - 9p t rw,path=Program Files").fields, 7);
        assert_eq!(parse("2 1 0:5 / /a\u{a0}b rw - tmpfs t rw").fields, 7);
        assert_eq!(parse("2 1 0:5 / /m rw - tmpfs  rw").fields, 5);
    }

    #[test]
    fn a_repeated_line_counts_once_and_a_reused_id_twice() {
        let mut table = TableBuilder::default();
        for point in ["/a", "/a", "/b"] {
            table.push(format!("2 1 0:5 / {point} rw - tmpfs t rw").as_bytes()).unwrap();
        }
        assert_eq!(table.finish().len(), 2);
    }
}
