use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::recorded;
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::kubelet::Complaint;
use crate::model::words::list;
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "swap",
    title: "Swap is on, and the kubelet refuses it",
    explanation: "\
The kubelet exits with:

    running with swap on is not supported, please disable swap

`failSwapOn` is true unless it is set otherwise. Swap often comes back at a reboot, from /etc/fstab
or a zram generator.

The guard only reports this: turning swap off can run the node out of memory.",
    causes: &[SWAP_ON],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs: |_, _| vec![Need::Swap],
    judge,
};

const SWAP_ON: Cause =
    Cause::new("swap-on").resting_on(&["failSwapOn"]).explaining(&[Complaint::Swap]);

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let areas = recorded(&view.live()?.host.swap_areas, "whether swap is on")?;
    if areas.is_empty() || view.settings()?.allows_swap {
        return Ok(Vec::new());
    }
    let finding = Finding::error(SWAP_ON, format!("the kubelet would not start: swap is on, at {}", list(areas))).remedy(
        "Run `swapoff -a`, and take swap out of /etc/fstab or mask its systemd unit. To keep it, set failSwapOn: false.",
    );
    Ok(vec![finding])
}
