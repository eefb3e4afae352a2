//! The mountinfo format, as proc(5) describes it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};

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
    // /proc/mounts lists the mount's own options among them.
    "nosuid",
    "nodev",
    "noexec",
    "nosymfollow",
    "noatime",
    "nodiratime",
    "relatime",
];

/// Collects mounts line by line.
#[derive(Default)]
pub struct TableBuilder {
    mounts: Vec<Mount>,
    /// Many mounts share a few filesystems.
    filesystems: HashMap<Vec<u8>, Arc<Filesystem>>,
}

impl TableBuilder {
    /// Adds the mount on `line`. The error never quotes the line, which may hold secrets.
    pub fn push(&mut self, line: &[u8]) -> Result<()> {
        let mount = self.parse(line)?;
        self.mounts.push(mount);
        Ok(())
    }

    pub fn last(&self) -> Option<&Mount> {
        self.mounts.last()
    }

    /// Each type counts once, and for cgroup v1 and FUSE each spelling of the options.
    pub fn count_filesystems(&self) -> usize {
        self.filesystems.len()
    }

    /// A line that is there twice, from a paste or a read during changes, counts once.
    pub fn finish(mut self) -> Vec<Mount> {
        let mut seen = HashSet::default();
        let is_new: Vec<_> =
            self.mounts.iter().map(|mount| seen.insert(mount.identity())).collect();
        let mut is_new = is_new.into_iter();
        self.mounts.retain(|_| is_new.next() == Some(true));
        self.mounts
    }

    fn parse(&mut self, mut line: &[u8]) -> Result<Mount> {
        let mut field = || take_field(&mut line);
        let id = number(field()).context("the mount id is not a number")?;
        let parent_id = number(field()).context("the parent's id is not a number")?;
        let (major, minor) = split_at_colon(field());
        let device = number(major).zip(number(minor)).context("the device is not MAJOR:MINOR")?;
        let (root, point) = (field(), field());
        if !point.starts_with(b"/") {
            bail!("the mount point is not an absolute path");
        }
        let mut flags = flags(field());
        let (mut shared, mut master, mut propagate_from) = (None, None, None);
        loop {
            match split_at_colon(field()) {
                (b"", _) => {
                    bail!("it ends before the \"-\" that precedes the filesystem type");
                }
                (b"-", _) => break,
                (b"shared", group) => shared = number(group),
                (b"master", group) => master = number(group),
                (b"propagate_from", group) => propagate_from = number(group),
                (b"unbindable", _) => flags.unbindable = true,
                _ => {}
            }
        }
        let live_root = root.strip_suffix(b"//deleted");
        Ok(Mount {
            id,
            parent_id,
            device,
            root: self.path(live_root.unwrap_or(root), |mount| &mount.root),
            point: self.path(point, |mount| &mount.point),
            filesystem: self.filesystem(line)?,
            flags,
            shared,
            master,
            propagate_from,
            deleted: live_root.is_some(),
            // /proc/mounts has the same words, and two zeros.
            fields: u8::try_from(word_count(point) + word_count(line) + 2).unwrap_or(u8::MAX),
        })
    }

    /// Neighbouring lines often have the same path, and then share its memory.
    fn path(&self, field: &[u8], of: fn(&Mount) -> &BytePath) -> BytePath {
        if field.contains(&b'\\') {
            return unescaped(field);
        }
        let mut recent = self.mounts.iter().rev().take(4).map(of);
        recent.find(|path| ***path == *field).cloned().unwrap_or_else(|| BytePath::new(field))
    }

    /// `ending` is what follows the `-`: the type, the source and the options.
    fn filesystem(&mut self, ending: &[u8]) -> Result<Arc<Filesystem>> {
        let kind = take_field(&mut { ending });
        if kind.is_empty() {
            bail!("it ends before the filesystem type");
        }
        let is_v1 = kind == b"cgroup";
        let is_fuse = kind.starts_with(b"fuse");
        let key = if is_v1 || is_fuse { ending } else { kind };
        if let Some(known) = self.filesystems.get(key) {
            return Ok(known.clone());
        }
        let options = ending.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
        let filesystem = Arc::new(Filesystem {
            kind: BytePath::new(kind).to_string(),
            subsystems: if is_v1 { subsystems(options) } else { Vec::new() },
            is_users_fuse: is_fuse && options.split(|&byte| byte == b',').any(names_a_user),
        });
        self.filesystems.insert(key.to_vec(), filesystem.clone());
        Ok(filesystem)
    }
}

fn names_a_user(fuse_option: &[u8]) -> bool {
    fuse_option.strip_prefix(b"user_id=").is_some_and(|uid| uid != b"0")
}

/// Takes the next field off `line`. It is empty at the line's end.
fn take_field<'a>(line: &mut &'a [u8]) -> &'a [u8] {
    while let [b' ', rest @ ..] = line {
        *line = rest;
    }
    line.split_off(..memchr::memchr(b' ', line).unwrap_or(line.len())).unwrap_or_default()
}

fn split_at_colon(field: &[u8]) -> (&[u8], &[u8]) {
    let colon = field.iter().position(|&byte| byte == b':');
    colon.map_or((field, b""), |at| (&field[..at], &field[at + 1..]))
}

fn number(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}

/// The options that the kernel's `show_mnt_opts` prints.
fn flags(options: &[u8]) -> Flags {
    let mut flags = Flags::default();
    for option in options.split(|&byte| byte == b',') {
        match option {
            b"rw" => {}
            b"ro" => flags.read_only = true,
            b"nosuid" => flags.nosuid = true,
            b"nodev" => flags.nodev = true,
            b"noexec" => flags.noexec = true,
            b"nosymfollow" => flags.nosymfollow = true,
            b"noatime" => flags.noatime = true,
            b"nodiratime" => flags.nodiratime = true,
            b"relatime" => flags.relatime = true,
            b"idmapped" => flags.idmapped = true,
            _ => flags.has_unknown = true,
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
fn unescaped(field: &[u8]) -> BytePath {
    let (mut bytes, mut rest) = (Vec::new(), field);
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
    BytePath::new(bytes)
}

/// Counts words as Go's `strings.Fields` does: any Unicode space separates them.
fn word_count(text: &[u8]) -> usize {
    String::from_utf8_lossy(text).split_whitespace().count()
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
        assert_eq!([mount.shared, mount.master, mount.propagate_from], [3, 4, 7].map(Some));
        assert!(mount.flags.read_only && mount.is("tmpfs"));
    }

    #[test]
    fn ids_and_devices_are_whole_numbers_that_fit() {
        assert_eq!(parse("  4294967295  0 8:17 / /m rw - tmpfs t rw").device, (8, 17));
        for start in ["4294967296 1 8:1", "1x 1 8:1", "-1 1 8:1", "2 1 8", "2 1 8:", "2 1 8:1:2"] {
            let line = format!("{start} / /m rw - tmpfs t rw");
            assert!(TableBuilder::default().push(line.as_bytes()).is_err(), "{start}");
        }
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
