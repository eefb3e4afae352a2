//! Writing Events: each at once when it is new, and then at most every ten minutes.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant, SystemTime};

use const_fnv1a_hash::fnv1a_hash_str_64;
use serde_json::{Value, json};

use super::api::{Api, COMPONENT, Failure, Request, date};
use super::{Backoff, HEARTBEAT};
use crate::model::kubelet::settings::is_an_object_name;
use crate::watch::notice::Notice;

/// The API server forgets an Event after this long. What could not be sent by then is dropped too.
const LIFETIME: Duration = Duration::from_secs(3600);
const MOST_WAITING: usize = 256;
/// Where the kubelet puts its own Events about the node.
const NAMESPACE_OF_NODES: &str = "default";

/// Each map is by the name of the Event.
pub struct Events {
    node: String,
    /// The faults of the last look, and when each was last counted.
    standing: BTreeMap<String, Instant>,
    waiting: BTreeMap<String, Occurrences>,
    /// The count that the server has, and when it was written.
    written: BTreeMap<String, (u64, Instant)>,
    /// Holds every Event back while the server cannot be reached.
    backoff: Backoff,
}

/// What has happened since its Event was last written.
struct Occurrences {
    notice: Notice,
    count: u64,
    first: SystemTime,
    last: SystemTime,
    /// Holds this Event back after its own failures.
    backoff: Backoff,
}

impl Events {
    pub fn new(node: String) -> Self {
        Self {
            node,
            standing: BTreeMap::new(),
            waiting: BTreeMap::new(),
            written: BTreeMap::new(),
            backoff: Backoff::default(),
        }
    }

    /// Takes all the notices of one look. A fault that stays is counted again before its Event expires.
    pub fn take(&mut self, notices: Vec<Notice>, now: Instant) {
        let earlier = mem::take(&mut self.standing);
        let named: BTreeMap<_, _> = notices
            .into_iter()
            .filter_map(|notice| Some((self.name_of(&notice)?, notice)))
            .collect();
        for (name, notice) in named {
            let counted = earlier
                .get(&name)
                .filter(|&&time| now < time + LIFETIME / 2 && !notice.is_an_action);
            if !notice.is_an_action {
                self.standing.insert(name.clone(), *counted.unwrap_or(&now));
            }
            if counted.is_none() {
                self.count(name, notice);
            }
        }
    }

    fn count(&mut self, name: String, notice: Notice) {
        let last = SystemTime::now();
        if let Some(waiting) = self.waiting.get_mut(&name) {
            (waiting.notice, waiting.count, waiting.last) = (notice, waiting.count + 1, last);
            return;
        }
        if self.waiting.len() >= MOST_WAITING {
            // Events that the server keeps refusing must not crowd out one that it may take.
            let failed = self.waiting.iter().find(|(_, waiting)| waiting.backoff.until.is_some());
            let Some(failed) = failed.map(|(name, _)| name.clone()) else { return };
            self.waiting.remove(&failed);
        }
        let backoff = Backoff::default();
        self.waiting.insert(name, Occurrences { notice, count: 1, first: last, last, backoff });
    }

    pub fn write_those_due(&mut self, api: &dyn Api, now: Instant) {
        self.written.retain(|_, (_, time)| now < *time + LIFETIME);
        self.waiting.retain(|_, waiting| waiting.last.elapsed().unwrap_or_default() < LIFETIME);
        if !self.backoff.is_over(now) {
            return;
        }
        for name in self.due(now) {
            let Some(mut waiting) = self.waiting.remove(&name) else { continue };
            match self.write(api, &name, &waiting) {
                Ok(count) => {
                    self.written.insert(name, (count, now));
                }
                Err(failure @ Failure::Unreachable(_)) => {
                    waiting.backoff.prolong(now);
                    self.waiting.insert(name, waiting);
                    let consequence = "Events are kept for later, and repairs go on";
                    return self.backoff.fail(now, consequence, &failure);
                }
                Err(failure) => {
                    waiting.backoff.fail(now, "an Event is kept for later", &failure);
                    self.waiting.insert(name, waiting);
                }
            }
            self.backoff = Backoff::default();
        }
    }

    /// Those that have failed come last: an admission webhook may hang on one namespace alone.
    fn due(&self, now: Instant) -> Vec<String> {
        let is_due = |(name, waiting): &(&String, &Occurrences)| {
            waiting.backoff.is_over(now)
                && self.written.get(*name).is_none_or(|(_, time)| now >= *time + HEARTBEAT)
        };
        let mut due: Vec<_> = self.waiting.iter().filter(is_due).collect();
        due.sort_by_key(|(_, waiting)| waiting.backoff.until);
        due.into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// Returns the Event's new count, which goes on from where an earlier watcher has left it.
    fn write(&self, api: &dyn Api, name: &str, occurrences: &Occurrences) -> Result<u64, Failure> {
        let Occurrences { notice, count, first, last, .. } = occurrences;
        let namespace = notice
            .pod
            .as_ref()
            .and_then(|pod| pod.namespace.as_deref())
            .unwrap_or(NAMESPACE_OF_NODES);
        let events = format!("namespaces/{namespace}/events");
        let patch = |change: Value| api.send(Request::Patch, &format!("{events}/{name}"), &change);
        let add_to = |stored: u64| {
            patch(json!({"message": notice.message, "lastTimestamp": date(*last), "count": stored + count})).map(|_| stored + count)
        };
        match self.written.get(name).map(|(stored, _)| add_to(*stored)) {
            None | Some(Err(Failure::Refused { status: 404, .. })) => {}
            Some(outcome) => return outcome,
        }
        let new = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"namespace": namespace, "name": name},
            "involvedObject": self.object_of(notice),
            "type": if notice.is_warning { "Warning" } else { "Normal" },
            "reason": notice.reason, "message": notice.message,
            "count": count, "firstTimestamp": date(*first), "lastTimestamp": date(*last),
            "source": {"component": COMPONENT, "host": self.node},
            "reportingComponent": COMPONENT, "reportingInstance": self.node,
        });
        match api.send(Request::Create, &events, &new) {
            // The pod's namespace is being deleted or is gone, so the Event is dropped.
            Ok(_) | Err(Failure::NamespaceTerminating | Failure::Refused { status: 404, .. }) => {
                Ok(*count)
            }
            // The guard may not read Events, but an empty patch returns one.
            Err(Failure::Refused { status: 409, .. }) => {
                add_to(patch(json!({}))?["count"].as_u64().unwrap_or(0))
            }
            Err(failure) => Err(failure),
        }
    }

    /// `kubectl describe` finds a node's Events by its name in place of the UID, as the kubelet writes them.
    fn object_of(&self, notice: &Notice) -> Value {
        match &notice.pod {
            Some(pod) => {
                json!({"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid})
            }
            None => {
                json!({"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": self.node})
            }
        }
    }

    /// One fault always gets the same name. Returns None for a pod that the API server cannot have.
    fn name_of(&self, notice: &Notice) -> Option<String> {
        let is_valid = |name: &Option<String>| name.as_deref().is_some_and(is_an_object_name);
        let uid = match &notice.pod {
            Some(pod) if is_valid(&pod.namespace) && is_valid(&pod.name) => &pod.uid,
            Some(_) => return None,
            None => "",
        };
        let hash =
            fnv1a_hash_str_64(&format!("{} {uid} {} {}", self.node, notice.reason, notice.subject));
        Some(format!("{COMPONENT}.{hash:016x}"))
    }
}
