//! Kubernetes Events. The watcher only adds to a queue, so no API server can delay a repair.

mod api;

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use self::api::{Api, Failure};
use super::notice::Notice;

/// The API server forgets an Event after an hour, so a fault that stays is told again before that.
const REFRESH: Duration = Duration::from_secs(1800);
/// What could not be sent for this long is dropped.
const MAX_AGE: Duration = Duration::from_secs(3600);
const MOST_WAITING: usize = 256;
/// Between two rounds of requests. It doubles while they fail.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// What has happened since its Event was last written.
struct Occurrences {
    notice: Notice,
    count: u32,
    first: SystemTime,
    last: SystemTime,
}

/// By the name of the Event.
#[derive(Default)]
struct Queue(Mutex<BTreeMap<String, Occurrences>>);

pub struct Events {
    node: String,
    queue: Arc<Queue>,
    sender: Thread,
    /// The faults of the last look, and when each was last counted.
    standing: BTreeMap<String, Instant>,
}

impl Events {
    pub fn start(node: String) -> Result<Self> {
        let (api, queue) = (Api::in_cluster(&node)?, Arc::new(Queue::default()));
        let shared = queue.clone();
        let sender =
            thread::Builder::new().spawn(move || shared.keep_sending(&api))?.thread().clone();
        Ok(Self { node, queue, sender, standing: BTreeMap::new() })
    }

    /// Takes all the notices of one look.
    pub fn take(&mut self, notices: Vec<Notice>) {
        let earlier = mem::take(&mut self.standing);
        let named: BTreeMap<_, _> = notices
            .into_iter()
            .filter_map(|it| Some((api::name_of(&it, &self.node)?, it)))
            .collect();
        for (name, notice) in named {
            let counted =
                earlier.get(&name).filter(|it| it.elapsed() < REFRESH && !notice.is_an_action);
            if !notice.is_an_action {
                self.standing.insert(name.clone(), counted.copied().unwrap_or_else(Instant::now));
            }
            if counted.is_none() {
                let now = SystemTime::now();
                self.queue.add(name, Occurrences { notice, count: 1, first: now, last: now });
            }
        }
        self.sender.unpark();
    }
}

impl Queue {
    fn add(&self, name: String, new: Occurrences) {
        let mut waiting = self.lock();
        if let Some(old) = waiting.remove(&name) {
            let (count, first) = (old.count.saturating_add(new.count), old.first.min(new.first));
            let latest = if old.last > new.last { old } else { new };
            waiting.insert(name, Occurrences { count, first, ..latest });
        } else if waiting.len() < MOST_WAITING {
            waiting.insert(name, new);
        }
    }

    fn keep_sending(&self, api: &Api) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            while self.lock().is_empty() {
                thread::park();
            }
            match self.send_all(api) {
                None => pause = SHORTEST_PAUSE,
                Some(failure) => {
                    if pause == SHORTEST_PAUSE {
                        log::warn!("Events are kept for later, and repairs go on: {failure}");
                    }
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
            thread::sleep(pause);
        }
    }

    /// Returns the last failure, if one has left something in the queue.
    fn send_all(&self, api: &Api) -> Option<Failure> {
        let (all, mut failure) = (mem::take(&mut *self.lock()), None);
        for (name, occurrences) in all {
            if !matches!(failure, Some(Failure::Unreachable(_))) {
                match api.send(&name, &occurrences) {
                    Ok(()) => continue,
                    Err(new) => failure = Some(new),
                }
            }
            if occurrences.last.elapsed().unwrap_or_default() < MAX_AGE {
                self.add(name, occurrences);
            }
        }
        failure
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Occurrences>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
