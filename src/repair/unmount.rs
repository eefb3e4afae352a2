//! Unmounting exactly what was judged: safety rules 3 and 6.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use rustix::fs::{AtFlags, StatxFlags, fstat, major, minor, statx};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use super::{TABLE_CHANGED, walk};
use crate::model::mounts::{Index, Mount, MountTable, Tree};
use crate::observe::mountinfo::{self, Watch};
use crate::os::deadline::Deadline;
use crate::os::log;
use crate::plan::{Action, Casualty, Status, Step};

pub struct Unmounter<'a> {
    judged: &'a MountTable,
    watch: Option<Watch>,
    deadline: Deadline,
    /// The table may differ from what the remaining actions assume.
    is_in_doubt: bool,
    /// The kernel has refused for want of privilege, and would again.
    is_forbidden: bool,
}

impl<'a> Unmounter<'a> {
    pub fn new(judged: &'a MountTable, watch: Option<Watch>, deadline: Deadline) -> Self {
        Self { judged, watch, deadline, is_in_doubt: false, is_forbidden: false }
    }

    /// If somebody else has changed the table, refuses the unmounts that would now do something
    /// other than planned. A table that is slow to read is not read again.
    pub fn drop_outdated(&mut self, actions: &mut [&mut Action]) {
        let Some(watch) = &mut self.watch else { return };
        self.is_in_doubt |= watch.take_change();
        if !self.is_in_doubt || !watch.is_cheap_to_read() || self.is_forbidden {
            return;
        }
        let (fresh, watch) = mountinfo::read(self.deadline);
        let mut tree = Tree::new(&fresh.mounts);
        let by_id: HashMap<u32, Index> = tree.indices().map(|it| (tree[it].id, it)).collect();
        for action in actions.iter_mut().filter(|action| action.is_planned()) {
            let Step::Unmount { mounts, .. } = &action.step else { continue };
            let find = |it: &Casualty| {
                by_id
                    .get(&it.id)
                    .copied()
                    .filter(|&now| tree[now].is_same_mount(self.judged.get(it.index)))
            };
            let planned: Option<Vec<_>> = mounts.iter().map(find).collect();
            match planned
                .filter(|planned| fresh.incomplete.is_none() && goes_as_planned(&tree, planned))
            {
                Some(planned) => tree.remove(&planned),
                None => action.status = Status::Refused(TABLE_CHANGED.into()),
            }
        }
        (self.watch, self.is_in_doubt) = (watch, false);
    }

    pub fn unmount(&mut self, casualties: &[Casualty], is_spare_layer: bool) -> Result<()> {
        ensure!(!self.is_forbidden, "unmounting takes root and CAP_SYS_ADMIN");
        let outcome = self.try_unmount(casualties, is_spare_layer);
        match (&outcome, &mut self.watch) {
            (Ok(()), Some(watch)) => drop(watch.take_change()),
            _ => self.is_in_doubt = true,
        }
        self.is_forbidden =
            outcome.as_ref().is_err_and(|it| it.downcast_ref() == Some(&Errno::PERM));
        outcome
    }

    fn try_unmount(&mut self, casualties: &[Casualty], is_spare_layer: bool) -> Result<()> {
        let target = self.judged.get(casualties[0].index);
        let parent =
            walk::directory(target.point.directory()).context("cannot open its directory")?;
        // Through the parent: a handle on the mount itself would keep it busy.
        let path = [walk::path_of(&parent).as_bytes(), b"/", target.point.name()].concat();
        drop(self.open_confirmed(&parent, target)?);
        match unmount(&path[..], UnmountFlags::NOFOLLOW) {
            Err(Errno::BUSY) => {}
            outcome => return outcome.context("cannot unmount it"),
        }
        // Detaching takes along whatever is inside, so that has to be known.
        self.is_in_doubt |= self.watch.as_mut().is_some_and(Watch::take_change);
        ensure!(!self.is_in_doubt, TABLE_CHANGED);
        let handle = self.open_confirmed(&parent, target)?;
        let is_inside = |it: &Casualty| {
            self.judged
                .get(it.index)
                .point
                .below(&target.point)
                .is_some_and(|rest| !rest.is_empty())
        };
        if casualties.iter().any(is_inside) {
            // Otherwise the unmounts of its children would propagate, to other namespaces too. A
            // layer is a live path: should it stay after all, as a slave it still gets new mounts.
            let cut = if is_spare_layer {
                MountPropagationFlags::DOWNSTREAM
            } else {
                MountPropagationFlags::PRIVATE
            };
            mount_change(walk::path_of(&handle), cut | MountPropagationFlags::REC)
                .context("cannot cut its propagation")?;
        }
        unmount(&path[..], UnmountFlags::NOFOLLOW | UnmountFlags::DETACH)
            .context("cannot detach it")
    }

    fn open_confirmed(&self, parent: &OwnedFd, judged: &Mount) -> Result<OwnedFd> {
        let handle = walk::entry(parent, judged.point.name()).context("cannot open it")?;
        // Before Linux 3.15 there is no mount id to ask for, and the table alone must vouch.
        let has_its_id =
            mount_id(&handle).map_or(!self.is_in_doubt, |id| id == u64::from(judged.id));
        // Other filesystems may hang, or report a device that is not the table's.
        let has_its_device = !(judged.is_cgroup() || judged.is("tmpfs"))
            || has_its_id
                && fstat(&handle)
                    .is_ok_and(|it| (major(it.st_dev), minor(it.st_dev)) == judged.device);
        ensure!(has_its_id && has_its_device, TABLE_CHANGED);
        Ok(handle)
    }

    /// The layers of a stack share a line, which keeps them within the journal's rate limit.
    pub fn log(&self, casualties: &[Casualty]) {
        const IDS_PER_LINE: usize = 500;
        let mut ids = BTreeMap::<_, Vec<_>>::new();
        for mount in casualties.iter().map(|it| self.judged.get(it.index)) {
            ids.entry((&mount.point, &mount.root)).or_default().push(mount.id.to_string());
        }
        for ((point, root), ids) in ids {
            for ids in ids.chunks(IDS_PER_LINE) {
                log::notice(format_args!(
                    "unmounting id={} root={root} path={point}",
                    ids.join(",")
                ));
            }
        }
    }
}

fn goes_as_planned(tree: &Tree, planned: &[Index]) -> bool {
    let sorted = |mut mounts: Vec<Index>| {
        mounts.sort_unstable();
        mounts
    };
    tree.is_visible(planned[0]) && sorted(tree.casualties(planned[0])) == sorted(planned.to_vec())
}

fn mount_id(handle: &OwnedFd) -> Option<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    match statx(handle, "", flags, StatxFlags::MNT_ID) {
        Ok(stat) if stat.stx_mask & StatxFlags::MNT_ID.bits() != 0 => Some(stat.stx_mnt_id),
        _ => {
            let info =
                fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
            info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
        }
    }
}
