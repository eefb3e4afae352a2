//! Starting slices, which only systemd may create: safety rules 7 and 8.

use anyhow::{Context, Result, ensure};

use super::cgroup::permit;
use crate::clients::systemd::{manager, systemctl};
use crate::model::cgroups::names::{CgroupName, Driver};
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::plan::{Change, Step};

impl Step {
    pub fn start_slice(unit: String) -> Self {
        let units = vec![unit.clone()];
        Change::new("start-slice", format!("start {unit}"), move |now| {
            start_slice(&unit, now.deadline)
        })
        .on_units(units)
        .into()
    }

    /// Starts an empty slice that asks systemd for the cpuset controller.
    pub fn keep_cpuset(unit: String) -> Self {
        let words = format!("start {unit}, an empty slice that keeps cpuset on");
        let units = vec![unit.clone()];
        Change::new("keep-cpuset", words, move |now| keep_cpuset(&unit, now.deadline))
            .on_units(units)
            .into()
    }
}

fn start_slice(unit: &str, deadline: Deadline) -> Result<()> {
    permit_slice(unit)?;
    systemctl::run(["start", "--", unit], deadline.for_wait(Wait::Systemd))
        .context("systemctl cannot start it")?;
    let is_active = manager::is_active(unit, deadline.for_wait(Wait::Systemd))
        .context("cannot ask systemd for its state")?;
    ensure!(is_active, "systemd did not start it");
    Ok(())
}

/// Any set of CPUs makes systemd want the controller, and an empty slice confines nothing. Both the
/// property and the slice last until the next boot.
fn keep_cpuset(unit: &str, deadline: Deadline) -> Result<()> {
    permit_slice(unit)?;
    systemctl::run(
        ["set-property", "--runtime", "--", unit, "AllowedCPUs=0"],
        deadline.for_wait(Wait::Systemd),
    )
    .context("systemctl cannot set AllowedCPUs")?;
    start_slice(unit, deadline)
}

fn permit_slice(unit: &str) -> Result<()> {
    let path = CgroupName::parse(unit, Driver::Systemd).path(Driver::Systemd);
    permit(&Tree::new(&[]), &BytePath::root(), &path.context("it is not a valid slice name")?)
}
