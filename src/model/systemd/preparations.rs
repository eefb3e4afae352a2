//! Whether a path that is missing now will be there once the unit's start has prepared for the kubelet.

use std::path::{Path, PathBuf};

use super::requirements::is_a_shell;
use super::syntax::{self, Word};

/// These programs create no file.
const CREATE_NOTHING: &[&str] = &[
    ":",
    "[",
    "[[",
    "cat",
    "chcon",
    "chmod",
    "chown",
    "ebtables",
    "echo",
    "exit",
    "grep",
    "ip",
    "ip6tables",
    "iptables",
    "logger",
    "modprobe",
    "printf",
    "restorecon",
    "rm",
    "rmdir",
    "set",
    "sleep",
    "swapoff",
    "sysctl",
    "test",
    "true",
    "umount",
];
/// These create their last argument, or files in it.
const CREATE_THE_LAST: &[&str] = &["cp", "install", "ln", "mv", "rsync"];
/// These create each of their arguments.
const CREATE_EACH: &[&str] = &["mkdir", "tee", "touch"];
const OUTPUT_OPTIONS: &[&str] = &["-o", "-O", "-out", "-keyout", "--output"];
const SHELL_KEYWORDS: &[&str] =
    &["!", "{", "}", "do", "done", "elif", "else", "fi", "if", "then", "until", "while"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provision {
    StaysMissing,
    MayBeMade,
    IsMade,
}

#[derive(Clone, Debug, Default)]
pub struct Preparations {
    /// systemd makes these, and their parents.
    pub directories: Vec<PathBuf>,
    /// Other files will be seen at and below these paths.
    pub mounts: Vec<PathBuf>,
    /// What systemd runs first, and the lines of the scripts among that.
    pub commands: Vec<Command>,
    /// What it runs after the kubelet has stopped.
    pub cleanups: Vec<Command>,
    /// These very commands have run, and a kubelet after them.
    pub have_run: bool,
}

/// One program with its arguments, and the files to which a shell redirects its output.
#[derive(Clone, Debug)]
pub struct Command {
    words: Vec<String>,
    outputs: Vec<String>,
}

impl Preparations {
    pub fn provision_of(&self, path: &Path) -> Provision {
        if self.is_mounted(path)
            || self.directories.iter().any(|directory| directory.starts_with(path))
        {
            return Provision::IsMade;
        }
        let by_commands = self.commands.iter().map(|command| command.provision_of(path)).max();
        // systemd removes a RuntimeDirectory= with all that is in it.
        let may_have_been_removed = self.directories.iter().any(|own| path.starts_with(own))
            || self.cleanups.iter().any(|command| command.names(path));
        match by_commands.unwrap_or(Provision::StaysMissing) {
            Provision::MayBeMade if self.have_run && !self.name(path) && !may_have_been_removed => {
                Provision::StaysMissing
            }
            provision => provision,
        }
    }

    /// The same for a path that is there, but unusable. A command that names it may change it.
    pub fn replacement_of(&self, path: &Path) -> Provision {
        let mut naming = self
            .commands
            .iter()
            .filter(|command| command.names(path) && command.program() != "mkdir");
        if self.is_mounted(path)
            || naming.clone().any(|command| command.provision_of(path) == Provision::IsMade)
        {
            Provision::IsMade
        } else if naming.next().is_some() {
            Provision::MayBeMade
        } else {
            Provision::StaysMissing
        }
    }

    fn is_mounted(&self, path: &Path) -> bool {
        self.mounts.iter().any(|point| path.starts_with(point))
    }

    fn name(&self, path: &Path) -> bool {
        self.commands.iter().any(|command| command.names(path))
    }
}

impl Command {
    /// The command of a unit's line, or those that it gives to `sh -c`.
    pub fn of_line(words: &[Word]) -> Vec<Self> {
        match words {
            [shell, options, script, ..]
                if is_a_shell(shell) && options.starts_with(b"-") && options.ends_with(b"c") =>
            {
                Self::of_script(script)
            }
            _ => vec![Self { words: words.iter().map(text).collect(), outputs: Vec::new() }],
        }
    }

    /// This is no shell's parser. What it misreads ends up as a program that it does not know.
    pub fn of_script(script: &[u8]) -> Vec<Self> {
        let script = String::from_utf8_lossy(script).replace("\\\n", " ").replace(">&", "> /dev/");
        let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
        let pieces = lines.flat_map(|line| line.split([';', '&', '|', '(', ')', '`']));
        pieces.filter_map(Self::of_piece).collect()
    }

    fn of_piece(piece: &str) -> Option<Self> {
        let split =
            |part: &str| syntax::split(part.as_bytes()).iter().map(text).collect::<Vec<_>>();
        let mut parts = piece.split('>').map(split);
        let mut words = parts.next()?;
        words.drain(..words.iter().take_while(|word| SHELL_KEYWORDS.contains(&&***word)).count());
        let outputs: Vec<_> = parts.filter_map(|part| part.into_iter().next()).collect();
        (!words.is_empty() || !outputs.is_empty()).then_some(Self { words, outputs })
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(String::as_str)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(String::as_str)
    }

    pub fn program(&self) -> &str {
        self.words.first().and_then(|word| word.rsplit('/').next()).unwrap_or(":")
    }

    fn provision_of(&self, path: &Path) -> Provision {
        let program = self.program();
        let arguments = self.words.get(1..).unwrap_or_default();
        let operands: Vec<_> = arguments.iter().filter(|word| !word.starts_with('-')).collect();
        let has_target_option = arguments.iter().any(|word| word == "-t" || word == "-d");
        let (targets, is_known) = match operands.split_last() {
            _ if CREATE_EACH.contains(&program) => (operands.clone(), true),
            Some((last, _)) if CREATE_THE_LAST.contains(&program) => {
                (vec![*last], !has_target_option)
            }
            _ if CREATE_NOTHING.contains(&program) => (Vec::new(), true),
            _ => {
                let options =
                    arguments.windows(2).filter(|pair| OUTPUT_OPTIONS.contains(&&*pair[0]));
                (options.map(|pair| &pair[1]).collect(), false)
            }
        };
        let is_a_source = |name| operands.iter().any(|word| Path::new(word).file_name() == name);
        let provision_by = |target: &String| match Path::new(target) {
            target if target.starts_with(path) => Provision::IsMade,
            _ if !target.starts_with('/') || target.contains(['$', '*', '{']) => {
                Provision::MayBeMade
            }
            _ if CREATE_EACH.contains(&program) => Provision::StaysMissing,
            target if path.parent() == Some(target) && is_a_source(path.file_name()) => {
                Provision::IsMade
            }
            target if path.starts_with(target) => Provision::MayBeMade,
            _ => Provision::StaysMissing,
        };
        let at_least = if is_known { Provision::StaysMissing } else { Provision::MayBeMade };
        targets.into_iter().chain(&self.outputs).map(provision_by).fold(at_least, Provision::max)
    }

    /// By its whole path, or by its name after a variable.
    fn names(&self, path: &Path) -> bool {
        self.words.iter().chain(&self.outputs).flat_map(|word| word.split('=')).any(|word| {
            Path::new(word) == path
                || word.contains('$') && Path::new(word).file_name() == path.file_name()
        })
    }
}

fn text(word: &Word) -> String {
    String::from_utf8_lossy(word).into()
}

#[cfg(test)]
mod tests {
    use super::Provision::*;
    use super::*;

    const FILE: &str = "/etc/pki/ca.crt";

    fn of(line: &str, have_run: bool) -> Preparations {
        let commands = Command::of_line(&syntax::split(line.as_bytes()));
        Preparations { commands, have_run, ..Preparations::default() }
    }

    #[test]
    fn a_command_is_read_and_one_that_cannot_be_is_judged_by_its_last_run() {
        for (line, before_a_run, after_one) in [
            ("/sbin/iptables -P FORWARD ACCEPT -w 5", StaysMissing, StaysMissing),
            ("/bin/mkdir --parents /etc/pki", StaysMissing, StaysMissing),
            ("/bin/cp /a /etc/other", StaysMissing, StaysMissing),
            ("sh -c 'if [ -e /a ]; then rm /a 2>&1; fi; echo 1 >/b'", StaysMissing, StaysMissing),
            ("/opt/prepare", MayBeMade, StaysMissing),
            ("/bin/cp -r /a/. /etc", MayBeMade, StaysMissing),
            ("sh -c 'echo >$OUT'", MayBeMade, StaysMissing),
            ("/opt/fetch --to=/etc/pki/ca.crt", MayBeMade, MayBeMade),
            ("sh -c 'fetch $DIR/ca.crt'", MayBeMade, MayBeMade),
            ("/bin/cp /a /etc/pki/ca.crt", IsMade, IsMade),
            ("/bin/cp /a/ca.crt /etc/pki/", IsMade, IsMade),
            ("curl -o /etc/pki/ca.crt URL", IsMade, IsMade),
            ("bash -ec 'grep a /b | base64 -d >> \"/etc/pki/ca.crt\"'", IsMade, IsMade),
        ] {
            let provision = |have_run| of(line, have_run).provision_of(Path::new(FILE));
            assert_eq!([false, true].map(provision), [before_a_run, after_one], "{line}");
        }
    }

    #[test]
    fn a_last_run_shows_nothing_of_a_file_that_a_stop_removes() {
        let ran = of("/opt/prepare", true);
        let in_own = Preparations { directories: vec!["/etc/pki".into()], ..ran.clone() };
        let cleaned = Preparations { cleanups: Command::of_script(b"rm /etc/pki/ca.crt"), ..ran };
        for preparations in [&in_own, &cleaned] {
            assert_eq!(preparations.provision_of(Path::new(FILE)), MayBeMade);
        }
        assert_eq!(in_own.provision_of(Path::new("/etc/pki")), IsMade);
    }
}
