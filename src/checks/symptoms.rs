//! Finding the checks that explain an error, by its text.

use anstream::adapter::strip_str;

use super::{ALL, Check};

/// Each check's symptoms, each as its parts in plain form.
pub struct Symptoms(Vec<(&'static Check, Vec<Vec<String>>)>);

impl Symptoms {
    pub fn new() -> Self {
        let parts = |symptom: &&str| symptom.split(" ... ").map(plain).collect();
        Self(ALL.iter().map(|check| (check, check.symptoms.iter().map(parts).collect())).collect())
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

/// Only letters and digits count: logs and editors each quote, escape and wrap in their own way.
fn plain(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase()).collect()
}
