//! The settings of a service that decide how its program is started.

use super::syntax::{self, Environment, Word};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// The words of ExecStart=, with its prefixes and variables.
    pub exec_start: Vec<Word>,
    /// The words of each ExecStartPre=.
    pub exec_start_pre: Vec<Vec<Word>>,
    pub environment: Environment,
    /// Patterns, in the order in which they are read.
    pub environment_files: Vec<Word>,
    pub working_directory: Word,
}

impl Service {
    /// Applies a unit file or a drop-in of the unit called `name`.
    pub fn apply(&mut self, name: &str, file: &[u8]) {
        let mut in_service = false;
        for line in logical_lines(file) {
            if line.starts_with(b"[") {
                in_service = line == b"[Service]";
            } else if let (true, Some(equals)) = (in_service, memchr::memchr(b'=', &line)) {
                let value = syntax::resolve_specifiers(line[equals + 1..].trim_ascii(), name);
                self.set(line[..equals].trim_ascii(), value);
            }
        }
    }

    fn set(&mut self, key: &[u8], value: Word) {
        match key {
            b"ExecStart" => self.exec_start = syntax::split(&value),
            b"ExecStartPre" if value.is_empty() => self.exec_start_pre.clear(),
            b"ExecStartPre" => self.exec_start_pre.push(syntax::split(&value)),
            b"Environment" if value.is_empty() => self.environment.clear(),
            b"Environment" => self.environment.extend(syntax::variables(syntax::split(&value))),
            b"EnvironmentFile" if value.is_empty() => self.environment_files.clear(),
            b"EnvironmentFile" => self.environment_files.push(optional(&value).into()),
            b"WorkingDirectory" => self.working_directory = optional(&value).into(),
            _ => {}
        }
    }

    /// The program and its arguments, given the environment that the service gets.
    pub fn command(&self, environment: &Environment) -> Option<Vec<Word>> {
        let (first, arguments) = self.exec_start.split_first()?;
        let (prefixes, program) =
            first.split_at(first.iter().take_while(|byte| b"@-:+!".contains(byte)).count());
        let arguments = arguments.get(usize::from(prefixes.contains(&b'@'))..)?;
        let arguments = match prefixes.contains(&b':') {
            true => arguments.to_vec(),
            false => syntax::expand(arguments, environment),
        };
        Some([program.to_vec()].into_iter().chain(arguments).collect())
    }
}

/// Drops the `-` that lets a path be missing.
fn optional(path: &[u8]) -> &[u8] {
    path.strip_prefix(b"-").unwrap_or(path)
}

/// Lines without comments, with continued ones joined.
fn logical_lines(file: &[u8]) -> Vec<Word> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let mut lines = vec![Word::new()];
    for line in file.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let (Some(current), false) = (lines.last_mut(), matches!(line, [b'#' | b';', ..])) else {
            continue;
        };
        if syntax::is_continued(line) {
            current.extend(&line[..line.len() - 1]);
            current.push(b' ');
        } else {
            current.extend(line);
            lines.push(Word::new());
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(files: &[&str]) -> Vec<String> {
        let mut service = Service::default();
        files.iter().for_each(|file| service.apply("kubelet@a.service", file.as_bytes()));
        let words = service.command(&service.environment).unwrap();
        words.into_iter().map(|word| String::from_utf8(word).unwrap()).collect()
    }

    #[test]
    fn a_drop_in_replaces_the_command() {
        let drop_in = "[Service]\nEnvironment=\"A=--a --b\" B=x\nExecStart=\nExecStart=/k $A ${B}\n\
                       [Install]\nExecStart=/other";
        assert_eq!(command(&["[Service]\nExecStart=/old", drop_in]), ["/k", "--a", "--b", "x"]);
    }

    #[test]
    fn a_hand_written_unit_continues_past_comments() {
        let unit = "[Service]\r\nExecStart = -@/k name \\\r\n  # --old \\\r\n  --root-dir=%S/%i \\\r\n --x=5%%\r\n";
        assert_eq!(command(&[unit]), ["/k", "--root-dir=/var/lib/a", "--x=5%"]);
    }
}
