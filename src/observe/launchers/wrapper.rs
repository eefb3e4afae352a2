//! Programs and scripts that only pass their arguments on, such as OpenShift's `kubenswrapper`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::observe::command::CommandLine;
use crate::os::{files, namespace, reach};

/// These programs run the rest of their command line unchanged, after options of their own.
const PREFIXES: &[&str] = &["chrt", "env", "ionice", "nice", "numactl", "taskset"];
const KUBENS: &[&str] = &["kubenswrapper", "kubensenter"];
pub const KUBENS_PIN: &str = "/run/kubens/mnt";
const MOST_WRAPPERS: usize = 8;

/// The command inside all wrappers, and the file of the mount namespace that they put it in.
pub fn unwrap(mut command: CommandLine) -> (CommandLine, Option<PathBuf>) {
    let mut pin = None;
    for _ in 0..MOST_WRAPPERS {
        let Some((words, joins)) = inner(&command) else { break };
        pin = joins.filter(|path| namespace::is_pinned_at(path)).or(pin);
        command.gets_link |= command.is_called(&["kubelet-guard"]);
        command = command.running(&words);
    }
    (command, pin)
}

fn inner(command: &CommandLine) -> Option<(Vec<OsString>, Option<PathBuf>)> {
    let arguments = &command.arguments;
    let from_the_kubelet = || Some(arguments[arguments.iter().position(is_a_kubelet)?..].to_vec());
    let kubens = || command.variable("KUBENSMNT").map_or(KUBENS_PIN.into(), PathBuf::from);
    if command.is_called(&["kubelet-guard"]) {
        Some((
            arguments[arguments.iter().position(|argument| argument == "--")? + 1..].to_vec(),
            None,
        ))
    } else if command.is_called(PREFIXES) {
        Some((from_the_kubelet()?, None))
    } else if command.is_called(KUBENS) {
        let start = arguments.iter().position(|argument| !argument.as_bytes().starts_with(b"-"))?;
        Some((arguments[start..].to_vec(), Some(kubens())))
    } else if command.is_called(&["nsenter"]) {
        let pin = command
            .values_of(&["--mount"])
            .next()
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())?;
        from_the_kubelet().map(|words| (words, Some(pin)))
    } else {
        let script = files::read_small(command.file().filter(|_| command.is_script())?).ok()?;
        let programs = passes_on(str::from_utf8(&script).ok()?)?;
        let (helpers, mut programs): (Vec<_>, Vec<_>) = programs
            .into_iter()
            .partition(|program| KUBENS.iter().any(|name| Path::new(program).ends_with(name)));
        programs.dedup();
        let words = programs.iter().map(OsString::from).chain(arguments.iter().cloned());
        (programs.len() <= 1).then(|| (words.collect(), helpers.first().map(|_| kubens())))
    }
}

/// Not the value of an option, as in `env -C /var/lib/kubelet`.
fn is_a_kubelet(word: &OsString) -> bool {
    let path = Path::new(word);
    path.ends_with("kubelet")
        && !word.as_bytes().contains(&b'=')
        && !(path.is_absolute() && reach::is_dir(path))
}

/// If all that `script` does is to run `"$@"`, the programs that it may put before that.
fn passes_on(script: &str) -> Option<Vec<&str>> {
    let is_plain = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
    };
    let (mut programs, mut runs_them) = (Vec::new(), false);
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    for command in lines.flat_map(|line| line.split(';')) {
        let words: Vec<_> = command
            .split_whitespace()
            .skip_while(|word| ["then", "else", "exec"].contains(word))
            .collect();
        match words[..] {
            [] | ["fi"] | ["if", "[" | "[[", "-x" | "-e" | "-f", _, "]" | "]]"] => {}
            ["set", option] | ["set", option, "pipefail"]
                if option != "--" && option.starts_with('-') => {}
            ["\"$@\""] => runs_them = true,
            [program, "\"$@\""] if is_plain(program) => programs.push(program),
            _ => return None,
        }
    }
    (runs_them || !programs.is_empty()).then_some(programs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_could_change_the_flags_is_not_seen_through() {
        let either = "#!/bin/sh\nif [ -x /bin/enter ]; then\n  exec /bin/enter \"$@\"\nelse\n  exec \"$@\"\nfi\n";
        assert_eq!(passes_on(either), Some(vec!["/bin/enter"]));
        assert_eq!(passes_on("set -euo pipefail\n\"$@\""), Some(vec![]));
        for script in [
            "",
            "exec \"$@\" --cgroup-driver=systemd",
            "shift\nexec \"$@\"",
            "exec $K \"$@\"",
            "set --\n\"$@\"",
        ] {
            assert_eq!(passes_on(script), None, "{script}");
        }
    }
}
