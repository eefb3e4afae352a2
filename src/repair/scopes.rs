//! Clearing leaked scopes.

use anyhow::{Context, Result, ensure};

use crate::clients::systemd::systemctl;
use crate::facts::{Node, Scope};
use crate::model::cgroups::Hierarchies;
use crate::model::mounts::Tree;
use crate::model::words::count;
use crate::observe::scopes::{self, SystemdTree};
use crate::os::deadline::{Deadline, Wait};
use crate::os::progress;
use crate::plan::{Change, Step};

const BATCH: usize = 256;

impl Step {
    pub fn clear_scopes(scopes: Vec<Scope>) -> Self {
        let words = format!("clear {}", count(scopes.len(), "scope"));
        let units = scopes.iter().map(|scope| scope.unit.clone()).collect();
        Change::new("clear-scopes", words, move |now| clear(now.node, &scopes, now.deadline))
            .on_units(units)
            .into()
    }
}

fn clear(node: &Node, leaked: &[Scope], deadline: Deadline) -> Result<()> {
    let memberships = node.live.as_ref().and_then(|live| live.memberships.known());
    let hierarchies = Hierarchies::new(&Tree::new(&node.table.mounts), memberships);
    let cgroups = SystemdTree::of(&hierarchies).context("systemd's cgroups cannot be seen")?;
    for (number, batch) in leaked.chunks(BATCH).enumerate() {
        progress::set("clearing scopes", number * BATCH);
        // Stopping a scope kills what is in it, and a name can be taken again: look once more.
        let directories = cgroups.scopes().context("cannot read the scopes' cgroups")?;
        for (verb, failed) in [("stop", false), ("reset-failed", true)] {
            let units = still_empty(batch, failed, &|unit| directories.has_processes(unit));
            // Without a name, reset-failed would reset every unit.
            if !units.is_empty() {
                // It also fails for a scope that has gone by itself, so the next look decides.
                let _ = systemctl::run([verb, "--"].iter().chain(&units), deadline);
            }
        }
    }

    let now = scopes::list(&hierarchies, deadline.for_wait(Wait::Systemd))?;
    let left = now.iter().filter(|scope| leaked.contains(scope)).count();
    ensure!(left == 0, "systemd still has {left} of them");
    Ok(())
}

fn still_empty<'a>(
    scopes: &'a [Scope],
    failed: bool,
    has_processes: &dyn Fn(&str) -> bool,
) -> Vec<&'a str> {
    let empty = scopes.iter().filter(|scope| scope.failed == failed && !has_processes(&scope.unit));
    empty.map(|scope| &*scope.unit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_that_has_gained_a_process_is_not_stopped() {
        let scopes = [("empty", false), ("busy", false), ("failed", true)]
            .map(|(unit, failed)| Scope { unit: unit.into(), failed, populated: false });
        assert_eq!(still_empty(&scopes, false, &|unit| unit == "busy"), ["empty"]);
        assert_eq!(still_empty(&scopes, true, &|unit| unit == "busy"), ["failed"]);
    }
}
