//! Learning the kubelet's version. Only a real kubelet is run for it: a launcher might start one.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};

use super::command::starts_with;
use crate::model::kubelet::Version;
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::state::VersionMemo;
use crate::os::{files, process, reach};

pub enum Source {
    Kubelet(PathBuf),
    /// A program that holds its release as text, such as `v1.30.3+k3s1` for the mark `+k3s`.
    Launcher(PathBuf, &'static str),
    /// The snap.yaml of a snap.
    Snap(PathBuf),
    /// Why the version cannot be learnt.
    Nowhere(String),
}

pub struct Answer {
    pub version: Version,
    pub origin: String,
    /// The version to cache.
    pub memo: Option<VersionMemo>,
}

impl Source {
    /// A kubelet that was unpacked before the launcher's upgrade is replaced at its next start.
    pub fn in_launcher(
        launcher: Option<PathBuf>,
        mark: &'static str,
        kubelet: Option<PathBuf>,
    ) -> Vec<Self> {
        let changed = |file: &Option<PathBuf>| Some(reach::metadata(file.as_ref()?).ok()?.ctime());
        let is_current = changed(&kubelet) >= changed(&launcher);
        let mut sources =
            [kubelet.map(Self::Kubelet), launcher.map(|path| Self::Launcher(path, mark))];
        sources.rotate_left(usize::from(!is_current));
        sources.into_iter().flatten().collect()
    }

    pub fn kubelet_binary(&self) -> Option<&Path> {
        if let Self::Kubelet(file) = self { Some(file) } else { None }
    }

    fn ask(&self, deadline: Deadline) -> Result<Answer> {
        let file = match self {
            Self::Kubelet(file) | Self::Launcher(file, _) | Self::Snap(file) => file,
            Self::Nowhere(why) => bail!("{why}"),
        };
        let origin = BytePath::from_path(file).to_string();
        let stat = reach::metadata(file).with_context(|| format!("cannot read {origin}"))?;
        let identity = format!(
            "{}:{}:{}:{}.{}",
            stat.dev(),
            stat.ino(),
            stat.len(),
            stat.ctime(),
            stat.ctime_nsec()
        );
        if let Some(memo) = VersionMemo::load().filter(|memo| memo.binary == identity) {
            log::debug!("the kubelet's version is {}, as an earlier run noted", memo.version);
            return Ok(Answer { version: memo.version, origin, memo: None });
        }
        let stated = match self {
            Self::Launcher(_, mark) => in_text_of(file, mark),
            Self::Snap(_) => in_manifest(file),
            _ => Ok(Some(printed_by(file, deadline)?)),
        };
        let stated = stated.with_context(|| format!("cannot read {origin}"))?;
        let version = stated.with_context(|| format!("{origin} does not state it"))?;
        log::debug!("{origin} says that the kubelet's version is {version}");
        Ok(Answer { version, origin, memo: Some(VersionMemo { binary: identity, version }) })
    }
}

pub fn first_of(sources: &[Source], deadline: Deadline) -> Result<Answer> {
    let none = Err(anyhow!("no kubelet was found"));
    sources.iter().fold(none, |answer, source| answer.or_else(|_| source.ask(deadline)))
}

/// A script may start a kubelet, and so may the guard under a kubelet's name.
pub fn is_a_program(file: &Path) -> bool {
    starts_with(file, b"\x7fELF") && !process::is_the_guard(file)
}

fn printed_by(binary: &Path, deadline: Deadline) -> Result<Version> {
    let name = BytePath::from_path(binary);
    if !is_a_program(binary) {
        bail!("{name} is no kubelet binary, so it is not run");
    }
    let version =
        ask_binary(binary, deadline).with_context(|| format!("`{name} --version` failed"))?;
    version.with_context(|| format!("`{name} --version` failed: it printed no Kubernetes version"))
}

/// Runs `binary`, which must be one that `is_a_program`. Returns None if it prints something else.
pub fn ask_binary(binary: &Path, deadline: Deadline) -> Result<Option<Version>> {
    let printed =
        process::output(Command::new(binary).arg("--version"), deadline.for_wait(Wait::Version))?;
    let printed = String::from_utf8_lossy(&printed);
    Ok(printed.trim().strip_prefix("Kubernetes ").and_then(|version| version.parse().ok()))
}

fn in_manifest(file: &Path) -> io::Result<Option<Version>> {
    let text = String::from_utf8_lossy(&files::read_small(file)?).into_owned();
    Ok(text.lines().find_map(|line| {
        line.strip_prefix("version:")?.trim().trim_matches(['"', '\'']).parse().ok()
    }))
}

/// Returns None unless the file names exactly one release.
fn in_text_of(file: &Path, mark: &str) -> io::Result<Option<Version>> {
    const LONGEST_RELEASE: usize = 24;
    let mut found = BTreeSet::new();
    scan(file, |window| {
        for end in memchr::memmem::find_iter(window, mark) {
            let before = &window[end.saturating_sub(LONGEST_RELEASE)..end];
            let release = memchr::memmem::rfind(before, b"v1.").map(|start| &before[start..]);
            found.extend(
                release.and_then(|release| str::from_utf8(release).ok()?.parse::<Version>().ok()),
            );
        }
    })?;
    Ok(found.pop_first().filter(|_| found.is_empty()))
}

/// Shows a large file to `look`, in windows that overlap by enough for a short text.
pub fn scan(file: &Path, mut look: impl FnMut(&[u8])) -> io::Result<()> {
    const CHUNK: u64 = 1 << 20;
    const OVERLAP: usize = 48;
    let (file, mut window) = (reach::open(file)?, Vec::new());
    while (&file).take(CHUNK).read_to_end(&mut window)? > 0 {
        look(&window);
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
    Ok(())
}
