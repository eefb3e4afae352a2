//! Writing the node's conditions in one request: at once when one changes, and otherwise every ten minutes.

use std::time::{Instant, SystemTime};

use serde_json::json;

use super::api::{Api, Failure, Request, date};
use super::{Backoff, HEARTBEAT};
use crate::watch::condition::Conditions;

/// In the order of `Conditions`.
const TYPES: [&str; 2] = ["KubeletRestartUnsafe", "NodeRebootUnsafe"];

pub struct Heartbeat {
    node: String,
    /// The newest verdicts that are not written, and when their look began.
    waiting: Option<(Conditions, SystemTime)>,
    written: Option<(Conditions, Instant)>,
    backoff: Backoff,
}

impl Heartbeat {
    pub fn new(node: String) -> Self {
        Self { node, waiting: None, written: None, backoff: Backoff::default() }
    }

    pub fn take(&mut self, conditions: Conditions, look_began: SystemTime) {
        self.waiting = Some((conditions, look_began));
    }

    pub fn write_if_due(&mut self, api: &dyn Api, now: Instant) {
        let Some((new, look_began)) = self.waiting.as_ref().filter(|_| self.backoff.is_over(now))
        else {
            return;
        };
        // Messages are not compared: one with a count in it may change at every look.
        let still_stands = |(old, time): &(Conditions, Instant)| {
            now < *time + HEARTBEAT
                && old
                    .iter()
                    .zip(new)
                    .all(|(old, new)| (old.status, &old.reason) == (new.status, &new.reason))
        };
        if self.written.as_ref().is_some_and(still_stands) {
            return;
        }
        let fields_of = |(position, name): (usize, &str)| {
            let mut fields = json!(new[position]);
            fields["type"] = name.into();
            // The look's start, so that a heartbeat newer than a change of the node covers that change.
            fields["lastHeartbeatTime"] = date(*look_began).into();
            if self
                .written
                .as_ref()
                .is_none_or(|(old, _)| old[position].status != new[position].status)
            {
                fields["lastTransitionTime"] = date(*look_began).into();
            }
            fields
        };
        let conditions: Vec<_> = TYPES.into_iter().enumerate().map(fields_of).collect();
        let path = format!("nodes/{}/status", self.node);
        match api.send(Request::Patch, &path, &json!({"status": {"conditions": conditions}})) {
            Ok(_) => {
                self.written = self.waiting.take().map(|(conditions, _)| (conditions, now));
                self.backoff = Backoff::default();
            }
            Err(failure) => {
                // A cluster may never grant this permission.
                if matches!(failure, Failure::Refused { status: 403, .. }) {
                    self.backoff.pause = HEARTBEAT;
                }
                self.backoff.fail(now, "the node's condition is not kept", &failure);
            }
        }
    }
}
