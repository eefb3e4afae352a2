//! Whether the kubelet's unit runs the guard before the kubelet, and in which mode.

use clap::ValueEnum;

use crate::clients::systemd::manager::Loaded;
use crate::facts::{Hook, Mode};
use crate::model::systemd::unit::Phase;

/// `node_mode` comes from the settings files. A mode that the unit states overrides it.
pub fn of_unit(unit: &Loaded, node_mode: Mode) -> Hook {
    let before = unit.service.commands_of(Phase::StartPre).map(|command| &command.words);
    let commands = before.chain([&unit.service.exec_start]);
    let mut lines = commands.map(|words| String::from_utf8_lossy(&words.join(&b' ')).into_owned());
    let Some(line) = lines.find(|line| guards_a_start(line)) else {
        return Hook { is_loaded: Some(false), mode: node_mode };
    };
    let variable = unit.service.environment.get(&b"KUBELET_GUARD_MODE"[..]);
    let stated = mode_flag(&line).or(variable.and_then(|value| str::from_utf8(value).ok()));
    let mode = stated.and_then(|name| Mode::from_str(name, false).ok());
    Hook { is_loaded: Some(true), mode: mode.unwrap_or(node_mode) }
}

fn guards_a_start(line: &str) -> bool {
    line.contains("kubelet-guard fix") || line.contains("kubelet-guard exec")
}

fn mode_flag(line: &str) -> Option<&str> {
    let own_arguments = line.split(" -- ").next()?;
    own_arguments.split([' ', '=']).skip_while(|word| *word != "--mode").nth(1)
}
