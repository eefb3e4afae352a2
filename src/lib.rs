//! Finds and repairs the cgroup and mount faults that stop a kubelet, before it starts.
//!
//! The product is the command line. This library exists for the binary, the tests and the fuzz
//! targets, and has no stable interface.
//!
//! Data flows one way: `observe` reads the node into `facts`, `checks` turns those into a `plan`,
//! `repair` carries it out and `report` tells of it. `engine` drives them.

mod checks;
mod cli;
mod clients;
mod engine;
mod facts;
mod history;
#[doc(hidden)]
pub mod internals;
mod model;
mod observe;
mod os;
mod plan;
mod repair;
mod report;
mod sandbox;
mod watch;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use crate::cli::arguments::{Cli, Command};
use crate::os::link;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    os::logging::init();
    let arguments: Vec<_> = env::args_os().collect();
    if arguments.first().is_some_and(|name| Path::new(name).ends_with(link::NAME)) {
        return cli::scope::run_as_link(&arguments[1..]);
    }
    let command = Cli::parse_from(arguments).command;
    if command.enters_the_host()
        && let Err(error) = cli::host::enter()
    {
        return cli::refuse(&error);
    }
    match command {
        Command::Check(request) => cli::guard::check(request),
        Command::Fix(request) => cli::guard::fix(request),
        Command::Exec(request) => cli::guard::exec(request),
        Command::Watch(request) => cli::watch::run(request),
        Command::WatchPass { kind, watch } => cli::watch::pass(kind, watch),
        Command::History(request) => cli::history::run(request.output),
        Command::Snapshot(request) => cli::guard::snapshot(request),
        Command::Create(request) => cli::create::run(&request),
        Command::Scope(request) => cli::scope::run(request),
        Command::Explain { words } => cli::explain::run(&words),
        Command::TrialInit(job) => sandbox::init::run(&job),
        Command::ProbeMount { question, path, .. } => os::probe::run(question, &path),
    }
}
