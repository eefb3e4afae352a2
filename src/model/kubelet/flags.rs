//! The kubelet's flags, read as pflag reads them. Only those that the checks need are kept.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

enum Kind {
    Text,
    Boolean,
    List,
    Gates,
    /// `a=b,c=d`, with this sign between a key and its value.
    Map(char),
    Port,
}

/// Each flag with its key in the configuration file, or for flag-only settings one of ours.
const FLAGS: &[(&str, &str, Kind)] = &[
    ("address", "address", Kind::Text),
    ("cgroup-driver", "cgroupDriver", Kind::Text),
    ("cgroup-root", "cgroupRoot", Kind::Text),
    ("cgroups-per-qos", "cgroupsPerQOS", Kind::Boolean),
    ("container-runtime", "--container-runtime", Kind::Text),
    ("container-runtime-endpoint", "containerRuntimeEndpoint", Kind::Text),
    ("cpu-manager-policy", "cpuManagerPolicy", Kind::Text),
    ("cpu-manager-policy-options", "cpuManagerPolicyOptions", Kind::Map('=')),
    ("docker-endpoint", "--docker-endpoint", Kind::Text),
    ("enable-server", "enableServer", Kind::Boolean),
    ("enforce-node-allocatable", "enforceNodeAllocatable", Kind::List),
    ("eviction-hard", "evictionHard", Kind::Map('<')),
    ("eviction-soft", "evictionSoft", Kind::Map('<')),
    ("fail-cgroupv1", "failCgroupV1", Kind::Boolean),
    ("fail-swap-on", "failSwapOn", Kind::Boolean),
    ("feature-gates", "featureGates", Kind::Gates),
    ("kube-reserved-cgroup", "kubeReservedCgroup", Kind::Text),
    ("kubelet-cgroups", "kubeletCgroups", Kind::Text),
    ("memory-manager-policy", "memoryManagerPolicy", Kind::Text),
    ("hostname-override", "--hostname-override", Kind::Text),
    ("port", "port", Kind::Port),
    ("protect-kernel-defaults", "protectKernelDefaults", Kind::Boolean),
    ("read-only-port", "readOnlyPort", Kind::Port),
    ("resolv-conf", "resolvConf", Kind::Text),
    ("root-dir", "--root-dir", Kind::Text),
    ("runtime-cgroups", "--runtime-cgroups", Kind::Text),
    ("system-cgroups", "systemCgroups", Kind::Text),
    ("system-reserved-cgroup", "systemReservedCgroup", Kind::Text),
];

/// Flags that units fill from a variable. If that is empty, they take the next flag for a value.
const OFTEN_LEFT_BARE: &[&str] =
    &["cloud-provider", "node-ip", "node-labels", "provider-id", "register-with-taints"];

pub(super) fn keys() -> impl Iterator<Item = &'static str> {
    FLAGS.iter().map(|(_, key, _)| *key)
}

#[derive(Debug, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub config_dir: Option<PathBuf>,
    pub dynamic_config_dir: Option<PathBuf>,
    /// What the flags set, in the shape of the configuration file.
    pub overrides: Map<String, Value>,
}

impl Flags {
    /// The error names the flag but not its value.
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut flags = Self::default();
        let mut arguments = arguments
            .iter()
            .map(|argument| argument.as_bytes())
            .take_while(|argument| *argument != b"--");
        // The kubelet takes no positional argument, so other words are other flags' values.
        while let Some(argument) = arguments.next() {
            let Some(flag) = argument.strip_prefix(b"--") else { continue };
            let mut halves = flag.splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(halves.next().unwrap_or_default()).replace('_', "-");
            let attached = halves.next();
            let mut value = || {
                attached
                    .or_else(|| arguments.next())
                    .with_context(|| format!("--{name} needs a value"))
            };
            let path = |value: &[u8]| (!value.is_empty()).then(|| OsStr::from_bytes(value).into());
            if name == "config" {
                flags.config = path(value()?);
            } else if name == "config-dir" {
                flags.config_dir = path(value()?);
            } else if name == "dynamic-config-dir" {
                flags.dynamic_config_dir = path(value()?);
            } else if OFTEN_LEFT_BARE.contains(&&*name) {
                value()?;
            } else if let Some((_, key, kind)) = FLAGS.iter().find(|(known, ..)| *known == name) {
                let value = match kind {
                    Kind::Boolean => attached.unwrap_or(b"true"),
                    _ => value()?,
                };
                let slot = flags.overrides.entry(*key).or_insert(Value::Null);
                (str::from_utf8(value).ok().and_then(|value| kind.apply(value, slot)))
                    .with_context(|| format!("--{name} has a value that cannot be read"))?;
            }
        }
        Ok(flags)
    }
}

impl Kind {
    /// The last scalar wins; lists, gates and maps accumulate.
    fn apply(&self, value: &str, slot: &mut Value) -> Option<()> {
        let items = value.split(',').filter(|item| !item.is_empty());
        match self {
            Self::Text => *slot = value.into(),
            Self::Boolean => *slot = boolean(value)?.into(),
            Self::List => {
                let earlier = slot.as_array().into_iter().flatten().cloned();
                *slot = earlier.chain(items.map(|item| item.trim_matches('"').into())).collect();
            }
            Self::Gates => {
                let mut gates = slot.as_object().cloned().unwrap_or_default();
                for gate in items {
                    let (name, on) = gate.split_once('=')?;
                    gates.insert(name.trim().to_owned(), boolean(on.trim())?.into());
                }
                *slot = gates.into();
            }
            Self::Map(sign) => {
                for pair in items {
                    let (key, value) = pair.split_once(*sign)?;
                    slot[key.trim()] = value.trim().into();
                }
            }
            Self::Port => *slot = value.parse::<u16>().ok()?.into(),
        }
        Some(())
    }
}

/// Go's `strconv.ParseBool`.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(line: &str) -> Result<Flags> {
        Flags::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn scalars_are_replaced_and_lists_accumulate() {
        let flags = parse(
            "--cgroup-root /a -v 2 --token s3cret --cgroup_root=/b --cgroups-per-qos --config c \
             --enforce-node-allocatable=pods --enforce-node-allocatable kube-reserved \
             --feature-gates=A=true,B=true --feature-gates=B=0 --fail-cgroupv1=F -- --root-dir=/x",
        );
        let flags = flags.unwrap();
        assert_eq!(flags.config, Some("c".into()));
        assert_eq!(
            Value::from(flags.overrides),
            json!({
                "cgroupRoot": "/b", "cgroupsPerQOS": true, "failCgroupV1": false,
                "enforceNodeAllocatable": ["pods", "kube-reserved"],
                "featureGates": {"A": true, "B": false},
            })
        );
    }

    #[test]
    fn a_flag_without_its_value_takes_the_next() {
        assert!(parse("--provider-id --cgroup-root=/a").unwrap().overrides.is_empty());
        assert!(!parse("--provider-id= --cgroup-root=/a").unwrap().overrides.is_empty());
    }

    #[test]
    fn errors_name_the_flag_and_not_its_value() {
        assert_eq!(parse("--cgroup-root").unwrap_err().to_string(), "--cgroup-root needs a value");
        assert!(!parse("--cgroups-per-qos=s3cret").unwrap_err().to_string().contains("s3cret"));
    }
}
