//! Whether pods' volumes answer.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::io::Errno;

use super::processes;
use crate::facts::DeadMount;
use crate::model::mounts::{Mount, Tree};
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::{process, progress, trust};

const TIMEOUT: Duration = Duration::from_secs(2);
const PROBES_AT_ONCE: usize = 64;
const REMOTE_KINDS: &[&str] =
    &["nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "lustre", "fuse", "fuseblk"];

/// Probes each remote filesystem under `root_dir`, and each NFS mount elsewhere, once.
pub fn dead_mounts(
    tree: &Tree,
    root_dir: &BytePath,
    deadline: Deadline,
) -> Result<Vec<DeadMount>, String> {
    progress::set("probing volumes", 0);
    let is_remote = |mount: &Mount| {
        REMOTE_KINDS.contains(&mount.filesystem.kind.split('.').next().unwrap_or_default())
    };
    let visible = tree.tops().filter(|&it| {
        (tree[it].is_nfs() || is_remote(&tree[it]) && tree[it].point.is_within(root_dir))
            && tree.is_visible(it)
    });
    let mut by_device = BTreeMap::<_, Vec<&Mount>>::new();
    visible.for_each(|it| by_device.entry(tree[it].device).or_default().push(&tree[it]));

    let stuck = LazyCell::new(stuck_probes);
    let (mut dead, mut trouble) = (Vec::new(), None);
    for batch in by_device.into_values().collect::<Vec<_>>().chunks(PROBES_AT_ONCE) {
        let start =
            |mount: &Mount| (!stuck.contains(&device_name(mount))).then(|| start_probe(mount));
        let probes: Vec<_> = batch.iter().map(|mounts| start(mounts[0])).collect();
        let deadline = deadline.share(0.5).at_most(TIMEOUT);
        for (probe, mounts) in probes.into_iter().zip(batch) {
            let answer = match probe {
                Some(started) => started.and_then(|probe| symptom(probe, deadline)),
                None => Ok(Some(DeadMount::HUNG)),
            };
            let symptom = answer.unwrap_or_else(|error| {
                trouble = Some(format!("cannot probe {}: {error}", mounts[0].point));
                None
            });
            let Some(symptom) = symptom else { continue };
            dead.extend(mounts.iter().map(|mount| DeadMount {
                point: mount.point.clone(),
                kind: mount.filesystem.kind.clone(),
                symptom: symptom.into(),
            }));
        }
    }
    trouble.filter(|_| dead.is_empty()).map_or(Ok(dead), Err)
}

/// A process, not a thread: one that is stuck in FUSE cannot be killed, and would keep the guard
/// from exiting. It holds none of the guard's streams open.
fn start_probe(mount: &Mount) -> io::Result<Child> {
    let mut command = Command::new(process::OWN_EXECUTABLE);
    command
        .arg0("kubelet-guard")
        .arg("probe-mount")
        .arg(mount.point.as_path())
        .arg(device_name(mount));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

fn device_name(mount: &Mount) -> OsString {
    format!("{}:{}", mount.device.0, mount.device.1).into()
}

/// The devices on which the probe of an earlier run has been killed, and has not ended. Such a probe
/// counts as the answer, so that none pile up.
fn stuck_probes() -> Vec<OsString> {
    let device_of = |pid| match &processes::command_line(pid).ok()?[..] {
        [_, verb, _, device] if verb == "probe-mount" => Some(device.clone()),
        _ => None,
    };
    let is_killed_probe =
        |&pid: &u32| processes::is_being_killed(pid) && trust::has_roots_powers(pid);
    // Without the list, each mount is probed anew.
    let all = processes::all().unwrap_or_default();
    all.into_iter().filter(is_killed_probe).filter_map(device_of).collect()
}

/// The child's side: exits with the error number.
pub fn probe(point: &Path) -> ExitCode {
    let outcome = rustix::fs::statfs(point).and_then(|_| rustix::fs::stat(point));
    outcome.map_or_else(|errno| ExitCode::from(errno.raw_os_error() as u8), |_| ExitCode::SUCCESS)
}

fn symptom(mut probe: Child, deadline: Deadline) -> io::Result<Option<&'static str>> {
    let status = loop {
        match probe.try_wait()? {
            Some(status) => break status,
            None if deadline.has_passed() => {
                let _ = probe.kill();
                return Ok(Some(DeadMount::HUNG));
            }
            None => sleep(Duration::from_millis(2)),
        }
    };
    let errno = match status.code() {
        Some(0) => return Ok(None),
        Some(code) => Errno::from_raw_os_error(code),
        None => return Err(io::Error::other(format!("the probe ended with {status}"))),
    };
    Ok(match errno {
        Errno::NOTCONN | Errno::CONNABORTED | Errno::CONNREFUSED => Some("it is disconnected"),
        Errno::STALE => Some("its file handle is stale"),
        Errno::IO | Errno::TIMEDOUT | Errno::HOSTDOWN | Errno::HOSTUNREACH => {
            Some("its server fails")
        }
        // The volume has been removed since.
        Errno::NOENT => None,
        // A server that squashes root has answered.
        Errno::ACCESS if rustix::process::geteuid().is_root() => None,
        other => return Err(other.into()),
    })
}
