//! Clearing leaked scopes.

use anyhow::{Context, Result, ensure};

use crate::cgroups::Hierarchies;
use crate::deadline::Deadline;
use crate::mounts::Tree;
use crate::node::{Node, Scope};
use crate::observe::scopes::{self, SystemdTree};
use crate::progress;
use crate::systemd::systemctl;

const BATCH: usize = 256;

pub fn clear(node: &Node, leaked: &[Scope], deadline: Deadline) -> Result<()> {
    let memberships = node.live.as_ref().map(|live| &live.memberships);
    let hierarchies = Hierarchies::new(&Tree::new(&node.table.mounts), memberships);
    let cgroups = SystemdTree::of(&hierarchies).context("systemd's cgroups cannot be seen")?;
    for (number, batch) in leaked.chunks(BATCH).enumerate() {
        progress::set("clearing scopes", number * BATCH);
        // Stopping a scope kills what is in it, and a name can be taken again: look once more.
        let directories = cgroups.scopes().context("cannot read the scopes' cgroups")?;
        for (verb, failed) in [("stop", false), ("reset-failed", true)] {
            let units = batch
                .iter()
                .filter(|it| it.failed == failed && !directories.has_processes(&it.unit));
            let units: Vec<&str> = units.map(|it| &*it.unit).collect();
            // Without a name, reset-failed would reset every unit.
            if !units.is_empty() {
                // It also fails for a scope that has gone by itself, so the next look decides.
                let _ = systemctl::run([verb, "--"].iter().chain(&units), deadline);
            }
        }
    }

    let now = scopes::list(&hierarchies, deadline).map_err(anyhow::Error::msg)?;
    let left = now.iter().filter(|scope| leaked.contains(scope)).count();
    ensure!(left == 0, "systemd still has {left} of them");
    Ok(())
}
