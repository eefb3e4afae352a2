//! `watch`: waits for changes and schedules passes. Only a pass reads or changes the node.

mod children;
#[cfg(feature = "events")]
mod cluster;
mod condition;
mod metrics;
mod notice;
pub mod pass;
pub mod restart;
mod sentence;
mod wait;

use std::fs::File;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use self::children::Children;
use self::metrics::Metrics;
use self::pass::{Kind, Summary};
use self::wait::{Interrupt, Signals, Tables};
use crate::os::deadline::Deadline;

/// A pod restarts once a second at most, so its stack doubles once or twice meanwhile.
const SHORTEST_REST: Duration = Duration::from_secs(1);

/// Settings are tried once they are unchanged for a minute. This is a little longer.
const UNTIL_THE_TRIAL: Duration = Duration::from_secs(61);
/// Gives a shortage of time or memory a moment to pass.
const BETWEEN_TRIALS: Duration = Duration::from_secs(10);
/// Only a new look renews the heartbeat of the node's condition.
const HEARTBEAT: Duration = Duration::from_secs(600);

pub struct Setup {
    /// The node's mountinfo.
    pub table: File,
    /// Where this process finds the node's files.
    pub node_root: &'static str,
    pub interval: Duration,
    /// How long one pass may take.
    pub timeout: Duration,
    pub listen: Option<SocketAddr>,
    pub events_node: Option<String>,
}

/// Takes the summary of each look and the time at which it began, and returns at once.
type Reporter = Box<dyn FnMut(Summary, SystemTime)>;

struct Watcher {
    signals: Signals,
    tables: Tables,
    children: Children,
    metrics: Metrics,
    reporter: Option<Reporter>,
    interval: Duration,
    next_look: Deadline,
    /// How soon an unfinished look is tried again. It doubles with each try.
    retry_after: Duration,
    /// The faults that led to the last look. Finding them again starts no new one.
    known_faults: Vec<String>,
}

/// Returns on SIGTERM or SIGINT.
pub fn run(setup: Setup) -> Result<()> {
    let interval = if setup.events_node.is_some() {
        setup.interval.min(HEARTBEAT / 2)
    } else {
        setup.interval
    };
    let mut watcher = Watcher {
        signals: Signals::catch()?,
        tables: Tables::new(setup.table, setup.node_root),
        children: Children::new(setup.timeout),
        metrics: setup.listen.map_or_else(|| Ok(Metrics::default()), Metrics::serve)?,
        reporter: setup.events_node.map(start_events).transpose()?,
        interval,
        next_look: Deadline::after(Duration::ZERO),
        retry_after: SHORTEST_REST,
        known_faults: Vec::new(),
    };
    log::info!("watching the mount table, with a full look every {} s", interval.as_secs());
    loop {
        match watcher.round() {
            Ok(()) => {}
            Err(Interrupt::Stop) => return Ok(()),
            Err(Interrupt::Failed(error)) => return Err(error),
        }
    }
}

impl Watcher {
    fn round(&mut self) -> Result<(), Interrupt> {
        self.tables.await_change(&self.signals, self.next_look)?;
        let rest = match self.next_look.has_passed() {
            true => self.look().map(|_| SHORTEST_REST)?,
            false => self.follow_a_change()?,
        };
        self.signals.sleep(rest)
    }

    /// Returns how long to rest.
    fn follow_a_change(&mut self) -> Result<Duration, Interrupt> {
        let glance = self.children.run(Kind::Glance, &self.signals)?;
        if glance.faults == self.known_faults {
            return Ok(rest_after(glance.processor_time));
        }
        self.known_faults = glance.faults;
        let look = self.look()?;
        Ok(if look.has_repaired {
            SHORTEST_REST
        } else {
            rest_after(glance.processor_time + look.processor_time)
        })
    }

    fn look(&mut self) -> Result<Summary, Interrupt> {
        let began = SystemTime::now();
        let mut look = self.children.run(Kind::Look, &self.signals)?;
        let pause = match look.is_unfinished {
            true => self.retry_after,
            false if look.awaits_a_trial => self.interval.min(UNTIL_THE_TRIAL),
            false => (look.next_trial)
                .map_or(self.interval, |due| due.max(BETWEEN_TRIALS).min(self.interval)),
        };
        self.next_look = Deadline::after(pause);
        self.retry_after =
            if look.is_unfinished { (2 * pause).min(self.interval) } else { SHORTEST_REST };
        if look.has_repaired {
            self.known_faults.clear();
        }
        if let Some(pin) = &look.mount_namespace {
            self.tables.follow(pin);
        }
        if let Some(text) = look.metrics.take() {
            self.metrics.set(text);
        }
        if let Some(report) = &mut self.reporter {
            report(look.clone(), began);
        }
        Ok(look)
    }
}

/// The watcher rests 60 times as long as a pass has computed, up to five seconds. After a very
/// costly pass it rests four times as long, so that it never uses more than a fifth of a core.
fn rest_after(processor_time: Duration) -> Duration {
    (processor_time * 60).clamp(SHORTEST_REST, Duration::from_secs(5)).max(processor_time * 4)
}

#[cfg(feature = "events")]
fn start_events(node: String) -> Result<Reporter> {
    let cluster = cluster::Cluster::start(node)?;
    Ok(Box::new(move |look, began| cluster.report(look, began)))
}

#[cfg(not(feature = "events"))]
fn start_events(_: String) -> Result<Reporter> {
    anyhow::bail!("--events needs the image, or a build with `--features events`")
}
