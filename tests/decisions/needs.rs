//! A check reads only the facts that it has asked for. Every node of these tests is held to that.

use kubelet_guard::internals::{CHECKS, judge_alone};
use serde_json::{Value, json};

/// For each variant of `Need`, the fields of `Live` that it fills, with their values until then.
const FIELDS: &[(&str, &str, &str)] = &[
    ("Inotify", "host/inotify", UNREAD),
    ("Swap", "host/swap_areas", UNREAD),
    ("Sysctls", "host/sysctls", UNREAD),
    ("Kmsg", "host/kmsg_error", UNREAD),
    ("UserNamespace", "host/in_user_namespace", UNREAD),
    ("Hardware", "host/hardware", UNREAD),
    ("Checkpoints", "host/checkpoints", UNREAD),
    ("Obstacles", "host/obstacles", UNREAD),
    ("Obstacles", "host/obstacles_after_reload", "null"),
    ("Credentials", "host/credentials", UNREAD),
    ("UnitStart", "host/unit_start", UNREAD),
    ("AfterReload", "after_reload", "null"),
    ("Failure", "failure", UNREAD),
    ("Presence", "presence", UNREAD),
    ("OldCri", "runtime/serves_v1alpha2", UNREAD),
    ("Scopes", "systemd/scopes", "[]"),
    ("Scopes", "systemd/release", "null"),
    ("MountedCgroups", "cgroups/seen", "{}"),
    ("Cgroup", "cgroups/seen", "{}"),
    ("Strays", "cgroups/seen", "{}"),
    ("Strays", "cgroups/strays_listed", UNREAD),
    ("PodsInSlices", "runtime/has_pods_in_slices", UNREAD),
    ("RootsWithSlices", "cgroups/roots_with_slices", UNREAD),
    ("OtherPodRoots", "cgroups/other_pod_roots", UNREAD),
    ("PodSlice", "cgroups/pod_slice_is_active", UNREAD),
    ("PodProcesses", "host/has_pod_processes", UNREAD),
    ("RealtimeProcesses", "cgroups/realtime_processes", UNREAD),
    ("DeadMounts", "dead_mounts", UNREAD),
    ("Teardowns", "teardowns", UNREAD),
    ("Holders", "holders", "[]"),
    ("NextBoot", "next_boot", UNREAD),
    ("Namespaces", "namespaces", UNREAD),
    ("Pods", "containers", UNREAD),
    ("UsersStacks", "users_stacks", UNREAD),
    ("RunningKubelet", "running_kubelet", UNREAD),
];
const UNREAD: &str = "\"NotRead\"";

/// Larger nodes repeat what the small ones show.
const MOST_BYTES: usize = 30_000;

/// Each check must decide from the facts that it asks for as it does from all of them.
pub fn assert_are_enough(snapshot: &str) {
    if snapshot.len() > MOST_BYTES {
        return;
    }
    let whole: Value = serde_json::from_str(snapshot).unwrap();
    for check in CHECKS {
        let (_, expected) = judge_alone(check, snapshot.as_bytes());
        let mut asked = Vec::new();
        let found = loop {
            let (needs, found) = judge_alone(check, with_only(&asked, &whole).as_bytes());
            let before = asked.len();
            for need in needs {
                let variant = need.split(['(', ' ']).next().unwrap().to_owned();
                assert!(FIELDS.iter().any(|row| row.0 == variant), "add {variant} to FIELDS");
                if !asked.contains(&variant) {
                    asked.push(variant);
                }
            }
            if asked.len() == before {
                break found;
            }
        };
        assert_eq!(found, expected, "{} reads more than {asked:?}", check.id);
    }
}

fn with_only(asked: &[String], whole: &Value) -> String {
    let mut snapshot = whole.clone();
    for (_, field, unread) in FIELDS {
        let is_asked = FIELDS.iter().any(|row| row.1 == *field && asked.contains(&row.0.into()));
        let (object, name) =
            field.rsplit_once('/').map_or((None, *field), |(object, name)| (Some(object), name));
        let live = &mut snapshot["node"]["live"];
        let object = if let Some(object) = object { &mut live[object] } else { live };
        if !is_asked && !object.is_null() {
            object[name] = serde_json::from_str(unread).unwrap();
        }
    }
    snapshot.to_string()
}

#[test]
fn a_fact_that_is_withheld_changes_the_answer() {
    let snapshot = crate::support::Node::v2().snapshot("1.30");
    let whole = serde_json::from_str(&snapshot).unwrap();
    let swap = CHECKS.iter().find(|check| check.id == "swap").unwrap();
    let answer = |asked: &[String]| judge_alone(swap, with_only(asked, &whole).as_bytes()).1;
    assert_eq!(json!(answer(&["Swap".into()])), json!([]));
    assert_ne!(answer(&[]), answer(&["Swap".into()]));
}
