//! The few kubelet settings that the checks read, with the kubelet's defaults.

use std::net::IpAddr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checkpoint::Managers;
use super::config::{self, Keys};
use super::flags::Flags;
use crate::model::cgroups::names::Driver;
use crate::model::path::BytePath;

/// The keys of the configuration from which the pod root follows.
pub const POD_ROOT_KEYS: &[&str] = &["cgroupDriver", "cgroupRoot", "cgroupsPerQOS"];

pub const DEFAULT_ROOT_DIR: &str = "/var/lib/kubelet";
const CONTAINERD: &str = "unix:///run/containerd/containerd.sock";
const DOCKER: &str = "unix:///var/run/docker.sock";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The configured driver. Some kubelets take the runtime's instead.
    pub cgroup_driver: Driver,
    pub cgroup_root: String,
    pub cgroups_per_qos: bool,
    /// The reserved cgroups that are enforced.
    pub reserved: Vec<Reserved>,
    pub kubelet_cgroups: String,
    pub system_cgroups: String,
    pub root_dir: BytePath,
    /// None for the default.
    #[serde(default)]
    pub pod_logs_dir: Option<BytePath>,
    pub fail_cgroup_v1: Option<bool>,
    pub driver_from_runtime: Option<bool>,
    /// The gates AllAlpha and AllBeta.
    #[serde(default)]
    pub all_alpha: Option<bool>,
    #[serde(default)]
    pub all_beta: Option<bool>,
    /// Both gates for PID limits are off, as they can be up to 1.19.
    #[serde(default)]
    pub ignores_pids: bool,
    /// The gate KubeletInUserNamespace.
    pub in_user_namespace: Option<bool>,
    /// failSwapOn is off.
    #[serde(default)]
    pub allows_swap: bool,
    #[serde(default)]
    pub protects_kernel_defaults: bool,
    #[serde(default)]
    pub managers: Managers,
    /// The keys of the configuration whose values a launcher may change at its next start.
    #[serde(default)]
    pub stale_keys: Vec<String>,
    #[serde(default)]
    pub runtime_cgroups: String,
    /// Unix sockets; other endpoints are not asked.
    pub runtime_socket: Option<BytePath>,
    /// None if the flags rule out the dockershim of old kubelets, or Docker is on the network.
    pub docker_socket: Option<BytePath>,
    /// A dockershim would reach Docker over TCP, where the guard does not ask.
    #[serde(default)]
    pub docker_is_on_network: bool,
    #[serde(default)]
    pub server: Server,
    /// The file from which pods get their name servers, unless that is turned off.
    #[serde(default)]
    pub resolv_conf: Option<BytePath>,
    #[serde(default)]
    pub hostname_override: Option<String>,
}

/// Where the kubelet must be able to listen. It starts without its health port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Server {
    /// None for every address.
    pub address: Option<IpAddr>,
    pub ports: Vec<u16>,
}

impl Server {
    fn of(keys: &Keys, has_config_file: bool) -> Self {
        let main = keys.port.filter(|&port| port != 0).unwrap_or(10250);
        let read_only = keys.read_only_port.unwrap_or(if has_config_file { 0 } else { 10255 });
        let address = keys.address.as_ref().and_then(|address| address.parse::<IpAddr>().ok());
        let ports = [
            (keys.enable_server != Some(false)).then_some(main),
            (read_only != 0).then_some(read_only),
        ];
        Self {
            address: address.filter(|address| !address.is_unspecified()),
            ports: ports.into_iter().flatten().collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reserved {
    /// `kube` or `system`.
    pub kind: String,
    pub cgroup: String,
}

impl Settings {
    pub fn is_stale(&self, key: &str) -> bool {
        self.stale_keys.iter().any(|stale| stale == key)
    }

    /// `files` are --config and then the files of --config-dir; later ones win, and flags over all.
    pub fn resolve(files: Vec<Value>, flags: Flags) -> Result<Self> {
        let flag = |name| flags.overrides.get(name).and_then(Value::as_str).map(str::to_owned);
        let [root_dir, runtime, docker, runtime_cgroups] =
            ["--root-dir", "--container-runtime", "--docker-endpoint", "--runtime-cgroups"]
                .map(flag);
        let hostname_override = flag("--hostname-override");
        let (mut merged, has_config_file) = (Value::Null, !files.is_empty());
        for layer in files.into_iter().chain([flags.overrides.into()]) {
            config::merge(&mut merged, layer);
        }
        let keys = Keys::deserialize(merged).ok().context("a setting has the wrong type")?;

        let or = |value: Option<String>, default: &str| {
            value.filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
        };
        let socket = |endpoint: String| {
            let path = endpoint.strip_prefix("unix://").unwrap_or(&endpoint);
            path.starts_with('/').then(|| BytePath::new(path))
        };
        let (managers, server) = (Managers::of(&keys), Server::of(&keys, has_config_file));
        let resolv_conf = keys.resolv_conf.unwrap_or("/etc/resolv.conf".into());
        let gates = keys.feature_gates.unwrap_or_default();
        let gate = |name: &str| gates.get(name).copied().flatten();
        let enforced = keys.enforce_node_allocatable.unwrap_or_default();
        let reserved =
            [("kube", keys.kube_reserved_cgroup), ("system", keys.system_reserved_cgroup)]
                .into_iter()
                .filter(|(kind, _)| {
                    let name = format!("{kind}-reserved");
                    enforced.iter().any(|option| {
                        option.strip_suffix("-compressible").unwrap_or(option) == name
                    })
                })
                .map(|(kind, cgroup)| Reserved { kind: kind.into(), cgroup: or(cgroup, "") });
        // dockershim listens on the endpoint, so one of another runtime rules it out.
        let endpoint = keys.container_runtime_endpoint.as_deref().unwrap_or_default();
        let may_use_docker = or(runtime, "docker") == "docker"
            && (docker.is_some() || endpoint.is_empty() || endpoint.contains("dockershim"));
        let docker_socket = socket(or(docker, DOCKER));
        Ok(Self {
            cgroup_driver: Driver::from_name(&or(keys.cgroup_driver, "cgroupfs"))
                .context("cgroupDriver is neither cgroupfs nor systemd")?,
            cgroup_root: or(keys.cgroup_root, "/"),
            cgroups_per_qos: keys.cgroups_per_qos.unwrap_or(true),
            reserved: reserved.collect(),
            kubelet_cgroups: or(keys.kubelet_cgroups, ""),
            system_cgroups: or(keys.system_cgroups, ""),
            root_dir: BytePath::cleaned(or(root_dir, DEFAULT_ROOT_DIR)),
            pod_logs_dir: keys.pod_logs_dir.filter(|path| !path.is_empty()).map(BytePath::cleaned),
            fail_cgroup_v1: keys.fail_cgroup_v1,
            driver_from_runtime: gate("KubeletCgroupDriverFromCRI"),
            all_alpha: gate("AllAlpha"),
            all_beta: gate("AllBeta"),
            ignores_pids: ["SupportPodPidsLimit", "SupportNodePidsLimit"]
                .iter()
                .all(|name| gate(name) == Some(false)),
            runtime_cgroups: or(runtime_cgroups, ""),
            in_user_namespace: gate("KubeletInUserNamespace"),
            allows_swap: keys.fail_swap_on == Some(false),
            protects_kernel_defaults: keys.protect_kernel_defaults.unwrap_or(false),
            managers,
            server,
            resolv_conf: resolv_conf.starts_with('/').then(|| BytePath::new(resolv_conf)),
            hostname_override: hostname_override.as_deref().and_then(node_name),
            stale_keys: Vec::new(),
            runtime_socket: socket(or(keys.container_runtime_endpoint, CONTAINERD)),
            docker_is_on_network: may_use_docker && docker_socket.is_none(),
            docker_socket: docker_socket.filter(|_| may_use_docker),
        })
    }
}

/// The name that the kubelet makes of a host name. Returns None if no object can have that name.
pub fn node_name(host_name: &str) -> Option<String> {
    Some(host_name.trim().to_lowercase()).filter(|name| is_an_object_name(name))
}

pub fn is_an_object_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn later_files_win_and_flags_win_over_all() {
        let files = vec![
            json!({"cgroupDriver": "systemd", "cgroupRoot": "/a", "cgroupsPerQOS": false,
                   "featureGates": {"KubeletCgroupDriverFromCRI": false}}),
            json!({"cgroupRoot": "/b", "cgroupsPerQOS": null, "kubeReservedCgroup": "/k",
                   "enforceNodeAllocatable": ["kube-reserved-compressible"]}),
        ];
        let flags = ["--cgroup-driver=cgroupfs", "--feature-gates=KubeletInUserNamespace=true"];
        let settings =
            Settings::resolve(files, Flags::parse(&flags.map(Into::into)).unwrap()).unwrap();
        assert_eq!((settings.cgroup_driver, &*settings.cgroup_root), (Driver::Cgroupfs, "/b"));
        assert!(settings.cgroups_per_qos && settings.in_user_namespace == Some(true));
        assert_eq!(settings.driver_from_runtime, Some(false));
        assert_eq!((settings.reserved.len(), &*settings.reserved[0].cgroup), (1, "/k"));
    }

    fn of_flags(line: &str) -> Settings {
        let flags = Flags::parse(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        Settings::resolve(Vec::new(), flags.unwrap()).unwrap()
    }

    #[test]
    fn docker_is_asked_only_where_the_flags_allow_a_dockershim() {
        for (flags, socket) in [
            ("", Some("/var/run/docker.sock")),
            (
                "--container-runtime-endpoint=unix:///run/dockershim.sock",
                Some("/var/run/docker.sock"),
            ),
            ("--container-runtime-endpoint=/crio --docker-endpoint=unix:///d", Some("/d")),
            ("--container-runtime-endpoint=/crio", None),
            ("--container-runtime=remote", None),
            ("--docker-endpoint=tcp://localhost:2375", None),
        ] {
            assert_eq!(of_flags(flags).docker_socket, socket.map(BytePath::new), "{flags}");
        }
    }

    #[test]
    fn docker_is_on_the_network_only_for_a_dockershim_with_such_an_endpoint() {
        let tcp = "--docker-endpoint=tcp://localhost:2375";
        assert!(of_flags(tcp).docker_is_on_network);
        assert!(!of_flags(&format!("{tcp} --container-runtime=remote")).docker_is_on_network);
        assert!(!of_flags("").docker_is_on_network);
    }

    #[test]
    fn pids_are_ignored_only_with_both_gates_off() {
        let one = "--feature-gates=SupportPodPidsLimit=false";
        assert!(!of_flags(one).ignores_pids);
        assert!(of_flags(&format!("{one},SupportNodePidsLimit=false")).ignores_pids);
    }
}
