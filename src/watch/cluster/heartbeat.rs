//! Writing the node's condition: at once when it changes, and otherwise every ten minutes.

use std::time::{Instant, SystemTime};

use serde_json::json;

use super::api::{Api, Failure, Request, date};
use super::{Backoff, HEARTBEAT};
use crate::watch::condition::Condition;

pub struct Heartbeat {
    node: String,
    /// The newest verdict that is not written, and when its look began.
    waiting: Option<(Condition, SystemTime)>,
    written: Option<(Condition, Instant)>,
    backoff: Backoff,
}

impl Heartbeat {
    pub fn new(node: String) -> Self {
        Self { node, waiting: None, written: None, backoff: Backoff::default() }
    }

    pub fn take(&mut self, condition: Condition, look_began: SystemTime) {
        self.waiting = Some((condition, look_began));
    }

    pub fn write_if_due(&mut self, api: &dyn Api, now: Instant) {
        let Some((new, look_began)) = self.waiting.as_ref().filter(|_| self.backoff.is_over(now))
        else {
            return;
        };
        // A message may count something, and so change with every look.
        let still_stands = |(old, time): &(Condition, Instant)| {
            (old.status, &old.reason) == (new.status, &new.reason) && now < *time + HEARTBEAT
        };
        if self.written.as_ref().is_some_and(still_stands) {
            return;
        }
        let mut fields = json!(new);
        fields["type"] = "KubeletRestartUnsafe".into();
        // So a heartbeat that is newer than a change of the node is a verdict on that change.
        fields["lastHeartbeatTime"] = date(*look_began).into();
        if self.written.as_ref().is_none_or(|(old, _)| old.status != new.status) {
            fields["lastTransitionTime"] = date(*look_began).into();
        }
        let path = format!("nodes/{}/status", self.node);
        match api.send(Request::Patch, &path, &json!({"status": {"conditions": [fields]}})) {
            Ok(_) => {
                self.written = self.waiting.take().map(|(condition, _)| (condition, now));
                self.backoff = Backoff::default();
            }
            Err(failure) => {
                // A cluster may do without the right for good.
                if matches!(failure, Failure::Refused { status: 403, .. }) {
                    self.backoff.pause = HEARTBEAT;
                }
                self.backoff.fail(now, "the node's condition is not kept", &failure);
            }
        }
    }
}
