//! Whether systemd could start the kubelet's unit: as it is loaded, and as its files have it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memchr::memmem;

use super::need::Reading;
use super::unit::{self, path};
use super::unit_files::{self, SearchPath, Unloaded};
use super::{launchers, paths, preparations};
use crate::clients::systemd::manager::Loaded;
use crate::facts::start::{PathFault, Reload, UnitFault, UnitStart};
use crate::model::path::BytePath;
use crate::model::systemd::requirements::{self, EXEC_START, Kind, Requirement};
use crate::os::deadline::Deadline;
use crate::os::{process, reach};

impl Reading<'_> {
    pub fn unit_start(&mut self) {
        let loaded = self.observer.kubelet.loaded.as_ref();
        self.live.host.unit_start = loaded.map(|unit| read(unit, self.deadline)).transpose().into();
    }
}

fn read(loaded: &Loaded, deadline: Deadline) -> Result<UnitStart> {
    let reload = |Unloaded { unit, changed, search_path }| -> Result<_> {
        let changed = changed.iter().map(BytePath::from_path).collect();
        Ok(Reload { changed, faults: faults(&unit, Some(&search_path), deadline)? })
    };
    Ok(UnitStart {
        unit: loaded.unit.name.clone(),
        faults: faults(loaded, None, deadline)?,
        reload: unit_files::unloaded(loaded, deadline)?.map(reload).transpose()?,
    })
}

/// With `on_disk`, the other units are judged by their files too.
pub fn faults(
    unit: &Loaded,
    on_disk: Option<&SearchPath>,
    deadline: Deadline,
) -> Result<Vec<UnitFault>> {
    if let Some(fault) = unit.fault {
        return Ok(vec![UnitFault::NotLoaded(fault)]);
    }
    let file_with = |text: &[u8]| {
        unit_files::last_with(unit.files.iter(), |line| memmem::find(line, text).is_some())
    };
    let dependencies = preparations::dependencies_of(unit, deadline)?;
    let mut faults = Vec::new();
    for other in &dependencies {
        let fault = on_disk.map_or(other.fault, |files| files.fault_of(&other.name, other.fault));
        if let (Some(fault), Some(required_by)) = (fault, other.required_by.clone()) {
            let file = file_with(other.name.as_bytes()).filter(|_| required_by == unit.unit.name);
            faults.push(UnitFault::Dependency {
                unit: other.name.clone(),
                fault,
                required_by,
                file,
            });
        }
    }
    for requirement in requirements::of(&unit.service) {
        // A kubelet's binary is judged with its settings, where a what-if can replace it.
        if requirement.setting == EXEC_START && runs_the_kubelet_itself(unit) {
            continue;
        }
        let place = locate(unit, &requirement)?;
        let fault = fault_of(&place, requirement.kind)
            .with_context(|| format!("cannot look at {}", BytePath::from_path(&place)))?;
        let Some(fault) = fault else { continue };
        let before = preparations::of(unit, &dependencies, requirement.is_needed);
        faults.extend(preparations::unless_made(&before, &place, fault).map(|path| {
            UnitFault::Path {
                file: file_with(&requirement.path),
                setting: requirement.setting,
                path,
            }
        }));
    }
    faults.dedup();
    Ok(faults)
}

fn runs_the_kubelet_itself(unit: &Loaded) -> bool {
    unit::command_line(&unit.unit.name, Some(unit))
        .is_ok_and(|command| launchers::is_the_kubelets_own(&command))
}

/// The file that a pattern or a program's name stands for.
fn locate(unit: &Loaded, Requirement { path: named, kind, .. }: &Requirement) -> Result<PathBuf> {
    let found = match kind {
        Kind::Files => unit::matches(named)?.pop(),
        Kind::Program if !named.starts_with(b"/") => {
            let mut own =
                unit.service.search_path.iter().map(|directory| path(directory).join(path(named)));
            let found = own
                .find(|file| reach::is_file(file))
                .or_else(|| process::executables(path(named)).next());
            Some(found.unwrap_or(Path::new("/usr/bin").join(path(named))))
        }
        _ => None,
    };
    Ok(found.unwrap_or(path(named)))
}

fn fault_of(path: &Path, kind: Kind) -> std::io::Result<Option<PathFault>> {
    match kind {
        Kind::Files if reach::is_dir(path) => Ok(Some(PathFault::NotAFile)),
        Kind::Files | Kind::Anything => paths::absence(path),
        Kind::Directory => paths::as_a_directory(path),
        Kind::Program => paths::as_a_program(path),
    }
}
