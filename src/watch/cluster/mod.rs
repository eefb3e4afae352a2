//! Telling the API server. A thread of its own does that, so that no server can delay a repair.

mod api;
mod events;
mod heartbeat;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use self::api::{Api, Failure, InCluster};
use self::events::Events;
use self::heartbeat::Heartbeat;
use super::HEARTBEAT;
use super::condition::{Condition, Status};
use super::pass::Summary;

/// How often the thread wakes to see what is due, and its first pause after a failure.
const TICK: Duration = Duration::from_secs(5);
/// Within the pod's grace period, of which a pass may have used three seconds.
const TIME_TO_STOP: Duration = Duration::from_secs(3);

/// When this is dropped, the conditions become `Unknown` and waiting Events are sent.
pub struct Cluster {
    messages: Sender<Message>,
    /// Disconnects when the thread ends.
    end: Receiver<()>,
}

enum Message {
    Look(Box<Summary>, SystemTime),
    Stop,
}

/// What is yet to be written, and when.
struct Outbox {
    heartbeat: Heartbeat,
    events: Events,
}

/// Spaces out the requests that follow a failure.
#[derive(Default)]
struct Backoff {
    pause: Duration,
    until: Option<Instant>,
}

impl Cluster {
    pub fn start(node: String) -> Result<Self> {
        let api = InCluster::new(&node)?;
        let ((messages, inbox), (alive, end)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().spawn(move || {
            Outbox::new(node).keep_writing(&api, &inbox);
            drop(alive);
        })?;
        Ok(Self { messages, end })
    }

    pub fn report(&self, look: Summary, began: SystemTime) {
        if self.messages.send(Message::Look(Box::new(look), began)).is_err() {
            log::error!("the thread that writes to the API server has ended");
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.messages.send(Message::Stop).is_ok()
            && self.end.recv_timeout(TIME_TO_STOP) == Err(RecvTimeoutError::Timeout)
        {
            log::warn!("the API server was not told that the guard stops");
        }
    }
}

impl Outbox {
    fn new(node: String) -> Self {
        Self { heartbeat: Heartbeat::new(node.clone()), events: Events::new(node) }
    }

    fn keep_writing(mut self, api: &dyn Api, inbox: &Receiver<Message>) {
        loop {
            for message in inbox.recv_timeout(TICK).into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Look(look, began) => self.take(*look, began, Instant::now()),
                    Message::Stop => return self.stop(api),
                }
            }
            self.write_what_is_due(api, Instant::now());
        }
    }

    fn take(&mut self, look: Summary, began: SystemTime, now: Instant) {
        if let Some(conditions) = look.conditions {
            self.heartbeat.take(conditions, began);
        }
        self.events.take(look.notices, now);
    }

    fn write_what_is_due(&mut self, api: &dyn Api, now: Instant) {
        self.heartbeat.write_if_due(api, now);
        self.events.write_those_due(api, now);
    }

    fn stop(mut self, api: &dyn Api) {
        let stopped = Condition::new(
            Status::Unknown,
            "GuardStopped",
            "the guard no longer watches this node",
        );
        self.heartbeat.take(stopped.for_both(), SystemTime::now());
        // A time past every back-off, so that everything is written now.
        self.write_what_is_due(api, Instant::now() + HEARTBEAT);
    }
}

impl Backoff {
    fn is_over(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now >= until)
    }

    /// Logs the first of a series of failures.
    fn fail(&mut self, now: Instant, consequence: &str, failure: &Failure) {
        if self.until.is_none() {
            log::warn!("{consequence}: {failure}");
        }
        self.prolong(now);
    }

    fn prolong(&mut self, now: Instant) {
        self.pause = (self.pause * 2).clamp(TICK, HEARTBEAT);
        self.until = Some(now + self.pause);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use serde_json::Value;

    use super::api::Request;
    use super::*;
    use crate::facts::Hook;
    use crate::model::kubelet::pods::Pod;
    use crate::plan::Finding;
    use crate::watch::notice::Notice;

    #[derive(Default)]
    struct Recorder {
        second: Cell<u64>,
        /// The second of each request, and whether it was for the condition.
        requests: RefCell<Vec<(u64, bool)>>,
        forbids_the_condition: bool,
    }

    impl Api for Recorder {
        fn send(&self, _: Request, path: &str, body: &Value) -> Result<Value, Failure> {
            let is_condition = path.ends_with("/status");
            self.requests.borrow_mut().push((self.second.get(), is_condition));
            match is_condition && self.forbids_the_condition {
                true => Err(Failure::Refused { status: 403, message: String::new() }),
                false => Ok(body.clone()),
            }
        }
    }

    /// The requests of an hour with a look every `interval` seconds, at which `find` gives the finding.
    fn hour(
        api: Recorder,
        interval: u64,
        find: impl Fn(u64) -> Option<Finding>,
    ) -> Vec<(u64, bool)> {
        let (mut outbox, start) = (Outbox::new("node".into()), Instant::now());
        for second in (0..3600).step_by(5) {
            let elapsed = Duration::from_secs(second);
            api.second.set(second);
            if second % interval == 0 {
                let finding = find(second).map(|finding| Finding { check: "swap", ..finding });
                let condition = match finding.as_ref().filter(|finding| !finding.fixed) {
                    Some(finding) => Condition::of_finding(Status::True, finding),
                    None => Condition::new(Status::False, "", ""),
                };
                let notices = finding
                    .iter()
                    .flat_map(|finding| Notice::all_of(finding, Hook::default()))
                    .collect();
                let look = Summary {
                    conditions: Some(condition.for_both()),
                    notices,
                    ..Summary::default()
                };
                outbox.take(look, SystemTime::UNIX_EPOCH + elapsed, start + elapsed);
            }
            outbox.write_what_is_due(&api, start + elapsed);
        }
        api.requests.into_inner()
    }

    fn in_ten_minutes(requests: &[(u64, bool)], from: u64) -> Vec<(u64, bool)> {
        requests.iter().copied().filter(|(second, _)| (from..from + 600).contains(second)).collect()
    }

    #[test]
    fn a_healthy_node_makes_six_requests_an_hour_with_or_without_permission() {
        let expected = [0, 600, 1200, 1800, 2400, 3000].map(|second| (second, true));
        assert_eq!(hour(Recorder::default(), 300, |_| None), expected);
        assert_eq!(
            hour(Recorder { forbids_the_condition: true, ..Recorder::default() }, 300, |_| None),
            expected
        );
    }

    #[test]
    fn a_fault_costs_two_requests_in_ten_minutes_however_its_figures_change() {
        let requests = hour(Recorder::default(), 60, |second| {
            (second >= 900)
                .then(|| Finding::error(crate::plan::Cause::new("a"), format!("{second} mounts")))
        });
        assert_eq!(in_ten_minutes(&requests, 900), [(900, true), (900, false)]);
        assert!((905..3600).all(|from| in_ten_minutes(&requests, from).len() <= 2));
    }

    #[test]
    fn so_does_a_repair_every_five_seconds() {
        let requests = hour(Recorder::default(), 5, |_| {
            Some(Finding { fixed: true, ..Finding::warning(crate::plan::Cause::new("a"), "") })
        });
        assert!((0..3000).all(|from| in_ten_minutes(&requests, from).len() == 2));
    }

    /// Fails every request in the namespace `bad`, and notes the paths of all.
    struct OneBadNamespace(fn() -> Failure, RefCell<Vec<String>>);

    impl Api for OneBadNamespace {
        fn send(&self, _: Request, path: &str, body: &Value) -> Result<Value, Failure> {
            self.1.borrow_mut().push(path.into());
            if path.starts_with("namespaces/bad/") { Err(self.0()) } else { Ok(body.clone()) }
        }
    }

    fn notice_in(namespace: &str, subject: u64) -> Notice {
        let (uid, name) = (namespace.into(), Some("pod".into()));
        Notice {
            pod: Some(Pod { namespace: Some(namespace.into()), name, uid }),
            reason: "MountStack".into(),
            subject,
            message: String::new(),
            is_warning: true,
            is_an_action: false,
        }
    }

    /// Gives `bad` Events half an hour to fail, and then adds another. Returns how many requests
    /// they have made, and whether the other is written at once.
    fn after_failures(bad: u64, failure: fn() -> Failure) -> (usize, bool) {
        let api = OneBadNamespace(failure, RefCell::default());
        let (mut events, start) = (Events::new("node".into()), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        events.take((0..bad).map(|subject| notice_in("bad", subject)).collect(), start);
        (0..1800).step_by(5).for_each(|second| events.write_those_due(&api, at(second)));
        let requests = api.1.take().len();
        events.take(vec![notice_in("good", 0)], at(1800));
        events.write_those_due(&api, at(1800));
        (requests, api.1.take() == ["namespaces/good/events"])
    }

    #[test]
    fn a_refused_event_backs_off_and_delays_no_other() {
        let forbidden = || Failure::Refused { status: 403, message: String::new() };
        assert_eq!(after_failures(1, forbidden), (9, true));
        assert!(after_failures(300, forbidden).1);
    }

    #[test]
    fn an_event_in_a_namespace_that_is_being_deleted_is_dropped() {
        assert_eq!(after_failures(1, || Failure::NamespaceTerminating), (1, true));
    }

    #[test]
    fn a_server_that_cannot_be_reached_gets_one_request_after_each_pause() {
        let unreachable = || Failure::Unreachable(anyhow::anyhow!("no route"));
        assert_eq!(after_failures(20, unreachable), (9, false));
    }
}
