//! Paths that the kubelet's start needs, and that a reboot takes away.

use super::FAILS;
use crate::checks::view::View;
use crate::facts::boot::{Lost, MountSource, Place};
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Cause, Finding};

pub const IN_MEMORY: Cause = Cause::new("path-on-tmpfs");
pub const NOT_MOUNTED: Cause = Cause::new("mount-does-not-last");
pub const CGROUP: Cause = Cause::new("cgroup-does-not-last");

const TMPFILES: &str = "/etc/tmpfiles.d/kubelet-boot.conf";
const COPIES: &str = "/etc/kubelet-boot";

pub fn findings(view: &View, lost: &[Lost]) -> Vec<Finding> {
    let Ok(live) = view.live() else { return Vec::new() };
    let unit =
        live.unit.known().and_then(Option::as_ref).map_or("kubelet.service", |unit| &unit.name);
    let mut findings: Vec<Finding> = Vec::new();
    for Lost { path, place } in lost {
        let finding = match place {
            Place::Tmpfs { target, maker } => in_memory(path, target.as_ref(), maker.as_deref()),
            Place::Mount { point, source } => {
                let paths =
                    lost.iter().filter(|other| other.place == *place).map(|other| &other.path);
                not_mounted(point, source, unit).detail(format!("Its start needs {}.", list(paths)))
            }
            Place::Cgroup { is_reserved }
                if live.hook.repairs() && (!is_reserved || view.policy.create_reserved) =>
            {
                continue;
            }
            Place::Cgroup { .. } => cgroup(path, unit),
        };
        if findings.iter().all(|other| !other.is_same(&finding)) {
            findings.push(finding);
        }
    }
    findings
}

fn in_memory(path: &BytePath, target: Option<&BytePath>, maker: Option<&str>) -> Finding {
    let (why, command) = match (maker.map(BytePath::new), target) {
        (Some(unit), _) => (
            format!("the boot does not start {unit}"),
            format!("systemctl enable {}", unit.shell_word()),
        ),
        (None, Some(target)) => {
            ("nothing makes the link again".into(), add_to_tmpfiles('L', path, target))
        }
        (None, None) => {
            ("nothing makes it again".into(), copy_at_each_boot(std::slice::from_ref(path)))
        }
    };
    Finding::warning(IN_MEMORY, format!("{FAILS}: {path} is on a tmpfs, and {why}"))
        .about(path.to_string())
        .remedy(format!("Run `{command}`."))
}

/// The command that saves `paths`, and has each boot put them back. systemd reads a unit's drop-ins
/// before that, so these go to /etc.
pub fn copy_at_each_boot(paths: &[BytePath]) -> String {
    let command_for = |path: &BytePath| match path.below(b"/run/systemd/system") {
        Some(rest) => {
            let copy = BytePath::new("/etc/systemd/system").join(rest);
            format!("install -D -m 600 {} {}", path.shell_word(), copy.shell_word())
        }
        None => format!(
            "install -d -m 700 {COPIES} && cp -a --parents {} {COPIES} && {}",
            path.shell_word(),
            add_to_tmpfiles('C', path, &BytePath::new(COPIES).join(&**path))
        ),
    };
    paths.iter().map(command_for).collect::<Vec<_>>().join(" && ")
}

fn add_to_tmpfiles(kind: char, path: &BytePath, argument: &BytePath) -> String {
    let [path, argument] = [path, argument].map(|path| path.to_string().replace('%', "%%"));
    let quote = if path.contains([' ', '\'']) { "\"" } else { "" };
    append(&format!("{kind} {quote}{path}{quote} - - - - {argument}"), TMPFILES)
}

fn not_mounted(point: &BytePath, source: &MountSource, unit: &str) -> Finding {
    let field = |path: &BytePath| path.to_string().replace(' ', r"\040");
    // The kubelet waits for the mount, but the boot does not fail for it.
    let rest = |kind: &str, option: &str| {
        format!("{} {kind} {option},nofail,x-systemd.before={unit} 0 0", field(point))
    };
    let from_findmnt = |prefix: &str, column: &str, rest: String| {
        let source =
            format!("\"{prefix}$(findmnt -rn -o {column} {} | tail -n 1)\"", point.shell_word());
        format!("printf '\\n%s %s\\n' {source} {} >>/etc/fstab", BytePath::new(rest).shell_word())
    };
    let command = match source {
        MountSource::Unit => add_to_unit(unit, "[Unit]", &format!("RequiresMountsFor=\"{point}\"")),
        MountSource::Directory(from) => {
            append(&format!("{} {}", field(from), rest("none", "bind")), "/etc/fstab")
        }
        MountSource::LoopFile(file) => {
            append(&format!("{} {}", field(file), rest("auto", "loop")), "/etc/fstab")
        }
        MountSource::Disk(kind) => from_findmnt("UUID=", "UUID", rest(kind, "defaults")),
        MountSource::Network(kind) => from_findmnt("", "SOURCE", rest(kind, "_netdev")),
    };
    Finding::warning(NOT_MOUNTED, format!("{FAILS}: the boot does not mount {point}"))
        .about(point.to_string())
        .remedy(format!("Run `{command}`."))
}

fn cgroup(path: &BytePath, unit: &str) -> Finding {
    let line = format!("ExecStartPre=kubelet-guard create {}", path.shell_word());
    Finding::warning(CGROUP, format!("{FAILS}: nothing makes the cgroup {path} again"))
        .about(path.to_string())
        .remedy(format!("Run `{}`.", add_to_unit(unit, "[Service]", &line)))
}

fn add_to_unit(unit: &str, section: &str, line: &str) -> String {
    let directory = BytePath::new(format!("/etc/systemd/system/{unit}.d"));
    let [section, line] = [section, line].map(|text| BytePath::new(text).shell_word());
    format!(
        "mkdir -p {} && printf '%s\\n' {section} {line} >>{} && systemctl daemon-reload",
        directory.shell_word(),
        directory.join("boot.conf").shell_word()
    )
}

/// The leading newline ends a last line that has none.
fn append(line: &str, file: &str) -> String {
    format!("printf '\\n%s\\n' {} >>{file}", BytePath::new(line).shell_word())
}
