//! The thresholds below which a kubelet evicts pods for want of memory or process ids.

use serde_json::Value;

use super::config;
use super::layers::Inputs;

const MIB: u64 = 1 << 20;
const DEFAULT_MEMORY: Amount = Amount::Absolute(100 * MIB);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thresholds {
    memory: Vec<Amount>,
    pids: Vec<Amount>,
    /// The kubelet may have others than these.
    is_uncertain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Absolute(u64),
    Percent(f64),
}

impl Thresholds {
    /// Soft thresholds count like hard ones: crossing one taints the node at once.
    pub fn of(inputs: &Inputs) -> Self {
        let mut files = Value::Null;
        inputs.layers.iter().for_each(|layer| config::merge(&mut files, layer.document.clone()));
        let mut thresholds = Self::default();
        for key in ["evictionHard", "evictionSoft"] {
            // A flag replaces the whole map of the files.
            let signals = inputs.flags.overrides.get(key).unwrap_or(&files[key]);
            for (signal, value) in signals.as_object().into_iter().flatten() {
                let amounts = match signal.as_str() {
                    "memory.available" | "allocatableMemory.available" => &mut thresholds.memory,
                    "pid.available" => &mut thresholds.pids,
                    _ => continue,
                };
                match Amount::parse(value) {
                    Some(amount) => amounts.push(amount),
                    None => thresholds.is_uncertain |= !value.is_null(),
                }
            }
        }
        thresholds
    }

    /// These, or generous ones where those are higher.
    pub fn uncertain(self) -> Self {
        Self { is_uncertain: true, ..self }
    }

    /// The highest threshold of a kubelet that has these settings or the `other` ones.
    pub fn and(mut self, other: Self) -> Self {
        self.memory.extend(other.memory);
        self.pids.extend(other.pids);
        Self { is_uncertain: self.is_uncertain || other.is_uncertain, ..self }
    }

    /// The bytes that must stay available, of `capacity`.
    pub fn memory(&self, capacity: u64) -> u64 {
        // AKS has long set 750 MiB, but on no node that is small.
        let generous = self.is_uncertain.then(|| (750 * MIB).min(capacity / 4).max(capacity / 10));
        let amounts = self.memory.iter().chain([&DEFAULT_MEMORY]);
        amounts.map(|amount| amount.of(capacity)).chain(generous).max().unwrap_or(0)
    }

    /// The process ids that must stay available, of `capacity`.
    pub fn pids(&self, capacity: u64) -> u64 {
        let generous = self.is_uncertain.then_some(capacity / 5);
        self.pids.iter().map(|amount| amount.of(capacity)).chain(generous).max().unwrap_or(0)
    }
}

impl Amount {
    fn parse(value: &Value) -> Option<Self> {
        match value.as_str()?.trim() {
            // The kubelet takes this to turn the signal off.
            "100%" => Some(Self::Absolute(0)),
            text => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().map(Self::Percent),
                None => quantity(text).map(Self::Absolute),
            },
        }
    }

    fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Absolute(amount) => amount,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0) as u64,
        }
    }
}

/// A quantity of Kubernetes, such as `1.5Gi`, `500M` or `1e9`.
pub fn quantity(text: &str) -> Option<u64> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .into_iter()
        .zip(1..)
        .map(|(suffix, power)| (suffix, 1024_f64.powi(power)));
    let decimal = ["m", "", "k", "M", "G", "T", "P", "E"]
        .into_iter()
        .zip(-1..)
        .map(|(suffix, power)| (suffix, 1000_f64.powi(power)));
    binary.chain(decimal).find_map(|(suffix, factor)| {
        let number: f64 = text.strip_suffix(suffix)?.parse().ok()?;
        Some((number * factor).ceil() as u64)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::kubelet::flags::Flags;
    use crate::model::kubelet::layers::Layer;

    const GIB: u64 = 1 << 30;

    fn thresholds(files: &[Value], flags: &[&str]) -> Thresholds {
        Thresholds::of(&Inputs {
            layers: files.iter().map(|file| Layer::fresh("", file.clone())).collect(),
            flags: Flags::parse(&flags.iter().map(Into::into).collect::<Vec<_>>()).unwrap(),
            ..Inputs::default()
        })
    }

    fn hard(memory: &str) -> Value {
        json!({"evictionHard": {"memory.available": memory}})
    }

    #[test]
    fn amounts_are_quantities_or_percentages_and_never_below_the_default() {
        for (text, bytes) in [
            ("750Mi", 750 * MIB),
            ("1.5Gi", 1536 * MIB),
            ("500M", 500_000_000),
            ("2e9", 2_000_000_000),
            ("300000000", 300_000_000),
            ("12.5%", GIB),
            ("100%", 100 * MIB),
            ("1Ki", 100 * MIB),
        ] {
            assert_eq!(thresholds(&[hard(text)], &[]).memory(8 * GIB), bytes, "{text}");
        }
    }

    #[test]
    fn a_later_file_or_a_flag_replaces_a_threshold_and_a_soft_one_counts() {
        let memory = |files: &[Value], flags: &[&str]| thresholds(files, flags).memory(8 * GIB);
        assert_eq!(memory(&[hard("2Gi"), hard("1Gi")], &[]), GIB);
        assert_eq!(memory(&[hard("2Gi")], &["--eviction-hard=nodefs.available<5%"]), 100 * MIB);
        assert_eq!(memory(&[hard("1Gi")], &["--eviction-soft", "memory.available<3Gi"]), 3 * GIB);
        let both = thresholds(&[], &["--eviction-hard=memory.available<1Gi, pid.available<10%"]);
        assert_eq!((both.memory(8 * GIB), both.pids(1000)), (GIB, 100));
    }

    #[test]
    fn what_cannot_be_known_is_generous() {
        let unreadable = thresholds(&[hard("plenty")], &[]);
        assert_eq!(
            [2, 4, 100].map(|size| unreadable.memory(size * GIB)),
            [512 * MIB, 750 * MIB, 10 * GIB]
        );
        assert_eq!(unreadable.pids(1000), 200);
        assert_eq!(thresholds(&[hard("2Gi")], &[]).uncertain().memory(4 * GIB), 2 * GIB);
    }
}
