//! The findings of a trial.

use super::{CHECK, configuration_file};
use crate::checks::unusable;
use crate::checks::view::View;
use crate::facts::blame::{Blame, Place, Setting};
use crate::facts::trial::{Outcome, RefusedCheckpoint, Trial};
use crate::model::kubelet::Complaint;
use crate::model::words::list;
use crate::plan::{Cause, Finding, Lack, Severity};

pub const REFUSED: Cause = Cause::new("settings-refused");
pub const NO_ANSWER: Cause = Cause::new("trial-inconclusive");
pub const NOT_TRIED: Cause = Cause::new("not-tried");
pub const IGNORED_KEYS: Cause = Cause::new("ignored-keys");

pub fn findings(view: &View, trial: &Trial) -> impl Iterator<Item = Finding> + use<> {
    of_outcome(trial).into_iter().chain(of_ignored_keys(view, trial))
}

fn of_outcome(Trial { outcome, quote, complaints, blame, .. }: &Trial) -> Option<Finding> {
    let not_tried = |why: &str| {
        let summary = format!("the kubelet's settings were not tried: {why}");
        Finding { lacks: Some(Lack::Attempt), ..Finding::new(NOT_TRIED, Severity::Info, summary) }
    };
    let finding = match outcome {
        Outcome::Passed => return None,
        Outcome::Refused(part) => {
            let cause = CHECK.causes.iter().find(|cause| cause.explains_any(complaints));
            let names: Vec<_> = blame.settings.iter().map(|setting| &*setting.name).collect();
            Finding::error(
                *cause.unwrap_or(&REFUSED),
                format!("the kubelet would not start: it refuses {part}"),
            )
            .about(names.join(" "))
            .details(blame.unusable.as_ref().map(unusable::fault))
            .remedy(remedy(complaints, blame))
        }
        Outcome::Inconclusive(why) => Finding::unknown(
            NO_ANSWER,
            format!("the trial of the kubelet's settings gave no answer: {why}"),
        ),
        Outcome::Postponed => not_tried("they have only just changed"),
        Outcome::NotTried(why) => not_tried(why),
    };
    Some(finding.quoting(quote).complaining_of(complaints))
}

fn remedy(
    complaints: &[Complaint],
    Blame { settings, files, unusable, sources }: &Blame,
) -> String {
    let has = |complaint| complaints.contains(&complaint);
    let each = |preposition| list(settings.iter().map(|setting| located(setting, preposition)));
    if let Some(path) = unusable {
        let or_else = (!settings.is_empty()).then(|| format!(", or correct {}", each("in")));
        format!("{}{}.", unusable::remedy(path), or_else.unwrap_or_default())
    } else if has(Complaint::UserIds) {
        "Install getsubids, and give the user kubelet one range in /etc/subuid and /etc/subgid that \
         holds the ids of the existing pods. Or rename that user, if it is not meant for this."
            .into()
    } else if has(Complaint::RuntimeConfig) {
        "Upgrade the runtime first: containerd to 2.0, or CRI-O to 1.28.".into()
    } else if has(Complaint::NoEndpoint) {
        "Add --container-runtime-endpoint to the kubelet's flags.".into()
    } else if !settings.is_empty() && (has(Complaint::UnknownFlag) || has(Complaint::FeatureGate)) {
        format!("Remove {}.", each("from"))
    } else if !files.is_empty() {
        format!("Correct or restore {}.", list(files))
    } else if !settings.is_empty() {
        format!("Correct {}.", each("in"))
    } else if !sources.is_empty() {
        format!(
            "Correct the setting that the kubelet's error names. Its settings are in {}.",
            list(sources)
        )
    } else {
        "Correct the flag or the key that the kubelet's error names.".into()
    }
}

fn located(Setting { name, place }: &Setting, preposition: &str) -> String {
    match place {
        Place::File(file) => format!("{name} {preposition} {file}"),
        Place::WhatIf => format!("{name} {preposition} --kubelet-arg"),
        Place::Command => format!("{name} {preposition} the kubelet's command"),
    }
}

fn of_ignored_keys(view: &View, Trial { ignored_keys, .. }: &Trial) -> Option<Finding> {
    (!ignored_keys.is_empty()).then(|| {
        let file = configuration_file(view);
        let summary = format!(
            "the kubelet does not know {} in its configuration, and starts anyway",
            list(ignored_keys)
        );
        Finding::new(IGNORED_KEYS, Severity::Info, summary).about(ignored_keys.join(" ")).remedy(
            format!("Correct the spelling or the indentation in {file}, or remove the key."),
        )
    })
}

/// The check `checkpoints` repairs, and so looks only at the unit as it is loaded.
pub fn of_checkpoints_after_reload(loaded: &Trial) -> impl Iterator<Item = Finding> {
    let is_new = |new: &&RefusedCheckpoint| {
        loaded.refused_checkpoints.iter().all(|old| old.kind != new.kind)
    };
    let refused = loaded.after_reload.iter().flat_map(|next| &next.refused_checkpoints);
    refused.filter(is_new).map(|RefusedCheckpoint { kind, quote, .. }| {
        let file = kind.file_name();
        Finding::error(REFUSED, format!("the kubelet would not start: it refuses its checkpoint {file}"))
            .about(file)
            .quoting(quote)
            .remedy(format!("Undo the edit of the unit, or drain the node and remove {file} from the kubelet's directory."))
    })
}
