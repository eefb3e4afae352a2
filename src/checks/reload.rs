//! A restart is `systemctl daemon-reload` and `restart`, or `restart` alone. Where the unit's files
//! differ from what systemd has loaded, a finding says which of the two it is about.

use crate::plan::{Finding, Severity};

/// The findings on the unit as it is `loaded`, and those that only its files `on_disk` give.
pub fn compare(loaded: Vec<Finding>, on_disk: Vec<Finding>) -> Vec<Finding> {
    let is_among = |finding: &Finding, all: &[Finding]| {
        all.iter().any(|other| other.is_same(finding) && other.severity == finding.severity)
    };
    let new = on_disk.iter().filter(|finding| !is_among(finding, &loaded));
    let new: Vec<_> = new.cloned().map(only_on_disk).collect();
    let old = loaded.into_iter().map(|finding| {
        let is_gone = finding.severity == Severity::Error && !is_among(&finding, &on_disk);
        if is_gone { only_as_loaded(finding) } else { finding }
    });
    old.chain(new).collect()
}

fn only_as_loaded(finding: Finding) -> Finding {
    Finding { summary: format!("until `systemctl daemon-reload`, {}", finding.summary), ..finding }
        .remedy("Run `systemctl daemon-reload`: the unit's files have changed since systemd loaded them.")
}

/// What other checks have found of the loaded unit does not explain it, so it has no complaints.
pub fn only_on_disk(finding: Finding) -> Finding {
    Finding {
        summary: format!("after `systemctl daemon-reload`, {}", finding.summary),
        key: format!("after-reload:{}", finding.key),
        complaints: Vec::new(),
        ..finding
    }
}
