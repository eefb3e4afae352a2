//! The swap areas and the sysctls that the kubelet will find.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Boot;
use super::ask_systemd::FSTAB;
use super::programs::text_of;
use crate::facts::boot::Swap;
use crate::model::boot::files::{sysctls as assignments, sysctls_of_the_kernel};
use crate::model::kubelet::sysctls::WANTED;
use crate::model::path::BytePath;
use crate::observe::unit::matches;
use crate::os::files::{self, if_exists};
use crate::os::reach;

/// Where sysctl.d and tmpfiles.d outlast a reboot. A later one hides files of the same name.
const PARENTS: [&str; 4] = ["/lib", "/usr/lib", "/usr/local/lib", "/etc"];
const ENABLED_SWAP: &str = "/etc/systemd/system/swap.target.wants";

pub fn swap(boot: &Boot) -> Vec<Swap> {
    let enabled = Some(ENABLED_SWAP).filter(|directory| reach::is_dir(directory.as_ref()));
    if boot.programs.iter().any(|program| program.turns_swap_off())
        || boot.evidence.has_worked_with([FSTAB].into_iter().chain(enabled))
    {
        return Vec::new();
    }
    let units = boot
        .transaction
        .units()
        .filter(|(name, _)| name.ends_with(".swap") && boot.started.contains(name));
    // The boot goes on without an area that is missing.
    let will_exist = |area: &&str| {
        area.starts_with("/dev/zram")
            || area.starts_with("/dev/mapper/")
            || reach::exists(area.as_ref()).unwrap_or(true)
    };
    let of_units = units.filter_map(|(name, unit)| {
        Some((name, Some(BytePath::new(unit.what().filter(will_exist)?))))
    });
    let of_programs = boot
        .programs
        .iter()
        .filter(|program| program.turns_swap_on())
        .map(|program| (&*program.unit, None));
    of_units.chain(of_programs).map(|(unit, area)| Swap { unit: unit.into(), area }).collect()
}

pub fn sysctls(boot: &Boot) -> Result<BTreeMap<String, i64>> {
    let config = format!("/boot/config-{}", rustix::system::uname().release().to_string_lossy());
    let mut values = BTreeMap::from_iter(sysctls_of_the_kernel(
        &text_of(config.as_ref()),
        &text_of("/proc/cmdline".as_ref()),
    ));
    let mut files = drop_ins("sysctl.d")?;
    files
        .extend(boot.programs.iter().flat_map(|program| program.sysctl_files()).map(PathBuf::from));
    for file in &files {
        values.extend(assignments(&read(file)?));
    }
    let has_worked = boot
        .evidence
        .has_worked_with(files.iter().map(PathBuf::as_path).chain([Path::new("/etc/sysctl.d")]));
    let value = |(name, wanted): (&str, i64)| {
        let is_set = boot.is_provisioned
            || has_worked
            || boot.programs.iter().any(|program| program.sets_sysctl(name));
        Some((name.into(), if is_set { wanted } else { *values.get(name)? }))
    };
    Ok(WANTED.into_iter().filter_map(value).collect())
}

/// The files of a directory such as sysctl.d, in the order in which they are applied.
pub fn drop_ins(directory: &str) -> Result<Vec<PathBuf>> {
    let mut by_name = BTreeMap::new();
    for parent in PARENTS {
        let files = matches(format!("{parent}/{directory}/*.conf").as_bytes())?;
        by_name
            .extend(files.into_iter().map(|file| (file.file_name().map(ToOwned::to_owned), file)));
    }
    Ok(by_name.into_values().collect())
}

pub fn read(file: &Path) -> Result<String> {
    let text = if_exists(files::read_small(file))
        .with_context(|| format!("cannot read {}", BytePath::from_path(file)))?;
    Ok(String::from_utf8_lossy(&text.unwrap_or_default()).into())
}
