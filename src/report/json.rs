//! For programs. packaging/report.schema.json describes it; fields are added, never changed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::Report;
use crate::checks;
use crate::checks::outcome::Outcome;
use crate::facts::{Mode, NamespaceName, Origins};
use crate::model::cgroups::Layout;
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::Version;
use crate::model::kubelet::pods::{Propagation, Volume};
use crate::plan::{Action, Finding, InvolvedPod, PodRole};

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    node: Option<&'a str>,
    kubelet: Kubelet<'a>,
    cgroups: Cgroups<'a>,
    mounts: Mounts,
    checks: Vec<JsonCheck>,
    findings: Vec<JsonFinding<'a>>,
    #[serde(serialize_with = "stream_actions")]
    actions: &'a Report,
}

#[derive(Serialize)]
struct Kubelet<'a> {
    running: Option<bool>,
    version: Option<Version>,
    cgroup_driver: Option<Driver>,
    cgroup_root: Option<&'a str>,
    runtime_endpoint: Option<Cow<'a, str>>,
    launcher: Option<&'a str>,
    origins: Option<&'a Origins>,
    hook: Option<JsonHook>,
}

#[derive(Serialize)]
struct JsonHook {
    loaded: Option<bool>,
    mode: Mode,
}

#[derive(Serialize)]
struct Cgroups<'a> {
    layout: Layout,
    pods: BTreeMap<&'a str, Cow<'a, str>>,
}

#[derive(Serialize)]
struct Mounts {
    count: usize,
    max: Option<usize>,
    deepest_stack: usize,
}

#[derive(Serialize)]
struct JsonCheck {
    check: &'static str,
    outcome: Outcome,
}

#[derive(Serialize)]
struct JsonFinding<'a> {
    check: &'a str,
    cause: &'a str,
    severity: &'a str,
    summary: &'a str,
    details: &'a [String],
    quote: Option<&'a str>,
    remedy: String,
    harm: bool,
    fixed: bool,
    pods: Vec<JsonPod<'a>>,
}

#[derive(Serialize)]
struct JsonPod<'a> {
    role: PodRole,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
    uid: &'a str,
    container: Option<&'a str>,
    volumes: Vec<JsonVolume<'a>>,
}

#[derive(Serialize)]
struct JsonVolume<'a> {
    host_path: Option<Cow<'a, str>>,
    container_path: Cow<'a, str>,
    propagation: Propagation,
}

#[derive(Serialize)]
struct JsonAction<'a> {
    op: &'a str,
    check: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// Where `path` cannot be exact, because it is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_bytes: Option<Vec<u8>>,
    /// The mounts that go in the guard's own mount namespace.
    mount_ids: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<NamespaceName>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    units: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    controllers: &'a [String],
    status: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let overview = &report.overview;
    let document = Document {
        schema: 1,
        node: overview.node.as_deref(),
        kubelet: Kubelet {
            running: overview.kubelet_runs,
            version: overview.version,
            cgroup_driver: overview.driver,
            cgroup_root: overview.cgroup_root.as_deref(),
            runtime_endpoint: overview.runtime_socket.as_deref().map(String::from_utf8_lossy),
            launcher: overview.launch.as_ref().and_then(|launch| launch.launcher.as_deref()),
            origins: overview.launch.as_ref().map(|launch| &launch.origins),
            hook: overview.hook.map(|hook| JsonHook { loaded: hook.is_loaded, mode: hook.mode }),
        },
        cgroups: Cgroups {
            layout: overview.layout.unwrap_or(Layout::None),
            pods: overview
                .pods
                .iter()
                .map(|(name, path)| (&**name, String::from_utf8_lossy(path)))
                .collect(),
        },
        mounts: Mounts {
            count: overview.mounts,
            max: overview.mount_max,
            deepest_stack: overview.deepest_stack,
        },
        checks: checks::ALL
            .iter()
            .map(|check| JsonCheck { check: check.id, outcome: report.outcomes.of(check.id) })
            .collect(),
        findings: report
            .by_urgency()
            .into_iter()
            .map(|found| finding(found, report.quote(found)))
            .collect(),
        actions: report,
    };
    let mut out = io::BufWriter::new(out);
    serde_json::to_writer(&mut out, &document)?;
    writeln!(out)?;
    out.flush()
}

fn finding<'a>(finding: &'a Finding, quote: Option<&'a str>) -> JsonFinding<'a> {
    JsonFinding {
        check: finding.check,
        cause: finding.cause.id,
        severity: finding.severity.name(),
        summary: &finding.summary,
        details: &finding.details,
        quote,
        remedy: finding.advice().collect::<Vec<_>>().join(" "),
        harm: finding.harm,
        fixed: finding.fixed,
        pods: finding.pods.iter().map(pod).collect(),
    }
}

fn pod(InvolvedPod { role, pod, container, volumes, .. }: &InvolvedPod) -> JsonPod<'_> {
    JsonPod {
        role: *role,
        namespace: pod.namespace.as_deref(),
        name: pod.name.as_deref(),
        uid: &pod.uid,
        container: container.as_deref(),
        volumes: volumes.iter().map(volume).collect(),
    }
}

fn volume(volume: &Volume) -> JsonVolume<'_> {
    JsonVolume {
        host_path: volume.host_path.as_deref().map(String::from_utf8_lossy),
        container_path: String::from_utf8_lossy(&volume.container_path),
        propagation: volume.propagation,
    }
}

/// There can be as many actions as mounts.
fn stream_actions<S: Serializer>(report: &&Report, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(report.actions().map(|(finding, other)| action(finding.check, other)))
}

fn action<'a>(check: &'a str, action: &'a Action) -> JsonAction<'a> {
    let path = action.step.path();
    JsonAction {
        op: action.step.op(),
        check,
        path: path.as_ref().map(|path| String::from_utf8_lossy(path).into_owned()),
        path_bytes: path.filter(|path| str::from_utf8(path).is_err()).map(|path| path.to_vec()),
        mount_ids: action.step.own_mount_ids(),
        namespace: action.step.namespace(),
        units: action.step.units(),
        controllers: action.step.controllers(),
        status: action.status.name(),
        reason: action.status.reason().map(ToString::to_string),
    }
}
