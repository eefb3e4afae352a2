//! Whether pods' volumes answer.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use anyhow::Result;
use rustix::io::Errno;

use super::need::Reading;
use crate::facts::DeadMount;
use crate::model::mounts::{Mount, Tree};
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::probe::{Answer, Prober};
use crate::os::progress;

const PROBES_AT_ONCE: usize = 64;
const REMOTE_KINDS: &[&str] =
    &["nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "lustre", "fuse", "fuseblk"];

impl Reading<'_> {
    pub fn dead_mounts(&mut self, root_dir: &BytePath) {
        self.live.dead_mounts = dead_mounts(self.tree, root_dir, self.deadline).into();
        self.live.has_probed_all_nfs = true;
    }
}

/// Probes each remote filesystem under `root_dir`, and each NFS mount elsewhere, once.
fn dead_mounts(tree: &Tree, root_dir: &BytePath, deadline: Deadline) -> Result<Vec<DeadMount>> {
    progress::set("probing volumes", 0);
    let is_remote = |mount: &Mount| {
        REMOTE_KINDS.contains(&mount.filesystem.kind.split('.').next().unwrap_or_default())
    };
    let visible = tree.tops().filter(|&top| {
        (tree[top].is_nfs() || is_remote(&tree[top]) && tree[top].point.is_within(root_dir))
            && tree.is_visible(top)
    });
    let mut by_device = BTreeMap::<_, Vec<&Mount>>::new();
    visible.for_each(|mount| by_device.entry(tree[mount].device).or_default().push(&tree[mount]));

    let prober = LazyCell::new(Prober::new);
    let (mut dead, mut trouble) = (Vec::new(), None);
    for batch in by_device.into_values().collect::<Vec<_>>().chunks(PROBES_AT_ONCE) {
        let start = |Mount { device: (major, minor), point, .. }: &Mount| {
            prober.statistics(&format!("{major}:{minor}"), point)
        };
        let probes: Vec<_> = batch.iter().map(|mounts| start(mounts[0])).collect();
        let deadline = deadline.for_wait(Wait::Reply);
        for (probe, mounts) in probes.into_iter().zip(batch) {
            let answer = probe.and_then(|probe| probe.answer(deadline));
            let is_hung = matches!(answer, Ok(Answer::Hung));
            let symptom = answer.and_then(symptom).unwrap_or_else(|error| {
                trouble = Some(error.context(format!("cannot probe {}", mounts[0].point)));
                None
            });
            let Some(symptom) = symptom else { continue };
            dead.extend(mounts.iter().map(|mount| DeadMount {
                point: mount.point.clone(),
                kind: mount.filesystem.kind.clone(),
                symptom: symptom.into(),
                is_hung,
            }));
        }
    }
    trouble.filter(|_| dead.is_empty()).map_or(Ok(dead), Err)
}

fn symptom(answer: Answer) -> Result<Option<&'static str>> {
    let errno = match answer {
        Answer::Hung => return Ok(Some("it does not answer")),
        Answer::Given(Ok(())) => return Ok(None),
        Answer::Given(Err(errno)) => errno,
    };
    Ok(match errno {
        Errno::NOTCONN | Errno::CONNABORTED | Errno::CONNREFUSED => Some("it is disconnected"),
        Errno::STALE => Some("its file handle is stale"),
        Errno::IO | Errno::TIMEDOUT | Errno::HOSTDOWN | Errno::HOSTUNREACH => {
            Some("its server fails")
        }
        // The volume has been removed since.
        Errno::NOENT => None,
        // A server that squashes root has answered.
        Errno::ACCESS if rustix::process::geteuid().is_root() => None,
        other => return Err(other.into()),
    })
}
