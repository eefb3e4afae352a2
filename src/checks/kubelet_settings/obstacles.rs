//! The findings on what a trial's sandbox replaces.

use super::configuration_file;
use crate::checks::unusable;
use crate::checks::view::View;
use crate::facts::{Obstacle, Purpose};
use crate::model::kubelet::Complaint;
use crate::model::path::BytePath;
use crate::plan::{Cause, Finding, Severity};

pub const BINARY: Cause = Cause::new("unusable-binary");
pub const PORT_IN_USE: Cause =
    Cause::new("port-in-use").resting_on(&["port"]).explaining(&[Complaint::PortInUse]);
pub const PORT_TWICE: Cause =
    Cause::new("port-twice").resting_on(&["readOnlyPort"]).explaining(&[Complaint::PortInUse]);
pub const FOREIGN_ADDRESS: Cause = Cause::new("address-not-on-node")
    .resting_on(&["address"])
    .explaining(&[Complaint::ForeignAddress]);
pub const READ_ONLY_ROOT_DIR: Cause = Cause::new("root-dir-read-only");
pub const FULL_ROOT_DIR: Cause = Cause::new("root-dir-full");
pub const DIRECTORY: Cause = Cause::new("unusable-directory");
pub const UNKNOWN_DISK: Cause = Cause::new("unknown-disk");
pub const NO_RESOLV_CONF: Cause = Cause::new("resolv-conf-missing")
    .resting_on(&["resolvConf"])
    .explaining(&[Complaint::ResolvConf]);
pub const SYSTEM_CGROUPS: Cause =
    Cause::new("system-cgroups-at-root").resting_on(&["systemCgroups"]);
pub const RESERVATION: Cause =
    Cause::new("reservation-exceeded").explaining(&[Complaint::ReservedCgroup]);

const FATAL: &str = "the kubelet would not start:";

pub fn finding(view: &View, obstacle: &Obstacle) -> Finding {
    let root_dir =
        view.root_dir().map_or("the kubelet's root directory".into(), BytePath::to_string);
    let fatal = |cause, fault: String| Finding::error(cause, format!("{FATAL} {fault}"));
    let of_path = |cause, lead: &str, path| {
        unusable::finding(cause, lead, path).remedy(format!("{}.", unusable::remedy(path)))
    };
    // A flag overrides a file, so both are named.
    let place = format!("in {} or the flags", configuration_file(view));
    match obstacle {
        Obstacle::Binary { path, is_installed } => {
            let which = if *is_installed { "its binary" } else { "the binary" };
            of_path(BINARY, &format!("{FATAL} {which}"), path)
        }
        Obstacle::PortInUse { port, holder } => {
            let holder = holder
                .as_ref()
                .map_or("another program".into(), |(pid, name)| format!("{name} (process {pid})"));
            fatal(PORT_IN_USE, format!("{holder} listens on its port {port}"))
                .about(port.to_string())
                .remedy(format!("Stop that program, or give the kubelet another port {place}."))
        }
        Obstacle::PortTwice(port) => fatal(PORT_TWICE, format!("port and readOnlyPort are both {port}"))
            .remedy(format!("Set readOnlyPort to 0, or to another port, {place}.")),
        Obstacle::ForeignAddress(address) => fatal(
            FOREIGN_ADDRESS,
            format!("it is to listen on {address}, which the node does not have"),
        )
        .remedy(format!("Set `address` to one of the node's own, or to 0.0.0.0, {place}.")),
        Obstacle::ReadOnlyRootDir => fatal(READ_ONLY_ROOT_DIR, format!("{root_dir} is read-only"))
            .remedy("Remount its filesystem read-write. `dmesg` tells whether the kernel has made it read-only after an error."),
        Obstacle::FullRootDir => fatal(FULL_ROOT_DIR, format!("the filesystem of {root_dir} is full"))
            .remedy(format!("Free space or inodes on the filesystem of {root_dir}.")),
        Obstacle::Directory(purpose, path) => of_path(DIRECTORY, &format!("{FATAL} {}", name_of(*purpose)), path),
        Obstacle::NoRoomForLogs(path) => {
            let finding = of_path(DIRECTORY, "new pods may not start: the directory for their logs", path);
            Finding { severity: finding.severity.max(Severity::Warning), ..finding }
        }
        Obstacle::UnknownDisk { point, filesystem } => {
            let filesystem = BytePath::new(filesystem);
            fatal(UNKNOWN_DISK, format!("it cannot measure the {filesystem} on {point}, which holds {root_dir}"))
                .remedy(format!("Move {root_dir} to ext4 or XFS, or set localStorageCapacityIsolation: false {place}."))
        }
        Obstacle::MissingResolvConf(file) => Finding::error(
            NO_RESOLV_CONF,
            format!("no pod would start: resolvConf names {file}, which is missing"),
        )
        .remedy(format!("Start systemd-resolved if the file is its own, or name another file {place}.")),
        Obstacle::SystemCgroupsAtTheRoot => fatal(SYSTEM_CGROUPS, "systemCgroups is the root cgroup".into())
            .remedy(format!("Remove systemCgroups, or set it to /system.slice, {place}.")),
        Obstacle::ReservationExceeded { kind, cgroup, reserved } => {
            let (key, mebibytes) = (BytePath::new(format!("{kind}Reserved")), reserved >> 20);
            fatal(RESERVATION, format!("the cgroup {cgroup} uses more memory than the {mebibytes} MiB of {key}"))
                .about(cgroup.to_string())
                .remedy(format!("Raise the memory of {key}, or take it out of enforceNodeAllocatable, {place}."))
        }
    }
}

fn name_of(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Root => "its root directory",
        Purpose::Certificates => "the directory for its certificates",
        Purpose::DevicePlugins => "the directory for device plugins",
        Purpose::ContainerLogs => "the directory for containers' logs",
        Purpose::PodLogs => "the directory for pods' logs",
        Purpose::LockFile => "the directory of its --lock-file",
    }
}
