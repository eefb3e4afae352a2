//! What the commands of a boot do, as far as their words show it.

use std::path::Path;

use crate::model::systemd::preparations::Command;

/// These programs change nothing at a path that they name.
const ONLY_LOOK: &[&str] = &[
    "[",
    "[[",
    "chcon",
    "chmod",
    "chown",
    "grep",
    "logger",
    "ls",
    "mountpoint",
    "restorecon",
    "rm",
    "rmdir",
    "test",
];

/// A unit's command, a script or a line of a crontab.
pub struct Program {
    /// The unit that runs it.
    pub unit: String,
    pub commands: Vec<Command>,
    pub is_a_script: bool,
}

impl Program {
    fn runs(&self, name: &str) -> bool {
        self.commands.iter().any(|command| has_program(command, name))
    }

    /// A script that has both commands, as for `start` and `stop`, shows nothing.
    pub fn turns_swap_off(&self) -> bool {
        self.runs("swapoff") && !self.runs("swapon")
    }

    /// A script may do so only under a condition, or just list the swap areas.
    pub fn turns_swap_on(&self) -> bool {
        let lists = |word: &str| word == "-s" || word.starts_with("--show") || word == "--summary";
        !self.is_a_script
            && self
                .commands
                .iter()
                .any(|command| has_program(command, "swapon") && !command.words().any(lists))
    }

    pub fn starts(&self, unit: &str) -> bool {
        self.commands.iter().any(|command| {
            (has_program(command, "systemctl") || has_program(command, "service"))
                && command
                    .words()
                    .any(|word| matches!(word, "start" | "restart" | "reload-or-restart" | "--now"))
                && command
                    .words()
                    .any(|word| word == unit || Some(word) == unit.strip_suffix(".service"))
        })
    }

    pub fn sets_sysctl(&self, name: &str) -> bool {
        let path = name.replace('.', "/");
        self.mentions(|word| word.contains(name) || word.contains(&path))
    }

    /// The files that it gives to `sysctl`.
    pub fn sysctl_files(&self) -> impl Iterator<Item = &str> {
        self.commands.iter().filter(|command| has_program(command, "sysctl")).filter_map(
            |command| {
                let mut rest = command
                    .words()
                    .skip_while(|word| !matches!(*word, "-p" | "--load" | "--system"));
                rest.next()?;
                Some(rest.find(|word| word.starts_with('/')).unwrap_or("/etc/sysctl.conf"))
            },
        )
    }

    /// Whether it may make `path`.
    pub fn names(&self, path: &Path) -> bool {
        self.mentions(|word| has_path(word, path))
    }

    /// Whether it may put files in `directory`.
    pub fn fills(&self, directory: &Path) -> bool {
        let writing = self.changing().filter(|command| command.program() != "mkdir");
        writing.flat_map(Command::words).any(|word| has_path(word, directory))
    }

    pub fn mounts(&self, point: &Path) -> bool {
        let is_a_mount = |command: &Command| {
            let words = || command.words();
            let is_onto_itself = words().filter(|word| has_path(word, point)).count() > 1;
            (has_program(command, "mount") || has_program(command, "systemd-mount"))
                && !is_onto_itself
                && !words().any(|word| word.starts_with("--make-") || word.contains("remount"))
        };
        self.names(point) && self.commands.iter().any(is_a_mount)
    }

    /// The absolute paths that it may run.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        let first_words = self.commands.iter().flat_map(|command| command.words().take(2));
        first_words.filter(|word| word.starts_with('/'))
    }

    pub fn mentions(&self, is_it: impl Fn(&str) -> bool) -> bool {
        let outputs = self.commands.iter().flat_map(Command::outputs);
        self.changing().flat_map(Command::words).chain(outputs).any(is_it)
    }

    fn changing(&self) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(|command| !ONLY_LOOK.contains(&command.program()))
    }
}

fn has_path(word: &str, path: &Path) -> bool {
    word.split('=').any(|part| Path::new(part) == path)
}

/// Also after `sudo` or `env`.
fn has_program(command: &Command, name: &str) -> bool {
    !matches!(command.program(), "echo" | "printf" | "logger")
        && command.words().any(|word| word.rsplit('/').next() == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Program {
        Program {
            unit: String::new(),
            commands: Command::of_script(text.as_bytes()),
            is_a_script: false,
        }
    }

    #[test]
    fn swap_is_turned_off_or_on_only_by_a_command_that_does_just_that() {
        for (text, off, on) in [
            ("/sbin/swapoff -a", true, false),
            ("sleep 5 && sudo swapoff -a || true", true, false),
            ("# swapoff -a\necho run swapoff", false, false),
            ("/sbin/dphys-swapfile swapon", false, true),
            ("swapon --show", false, false),
        ] {
            assert_eq!((of(text).turns_swap_off(), of(text).turns_swap_on()), (off, on), "{text}");
        }
    }

    #[test]
    fn a_unit_is_started_by_name() {
        for text in [
            "systemctl start a kubelet",
            "/bin/systemctl enable --now kubelet.service",
            "service kubelet restart",
        ] {
            assert!(of(text).starts("kubelet.service"), "{text}");
        }
        for text in ["systemctl try-restart kubelet", "systemctl stop kubelet; systemctl start a"] {
            assert!(!of(text).starts("kubelet.service"), "{text}");
        }
    }

    #[test]
    fn a_path_that_is_only_tested_is_not_made() {
        let names = |text| of(text).names(Path::new("/run/a"));
        assert!(
            names("echo A=1 >/run/a") && names("fetch --to=/run/a") && names("grep a /b >/run/a")
        );
        assert!(!names("test -e /run/a") && !names("touch /run/ab"));
    }

    #[test]
    fn a_bind_onto_itself_mounts_no_disk() {
        let mounts = |text| of(text).mounts(Path::new("/data"));
        assert!(mounts("mount /dev/sdb /data") && mounts("TO=/data\nmount $DISK $TO"));
        assert!(
            !mounts("mount --bind /data /data; mount --make-shared /data")
                && !mounts("mkdir /data")
        );
    }
}
