//! Reading one cgroup's directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::facts::Cgroup;
use crate::os::files::{if_exists, is_gone};

pub fn presence(directory: &Path) -> io::Result<Cgroup> {
    if !fs::metadata(directory)?.is_dir() {
        return Ok(Cgroup::default());
    }
    // Only v2 has these files, and its true top has no cgroup.events.
    let words = |file| match fs::read_to_string(directory.join(file)) {
        Err(error) if is_gone(&error) => Ok(Vec::new()),
        text => text.map(|text| text.split_whitespace().map(Into::into).collect()),
    };
    Ok(Cgroup {
        exists: true,
        controllers: words("cgroup.controllers")?,
        enabled: words("cgroup.subtree_control")?,
        is_occupied: directory.join("cgroup.events").try_exists()? && has_own_processes(directory)?,
        ..Cgroup::default()
    })
}

/// Reads only whether the cgroup exists and has processes, which is enough for a container's cgroup.
pub fn activity(directory: &Path) -> io::Result<Cgroup> {
    // Through a mount of its own, a deleted cgroup is still a directory, but has no files.
    fs::metadata(directory.join("cgroup.procs"))?;
    Ok(Cgroup { exists: true, populated: Some(is_populated(directory)?), ..Cgroup::default() })
}

pub fn usage(directory: &Path) -> io::Result<Cgroup> {
    Ok(Cgroup {
        populated: activity(directory)?.populated,
        process: first_process(directory),
        has_children: !subdirectories(directory)?.is_empty(),
        ..presence(directory)?
    })
}

/// Whether the cgroup at `directory`, or one below it, has a process.
pub fn is_populated(directory: &Path) -> io::Result<bool> {
    let read = |file| if_exists(fs::read_to_string(directory.join(file)));
    if let Some(events) = read("cgroup.events")? {
        return Ok(events.lines().any(|line| line == "populated 1"));
    }
    // On v1 only this count includes processes outside the guard's PID namespace.
    if read("pids.current")?.is_some_and(|count| count.trim() != "0") {
        return Ok(true);
    }
    let mut waiting = vec![directory.to_owned()];
    while let Some(directory) = waiting.pop() {
        if has_own_processes(&directory)? {
            return Ok(true);
        }
        waiting.extend(subdirectories(&directory)?);
    }
    Ok(false)
}

/// The process only names an obstacle, so a cgroup that cannot be read is passed over.
pub fn first_process(directory: &Path) -> Option<u32> {
    let own = fs::read_to_string(directory.join("cgroup.procs")).ok()?;
    let below = || subdirectories(directory).ok()?.iter().find_map(|child| first_process(child));
    own.lines().next().and_then(|pid| pid.parse().ok()).or_else(below)
}

fn has_own_processes(directory: &Path) -> io::Result<bool> {
    match File::open(directory.join("cgroup.procs")).and_then(|mut procs| procs.read(&mut [0])) {
        Err(error) if is_gone(&error) => Ok(false),
        read => Ok(read? > 0),
    }
}

pub fn subdirectories(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in if_exists(fs::read_dir(directory))?.into_iter().flatten() {
        let Some(entry) = if_exists(entry)? else { break };
        if if_exists(entry.file_type())?.is_some_and(|kind| kind.is_dir()) {
            found.push(entry.path());
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_count_even_where_they_are_not_listed() {
        for (file, text, expected) in [
            ("cgroup.events", "populated 1\nfrozen 0\n", true),
            ("cgroup.events", "populated 0\nfrozen 1\n", false),
            ("pids.current", "3\n", true),
            ("pids.current", "0\n", false),
        ] {
            let cgroup = tempfile::tempdir().unwrap();
            fs::write(cgroup.path().join(file), text).unwrap();
            assert_eq!(is_populated(cgroup.path()).unwrap(), expected, "{file}: {text}");
        }
    }
}
