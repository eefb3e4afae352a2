//! Putting the next boot's facts before the checks that judge the node as it is now.

use super::FAILS;
use crate::checks::support::Planner;
use crate::checks::view::View;
use crate::checks::{Check, cgroup_driver, runtime, swap, sysctls};
use crate::facts::boot::{Containerd, NextBoot};
use crate::facts::{Fact, Host, Live, Node, Runtime, Sysctl, Systemd};
use crate::model::boot::containerd::Configuration;
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::sysctls::WANTED;
use crate::model::mounts::MountTable;
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Cause, Finding, Severity};

pub const SWAP: Cause = Cause::new("swap-returns");
pub const SYSCTL: Cause = Cause::new("sysctl-reverts");
pub const RUNTIME_REFUSES: Cause = Cause::new("runtime-config-invalid");
pub const CRI_OFF: Cause = Cause::new("cri-turned-off");
pub const DRIVER: Cause = Cause::new("driver-changes");

struct Foreseen {
    check: &'static Check,
    cause: Cause,
    /// Whether the next boot has facts of its own for the check.
    applies: fn(&NextBoot) -> bool,
    /// What makes the present state last. Without it, the check's own remedy stands.
    remedy: fn(&NextBoot) -> Option<String>,
}

const FORESEEN: [Foreseen; 4] = [
    Foreseen { check: &swap::CHECK, cause: SWAP, applies: |_| true, remedy: keep_swap_off },
    Foreseen { check: &sysctls::CHECK, cause: SYSCTL, applies: |_| true, remedy: write_sysctls },
    Foreseen {
        check: &runtime::CHECK,
        cause: CRI_OFF,
        applies: has_containerd,
        remedy: turn_cri_on,
    },
    Foreseen {
        check: &cgroup_driver::CHECK,
        cause: DRIVER,
        applies: has_containerd,
        remedy: change_driver_back,
    },
];

fn has_containerd(boot: &NextBoot) -> bool {
    boot.containerd.known().is_some()
}

/// Whether what `check` finds now says nothing of the next boot.
pub fn replaces(live: &Live, boot: &NextBoot, check: &Check) -> bool {
    FORESEEN.iter().any(|foreseen| foreseen.check.id == check.id && (foreseen.applies)(boot))
        || check.id == runtime::CHECK.id && live.runtime.is_stopped && boot.starts_the_runtime
}

pub fn findings(view: &View, boot: &NextBoot) -> Vec<Finding> {
    let Ok(live) = view.live() else { return Vec::new() };
    let node = after_the_boot(view.node, live, boot);
    let tree = node.tree();
    let view = View::new(&node, &tree, view.policy);
    let mut planner = Planner::new(tree, &view);
    let mut findings = Vec::from_iter(trouble_with_containerd(boot));
    for foreseen in FORESEEN.iter().filter(|foreseen| (foreseen.applies)(boot)) {
        match (foreseen.check.judge)(&view, &mut planner) {
            Ok(found) => {
                let faults =
                    found.into_iter().filter(|finding| finding.severity <= Severity::Warning);
                findings.extend(faults.map(|finding| foreseen.restate(finding, boot)));
            }
            Err(why) => findings.extend(why.into_finding()),
        }
    }
    findings
}

impl Foreseen {
    fn restate(&self, finding: Finding, boot: &NextBoot) -> Finding {
        let restated = Finding::warning(self.cause, format!("after a reboot, {}", finding.summary));
        Finding { details: finding.details, ..restated }
            .remedy((self.remedy)(boot).unwrap_or(finding.remedy))
    }
}

fn after_the_boot(node: &Node, live: &Live, boot: &NextBoot) -> Node {
    let areas =
        boot.swap.iter().map(|swap| swap.area.clone().unwrap_or_else(|| BytePath::new(&swap.unit)));
    let sysctls = live.host.sysctls.known().into_iter().flatten().map(|(name, now)| {
        (
            name.clone(),
            Sysctl { value: *boot.sysctls.get(name).unwrap_or(&now.value), is_writable: true },
        )
    });
    let host = Host {
        swap_areas: Fact::Known(areas.collect()),
        sysctls: Fact::Known(sysctls.collect()),
        in_user_namespace: live.host.in_user_namespace.clone(),
        ..Host::default()
    };
    let runtime =
        boot.containerd.known().and_then(|files| runtime_with(&files.configuration, &live.runtime));
    let live = Live {
        host,
        runtime: runtime.unwrap_or_else(|| live.runtime.clone()),
        systemd: Some(Systemd::default()),
        ..Live::default()
    };
    Node {
        name: None,
        settings: boot
            .other_command
            .as_ref()
            .map_or(&node.settings, |other| &other.settings)
            .clone(),
        version: node.version.clone(),
        live: Some(live),
        table: MountTable::default(),
    }
}

fn runtime_with(configuration: &Configuration, now: &Runtime) -> Option<Runtime> {
    let &Configuration::Taken { ref disabled_cri, driver, is_of_containerd_2 } = configuration
    else {
        return None;
    };
    // Without options, containerd 2 chooses the driver itself.
    let driver =
        driver.or(Some(if is_of_containerd_2 { Driver::Systemd } else { Driver::Cgroupfs }));
    let serves_only_v1alpha2 = now.serves_v1 == Fact::Known(false) && now.driver.is_some();
    let driver = driver.filter(|_| disabled_cri.is_none());
    Some(Runtime {
        driver,
        offered_driver: driver.filter(|_| is_of_containerd_2),
        serves_v1: Fact::Known(
            disabled_cri.is_none() && (is_of_containerd_2 || !serves_only_v1alpha2),
        ),
        serves_v1alpha2: Fact::Known(disabled_cri.is_none() && !is_of_containerd_2),
        ..Runtime::default()
    })
}

fn trouble_with_containerd(boot: &NextBoot) -> Option<Finding> {
    match &boot.containerd {
        Fact::Known(Containerd { configuration: Configuration::Refused, main_file, .. }) => Some(
            Finding::warning(
                RUNTIME_REFUSES,
                format!("{FAILS}: containerd refuses {main_file}, or a file that it imports"),
            )
            .remedy(format!(
                "`containerd --config {} config dump` shows the line to correct.",
                main_file.shell_word()
            )),
        ),
        Fact::Failed(why) => Some(Finding::unknown(
            RUNTIME_REFUSES,
            format!("cannot tell what containerd's changed files say: {why}"),
        )),
        _ => None,
    }
}

/// A service that runs `swapon` may be cron, or the kubelet's own, so it is not to be masked.
fn keep_swap_off(boot: &NextBoot) -> Option<String> {
    let units = |is_an_area| -> Vec<_> {
        let swap = boot.swap.iter().filter(|swap| swap.area.is_some() == is_an_area);
        swap.map(|swap| BytePath::new(&swap.unit).shell_word()).collect()
    };
    let (areas, services) = (units(true), units(false));
    let mut remedy = String::new();
    if !areas.is_empty() {
        remedy += &format!("Run `systemctl mask {}`. ", areas.join(" "));
    }
    if !services.is_empty() {
        remedy += &format!("Remove swapon from the commands of {}. ", list(services));
    }
    Some(remedy + "To keep swap, set failSwapOn: false.")
}

fn write_sysctls(_: &NextBoot) -> Option<String> {
    let lines = WANTED.map(|(name, value)| format!("{name}={value}")).join(" ");
    Some(format!("Run `printf '%s\\n' {lines} >/etc/sysctl.d/zz-kubelet.conf`."))
}

fn turn_cri_on(boot: &NextBoot) -> Option<String> {
    let Containerd {
        configuration: Configuration::Taken { disabled_cri: Some(plugin), .. },
        file_with_plugins,
        ..
    } = boot.containerd.known()?
    else {
        return None;
    };
    // The list may span lines.
    let script = format!(
        r"s/(^|\n)(\s*disabled_plugins\s*=\s*\[[^]]*)[\x22\x27]{plugin}[\x22\x27]\s*,?/\1\2/"
    );
    Some(format!(
        "Take it out of disabled_plugins: `sed -i.bak -zE '{script}' {}`.",
        file_with_plugins.as_ref()?.shell_word()
    ))
}

fn change_driver_back(boot: &NextBoot) -> Option<String> {
    let Containerd {
        configuration: Configuration::Taken { driver, .. },
        file_with_driver,
        main_file,
        ..
    } = boot.containerd.known()?
    else {
        return None;
    };
    let value = *driver != Some(Driver::Systemd);
    Some(match file_with_driver {
        Some(file) => format!(
            r"Run `sed -i.bak -E 's/^(\s*SystemdCgroup\s*=).*/\1 {value}/' {}`.",
            file.shell_word()
        ),
        None => format!(
            "In {main_file}, set SystemdCgroup = {value} in the options of the default runtime."
        ),
    })
}
