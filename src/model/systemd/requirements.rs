//! The paths without which systemd does not start a service.

use super::syntax::{Environment, Word};
use super::unit::{Phase, Service};

pub const EXEC_START: &str = "ExecStart";

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// The setting that names the path.
    pub setting: String,
    pub path: Word,
    pub kind: Kind,
    pub is_needed: When,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A pattern that at least one file must match.
    Files,
    Directory,
    /// An absolute path, or a name to search for.
    Program,
    Anything,
}

/// The moment of the start at which the path must exist. What runs later cannot make it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    /// Before systemd does anything for the service itself.
    First,
    /// After it has made the service's directories and mounts, and before each command.
    BeforeCommands,
    /// After so many of the commands that precede ExecStart=.
    AfterCommands(usize),
}

pub fn of(service: &Service) -> Vec<Requirement> {
    let mut all = Vec::new();
    let mut add = |setting: &str, path: &Word, kind, is_needed| {
        all.push(Requirement { setting: setting.into(), path: path.clone(), kind, is_needed });
    };
    for (setting, path) in &service.conditions {
        add(setting, path, Kind::Anything, When::First);
    }
    for file in service.environment_files.iter().filter(|file| !file.may_be_missing) {
        add("EnvironmentFile", &file.path, Kind::Files, When::First);
    }
    let sources = service.credentials.iter().map(|(_, source)| source);
    for source in sources.filter(|source| source.starts_with(b"/")) {
        add("LoadCredential", source, Kind::Anything, When::First);
    }
    let directory = &service.working_directory;
    if !directory.may_be_missing && directory.path.starts_with(b"/") {
        add("WorkingDirectory", &directory.path, Kind::Directory, When::BeforeCommands);
    }
    let before = service.commands_of(Phase::Condition).chain(service.commands_of(Phase::StartPre));
    let after = service.commands_of(Phase::StartPost).map(|command| (usize::MAX, command));
    for (done, command) in before.enumerate().chain(after).filter(|(_, each)| !each.may_fail) {
        let (setting, when) = (command.phase.setting(), When::AfterCommands(done));
        add(setting, &command.words[0], Kind::Program, when);
        if let Some(script) = script_of(&command.words) {
            add(setting, script, Kind::Anything, when);
        }
    }
    if let Some(words) = service.command(&Environment::new()) {
        add(EXEC_START, &words[0], Kind::Program, When::AfterCommands(usize::MAX));
    }
    // Only systemd can resolve the specifiers that depend on the machine.
    all.retain(|requirement| !requirement.path.contains(&b'%'));
    all
}

pub fn is_a_shell(program: &[u8]) -> bool {
    matches!(program.rsplit(|&byte| byte == b'/').next(), Some(b"sh" | b"bash" | b"dash"))
}

/// The file in `bash FILE`.
pub fn script_of(words: &[Word]) -> Option<&Word> {
    let is_literal = |word: &&Word| word.starts_with(b"/") && !word.contains(&b'$');
    words.get(1).filter(is_literal).filter(|_| is_a_shell(&words[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn required(file: &str) -> Vec<String> {
        let mut service = Service::default();
        service.apply("kubelet.service", file.as_bytes());
        let path = |requirement: Requirement| String::from_utf8(requirement.path).unwrap();
        of(&service).into_iter().map(path).collect()
    }

    #[test]
    fn what_has_a_dash_or_was_reset_is_not_required() {
        let unit = "[Unit]\nConditionPathExists=/gone\nConditionHost=\nConditionPathExists=!/no\n\
                    ConditionPathExists=|/or\nAssertFileNotEmpty=/assert\n\
                    [Service]\nEnvironmentFile=-/optional\nEnvironmentFile=/env\nEnvironmentFile=/%H\n\
                    WorkingDirectory=-/optional\nExecStartPre=/old\nExecStartPre=\n\
                    ExecStartPre=+-/optional\nExecStartPre=@/bin/bash name /script\n\
                    ExecStopPost=/later\nExecStartPost=post\nExecStart=-/kubelet $A";
        assert_eq!(required(unit), ["/assert", "/env", "/bin/bash", "/script", "post", "/kubelet"]);
    }
}
