//! Finds and repairs the cgroup and mount faults that stop a kubelet, before it starts.
//!
//! The product is the command line. This library exists for the binary, the tests and the fuzz
//! targets, and has no stable interface.
//!
//! Data flows one way: `observe` reads the node into `node`, `checks` turns that into a `plan`,
//! `repair` carries it out and `report` tells of it. `view` is what follows from the facts.

mod cgroups;
mod checks;
mod cli;
mod commands;
mod deadline;
#[doc(hidden)]
pub mod internals;
mod job;
mod kubelet;
mod log;
mod mounts;
mod node;
mod observe;
mod path;
mod plan;
mod policy;
mod process;
mod progress;
mod repair;
mod report;
mod runtime;
mod settings;
mod snapshot;
mod socket;
mod state;
mod supervise;
mod sys;
mod systemd;
mod view;
mod words;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};
use crate::systemd::link;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    if arguments.first().is_some_and(|name| Path::new(name).ends_with(link::NAME)) {
        return commands::scope::run_as_link(&arguments[1..]);
    }
    match Cli::parse_from(arguments).command {
        Command::Check(request) => commands::guard::check(request),
        Command::Fix(request) => commands::guard::fix(request),
        Command::Exec(request) => commands::guard::exec(request),
        Command::Snapshot(request) => commands::guard::snapshot(request),
        Command::Create(request) => commands::create::run(&request),
        Command::Scope(request) => commands::scope::run(request),
        Command::Explain { check } => commands::explain::run(check),
        Command::ProbeMount { point } => observe::volumes::probe(&point),
        Command::ResetPath => {
            repair::link::forget_path();
            ExitCode::SUCCESS
        }
    }
}
