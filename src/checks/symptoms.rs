//! Finding the checks that explain an error, by its text.

use anstream::adapter::strip_str;

use super::{ALL, Check, kubelet_settings};
use crate::model::kubelet::log::fatal_line;

/// Each check's symptoms, each as its parts in plain form.
pub struct Symptoms(Vec<(&'static Check, Vec<Vec<String>>)>);

impl Symptoms {
    pub fn new() -> Self {
        let parts = |symptom: &&str| symptom.split(" ... ").map(plain).collect();
        Self(ALL.iter().map(|check| (check, check.symptoms.iter().map(parts).collect())).collect())
    }

    /// A fatal line that no other check explains is for the kubelet's trial to find.
    pub fn checks_or_settings_for(&self, error: &str) -> Vec<&'static Check> {
        let checks = self.checks_for(error);
        // In a journal, the line follows the name of the process.
        let mut lines =
            error.lines().flat_map(|line| [line, line.split_once("]: ").unwrap_or_default().1]);
        let is_fatal = |line| fatal_line(line).is_some();
        let is_quoted = ["command failed", "unknown flag: ", "unrecognized feature gate"]
            .iter()
            .any(|words| error.contains(words));
        if checks.is_empty() && (is_quoted || lines.any(is_fatal)) {
            vec![&kubelet_settings::CHECK]
        } else {
            checks
        }
    }

    pub fn checks_for(&self, error: &str) -> Vec<&'static Check> {
        let error = plain(&strip_str(error).to_string());
        let appears = |parts: &Vec<String>| {
            parts.iter().try_fold(&*error, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        };
        let matching = self.0.iter().filter(|(_, symptoms)| symptoms.iter().any(appears));
        // inotify fails with the words of a full mount table.
        let is_inotifys = error.contains("inotify");
        matching.map(|it| it.0).filter(|it| !is_inotifys || !it.id.starts_with("mount-")).collect()
    }
}

/// The ids of the checks that explain `error`.
pub fn ids_for(error: &str) -> Vec<String> {
    Symptoms::new().checks_for(error).iter().map(|check| check.id.into()).collect()
}

/// Only letters and digits count: logs and editors each quote, escape and wrap in their own way.
fn plain(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase()).collect()
}
