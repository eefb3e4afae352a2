//! Monitoring asks a program again only when its files change, and daily: safety rule 15.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::observe::Schedule;
use crate::os::clock::now;
use crate::os::state::Note;

const DAY: u32 = 24 * 3600;

pub type Memory<T> = Note<Option<Answer<T>>>;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Answer<T> {
    fingerprint: u64,
    time: u32,
    value: T,
}

/// `fingerprint` is a hash of all that the program reads. A failure is not kept.
pub fn recall_or<T>(
    memory: &Memory<T>,
    schedule: Schedule,
    fingerprint: u64,
    ask: impl FnOnce() -> Result<T>,
) -> Result<T>
where
    T: Clone + PartialEq + Serialize + DeserializeOwned,
{
    if schedule != Schedule::Daily {
        return ask();
    }
    let is_fresh = |last: &Answer<T>| {
        last.fingerprint == fingerprint && now().checked_sub(last.time).is_some_and(|age| age < DAY)
    };
    if let Some(last) = memory.load().filter(is_fresh) {
        return Ok(last.value);
    }
    let value = ask()?;
    if let Err(error) =
        memory.store(&Some(Answer { fingerprint, time: now(), value: value.clone() }))
    {
        log::debug!("cannot note an answer about the next boot: {error}");
    }
    Ok(value)
}
