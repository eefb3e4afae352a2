//! One KubeletConfiguration file, and how files are merged.

use std::io;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::{flags, yaml};
use crate::model::text;

/// The keys that the checks need. Others, known to the kubelet or not, are passed over.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Keys {
    pub address: Option<String>,
    pub cgroup_driver: Option<String>,
    pub cgroup_root: Option<String>,
    #[serde(rename = "cgroupsPerQOS")]
    pub cgroups_per_qos: Option<bool>,
    pub container_runtime_endpoint: Option<String>,
    pub cpu_manager_policy: Option<String>,
    pub cpu_manager_policy_options: Value,
    pub enable_server: Option<bool>,
    pub enforce_node_allocatable: Option<Vec<String>>,
    pub fail_cgroup_v1: Option<bool>,
    pub fail_swap_on: Option<bool>,
    pub feature_gates: Option<std::collections::BTreeMap<String, Option<bool>>>,
    pub kube_reserved_cgroup: Option<String>,
    pub kubelet_cgroups: Option<String>,
    pub memory_manager_policy: Option<String>,
    pub pod_logs_dir: Option<String>,
    pub port: Option<u16>,
    pub protect_kernel_defaults: Option<bool>,
    pub read_only_port: Option<u16>,
    pub resolv_conf: Option<String>,
    pub system_cgroups: Option<String>,
    pub system_reserved_cgroup: Option<String>,
}

/// Reads the first document of YAML or JSON. The error quotes nothing of it.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    let text = &decode(bytes)?;
    // JSON may be indented with tabs, which YAML forbids.
    let document = match serde_json::from_slice(text.as_bytes()) {
        Ok(json) => json,
        Err(_) => yaml::first_document(text)?,
    };
    let Value::Object(keys) = &document else {
        bail!("it is not a mapping of keys to values");
    };
    for (key, value) in keys {
        if Keys::deserialize(serde_json::json!({key: value})).is_err() {
            bail!("{}{key} has a value of the wrong type", where_is(key, text));
        }
    }
    let version = document["apiVersion"].as_str().unwrap_or_default();
    if document["kind"] != "KubeletConfiguration" || !version.starts_with("kubelet.config.k8s.io/")
    {
        bail!("it lacks \"kind: KubeletConfiguration\" or its apiVersion");
    }
    Ok(document)
}

/// In a drop-in, a key in the wrong case may count or not, depending on how it sorts.
pub fn parse_drop_in(bytes: &[u8]) -> Result<Value> {
    let document = parse(bytes)?;
    for key in document.as_object().into_iter().flat_map(|keys| keys.keys()) {
        if let Some(right) =
            flags::keys().find(|known| known != key && known.eq_ignore_ascii_case(key))
        {
            bail!(
                "{}{key} should be {right}; as it is, the kubelet may or may not take it",
                where_is(key, &String::from_utf8_lossy(bytes))
            );
        }
    }
    Ok(document)
}

pub fn decode(bytes: &[u8]) -> Result<String> {
    io::read_to_string(text::decode(bytes)).ok().context("it is neither UTF-8 nor UTF-16")
}

/// "line N: ", if the key starts a line.
fn where_is(key: &str, text: &str) -> String {
    let starts_line = |line: &str| line.trim_start_matches([' ', '\t', '"', '\'']).starts_with(key);
    text.lines()
        .position(starts_line)
        .map(|line| format!("line {}: ", line + 1))
        .unwrap_or_default()
}

/// JSON merge patch (RFC 7386), as in the kubelet's `mergeKubeletConfigurations`: objects merge, null
/// removes, anything else replaces.
pub fn merge(base: &mut Value, patch: Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, patch) => *base = patch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let plain = format!("{HEAD}cgroupRoot: /a\n");
        let json = "{\n\t\"apiVersion\": \"kubelet.config.k8s.io/v1beta1\",\n\t\"cgroupRoot\": \"/a\",\
                    \n\t\"kind\": \"KubeletConfiguration\"\n}";
        let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for text in [
            format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(),
            format!("# note\n---\n{plain}---\nkind: Other\ncgroupRoot: /b\n").into(),
            format!("{HEAD}x: &root /a\nunknown: [1]\ncgroupRoot: *root # note").into(),
            format!("{HEAD}x: &all {{cgroupRoot: /a}}\n<<: *all\n").into(),
            format!("{HEAD}cgroupRoot: /b\ncgroupRoot: '/a'\n").into(),
            json.into(),
            format!("\u{feff}{json}").into(),
            utf16,
        ] {
            let shown = String::from_utf8_lossy(&text);
            assert_eq!(parse(&text).expect(&shown)["cgroupRoot"], "/a", "{shown}");
        }
    }

    #[test]
    fn booleans_are_those_of_yaml_1_1() {
        let document = parse(format!("{HEAD}cgroupsPerQOS: no").as_bytes()).unwrap();
        assert_eq!(document["cgroupsPerQOS"], false);
    }

    #[test]
    fn errors_give_the_line_and_quote_nothing() {
        let error = |tail| parse(format!("{HEAD}{tail}").as_bytes()).unwrap_err().to_string();
        assert_eq!(
            error("cgroupsPerQOS: s3cret"),
            "line 3: cgroupsPerQOS has a value of the wrong type"
        );
        assert!(error("a: b: s3cret").starts_with("line 3: not valid YAML"));
        assert!(parse(b"cgroupRoot: /a").unwrap_err().to_string().contains("KubeletConfiguration"));
        assert_eq!(parse(b"").unwrap_err().to_string(), "it is empty");
    }
}
