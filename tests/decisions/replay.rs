//! Snapshots that earlier releases wrote on the lab node. They must keep opening, whole.

use crate::support::Report;

/// The checks that came later say that the snapshot does not show their facts.
fn replay(snapshot: &[u8]) -> Report {
    let later = ["checkpoints", "runtime", "swap", "sysctls", "inotify", "kmsg", "kubelet-unit"];
    let whole = Report::of("--snapshot", snapshot, "");
    later.iter().for_each(|check| assert_eq!(whole.severities(check), ["unknown"]));
    Report::of("--snapshot", snapshot, &format!("--skip {}", later.join(",")))
}

#[test]
fn snapshots_of_format_1_give_their_findings() {
    assert_eq!(
        replay(include_bytes!("data/format-1-leak.snapshot")).verdicts(),
        ["cgroup-leak error"]
    );
    let stray = replay(include_bytes!("data/format-1-stray.snapshot"));
    assert_eq!(stray.verdicts(), ["nested-kubepods harm"]);
    assert_eq!(stray.actions(), ["planned rmdir /sys/fs/cgroup/kubepods.slice/kubepods"]);
}
