//! `explain`.

use std::process::ExitCode;

use crate::checks;

pub fn run(id: Option<&str>) -> ExitCode {
    super::print(|out| match checks::ALL.iter().find(|check| Some(check.id) == id) {
        Some(check) => writeln!(out, "{}: {}\n\n{}", check.id, check.title, check.explanation),
        None => {
            checks::ALL.iter().try_for_each(|check| writeln!(out, "{:20}{}", check.id, check.title))
        }
    })
}
