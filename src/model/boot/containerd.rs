//! What `containerd config dump` says of containerd's files.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::model::cgroups::names::Driver;

/// The plugin that holds the runtimes' options, from containerd 2 and before it.
const RUNTIME_PLUGINS: [&str; 2] = ["io.containerd.cri.v1.runtime", "io.containerd.grpc.v1.cri"];
const OTHER_CRI_PLUGINS: [&str; 2] = ["cri", "io.containerd.cri.v1.images"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Configuration {
    /// containerd's own words may quote a secret, and are not kept.
    Refused,
    Taken {
        /// The entry of `disabled_plugins` that turns the CRI off.
        disabled_cri: Option<String>,
        /// None if the default runtime has no options.
        driver: Option<Driver>,
        is_of_containerd_2: bool,
    },
}

impl Configuration {
    pub fn parse(output: &str) -> Result<Self> {
        if output.lines().any(|line| line.starts_with("containerd: ")) {
            return Ok(Self::Refused);
        }
        let without_log: Vec<_> =
            output.lines().filter(|line| !line.starts_with("time=\"")).collect();
        let dump = without_log
            .join("\n")
            .parse::<Table>()
            .ok()
            .filter(|dump| dump.contains_key("plugins"));
        let dump = dump.context("containerd did not print its configuration")?;
        let is_cri =
            |name: &&str| RUNTIME_PLUGINS.contains(name) || OTHER_CRI_PLUGINS.contains(name);
        let disabled = dump.get("disabled_plugins").and_then(Value::as_array).into_iter().flatten();
        Ok(Self::Taken {
            disabled_cri: disabled.filter_map(Value::as_str).find(is_cri).map(Into::into),
            driver: RUNTIME_PLUGINS
                .iter()
                .find_map(|plugin| driver_of(dump["plugins"].get(plugin)?)),
            is_of_containerd_2: dump.get("version").and_then(Value::as_integer) > Some(2),
        })
    }
}

fn driver_of(plugin: &Value) -> Option<Driver> {
    let containerd = plugin.get("containerd")?;
    let runtime =
        containerd.get("runtimes")?.get(containerd.get("default_runtime_name")?.as_str()?)?;
    let switches = [runtime.get("options")?.get("SystemdCgroup"), plugin.get("systemd_cgroup")];
    let is_on = switches.iter().flatten().any(|switch| switch.as_bool() == Some(true));
    Some(if is_on { Driver::Systemd } else { Driver::Cgroupfs })
}

/// The patterns of the other files that a configuration file brings in.
pub fn imports(text: &str) -> Vec<String> {
    let list =
        text.parse::<Table>().ok().and_then(|mut file| file.remove("imports")?.try_into().ok());
    list.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_is_that_of_the_default_runtime() {
        let dump = "time=\"1\" level=warning msg=\"old\"\nversion = 3\ndisabled_plugins = ['a', 'cri']\n\
            [plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'crun'\n\
            runtimes.runc.options.SystemdCgroup = false\nruntimes.crun.options.SystemdCgroup = true";
        let (disabled_cri, driver) = (Some("cri".into()), Some(Driver::Systemd));
        assert_eq!(
            Configuration::parse(dump).unwrap(),
            Configuration::Taken { disabled_cri, driver, is_of_containerd_2: true }
        );
    }

    #[test]
    fn only_containerds_own_error_is_a_refusal() {
        let refusal =
            "containerd: failed to load TOML: /etc/containerd/config.toml: (3, 1): no value";
        assert_eq!(Configuration::parse(refusal).unwrap(), Configuration::Refused);
        assert!(
            Configuration::parse("").is_err()
                && Configuration::parse("panic: out of memory").is_err()
        );
    }
}
