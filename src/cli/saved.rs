//! `check --mountinfo` and `check --snapshot`: judging files in place of this node.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::output::conclude;
use super::{USAGE_OR_INPUT, print, refuse};
use crate::engine::invocation::Invocation;
use crate::facts::trial::Outcome;
use crate::facts::{Fact, Node, snapshot};
use crate::model::mounts::saved;
use crate::model::path::BytePath;
use crate::observe::KubeletSource;
use crate::os::deadline::Deadline;
use crate::report::Format;
use crate::report::fleet::Fleet;
use crate::{engine, observe};

pub fn check_table(invocation: &Arc<Invocation>, file: &Path) -> ExitCode {
    let table = read_input(file, saved::read);
    check_one(invocation, table.map(|table| observe::saved(table, &invocation.kubelet)))
}

pub fn check_snapshots(invocation: &Arc<Invocation>, files: &[PathBuf]) -> ExitCode {
    match files {
        [file] => check_one(invocation, read_snapshot(file, &invocation.kubelet)),
        _ => check_many(invocation, files),
    }
}

fn check_one(invocation: &Arc<Invocation>, node: Result<Node>) -> ExitCode {
    match node {
        Ok(node) => conclude(invocation, engine::replay(invocation, invocation.deadline, node)),
        Err(error) => refuse(&error),
    }
}

/// One file is in memory at a time. One that cannot be read does not stop the others.
fn check_many(invocation: &Arc<Invocation>, files: &[PathBuf]) -> ExitCode {
    let write = match (invocation.output.format, &invocation.output.metrics_file) {
        (Format::Text, None) => Fleet::write_text,
        (Format::Json, None) => Fleet::write_json,
        _ => {
            return refuse(&anyhow!(
                "the report of several snapshots is text or JSON, and has no metrics"
            ));
        }
    };
    let (mut fleet, mut status) = (Fleet::default(), 0);
    let time_for_each = invocation.deadline.remaining();
    for file in files {
        let name = BytePath::from_path(file).to_string();
        match read_snapshot(file, &invocation.kubelet) {
            Ok(node) => {
                let report = engine::replay(invocation, Deadline::after(time_for_each), node);
                status = status.max(report.fails(invocation.policy.fail_on).into());
                fleet.add(name, &report);
            }
            Err(error) => {
                log::error!("{error:#}");
                status = USAGE_OR_INPUT;
                fleet.add_unreadable(name);
            }
        }
    }
    match print(|out| write(&fleet, out)) {
        ExitCode::SUCCESS => status.into(),
        failure => failure,
    }
}

/// Flags or a version on the command line replace those in the snapshot.
fn read_snapshot(file: &Path, kubelet: &KubeletSource) -> Result<Node> {
    let mut node = read_input(file, snapshot::read)?;
    let has_other_flags = !kubelet.command.is_empty();
    if has_other_flags {
        node.restate(kubelet.stated_settings());
    }
    let has_other_version = kubelet
        .version
        .zip(node.version.known())
        .is_some_and(|(stated, real)| !stated.has_minor_of(*real));
    if let Some(live) = node.live.as_mut().filter(|_| has_other_flags || has_other_version) {
        live.trial = Fact::Known(
            Outcome::NotTried("the snapshot has the trial of another kubelet".into()).into(),
        );
    }
    Ok(Node { version: kubelet.version.map_or(node.version, Fact::Known), ..node })
}

fn read_input<T>(file: &Path, read: impl FnOnce(Box<dyn Read>) -> Result<T>) -> Result<T> {
    if file == Path::new("-") {
        return read(Box::new(io::stdin().lock())).context("standard input");
    }
    let open_and_read = || read(Box::new(File::open(file)?));
    open_and_read().with_context(|| BytePath::from_path(file).to_string())
}
