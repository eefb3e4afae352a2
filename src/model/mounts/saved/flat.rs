//! /proc/mounts and the output of mount(8). They are *flat*: they lack each mount's parent, its
//! propagation, and the directory that it shows.

use foldhash::HashMap;

use super::line::{is_number, is_options};
use crate::model::path::BytePath;

/// Spaces in the source and the mount point are escaped.
pub struct FlatMount<'a> {
    source: &'a [u8],
    point: Vec<u8>,
    kind: &'a [u8],
    options: Vec<u8>,
}

impl<'a> FlatMount<'a> {
    /// The mount with which `words` end, and the word with which it starts.
    pub fn find(words: &[&'a [u8]]) -> Option<(usize, Self)> {
        let at = |start| {
            Self::of_proc_mounts(&words[start..])
                .or_else(|| Self::of_mount_command(&words[start..]))
        };
        (0..words.len()).find_map(|start| Some((start, at(start)?)))
    }

    /// `SOURCE POINT TYPE OPTIONS 0 0`
    fn of_proc_mounts(words: &[&'a [u8]]) -> Option<Self> {
        let [source, point @ [b'/', ..], kind, options @ .., dump, pass] = words else {
            return None;
        };
        (is_options(options.first()?) && is_number(dump) && is_number(pass)).then(|| Self {
            source,
            point: point.to_vec(),
            kind,
            options: options.join(&b' '),
        })
    }

    /// `SOURCE on POINT type TYPE (OPTIONS)`, in which nothing is escaped. People often drop the
    /// options, which only a cgroup mount needs.
    fn of_mount_command(words: &[&'a [u8]]) -> Option<Self> {
        const MOST_WORDS_IN_A_PATH: usize = 64;
        let [source, b"on", rest @ ..] = words else { return None };
        if let [point @ [b'/', ..], b"type", kind] = rest
            && !b"cgroup2".starts_with(kind)
        {
            return Some(Self { source, point: point.to_vec(), kind, options: b"rw".into() });
        }
        let starts_ending = |words: &[&[u8]]| matches!(words, [b"type", _, [b'(', ..]]);
        let length = rest.windows(3).take(MOST_WORDS_IN_A_PATH).position(starts_ending)?;
        let (point @ [[b'/', ..], ..], [_, kind, options @ ..]) = rest.split_at(length) else {
            return None;
        };
        let options = options.join(&b' ');
        // `mount -l` adds a label after the options.
        let options = options.get(1..memchr::memrchr(b')', &options)?)?.to_vec();
        Some(Self { source, point: point.join(&b"\\040"[..]), kind, options })
    }
}

/// Writes flat mounts as lines of mountinfo, with what follows from their paths and their order.
#[derive(Default)]
pub struct Converter {
    /// By mount point, the last mount's id.
    tops: HashMap<Vec<u8>, usize>,
    /// By type and controllers, the id and the mount point of a cgroup hierarchy's first mount.
    hierarchies: HashMap<Vec<u8>, (usize, BytePath)>,
}

impl Converter {
    /// The mount's id is the number of its line.
    pub fn mountinfo(
        &mut self,
        id: usize,
        FlatMount { source, point, kind, options }: &FlatMount,
    ) -> Vec<u8> {
        let path = BytePath::new(point);
        let parent =
            path.descent().filter_map(|step| self.tops.get(step)).last().copied().unwrap_or(0);
        self.tops.insert(point.clone(), id);
        let (mut device, mut root) = (id, &b"/"[..]);
        if kind.starts_with(b"cgroup") {
            // The controllers come last, after the options in which mounts can differ.
            let last_option = options.rsplit(|&byte| byte == b',').next();
            let name = last_option.filter(|_| *kind == b"cgroup").unwrap_or(kind);
            let (first, top) = self.hierarchies.entry(name.to_vec()).or_insert((id, path.clone()));
            // Inside its own hierarchy, a mount is a cgroup that is bound onto itself.
            (device, root) =
                (*first, path.below(top).filter(|rest| !rest.is_empty()).unwrap_or(root));
        }
        let numbers = format!("{id} {parent} 0:{device}");
        let access: &[u8] = if options.starts_with(b"ro") { b"ro" } else { b"rw" };
        [numbers.as_bytes(), root, point, access, b"-", kind, source, options].join(&b' ')
    }
}
