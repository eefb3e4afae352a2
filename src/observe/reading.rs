//! A read of the mount table, and the wait for systemd that it overlaps.

use super::mountinfo::{self, Watch};
use super::unit;
use crate::clients::systemd::Patience;
use crate::clients::systemd::manager::Loaded;
use crate::model::mounts::MountTable;
use crate::os::deadline::Deadline;
use crate::os::progress;

pub struct Reading {
    pub table: MountTable,
    pub watch: Option<Watch>,
    /// What the read has left for each query to systemd.
    pub patience: Patience,
}

impl Reading {
    pub fn new(deadline: Deadline) -> Self {
        // The rest of the run needs little time, and can go on without the table's end.
        let (table, watch) = mountinfo::read(deadline.share(0.8));
        let read_time = watch.as_ref().map(|it| it.read_time).unwrap_or_default();
        Self { table, watch, patience: Patience::after_a_read_of(read_time, deadline) }
    }

    pub fn unless_stale(mut self) -> Option<Self> {
        (!self.watch.as_mut()?.is_stale()).then_some(self)
    }
}

/// Unless systemd gives the unit at once, reads the table and then asks again.
pub fn await_unit(named: Option<&str>, deadline: Deadline) -> (Option<Loaded>, Option<Reading>) {
    if let Some(loaded) = unit::load(named, Patience::brief(deadline).deadline()) {
        return (Some(loaded), None);
    }
    let reading = Reading::new(deadline);
    progress::set("reading the kubelet's settings", 0);
    (unit::load(named, reading.patience.deadline()), Some(reading))
}
