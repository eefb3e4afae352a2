//! What stops a kubelet just after it has made its cgroups, where a trial has already ended.

use std::fs;

use anyhow::Result;

use super::Site;
use crate::facts::Obstacle;
use crate::model::cgroups::names::CgroupName;
use crate::model::kubelet::Reserved;
use crate::model::kubelet::eviction::quantity;

pub fn find(site: &Site) -> Result<Vec<Obstacle>> {
    let Some(settings) = site.settings() else { return Ok(Vec::new()) };
    let mut obstacles: Vec<_> =
        settings.reserved.iter().filter_map(|reserved| exceeded(site, reserved)).collect();
    obstacles.extend((settings.system_cgroups == "/").then_some(Obstacle::SystemCgroupsAtTheRoot));
    Ok(obstacles)
}

/// On v1 the kernel refuses a limit below what it cannot reclaim. Whether the cgroup is there is
/// for another check to say.
fn exceeded(site: &Site, Reserved { kind, cgroup }: &Reserved) -> Option<Obstacle> {
    let (options, driver) = (site.options.as_ref()?, site.settings()?.cgroup_driver);
    let name = format!("{kind}-reserved");
    // With `-compressible` after the name, only the CPU is limited.
    let limits_memory = match options.command.kubelet_flag("--enforce-node-allocatable") {
        Some(list) => list.to_str()?.split(',').any(|item| item == name),
        None => {
            options.key("/enforceNodeAllocatable")?.1.as_array()?.contains(&name.as_str().into())
        }
    };
    let reserved =
        quantity(&options.entry(&format!("--{name}"), &format!("/{kind}Reserved"), "memory")?)?;
    let memory = site.reading.hierarchies.with("memory").filter(|_| limits_memory)?;
    let cgroup = CgroupName::parse(cgroup, driver).path(driver)?;
    let statistics =
        fs::read_to_string(memory.directory(&cgroup).join("memory.stat").as_path()).ok()?;
    let counters = statistics.lines().filter_map(|line| line.split_once(' '));
    let pinned = counters.filter(|(name, _)| ["total_rss", "total_shmem"].contains(name));
    let used: u64 = pinned.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
    let can_swap = fs::read_to_string("/proc/swaps").is_ok_and(|areas| areas.lines().count() > 1);
    (reserved > 0 && used > reserved && !can_swap).then(|| Obstacle::ReservationExceeded {
        kind: kind.clone(),
        cgroup,
        reserved,
    })
}
