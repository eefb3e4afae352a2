//! Whether a path that is there now will be there after a reboot.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::ask_systemd::FSTAB;
use super::programs::text_of;
use super::{Boot, kernel};
use crate::clients::systemd::manager::Loaded;
use crate::clients::systemd::timeline;
use crate::facts::boot::{Lost, MountSource, Place};
use crate::model::boot::files::TemporaryFile;
use crate::model::boot::transaction::escape_path;
use crate::model::mounts::{Index, Mount, Tree};
use crate::model::path::BytePath;
use crate::observe::{age, unit};
use crate::os::deadline::Wait;
use crate::os::reach;

/// The kernel, systemd or a service of their own mounts these at each boot.
const ALWAYS_MOUNTED: &[&str] = &["proc", "sysfs", "devtmpfs", "cgroup", "cgroup2", "zfs"];
const MOST_BINDS: usize = 4;

pub struct Places<'a> {
    boot: &'a Boot<'a>,
    tree: &'a Tree<'a>,
    kubelet: &'a str,
    temporary_files: Vec<TemporaryFile>,
}

/// How much of a path the kubelet relies on.
#[derive(Clone, Copy, PartialEq)]
pub enum Reliance {
    Whole,
    /// It is made if it is missing, but the links and the disks on the way to it are not.
    WayToIt,
}

impl<'a> Places<'a> {
    pub fn new(boot: &'a Boot, tree: &'a Tree, kubelet: &'a Loaded) -> Result<Self> {
        let mut temporary_files = Vec::new();
        for file in kernel::drop_ins("tmpfiles.d")? {
            temporary_files.extend(TemporaryFile::all_in(&kernel::read(&file)?));
        }
        Ok(Self { boot, tree, kubelet: &kubelet.unit.name, temporary_files })
    }

    /// The first link on the way to `path` that will be gone, or else its end. A path that is missing
    /// already is for other checks.
    pub fn loss_of(&self, path: &Path, reliance: Reliance) -> Result<Option<Lost>> {
        let route = reach::route(path);
        if route.hung_at.is_some() || !route.end.exists() {
            return Ok(None);
        }
        let links = route.links.iter().map(|link| (link, Reliance::Whole));
        for (step, reliance) in links.chain([(&route.end, reliance)]) {
            if let Some(lost) = self.loss_of_step(BytePath::from_path(step), reliance)? {
                return Ok(Some(lost));
            }
        }
        Ok(None)
    }

    fn loss_of_step(&self, mut path: BytePath, reliance: Reliance) -> Result<Option<Lost>> {
        for _ in 0..MOST_BINDS {
            let Some(index) = self.mount_of(&path) else { break };
            let mount = &self.tree[index];
            let unit = self
                .boot
                .transaction
                .get(&unit_of(mount))
                .filter(|(name, _)| self.boot.started.contains(name));
            let source = unit.and_then(|(_, unit)| unit.what().filter(|_| unit.is_a_bind()));
            let place = if let Some(source) = source {
                let source = BytePath::from_path(reach::route(source.as_ref()).end);
                path = source.join(path.below(&mount.point).unwrap_or_default());
                continue;
            } else if *mount.point == *b"/" || ALWAYS_MOUNTED.iter().any(|kind| mount.is(kind)) {
                None
            } else if mount.is("tmpfs") || mount.is("ramfs") {
                self.loss_in_memory(path.as_path(), mount).filter(|_| reliance == Reliance::Whole)
            } else if unit.is_some() || self.is_mounted_again(mount)? {
                None
            } else {
                Some(Place::Mount { point: mount.point.clone(), source: self.source_of(index) })
            };
            return Ok(place.map(|place| Lost { path, place }));
        }
        Ok(None)
    }

    /// A directory that is bound onto itself shows the same files without that mount.
    fn mount_of(&self, path: &BytePath) -> Option<Index> {
        let mut index = self.tree.resolve(path)?;
        while let Some(parent) = self.tree.parent(index) {
            let (mount, under) = (&self.tree[index], &self.tree[parent]);
            if mount.device != under.device || mount.root != under.locate(&mount.point) {
                break;
            }
            index = parent;
        }
        Some(index)
    }

    fn loss_in_memory(&self, path: &Path, mount: &Mount) -> Option<Place> {
        let (boot, target) = (self.boot, fs::read_link(path).ok());
        let parents: Vec<_> = path
            .ancestors()
            .skip(1)
            .take_while(|parent| *parent != mount.point.as_path())
            .collect();
        let aliases = |path: &Path| {
            [path.into(), Path::new("/var").join(path.strip_prefix("/").unwrap_or(path))]
        };
        let is_by_a_program = boot.programs.iter().any(|program| {
            aliases(path).iter().any(|path| program.names(path))
                || parents
                    .iter()
                    .flat_map(|parent| aliases(parent))
                    .any(|parent| program.fills(&parent))
        });
        if path == mount.point.as_path()
            || is_by_a_program
            || self.temporary_files.iter().any(|file| file.makes(path))
        {
            return None;
        }
        let owners = if target.is_none() { self.owners_of(path, &parents) } else { Vec::new() };
        if owners.iter().any(|unit| boot.started.contains(&**unit)) {
            return None;
        }
        let maker = owners
            .into_iter()
            .find(|unit| unit::is_installed(unit))
            .or_else(|| self.disabled_unit_naming(path));
        let stat = fs::symlink_metadata(path).ok()?;
        let birth = boot.evidence.since_the_boot(stat.created().unwrap_or(age::ctime(&stat)));
        (maker.is_some() || !boot.evidence.has_made(birth))
            .then(|| Place::Tmpfs { target: target.map(BytePath::from_path), maker })
    }

    /// The services in whose directory `path` lies. Not all of them have a RuntimeDirectory=, but
    /// their directory has their name, as /run/NetworkManager and /run/systemd/resolve do.
    fn owners_of(&self, path: &Path, parents: &[&Path]) -> Vec<String> {
        let has_it = |directory: &str| path.starts_with(Path::new("/run").join(directory));
        let by_setting = self
            .boot
            .transaction
            .units()
            .filter(|(_, unit)| unit.runtime_directories().any(has_it));
        let names = parents.iter().filter_map(|parent| parent.file_name()?.to_str());
        let by_name = names.flat_map(|name| {
            [
                format!("{name}.service"),
                format!("{name}d.service"),
                format!("systemd-{name}d.service"),
            ]
        });
        by_setting
            .map(|(name, _)| name.to_owned())
            .chain(by_name)
            .filter(|unit| unit != self.kubelet)
            .collect()
    }

    fn disabled_unit_naming(&self, path: &Path) -> Option<String> {
        let name_of = |file: &PathBuf| Some(file.file_name()?.to_str()?.to_owned());
        let files = unit::matches(b"/etc/systemd/system/*.service").ok()?.into_iter();
        let naming = files.filter(|file| text_of(file).contains(&*path.to_string_lossy()));
        naming.filter_map(|file| name_of(&file)).find(|name| !self.boot.started.contains(&**name))
    }

    fn is_mounted_again(&self, mount: &Mount) -> Result<bool> {
        if self.boot.programs.iter().any(|program| program.mounts(mount.point.as_path())) {
            return Ok(true);
        }
        let name = unit_of(mount);
        let timeline::Activation { began, ended } =
            timeline::activation(&name, self.boot.deadline.for_wait(Wait::Systemd))?;
        // A mount that systemd has only found took it no time. One that it made had a unit, which may be gone.
        let was_found = began == ended;
        let has_the_same_unit = || {
            self.boot.evidence.has_worked_with([FSTAB, "/etc/systemd/system/local-fs.target.wants"])
        };
        Ok(began.is_some_and(|time| self.boot.evidence.has_made(time))
            && (was_found || has_the_same_unit()))
    }

    fn source_of(&self, index: Index) -> MountSource {
        let mount = &self.tree[index];
        let name = unit_of(mount);
        let has_a_unit =
            unit::is_installed(&name) && !Path::new("/run/systemd/system").join(&name).exists();
        let is_in_fstab = crate::model::boot::files::fstab_line(
            &text_of(FSTAB.as_ref()),
            &mount.point.to_string(),
        )
        .is_some();
        let shows_more = |other: &&Mount| {
            other.device == mount.device
                && other.root != mount.root
                && mount.root.is_within(&other.root)
        };
        let (major, minor) = mount.device;
        let loop_file = fs::read(format!("/sys/dev/block/{major}:{minor}/loop/backing_file"));
        if has_a_unit || is_in_fstab {
            MountSource::Unit
        } else if let Some(whole) = self.tree.tops().map(|top| &self.tree[top]).find(shows_more) {
            MountSource::Directory(
                whole.point.join(mount.root.below(&whole.root).unwrap_or_default()),
            )
        } else if let Ok(file) = loop_file {
            MountSource::LoopFile(BytePath::new(file.trim_ascii_end()))
        } else if major != 0 || mount.is("btrfs") {
            MountSource::Disk(mount.filesystem.kind.clone())
        } else {
            MountSource::Network(mount.filesystem.kind.clone())
        }
    }

    /// The kubelet refuses to start without `cgroup`, which no reboot keeps.
    pub fn is_cgroup_made_again(&self, cgroup: &BytePath) -> bool {
        let name = BytePath::new(cgroup.name()).to_string();
        let stem = name.trim_end_matches(".slice");
        let is_it = |word: &str| {
            word.contains('/') && word.split('/').any(|part| part == name || part == stem)
                || word == name
        };
        self.boot.started.contains(&*name)
            || self.boot.programs.iter().any(|program| program.mentions(is_it))
            || self.boot.evidence.has_worked_with([""; 0])
    }
}

fn unit_of(mount: &Mount) -> String {
    escape_path(&mount.point) + ".mount"
}
