//! The mountinfo format, as proc(5) describes it.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Filesystem, Flags, Mount};
use crate::path::BytePath;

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

/// Collects mounts line by line.
#[derive(Default)]
pub struct TableBuilder {
    mounts: Vec<Mount>,
    position_of_id: HashMap<u32, u32>,
    filesystems: HashMap<Vec<u8>, Arc<Filesystem>>,
}

impl TableBuilder {
    /// Adds the mount on `line`. The error never quotes the line, which may hold secrets.
    pub fn push(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let mount = self.parse(line)?;
        match self.position_of_id.entry(mount.id) {
            Entry::Occupied(seen) if self.mounts[*seen.get() as usize].is_same_mount(&mount) => {}
            entry => {
                entry.insert_entry(self.mounts.len() as u32);
                self.mounts.push(mount);
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.mounts.is_empty()
    }

    pub fn finish(self) -> Vec<Mount> {
        self.mounts
    }

    fn parse(&mut self, line: &[u8]) -> Result<Mount, &'static str> {
        let mut fields = Fields(line);
        let id = number(fields.next()).ok_or("the mount id is not a number")?;
        let parent_id = number(fields.next()).ok_or("the parent's id is not a number")?;
        let device = device(fields.next()).ok_or("the device is not MAJOR:MINOR")?;
        let (root, point) = (fields.next(), fields.next());
        if !point.starts_with(b"/") {
            return Err("the mount point is not an absolute path");
        }
        let mut flags = flags(fields.next());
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
        let described = fields.0;
        let kind = fields.next();
        if kind.is_empty() {
            return Err("it ends before the filesystem type");
        }
        let options = memchr::memrchr(b' ', fields.0).map_or(fields.0, |at| &fields.0[at + 1..]);
        let live_root = root.strip_suffix(b"//deleted");
        let previous = self.mounts.last();
        Ok(Mount {
            id,
            parent_id,
            device,
            root: path(live_root.unwrap_or(root), previous.map(|mount| &mount.root)),
            point: path(point, previous.map(|mount| &mount.point)),
            filesystem: self.filesystem(kind, options),
            flags,
            shared,
            master,
            deleted: live_root.is_some(),
            // /proc/mounts has the same words, and two zeros.
            fields: u8::try_from(word_count(point) + word_count(described) + 2).unwrap_or(u8::MAX),
        })
    }

    fn filesystem(&mut self, kind: &[u8], options: &[u8]) -> Arc<Filesystem> {
        let is_v1 = kind == b"cgroup";
        let key: Cow<[u8]> = if is_v1 { [b" ", options].concat().into() } else { kind.into() };
        if let Some(known) = self.filesystems.get(&*key) {
            return known.clone();
        }
        let filesystem = Arc::new(Filesystem {
            kind: BytePath::new(kind).to_string(),
            subsystems: if is_v1 { subsystems(options) } else { Vec::new() },
        });
        self.filesystems.insert(key.into_owned(), filesystem.clone());
        filesystem
    }
}

/// What is left of a line.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// The next field, or nothing at the end of the line.
    fn next(&mut self) -> &'a [u8] {
        let padding = self.0.iter().take_while(|&&byte| byte == b' ').count();
        let (field, rest) = split_once(&self.0[padding..], b' ');
        self.0 = rest;
        field
    }
}

fn split_once(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    memchr::memchr(separator, text).map_or((text, b""), |at| (&text[..at], &text[at + 1..]))
}

fn number(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}

fn device(field: &[u8]) -> Option<(u32, u32)> {
    let (major, minor) = split_once(field, b':');
    Some((number(major)?, number(minor)?))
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

/// Decodes octal escapes. Stacks and leaked trees repeat the line before, so its path is shared.
fn path(field: &[u8], previous: Option<&BytePath>) -> BytePath {
    let mut decoded = Cow::Borrowed(field);
    if memchr::memchr(b'\\', field).is_some() {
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
    match previous {
        Some(previous) if **previous == *decoded => previous.clone(),
        _ => BytePath::new(decoded),
    }
}

/// Counts words as Go's `strings.Fields` does: any Unicode space separates them.
fn word_count(text: &[u8]) -> usize {
    // No early exit, so that the compiler can vectorise the common case.
    let is_plain = text.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte));
    if !is_plain {
        return String::from_utf8_lossy(text).split_whitespace().count();
    }
    let mut fields = Fields(text);
    std::iter::repeat_with(|| fields.next()).take_while(|word| !word.is_empty()).count()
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
