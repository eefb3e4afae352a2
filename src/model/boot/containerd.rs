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
    /// `files` are the texts that containerd has read, the main one first.
    pub fn parse(output: &str, files: &[String]) -> Result<Self> {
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
                .find_map(|plugin| driver_of(dump["plugins"].get(plugin)?, files)),
            is_of_containerd_2: dump.get("version").and_then(Value::as_integer) > Some(2),
        })
    }
}

fn driver_of(plugin: &Value, files: &[String]) -> Option<Driver> {
    let name = plugin.get("containerd")?.get("default_runtime_name")?.as_str()?;
    let options_in = |plugin: &Value| {
        plugin.get("containerd")?.get("runtimes")?.get(name)?.get("options")?.as_table().cloned()
    };
    // containerd 1.4 prints every table of options as empty.
    let options = options_in(plugin).and_then(|printed| match printed.is_empty() {
        true => options_in(&last_cri_section(files)?),
        false => Some(printed),
    });
    let switch = options.as_ref().and_then(|options| options.get("SystemdCgroup"));
    let mut switches = switch.into_iter().chain(plugin.get("systemd_cgroup"));
    match switches.any(|switch| switch.as_bool() == Some(true)) {
        true => Some(Driver::Systemd),
        false => options.map(|_| Driver::Cgroupfs),
    }
}

/// Before containerd 2, a later file replaces the whole section of a plugin.
fn last_cri_section(files: &[String]) -> Option<Value> {
    files.iter().rev().find_map(|text| {
        let plugins = text.parse::<Table>().ok()?.remove("plugins")?;
        RUNTIME_PLUGINS.iter().chain(&["cri"]).find_map(|name| plugins.get(name)).cloned()
    })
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
            Configuration::parse(dump, &[]).unwrap(),
            Configuration::Taken { disabled_cri, driver, is_of_containerd_2: true }
        );
    }

    #[test]
    fn options_that_containerd_1_4_does_not_print_come_from_its_files() {
        let section = |lines: &str| {
            format!(
                "[plugins.'io.containerd.grpc.v1.cri']\ncontainerd.default_runtime_name = 'runc'\n{lines}"
            )
        };
        let driver = |dump: &str, files: &[String]| match Configuration::parse(dump, files) {
            Ok(Configuration::Taken { driver, .. }) => driver,
            other => panic!("{other:?}"),
        };
        let empty = section("containerd.runtimes.runc.options = {}");
        let file =
            |is_on| section(&format!("containerd.runtimes.runc.options.SystemdCgroup = {is_on}"));
        assert_eq!(driver(&empty, &[file(true)]), Some(Driver::Systemd));
        assert_eq!(driver(&empty, &[file(true), file(false)]), Some(Driver::Cgroupfs));
        assert_eq!(driver(&section("systemd_cgroup = true"), &[]), Some(Driver::Systemd));
    }

    #[test]
    fn only_containerds_own_error_is_a_refusal() {
        let refusal =
            "containerd: failed to load TOML: /etc/containerd/config.toml: (3, 1): no value";
        assert_eq!(Configuration::parse(refusal, &[]).unwrap(), Configuration::Refused);
        assert!(
            Configuration::parse("", &[]).is_err()
                && Configuration::parse("panic: out of memory", &[]).is_err()
        );
    }
}
