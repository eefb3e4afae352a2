//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};

use crate::cli::history::HistoryFormat;
use crate::cli::settings::{CheckOrText, KUBELET, Options, WatchOptions};
use crate::os::probe::Question;
use crate::watch::pass::Kind;

const AFTER_HELP: &str = "\
Examples:
  kubelet-guard check                 Will the kubelet start, and what would be repaired?
  kubelet-guard check --reboot        Will it come back from a reboot?
  kubelet-guard fix                   Repair it
  kubelet-guard explain mount-stack   What a finding means

Exit status: 0 passed, 1 a finding at the --fail-on level is left, 2 bad usage or an unreadable file.";

/// Finds and repairs the cgroup and mount faults that stop a kubelet, before it starts
#[derive(Parser)]
#[command(name = "kubelet-guard", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the findings, and the plan that `fix` would carry out; change nothing
    #[command(
        after_help = "Examples:\n  kubelet-guard check --kubelet-binary /tmp/kubelet-1.35\n  kubelet-guard check --mountinfo saved.txt --kubelet-version 1.30"
    )]
    Check(Check),
    /// Repair what is safe to repair, look again, and report
    #[command(after_help = "Example:\n  kubelet-guard fix --only mount-stack --keep /mnt/data")]
    Fix(Fix),
    /// Run `fix`, then become the kubelet: for container entrypoints
    #[command(after_help = "Example:\n  kubelet-guard exec -- kubelet --config /etc/kubelet.yaml")]
    Exec(Exec),
    /// Keep running, and make the repairs that are safe beside a kubelet whenever the mount table changes
    #[command(after_help = "Example:\n  kubelet-guard watch --host --mode report --listen :9847")]
    Watch(Watch),
    /// List what was repaired, refused or held back on this node, and when
    History(History),
    /// Create cgroups in every hierarchy: the safe form of an entrypoint's mkdir loop
    Create(Create),
    /// Run a command in a transient scope that is named by a UUID
    Scope(Scope),
    /// Write all that the checks read to standard output, for `check --snapshot`
    Snapshot(Snapshot),
    /// List the checks, explain one, or name those that explain an error
    #[command(
        after_help = "Examples:\n  kubelet-guard explain mount-stack\n  journalctl -u kubelet | kubelet-guard explain -"
    )]
    Explain {
        /// A check's id, the text of an error, or - for a log on standard input
        #[arg(value_name = "CHECK|ERROR", value_parser = CheckOrText, hide_possible_values = true)]
        words: Vec<String>,
    },
    /// For `watch`: make one pass, and answer on standard input
    #[command(hide = true)]
    WatchPass {
        kind: Kind,
        #[command(flatten)]
        watch: Watch,
    },
    /// For the guard: be the first process of a trial's sandbox
    #[command(hide = true)]
    TrialInit(crate::sandbox::init::Job),
    /// For the guard: touch a path that may hang
    #[command(hide = true)]
    ProbeMount {
        question: Question,
        path: PathBuf,
        /// Lets a later run tell which filesystem a stuck probe waits for
        subject: String,
    },
}

impl Command {
    /// Whether this process has to move to the node. `watch` leaves that to its passes.
    pub fn enters_the_host(&self) -> bool {
        match self {
            Self::Check(Check { place, .. })
            | Self::Fix(Fix { place, .. })
            | Self::Snapshot(Snapshot { place, .. })
            | Self::History(History { place, .. })
            | Self::WatchPass { watch: Watch { place, .. }, .. } => place.host,
            _ => false,
        }
    }
}

#[derive(Args)]
pub struct Place {
    /// Act on the node, from a privileged container that has the host's PID namespace
    #[arg(long)]
    pub host: bool,
}

#[derive(Args)]
pub struct Kubelet {
    /// The kubelet's command line [default: that of its unit, its distribution or its process]
    #[arg(last = true, value_name = "KUBELET ARG")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Check {
    /// Answer only whether the kubelet would come back from a reboot; no answer is exit status 1
    #[arg(long, conflicts_with = "mountinfo")]
    pub reboot: bool,
    /// Judge a saved mountinfo, /proc/mounts or output of mount instead of this node; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["snapshot", "host"])]
    pub mountinfo: Option<PathBuf>,
    /// Judge files that `snapshot` wrote instead of this node, and group several by cause; - is standard input
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "host")]
    pub snapshot: Vec<PathBuf>,
    /// Try this binary in place of the node's kubelet, with the rest as its unit has it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["mountinfo", "snapshot", "kubelet_version"], help_heading = KUBELET)]
    pub kubelet_binary: Option<PathBuf>,
    /// Try the kubelet with this flag after its others; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true, conflicts_with_all = ["mountinfo", "snapshot"], help_heading = KUBELET)]
    pub kubelet_arg: Vec<OsString>,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub kubelet: Kubelet,
}

#[derive(Args)]
pub struct Fix {
    /// Do what `check` does
    #[arg(long)]
    pub dry_run: bool,
    /// Run as the kubelet's ExecStartPre=: default to --fail-on harm, and hand it the systemd-run link
    #[arg(long)]
    pub pre_start: bool,
    /// Run from a timer: assume a running kubelet, and say nothing on a healthy node
    #[arg(long, conflicts_with = "pre_start")]
    pub periodic: bool,
    /// With --pre-start: also write `hold` or `start`, followed by $INVOCATION_ID, to this file
    #[arg(long, value_name = "FILE", requires = "pre_start", conflicts_with = "dry_run")]
    pub verdict_file: Option<PathBuf>,
    /// With --pre-start: hold the kubelet back by waiting until the fault is fixed, in place of exit status 1
    #[arg(long, requires = "pre_start", conflicts_with_all = ["dry_run", "host"])]
    pub wait: bool,
    /// For --wait: an earlier look has held this start back
    #[arg(long, hide = true)]
    pub was_held: bool,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub kubelet: Kubelet,
}

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    pub options: Options,
    /// The kubelet and its arguments
    #[arg(last = true, required = true, value_name = "KUBELET ARG")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub place: Place,
    /// Keep this node's conditions KubeletRestartUnsafe and NodeRebootUnsafe, and send its findings and repairs as Events; only the image's binary has this
    #[arg(long, value_name = "NODE")]
    pub events: Option<String>,
    #[command(flatten)]
    pub watching: WatchOptions,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub kubelet: Kubelet,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    pub place: Place,
    /// The format of the list
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub output: HistoryFormat,
}

#[derive(Args)]
pub struct Create {
    /// Print what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Remount a read-only /sys/fs/cgroup read-write
    #[arg(long)]
    pub remount_rw: bool,
    /// On v1, also mount cpu,cpuacct as cpuacct,cpu and net_cls,net_prio as net_prio,net_cls
    #[arg(long)]
    pub aliases: bool,
    /// A cgroup, such as kubepods, or its directory in one hierarchy
    #[arg(required = true, value_name = "CGROUP")]
    pub cgroups: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Scope {
    /// The scope's description [default: the command's name, without its arguments]
    #[arg(long, value_name = "TEXT")]
    pub description: Option<OsString>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Snapshot {
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub source: crate::cli::settings::Source,
    #[command(flatten)]
    pub kubelet: Kubelet,
}
