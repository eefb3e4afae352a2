//! What a systemd-run command line asks for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// Options whose value may be the next word. Options end at the first word that is neither.
const LONG_WITH_VALUE: &[&str] = &[
    "background",
    "capsule",
    "description",
    "expand-environment",
    "gid",
    "host",
    "job-mode",
    "json",
    "machine",
    "nice",
    "on-active",
    "on-boot",
    "on-calendar",
    "on-startup",
    "on-unit-active",
    "on-unit-inactive",
    "path-property",
    "property",
    "root-directory",
    "service-type",
    "setenv",
    "slice",
    "socket-property",
    "timer-property",
    "uid",
    "unit",
    "working-directory",
];
const SHORT_WITH_VALUE: &[u8] = b"CEHMpu";

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub is_scope: bool,
    pub names_unit: bool,
    /// The wrapped command has a `$`, and no option says whether to expand it.
    pub may_be_expanded: bool,
}

impl Request {
    pub fn parse(arguments: &[OsString]) -> Self {
        let mut request = Self::default();
        let mut decides_expansion = false;
        let mut words = arguments.iter().map(|word| word.as_bytes()).peekable();
        while let Some(option) = words.next_if(|word| matches!(word, [b'-', _, ..])) {
            let takes_next_word = if option == b"--" {
                break;
            } else if let Some(long) = option.strip_prefix(b"--") {
                let name = long.split(|&byte| byte == b'=').next().unwrap_or_default();
                // getopt_long takes any unambiguous abbreviation.
                let means = |full: &str| name.len() >= 2 && full.as_bytes().starts_with(name);
                request.is_scope |= means("scope");
                request.names_unit |= means("unit");
                decides_expansion |= means("expand-environment");
                name == long && LONG_WITH_VALUE.iter().any(|full| means(full))
            } else {
                let at = option.iter().position(|letter| SHORT_WITH_VALUE.contains(letter));
                request.names_unit |= at.is_some_and(|at| option[at] == b'u');
                at == Some(option.len() - 1)
            };
            if takes_next_word {
                words.next();
            }
        }
        request.may_be_expanded = !decides_expansion && words.any(|word| word.contains(&b'$'));
        request
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_end_where_the_command_starts() {
        for (line, is_scope, names_unit, may_be_expanded) in [
            ("--description=probe --scope true", true, false, false),
            ("--scope -- mount --unit=x -o a=$b", true, false, true),
            ("--scope mount --unit x", true, false, false),
            ("--description --unit --scope true", true, false, false),
            ("--description --scope true", false, false, false),
            ("-p A=b --sco --uni x true", true, true, false),
            ("-qu x --scope true", true, true, false),
            ("-Eu=1 --scope true", true, false, false),
            ("--scope --expand-environment=yes echo $A", true, false, false),
            ("echo --scope", false, false, false),
        ] {
            let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
            let expected = Request { is_scope, names_unit, may_be_expanded };
            assert_eq!(Request::parse(&arguments), expected, "{line}");
        }
    }
}
