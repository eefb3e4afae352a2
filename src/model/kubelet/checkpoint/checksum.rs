//! The kubelet's `checksum.New`: FNV-1a of a Go value as go-spew prints it with `%#v`.

use std::fmt::Display;

use super::State;

/// `dumps` are the ways in which a kubelet may have printed the checkpoint.
pub fn verify(stated: u64, dumps: impl IntoIterator<Item = String>) -> Result<(), State> {
    let mut sums = dumps.into_iter().map(|it| const_fnv1a_hash::fnv1a_hash_str_32(&it));
    match sums.any(|it| u64::from(it) == stated) {
        true => Ok(()),
        false => Err(State::Corrupt("its checksum is wrong".into())),
    }
}

/// A Go map. The entries come sorted by key.
pub fn map<K: Display, V: Display>(entries: impl IntoIterator<Item = (K, V)>) -> String {
    format!("map{}", slice(entries.into_iter().map(|(key, value)| format!("{key}:{value}"))))
}

pub fn slice(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(" "))
}
