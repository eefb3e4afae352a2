use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::model::kubelet::Complaint;
use crate::model::mounts::Mount;
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "mount-table",
    title: "A line of /proc/mounts that the kubelet cannot parse",
    explanation: "\
The kubelet exits with:

    system validation failed - wrong number of fields (expected 6, got 7)

It splits each line of /proc/mounts at every kind of white space. Some filesystems (9p, CIFS) print
spaces in their options, the kernel does not escape a no-break space or a carriage return in a
path, and an empty source leaves five fields.

The guard only reports this, and never prints the mount's options.",
    causes: &[UNPARSABLE],
    sign: None,
    runs: Runs::AtEveryGlance,
    repairs: false,
    after_reboot: AfterReboot::Gone,
    needs: super::needs_nothing,
    judge,
};

const UNPARSABLE: Cause = Cause::new("mount-unparsable").explaining(&[Complaint::UnparsableMounts]);

/// The kubelet's `parseProcMounts` refuses a line with another number of fields.
const EXPECTED_FIELDS: u8 = 6;
const MOST_COMMANDS: usize = 4;

fn judge(view: &View, _: &mut Planner) -> Verdict {
    // Pasting closes the gap of an empty source, and cuts lines short.
    let is_live = view.node.live.is_some();
    let is_bad = |mount: &&Mount| {
        mount.fields > EXPECTED_FIELDS || is_live && mount.fields < EXPECTED_FIELDS
    };
    let bad: Vec<_> = view.node.table.mounts.iter().filter(is_bad).collect();
    if bad.is_empty() && view.node.table.has_omissions {
        return Err(Unknown::because(
            "the table has lines left out, and a fault may be among them",
        ));
    }
    let Some(first) = bad.first() else { return view.whole_table().map(|()| Vec::new()) };
    let summary = format!(
        "the kubelet would not start: it cannot parse the line of {} in /proc/mounts",
        first.point
    );
    let describe = |mount: &&Mount| {
        let cause = if mount.fields < EXPECTED_FIELDS {
            "its source is empty"
        } else {
            "its path, source or options hold white space that the kernel does not escape"
        };
        let Mount { id, point, fields, filesystem, .. } = mount;
        format!("mount {id} ({}) on {point} has {fields} fields, not 6: {cause}", filesystem.kind)
    };
    let finding = Finding::error(UNPARSABLE, summary).details(bad.iter().map(describe));
    // A mount inside another, or on top of it, comes later in the table and must go first.
    let commands = bad
        .iter()
        .rev()
        .take(MOST_COMMANDS)
        .map(|mount| format!("umount {}", mount.point.shell_word()));
    let rest = if bad.len() > MOST_COMMANDS { " Then check again for the rest." } else { "" };
    Ok(vec![finding.remedy(format!(
        "Run `{}`, or mount {} without the fault.{rest}",
        Vec::from_iter(commands).join("; "),
        if bad.len() == 1 { "it" } else { "them" }
    ))])
}
