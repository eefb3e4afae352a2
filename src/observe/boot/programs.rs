//! Reading the commands that a boot runs: those of its units, their scripts, cron and cloud-init.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::clients::systemd::manager::Loaded;
use crate::model::boot::commands::Program;
use crate::model::boot::files::commands_at_reboot;
use crate::model::boot::transaction::Transaction;
use crate::model::kubelet::yaml;
use crate::model::systemd::preparations::Command;
use crate::model::systemd::syntax::Environment;
use crate::observe::command::starts_with;
use crate::observe::unit::{matches, path};
use crate::os::{files, reach};

const CRON: [&str; 3] = ["cron.service", "crond.service", "cronie.service"];
/// Each with whether its lines name a user.
const CRONTABS: [(&str, bool); 4] = [
    ("/etc/crontab", true),
    ("/etc/cron.d/*", true),
    ("/var/spool/cron/crontabs/root", false),
    ("/var/spool/cron/root", false),
];
const CLOUD_INIT: &str = "cloud-final.service";
const MOST_SCRIPTS: usize = 500;

/// A script that cannot be read is left out. If it sets the node up, the evidence of this boot shows that.
pub fn of(transaction: &Transaction, started: &BTreeSet<&str>, kubelet: &Loaded) -> Vec<Program> {
    let lasts = |marker: &str| {
        !marker.starts_with("/run/") && reach::exists(marker.as_ref()).unwrap_or(false)
    };
    let mut programs = Vec::new();
    for (name, unit) in
        transaction.units().filter(|(name, unit)| started.contains(name) && !unit.is_skipped(lasts))
    {
        let others = match name {
            CLOUD_INIT => of_cloud_init(),
            _ if CRON.contains(&name) => of_cron(),
            _ => Vec::new(),
        };
        let lines = unit.commands().map(|words| Command::of_line(&words));
        let all = lines.chain(others.iter().map(|line| Command::of_script(line.as_bytes())));
        programs.extend(all.map(|commands| Program {
            unit: name.into(),
            commands,
            is_a_script: false,
        }));
    }
    add_scripts(&mut programs);

    // The kubelet's own command names what it needs, and makes none of it.
    let own = kubelet
        .service
        .command(&Environment::new())
        .map(|words| path(&words[0]))
        .unwrap_or_default();
    for program in programs.iter_mut().filter(|program| program.unit == kubelet.unit.name) {
        program
            .commands
            .retain(|command| command.program() != "kubelet" && !own.ends_with(command.program()));
    }
    programs
}

fn add_scripts(programs: &mut Vec<Program>) {
    let (mut seen, mut position) = (BTreeSet::new(), 0);
    while let Some(program) = programs.get(position).filter(|_| seen.len() < MOST_SCRIPTS) {
        let new = program.programs().map(PathBuf::from).filter(|file| seen.insert(file.clone()));
        let scripts = new.filter(|file| {
            file.extension().is_some_and(|end| end == "sh") || starts_with(file, b"#!")
        });
        let of_script = |file: PathBuf| Program {
            unit: program.unit.clone(),
            commands: Command::of_script(text_of(&file).as_bytes()),
            is_a_script: true,
        };
        let scripts: Vec<_> = scripts.map(of_script).collect();
        programs.extend(scripts);
        position += 1;
    }
}

fn of_cron() -> Vec<String> {
    let mut lines = Vec::new();
    for (pattern, has_users) in CRONTABS {
        for table in matches(pattern.as_bytes()).unwrap_or_default() {
            lines.extend(commands_at_reboot(&text_of(&table), has_users).map(str::to_owned));
        }
    }
    lines
}

/// `bootcmd` and the scripts in per-boot/ run at each boot, and `runcmd` only at the first.
fn of_cloud_init() -> Vec<String> {
    let config =
        yaml::first_document(&text_of("/var/lib/cloud/instance/cloud-config.txt".as_ref()))
            .unwrap_or_default();
    let line = |command: &Value| match command.as_array() {
        Some(words) => words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
        None => command.as_str().unwrap_or_default().into(),
    };
    let scripts = matches(b"/var/lib/cloud/scripts/per-boot/*").unwrap_or_default();
    let commands = config["bootcmd"].as_array().into_iter().flatten().map(line);
    commands.chain(scripts.iter().map(|script| script.to_string_lossy().into())).collect()
}

pub fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&files::read_small(file).unwrap_or_default()).into()
}
