//! Where a line for people goes: a terminal, a pipe or the journal.

use std::env;
use std::fmt::Display;
use std::io::IsTerminal;
use std::os::fd::AsFd;

use rustix::fs::fstat;
use rustix::net::{SocketAddrUnix, getpeername};

use crate::model::path::is_unprintable;

/// The syslog priorities, as the journal reads them from a `<N>` prefix.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
    Debug = 7,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Plain,
    Colour,
    Journal,
}

/// Where systemd connects a unit's output. Releases before 231 do not set JOURNAL_STREAM.
const JOURNAL_SOCKET: &str = "/run/systemd/journal/stdout";

fn is_the_journal(stream: &impl AsFd) -> bool {
    match env::var("JOURNAL_STREAM") {
        Ok(journal) => {
            fstat(stream).is_ok_and(|stat| journal == format!("{}:{}", stat.st_dev, stat.st_ino))
        }
        Err(_) => getpeername(stream)
            .is_ok_and(|peer| peer == SocketAddrUnix::new(JOURNAL_SOCKET).ok().map(Into::into)),
    }
}

impl Destination {
    pub fn of(stream: &(impl AsFd + IsTerminal)) -> Self {
        let colour_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|term| term == "dumb");
        if is_the_journal(stream) {
            Self::Journal
        } else if stream.is_terminal() && !colour_refused {
            Self::Colour
        } else {
            Self::Plain
        }
    }

    /// One line, whatever `text` holds. A terminal shows `label` in the priority's colour.
    pub fn line(self, priority: Priority, label: &str, text: impl Display) -> String {
        let text = text.to_string().replace(is_unprintable, "\u{fffd}");
        match self {
            Self::Plain => format!("{label}{text}\n"),
            Self::Journal => format!("<{}>{label}{text}\n", priority as u8),
            Self::Colour => {
                let colour = match priority {
                    Priority::Error => "1;31",
                    Priority::Warning => "1;33",
                    Priority::Notice => "1;36",
                    Priority::Info => "1;32",
                    Priority::Debug => "2",
                };
                format!("\x1b[{colour}m{label}\x1b[0m{text}\n")
            }
        }
    }
}
