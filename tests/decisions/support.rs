//! Builds a node as data, and asks the guard about it.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

pub const CONTAINER: &str =
    "/kubepods/burstable/poda-b/0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
pub const ROOTFS: &str = "/run/containerd/task/0123/rootfs/sys/fs/cgroup";
pub const V1: [&str; 7] = ["systemd", "cpu,cpuacct", "cpuset", "memory", "pids", "hugetlb", "rdma"];
pub const ALL_V2: [&str; 5] = ["cpuset", "cpu", "memory", "hugetlb", "pids"];

/// Ids of the mounts that every node here has.
pub const ROOT: u32 = 1;
pub const RUN: u32 = 2;
pub const TOP: u32 = 3;

pub fn guard(arguments: &[&str], input: &[u8]) -> Output {
    let mut child = Command::new(env!("CARGO_BIN_EXE_kubelet-guard"))
        .args(arguments)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A guard that refuses its arguments reads nothing.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

pub struct Report {
    pub json: Value,
    pub status: i32,
}

impl Report {
    pub fn of(source: &str, input: &[u8], options: &str) -> Self {
        let fixed = ["check", "--output", "json", source, "-"];
        let output =
            guard(&fixed.into_iter().chain(options.split_whitespace()).collect::<Vec<_>>(), input);
        let json = serde_json::from_slice(&output.stdout);
        let json = json.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        Self { json, status: output.status.code().unwrap() }
    }

    fn list(&self, name: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.json[name].as_array().unwrap().iter()
    }

    /// The ids of all mounts that the plan removes.
    pub fn unmounted(&self) -> BTreeSet<u32> {
        let planned = self.list("actions").filter(|action| action["status"] == "planned");
        let ids = planned.flat_map(|action| action["mount_ids"].as_array().unwrap());
        let mut all = BTreeSet::new();
        ids.for_each(|id| assert!(all.insert(id.as_u64().unwrap() as u32), "{id} goes twice"));
        all
    }

    /// "STATUS OP PATH-OR-UNIT" for each action.
    pub fn actions(&self) -> Vec<String> {
        let line = |action: &Value| {
            let target = action.get("path").unwrap_or(&action["units"][0]);
            [&action["status"], &action["op"], target]
                .map(|field| field.as_str().unwrap())
                .join(" ")
        };
        self.list("actions").map(line).collect()
    }

    pub fn severities(&self, check: &str) -> Vec<&str> {
        let findings = self.list("findings").filter(|finding| finding["check"] == check);
        findings.map(|finding| finding["severity"].as_str().unwrap()).collect()
    }

    /// "CHECK SEVERITY" for each finding; `harm` stands for an error that is one.
    pub fn verdicts(&self) -> Vec<String> {
        let line = |finding: &Value| {
            let severity = if finding["harm"] == true {
                "harm"
            } else {
                finding["severity"].as_str().unwrap()
            };
            format!("{} {severity}", finding["check"].as_str().unwrap())
        };
        self.list("findings").map(line).collect()
    }

    pub fn causes(&self) -> Vec<&str> {
        self.list("findings").map(|finding| finding["cause"].as_str().unwrap()).collect()
    }

    pub fn outcome(&self, check: &str) -> &str {
        let listed = self.list("checks").find(|listed| listed["check"] == check);
        listed.unwrap()["outcome"].as_str().unwrap()
    }

    /// "ROLE UID" for each pod that a finding names.
    pub fn pods(&self) -> Vec<String> {
        let pods = self.list("findings").flat_map(|finding| finding["pods"].as_array().unwrap());
        pods.map(|pod| ["role", "uid"].map(|key| pod[key].as_str().unwrap()).join(" ")).collect()
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.json.to_string().contains(text), "no {text:?} in {:#}", self.json);
        self
    }
}

/// A mount's id is its position, from 1.
#[derive(Clone)]
pub struct Node {
    mounts: Vec<Value>,
    pub settings: Value,
    pub live: Value,
}

impl Node {
    fn bare() -> Self {
        let settings = json!({
            "cgroup_driver": "cgroupfs", "cgroup_root": "/", "cgroups_per_qos": true, "reserved": [],
            "kubelet_cgroups": "", "system_cgroups": "", "root_dir": "/var/lib/kubelet",
            "in_user_namespace": false, "runtime_socket": "/run/containerd/containerd.sock",
        });
        let host = json!({
            "swap_areas": {"Ok": []}, "sysctls": {"Ok": {}}, "kmsg_error": {"Ok": null},
            "inotify": {"Ok": null}, "checkpoints": {"Ok": []},
        });
        let live = json!({
            "systemd": {}, "dead_mounts": [], "cgroups": {"other_pod_roots": []}, "host": host,
            "unit": {"Ok": null},
            "runtime": {"serves_v1": {"Ok": true}, "serves_v1alpha2": {"Ok": true}},
        });
        let mut node = Self { mounts: Vec::new(), settings, live };
        node.filesystem(0, "/", "ext4");
        node.filesystem(ROOT, "/run", "tmpfs");
        node
    }

    /// Every hierarchy's canonical mount shows `root`.
    pub fn v1_under(root: &str) -> Self {
        let mut node = Self::bare();
        node.filesystem(ROOT, "/sys/fs/cgroup", "tmpfs");
        for name in V1 {
            let id = node.filesystem(TOP, &format!("/sys/fs/cgroup/{name}"), "cgroup");
            let option = name.replace("systemd", "name=systemd");
            node.mount(id)["filesystem"]["subsystems"] = option.split(',').collect();
            node.mount(id)["root"] = root.into();
            for cgroup in ["/", "/kubepods", "/kubepods.slice"] {
                node.cgroup(name, cgroup, json!({"exists": true}));
            }
        }
        node.live["cgroup_names"] = 8.into();
        node
    }

    pub fn hybrid() -> Self {
        let mut node = Self::v1_under("/");
        node.filesystem(TOP, "/sys/fs/cgroup/unified", "cgroup2");
        node.live["cgroup_names"] = 9.into();
        node
    }

    pub fn v2() -> Self {
        let mut node = Self::bare();
        node.filesystem(ROOT, "/sys/fs/cgroup", "cgroup2");
        node.cgroup(
            "unified",
            "/",
            json!({"exists": true, "controllers": ALL_V2, "enabled": ALL_V2}),
        );
        node.cgroup("unified", "/kubepods", json!({})).cgroup(
            "unified",
            "/kubepods.slice",
            json!({}),
        );
        node
    }

    pub fn mount(&mut self, id: u32) -> &mut Value {
        &mut self.mounts[id as usize - 1]
    }

    /// The canonical mount of a hierarchy of `V1`.
    pub fn real(name: &str) -> u32 {
        TOP + 1 + V1.iter().position(|known| *known == name).unwrap() as u32
    }

    /// A new filesystem, in a peer group of its own.
    pub fn filesystem(&mut self, parent: u32, point: &str, kind: &str) -> u32 {
        let id = self.mounts.len() as u32 + 1;
        let flags = ["read_only", "nosuid", "nodev", "noexec", "idmapped", "unbindable"]
            .map(|flag| (flag, false));
        self.mounts.push(json!({
            "id": id, "parent_id": parent, "device": [0, id], "root": "/", "point": point,
            "filesystem": {"kind": kind, "subsystems": []}, "flags": Value::from_iter(flags),
            "shared": id, "deleted": false, "fields": 6,
        }));
        id
    }

    /// A bind of `root` in the filesystem of `source`, and a peer of it.
    pub fn bind(&mut self, source: u32, root: &str, parent: u32, point: &str) -> u32 {
        let id = self.mounts.len() as u32 + 1;
        let mut mount = self.mount(source).clone();
        (mount["id"], mount["parent_id"]) = (id.into(), parent.into());
        (mount["root"], mount["point"]) = (root.into(), point.into());
        self.mounts.push(mount);
        id
    }

    /// That many binds on one path. Returns them, lowest first.
    pub fn pile(
        &mut self,
        source: u32,
        root: &str,
        parent: u32,
        point: &str,
        depth: usize,
    ) -> Vec<u32> {
        let layer = |below: &mut u32, _| {
            *below = self.bind(source, root, *below, point);
            Some(*below)
        };
        (0..depth).scan(parent, layer).collect()
    }

    /// A mount of each v1 hierarchy in `directory`. As in a container, rdma shows its top.
    pub fn tree(&mut self, root: &str, parent: u32, directory: &str) -> Vec<u32> {
        let root = |name| if name == "rdma" { "/" } else { root };
        V1.map(|name| {
            self.bind(Self::real(name), root(name), parent, &format!("{directory}/{name}"))
        })
        .into()
    }

    pub fn cgroup(&mut self, hierarchy: &str, path: &str, facts: Value) -> &mut Self {
        self.live["cgroups"]["seen"][hierarchy][path] = facts;
        self
    }

    pub fn in_every_v1(&mut self, path: &str, facts: &Value) -> &mut Self {
        V1.iter().fold(self, |node, name| node.cgroup(name, path, facts.clone()))
    }

    pub fn container_runs(&mut self, populated: bool) -> &mut Self {
        self.in_every_v1(CONTAINER, &json!({"exists": true, "populated": populated}))
    }

    pub fn mountinfo(&self) -> String {
        let line = |mount: &Value| {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let tag = |name: &str| {
                mount[name].as_u64().map(|group| format!(" {name}:{group}")).unwrap_or_default()
            };
            let subsystems = mount["filesystem"]["subsystems"].as_array().unwrap().iter().map(text);
            let options: Vec<_> = ["rw".to_owned()].into_iter().chain(subsystems).collect();
            let (ids, device) =
                (format!("{} {}", mount["id"], mount["parent_id"]), &mount["device"][1]);
            let (root, point, kind) =
                (text(&mount["root"]), text(&mount["point"]), text(&mount["filesystem"]["kind"]));
            format!(
                "{ids} 0:{device} {root} {point} rw{}{} - {kind} x {}\n",
                tag("shared"),
                tag("master"),
                options.join(",")
            )
        };
        self.mounts.iter().map(line).collect()
    }

    /// Judges the mount table alone.
    pub fn saved(&self, options: &str) -> Report {
        Report::of("--mountinfo", self.mountinfo().as_bytes(), options)
    }

    /// Judges the whole node, under a kubelet of `version`; an empty one is not known.
    pub fn live(&self, version: &str, options: &str) -> Report {
        let snapshot = self.snapshot(version);
        crate::needs::assert_are_enough(&snapshot);
        Report::of("--snapshot", snapshot.as_bytes(), options)
    }

    /// The text report on the same.
    pub fn text(&self, version: &str) -> String {
        String::from_utf8(
            guard(&["check", "--snapshot", "-"], self.snapshot(version).as_bytes()).stdout,
        )
        .unwrap()
    }

    pub fn snapshot(&self, version: &str) -> String {
        let version =
            if version.is_empty() { json!({"Err": "not asked"}) } else { json!({"Ok": version}) };
        let settings = json!({if self.settings.is_string() { "Err" } else { "Ok" }: self.settings});
        let table = json!({"mounts": self.mounts, "incomplete": self.live["incomplete"]});
        let mut live = self.live.clone();
        if let Some(runtime) =
            live["runtime"].as_object_mut().filter(|keys| keys.contains_key("serves_v1"))
        {
            runtime.entry("driver").or_insert(self.settings.get("cgroup_driver").cloned().into());
        }
        let node = json!({"settings": settings, "version": version, "live": live, "table": table});
        json!({"kubelet_guard_snapshot": 1, "written_by": "a test", "node": node}).to_string()
    }
}

pub fn ids(ids: impl IntoIterator<Item = u32>) -> BTreeSet<u32> {
    ids.into_iter().collect()
}
