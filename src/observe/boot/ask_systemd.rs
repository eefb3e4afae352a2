//! Asking `systemd --test` what a boot starts, on copies of its files and with an empty /run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::memory::{self, Memory};
use crate::model::boot::transaction::Transaction;
use crate::model::path::{BytePath, contains};
use crate::observe::{Schedule, age, eviction};
use crate::os::deadline::{Deadline, Wait};
use crate::os::files::{self, if_exists};
use crate::os::{reach, trust};
use crate::sandbox::{self, Contents, VENDORS_UNITS};

const PROGRAMS: [&str; 2] = ["/usr/lib/systemd/systemd", "/lib/systemd/systemd"];
const LOCAL_UNITS: &str = "/usr/local/lib/systemd/system";
/// What systemd and its usual generators read, besides `VENDORS_UNITS`.
const FILES: &[&str] = &[
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/etc/systemd/system.control",
    "/etc/systemd/system-generators",
    "/etc/systemd/zram-generator.conf",
    "/etc/systemd/zram-generator.conf.d",
    LOCAL_UNITS,
    "/usr/local/lib/systemd/system-generators",
    FSTAB,
    "/etc/crypttab",
    "/etc/init.d",
    "/etc/rc.d",
    "/etc/rc2.d",
    "/etc/rc3.d",
    "/etc/rc5.d",
    "/etc/rc.local",
    "/etc/ld.so.cache",
    "/etc/machine-id",
    "/etc/os-release",
];
pub const FSTAB: &str = "/etc/fstab";
const GENERATED: [&str; 3] =
    ["/run/systemd/generator.early", "/run/systemd/generator", "/run/systemd/generator.late"];
/// These find in the sandbox all that they read. Their output names them.
const WORKING_GENERATORS: [&str; 4] =
    ["fstab-generator", "cryptsetup-generator", "sysv-generator", "zram-generator"];
/// A mount that shows whether the answer covers fstab. Before release 235 it does not.
const PROBE: (&str, &str) = ("\ntmpfs /probe tmpfs nofail 0 0\n", "probe.mount");
const MOST_DEPTH: usize = 4;

const LAST_ANSWER: Memory<Transaction> = Memory::secret("/run/kubelet-guard/next-boot.json");

/// The units of the next boot, and `needed` even if nothing wants them.
pub fn transaction(needed: &[&str], schedule: Schedule, deadline: Deadline) -> Result<Transaction> {
    let program = PROGRAMS.iter().map(Path::new).find(|program| trust::is_roots_file(program));
    let program = program.context("systemd's program was not found")?;
    let mut contents = Contents { is_for_systemd: true, ..Contents::new(File::open(program)?)? };
    copy_the_files(&mut contents)?;
    contents.files.entry(FSTAB.into()).or_default().extend(PROBE.0.bytes());
    // This target is always loaded and never started, so the ordering only loads the units.
    let ordering = format!("[Unit]\nAfter={}\n", needed.join(" "));
    contents
        .files
        .insert("/etc/systemd/system/shutdown.target.d/load.conf".into(), ordering.into());

    let mut hasher = DefaultHasher::new();
    (&contents.files, &contents.links, &contents.not_executable, age::last_change(program)?)
        .hash(&mut hasher);
    memory::recall_or(&LAST_ANSWER, schedule, hasher.finish(), || {
        let arguments = ["--test", "--system", "--no-pager", "--log-level=err"].map(Into::into);
        let dump = sandbox::ask(
            &contents,
            &arguments,
            eviction::thresholds(),
            deadline.for_wait(Wait::Trial),
        );
        let dump = dump.context("cannot ask systemd")?;
        let transaction = Transaction::parse(&dump)
            .inspect_err(|_| log::debug!("systemd has said: {:.500}", dump))?;
        ensure!(
            transaction.get(PROBE.1).is_some_and(|(_, unit)| unit.has_job()),
            "this systemd leaves out fstab in its test mode"
        );
        Ok(transaction)
    })
}

fn copy_the_files(contents: &mut Contents) -> Result<()> {
    let vendors: BTreeSet<_> = VENDORS_UNITS.iter().flat_map(fs::canonicalize).collect();
    for top in vendors.into_iter().chain(FILES.iter().map(PathBuf::from)) {
        for path in entries_at(&top, MOST_DEPTH)? {
            copy(contents, &path, MOST_DEPTH)
                .with_context(|| format!("cannot read {}", BytePath::from_path(&path)))?;
        }
    }
    GENERATED.iter().try_for_each(|directory| keep_generated_units(contents, Path::new(directory)))
}

/// Everything at and below `path` but the directories. Links are not followed.
fn entries_at(path: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let cannot_list = || format!("cannot list {}", BytePath::from_path(path));
    match if_exists(reach::symlink_metadata(path)).with_context(cannot_list)? {
        Some(stat) if stat.is_dir() && depth > 0 => {
            let mut entries = Vec::new();
            for entry in fs::read_dir(path).with_context(cannot_list)? {
                let entry = entry?;
                entries.extend(if entry.file_type()?.is_dir() {
                    entries_at(&entry.path(), depth - 1)?
                } else {
                    vec![entry.path()]
                });
            }
            Ok(entries)
        }
        stat => Ok(Vec::from_iter(stat.map(|_| path.into()))),
    }
}

/// A link brings its target along, as after `systemctl link`, unless a reboot removes that.
fn copy(contents: &mut Contents, path: &Path, depth: usize) -> Result<()> {
    let Some(stat) = if_exists(fs::symlink_metadata(path))? else { return Ok(()) };
    if stat.is_symlink() {
        contents.links.insert(path.into(), fs::read_link(path)?);
        let target = path.with_file_name(&contents.links[path]);
        let target = BytePath::cleaned(&*BytePath::from_path(target));
        let is_left_out = ["/run", "/dev", "/etc/systemd/system"]
            .iter()
            .chain(&VENDORS_UNITS)
            .any(|top| target.is_within(top.as_bytes()));
        if !is_left_out && depth > 0 {
            entries_at(target.as_path(), 1)?
                .iter()
                .try_for_each(|entry| copy(contents, entry, depth - 1))?;
        }
    } else if stat.is_file() && !contents.files.contains_key(path) {
        match files::read_small(path) {
            // It is a generator's binary, whose units of this boot are kept.
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Ok(()),
            text => contents.files.insert(path.into(), text?),
        };
        contents.not_executable.extend((stat.mode() & 0o111 == 0).then(|| path.into()));
    }
    Ok(())
}

/// Other generators look at disks, the network or /run, as cloud-init's and gpt-auto's do, and would
/// decide otherwise in a sandbox. What they have made on the node stands in.
fn keep_generated_units(contents: &mut Contents, directory: &Path) -> Result<()> {
    for path in entries_at(directory, MOST_DEPTH)? {
        let text = files::read_small(&path).unwrap_or_default();
        if WORKING_GENERATORS.iter().any(|generator| contains(&text, generator)) {
            continue;
        }
        let copy = Path::new(LOCAL_UNITS).join(path.strip_prefix(directory)?);
        match fs::read_link(&path) {
            _ if contents.files.contains_key(&copy) || contents.links.contains_key(&copy) => {}
            Ok(target) => drop(contents.links.insert(copy, target)),
            Err(_) => drop(contents.files.insert(copy, text)),
        }
    }
    Ok(())
}
