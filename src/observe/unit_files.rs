//! A unit as its files have it, which is what systemd will have after its next reload.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{age, unit};
use crate::clients::systemd::manager::{self, Loaded};
use crate::facts::Unit;
use crate::model::path::BytePath;
use crate::model::systemd::unit::{LoadFault, Service};
use crate::os::deadline::{Deadline, Wait};
use crate::os::files::{self, if_exists};
use crate::os::reach;

/// Where systemd cannot say which it searches. Highest precedence first.
pub const DIRECTORIES: &[&str] = &[
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub const GUARDS_DROP_IN: &str = "zz-kubelet-guard.conf";

/// The releases that brought drop-ins for `a-.service`, and for every service.
const HAS_PREFIX_DROP_INS: u32 = 239;
const HAS_TYPE_DROP_INS: u32 = 244;

/// A unit whose files have changed since systemd loaded it.
pub struct Unloaded {
    pub unit: Loaded,
    /// Those that are new, edited or gone.
    pub changed: Vec<PathBuf>,
    pub search_path: SearchPath,
}

pub struct SearchPath(Vec<PathBuf>);

/// For a unit that systemd says nothing of.
pub fn load(name: &str) -> Result<Loaded> {
    let unit = Unit { name: name.into(), ..Unit::default() };
    SearchPath::usual().read(Loaded { unit, ..Loaded::default() })
}

/// The unit as the next boot will load it. Generators run again, and the rest of /run is gone.
pub fn after_a_reboot(loaded: &Loaded) -> Result<Loaded> {
    let lasting = |directory: &&str| {
        directory.replace("/run/systemd/system", "/run/systemd/generator").into()
    };
    SearchPath(DIRECTORIES.iter().map(lasting).collect()).read(loaded.clone())
}

/// Returns None if no reload is owed. The hook's start runs what is loaded, whatever the files say.
pub fn unloaded(loaded: &Loaded, deadline: Deadline) -> Result<Option<Unloaded>> {
    if loaded.waits_for_the_guard() || loaded.is_from_disk {
        return Ok(None);
    }
    let freshness = manager::freshness(&loaded.unit.name, deadline.for_wait(Wait::Systemd))
        .context("systemd did not say whether its units are up to date")?;
    let search_path = match freshness.directories {
        none if none.is_empty() => SearchPath::usual(),
        directories => SearchPath(directories),
    };
    let mut unit = search_path.read(loaded.clone())?;
    // Some of what the loaded unit brings with it is written nowhere, such as the mounts of its paths.
    unit.service.wants.extend(loaded.service.requires.iter().cloned());

    let real = |file: &PathBuf| reach::canonicalize(file).unwrap_or(file.clone());
    let [before, after] = [loaded, &unit].map(|unit| -> BTreeSet<_> {
        unit.files.iter().filter(|file| !is_a_mask(file)).map(real).collect()
    });
    let is_edited = |file: &PathBuf| {
        freshness
            .loaded_at
            .is_some_and(|loaded| age::last_change(file).is_ok_and(|time| time > loaded))
    };
    let is_masked = |unit: &Loaded| unit.fault == Some(LoadFault::Masked);
    // A systemd that names no file, or has found a mask, has listed nothing to compare.
    let is_listed = !loaded.files.is_empty() && !is_masked(loaded) && !is_masked(&unit);
    let mut changed: Vec<_> = after.iter().filter(|file| is_edited(file)).cloned().collect();
    changed.extend(before.symmetric_difference(&after).filter(|_| is_listed).cloned());
    changed.sort();
    changed.dedup();
    let is_owed =
        freshness.needs_reload || !changed.is_empty() || is_masked(loaded) != is_masked(&unit);
    Ok(is_owed.then_some(Unloaded { unit, changed, search_path }))
}

impl SearchPath {
    fn usual() -> Self {
        Self(DIRECTORIES.iter().map(Into::into).collect())
    }

    /// `unit`, with the settings of its files. A mask is noted, and the file behind it read.
    fn read(&self, unit: Loaded) -> Result<Loaded> {
        let name = &unit.unit.name;
        let cannot_list = || format!("cannot list the files of {}", BytePath::new(name));
        let fragments = self.fragments(name).with_context(cannot_list)?;
        let mut files = Vec::from_iter(fragments.iter().find(|file| !is_a_mask(file)).cloned());
        let mut service = Service::default();
        if !fragments.is_empty() {
            let drop_ins = self.entries(name, ".d", unit.release).with_context(cannot_list)?;
            files.extend(
                drop_ins.into_iter().filter(|file| file.as_os_str().as_bytes().ends_with(b".conf")),
            );
            let links = self.entries(name, ".requires", unit.release).with_context(cannot_list)?;
            let links = links.iter().filter(|link| !is_a_mask(link));
            service
                .requires
                .extend(links.filter_map(|link| Some(link.file_name()?.to_str()?.into())));
        }
        for file in &files {
            service.apply(name, &unit::read(file)?);
        }
        let fault = fault_of(&fragments).or(service.is_invalid().then_some(LoadFault::Invalid));
        Ok(Loaded { service, files, fault, is_from_disk: true, ..unit })
    }

    /// What the files say of another unit, of which systemd has said `loaded`.
    pub fn fault_of(&self, name: &str, loaded: Option<LoadFault>) -> Option<LoadFault> {
        match self.fragments(name).map(|fragments| fault_of(&fragments)) {
            // Many units, such as slices and devices, have no file.
            Ok(Some(LoadFault::Missing)) | Err(_) => loaded,
            Ok(None) => loaded.filter(|fault| *fault == LoadFault::Invalid),
            Ok(masked) => masked,
        }
    }

    /// The files that could be the unit's own. The first counts.
    fn fragments(&self, name: &str) -> io::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for name in [Some(name.into()), template_of(name)].into_iter().flatten() {
            for file in self.0.iter().map(|directory| directory.join(&name)) {
                found.extend(if_exists(reach::metadata(&file))?.map(|_| file));
            }
        }
        Ok(found)
    }

    /// The entries of the unit's directories that end in `suffix`, by name. The first of each name counts.
    fn entries(&self, name: &str, suffix: &str, release: Option<u32>) -> io::Result<Vec<PathBuf>> {
        let has = |feature| release.is_none_or(|release| release >= feature);
        let mut own = Vec::from_iter([Some(name.into()), template_of(name)].into_iter().flatten());
        let prefixes =
            name.rmatch_indices('-').map(|(end, _)| format!("{}.service", &name[..=end]));
        own.extend(prefixes.filter(|_| has(HAS_PREFIX_DROP_INS)));
        let shared = Vec::from_iter(has(HAS_TYPE_DROP_INS).then(|| "service".to_owned()));
        let mut found = BTreeMap::new();
        for names in [own, shared] {
            for (directory, name) in
                self.0.iter().flat_map(|path| names.iter().map(move |name| (path, name)))
            {
                let entries =
                    if_exists(reach::read_dir(&directory.join(format!("{name}{suffix}"))))?;
                for entry in entries.into_iter().flatten() {
                    let entry = entry?;
                    if !entry.file_name().as_bytes().starts_with(b".") {
                        found.entry(entry.file_name()).or_insert(entry.path());
                    }
                }
            }
        }
        Ok(found.into_values().collect())
    }
}

fn fault_of(fragments: &[PathBuf]) -> Option<LoadFault> {
    match fragments.first() {
        None => Some(LoadFault::Missing),
        Some(file) => is_a_mask(file).then_some(LoadFault::Masked),
    }
}

/// A link to /dev/null, or an empty file.
fn is_a_mask(file: &Path) -> bool {
    reach::metadata(file).is_ok_and(|stat| stat.len() == 0)
}

fn template_of(name: &str) -> Option<String> {
    Some(format!("{}@.{}", name.split_once('@')?.0, name.rsplit_once('.')?.1))
}

/// The last of `files` with a line, other than a comment, that `has` accepts.
pub fn last_with<'a>(
    files: impl DoubleEndedIterator<Item = &'a PathBuf>,
    has: impl Fn(&[u8]) -> bool,
) -> Option<BytePath> {
    let is_in = |file: &&PathBuf| {
        let text = files::read_small(file).unwrap_or_default();
        let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        lines.any(|line| !matches!(line, [b'#' | b';', ..]) && has(line))
    };
    files.rev().find(is_in).map(BytePath::from_path)
}
