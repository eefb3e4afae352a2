//! The settings of a service that decide how its program is started.

use super::systemctl::Properties;
use super::words::{self, Environment, Word};

#[derive(Debug, Default, PartialEq)]
pub struct Service {
    /// The words of ExecStart=, with its prefixes and variables.
    exec_start: Vec<Word>,
    pub environment: Environment,
    /// Patterns, in the order in which they are read.
    pub environment_files: Vec<Word>,
    pub working_directory: Option<Word>,
}

impl Service {
    /// Applies a unit file or a drop-in of the unit called `name`.
    pub fn apply(&mut self, name: &str, file: &[u8]) {
        let mut in_service = false;
        for line in logical_lines(file) {
            if line.starts_with(b"[") {
                in_service = line == b"[Service]";
            } else if let (true, Some(equals)) = (in_service, memchr::memchr(b'=', &line)) {
                let value = resolve_specifiers(line[equals + 1..].trim_ascii(), name);
                self.set(line[..equals].trim_ascii(), value);
            }
        }
    }

    fn set(&mut self, key: &[u8], value: Word) {
        match key {
            b"ExecStart" => self.exec_start = words::split(&value),
            b"Environment" if value.is_empty() => self.environment.clear(),
            b"Environment" => {
                for word in words::split(&value) {
                    if let Some(equals) = memchr::memchr(b'=', &word) {
                        self.environment.insert(word[..equals].into(), word[equals + 1..].into());
                    }
                }
            }
            b"EnvironmentFile" if value.is_empty() => self.environment_files.clear(),
            b"EnvironmentFile" => self.environment_files.push(optional(&value).into()),
            b"WorkingDirectory" => self.working_directory = Some(optional(&value).into()),
            _ => {}
        }
    }

    /// The files keep the quoting that `systemctl show` loses, but systemd starts what it has
    /// loaded. Where the two differ, as after an edit without a reload, takes the latter.
    pub fn reconcile(&mut self, loaded: &Properties) {
        let exec_start = loaded.get("ExecStart");
        if let (Some(program), Some(argv)) = (
            between(exec_start, "path=", " ; argv[]="),
            between(exec_start, "argv[]=", " ; ignore_errors="),
        ) {
            let arguments: Vec<Word> =
                argv.split(|&byte| byte == b' ').skip(1).map(Into::into).collect();
            let is_same = self.exec_start.split_first().is_some_and(|(first, rest)| {
                first.ends_with(program) && rest.join(&b' ') == arguments.join(&b' ')
            });
            if !is_same {
                self.exec_start = [program.to_vec()].into_iter().chain(arguments).collect();
            }
        }
        let has_specifiers =
            self.environment.values().chain(&self.environment_files).any(|it| it.contains(&b'%'));
        if loaded.get("NeedDaemonReload") == b"yes" || has_specifiers {
            self.environment = shown_environment(loaded.get("Environment"));
            // Old releases name the property in the singular.
            let files = loaded.all("EnvironmentFiles").chain(loaded.all("EnvironmentFile"));
            self.environment_files = files
                .filter_map(|it| between(it, "", " (ignore_errors="))
                .map(Into::into)
                .collect();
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
            false => words::expand(arguments, environment),
        };
        Some([program.to_vec()].into_iter().chain(arguments).collect())
    }
}

fn between<'a>(text: &'a [u8], start: &str, end: &str) -> Option<&'a [u8]> {
    let rest = &text[memchr::memmem::find(text, start.as_bytes())? + start.len()..];
    Some(&rest[..memchr::memmem::find(rest, end.as_bytes())?])
}

/// Old releases do not quote values, so a word that starts no assignment continues the last.
fn shown_environment(shown: &[u8]) -> Environment {
    let mut variables: Vec<(Word, Word)> = Vec::new();
    for word in words::split(shown) {
        let length =
            word.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
        match (word.split_at(length), variables.last_mut()) {
            ((name @ [_, ..], [b'=', value @ ..]), _) => {
                variables.push((name.into(), value.into()))
            }
            (_, Some((_, value))) => value.extend([b' '].into_iter().chain(word)),
            (_, None) => {}
        }
    }
    variables.into_iter().collect()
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
        if line.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            current.extend(&line[..line.len() - 1]);
            current.push(b' ');
        } else {
            current.extend(line);
            lines.push(Word::new());
        }
    }
    lines
}

/// Specifiers that depend on the machine, such as %H, stay as they are.
fn resolve_specifiers(mut value: &[u8], unit: &str) -> Word {
    let stem = unit.rsplit_once('.').map_or(unit, |(stem, _)| stem);
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let meaning = |letter| match letter {
        b'%' => Some("%"),
        b'n' => Some(unit),
        b'N' => Some(stem),
        b'p' => Some(prefix),
        b'i' => Some(instance),
        b't' => Some("/run"),
        b'E' => Some("/etc"),
        b'S' => Some("/var/lib"),
        _ => None,
    };
    let mut resolved = Word::new();
    while let Some(&byte) = value.split_off_first() {
        match value.first().filter(|_| byte == b'%').and_then(|&letter| meaning(letter)) {
            Some(text) => {
                resolved.extend(text.bytes());
                value = &value[1..];
            }
            None => resolved.push(byte),
        }
    }
    resolved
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
    fn what_is_loaded_wins_over_edited_files() {
        let reconciled = |shown: &str| {
            let mut service = Service::default();
            service.apply("k.service", b"[Service]\nEnvironment=A=new\nExecStart=/k '--a b' $A");
            service.reconcile(&Properties::from(shown.as_bytes().to_vec()));
            String::from_utf8(service.command(&service.environment).unwrap().join(&b'|')).unwrap()
        };
        let exec =
            |argv| format!("ExecStart={{ path=/k ; argv[]=/k {argv} ; ignore_errors=no }}\n");
        assert_eq!(reconciled(&exec("--a b $A")), "/k|--a b|new");
        for environment in ["\"A=--x=1 --y\" B=2", "A=--x=1 --y B=2"] {
            let shown =
                format!("{}NeedDaemonReload=yes\nEnvironment={environment}", exec("--old $A"));
            assert_eq!(reconciled(&shown), "/k|--old|--x=1|--y");
        }
    }

    #[test]
    fn a_hand_written_unit_continues_past_comments() {
        let unit = "[Service]\r\nExecStart = -@/k name \\\r\n  # --old \\\r\n  --root-dir=%S/%i \\\r\n --x=5%%\r\n";
        assert_eq!(command(&[unit]), ["/k", "--root-dir=/var/lib/a", "--x=5%"]);
    }
}
