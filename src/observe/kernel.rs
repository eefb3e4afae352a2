//! What the kernel says of its cgroups and its limits.

use std::{fs, io};

use anyhow::Context;

use crate::facts::{Fact, Kernel};
use crate::model::cgroups::{Memberships, UNIFIED};
use crate::model::path::BytePath;
use crate::os::files;

pub fn kernel() -> Kernel {
    let controller = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
        [name, _, _, enabled @ ("0" | "1")] => Some((name.to_owned(), enabled == "1")),
        _ => None,
    };
    let is_about_cgroups = |word: &&str| {
        ["cgroup_disable=", "cgroup_enable=", "cgroup_no_v1="]
            .iter()
            .any(|parameter| word.starts_with(parameter))
    };
    Kernel {
        controllers: read("/proc/cgroups", |text| text.lines().filter_map(controller).collect()),
        cgroup_parameters: read("/proc/cmdline", |text| {
            text.split_whitespace().filter(is_about_cgroups).map(Into::into).collect()
        }),
        mount_max: read("/proc/sys/fs/mount-max", |text| text.trim().parse().ok()),
    }
}

/// A file that this kernel lacks is empty.
fn read<T>(path: &str, parse: impl FnOnce(&str) -> T) -> Fact<T> {
    match files::if_exists(fs::read(path)) {
        Ok(text) => Fact::Known(parse(&String::from_utf8_lossy(&text.unwrap_or_default()))),
        Err(error) => Fact::Failed(format!("cannot read {path}: {error}")),
    }
}

/// Where the guard and process 1 are, and how many names /proc/self/cgroup has.
pub fn memberships(is_from_a_pod: bool) -> (Fact<Memberships>, usize) {
    let read = |process| {
        cgroups_of(process).with_context(|| format!("cannot read /proc/{process}/cgroup"))
    };
    // Under `--host` the guard's own cgroup is a pod's, and not the node's.
    let own = read(if is_from_a_pod { "1" } else { "self" });
    let names = own.as_ref().map_or(0, Vec::len);
    let both = own.and_then(|own| {
        let mut memberships = Memberships::new();
        for (subsystem, cgroup) in own.into_iter().chain(read("1")?) {
            memberships.entry(subsystem).or_default().push(cgroup);
        }
        Ok(memberships)
    });
    (both.into(), names)
}

/// The cgroup of `process` in each subsystem.
pub fn cgroups_of(process: &str) -> io::Result<Vec<(String, BytePath)>> {
    let text = fs::read(format!("/proc/{process}/cgroup"))?;
    let mut cgroups = Vec::new();
    for line in text.split(|&byte| byte == b'\n') {
        if let [_, names, path] = line.splitn(3, |&byte| byte == b':').collect::<Vec<_>>()[..] {
            for name in String::from_utf8_lossy(names).split(',') {
                let name = if name.is_empty() { UNIFIED } else { name.trim_start_matches("name=") };
                cgroups.push((name.to_owned(), BytePath::new(path)));
            }
        }
    }
    Ok(cgroups)
}

/// Whether the kernel schedules real-time tasks by cgroup, if its configuration is at hand.
pub fn has_realtime_groups() -> Option<bool> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let release = release.trim();
    let files = [format!("/boot/config-{release}"), format!("/lib/modules/{release}/config")];
    let config = files.iter().find_map(|file| fs::read_to_string(file).ok())?;
    Some(schedules_realtime_groups(&config, &fs::read_to_string("/proc/cmdline").ok()?))
}

fn schedules_realtime_groups(config: &str, command_line: &str) -> bool {
    let is_set = |option| config.lines().any(|line| line == option);
    let parameter = command_line
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("rt_group_sched="))
        .next_back();
    is_set("CONFIG_RT_GROUP_SCHED=y")
        && parameter.map_or(!is_set("CONFIG_RT_GROUP_SCHED_DEFAULT_DISABLED=y"), |on| on != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn realtime_groups_can_be_built_in_and_off() {
        let on = "CONFIG_RT_GROUP_SCHED=y\n";
        let off = &format!("{on}CONFIG_RT_GROUP_SCHED_DEFAULT_DISABLED=y\n");
        assert!(schedules_realtime_groups(on, "ro") && !schedules_realtime_groups(off, "ro"));
        assert!(schedules_realtime_groups(off, "ro rt_group_sched=1"));
        assert!(!schedules_realtime_groups(on, "rt_group_sched=0"));
        assert!(!schedules_realtime_groups("", "rt_group_sched=1"));
    }
}
