//! The guard against the real kernel.
//!
//! Each test runs in mount and PID namespaces of its own, on a tmpfs root, with two named cgroup
//! v1 hierarchies. That takes root: without it a test says so and passes, unless `CI=true`.
//! Real controllers, cgroup v2, systemd and kubelets are left to tests/e2e.
//!
//! `GUARD_BINARY` names another build of the guard to test.

mod harness;

mod certificates;
mod checkpoints;
#[cfg(feature = "events")]
mod cluster;
mod create;
mod dead_mounts;
mod exec;
mod harms;
mod headroom;
mod history;
mod host;
mod hung_paths;
mod interruptions;
mod last_start;
mod launchers;
mod leaks;
mod look_alikes;
mod neighbours;
mod next_boot;
mod obstacles;
mod output;
mod races;
mod remedies;
mod retries;
mod settings;
mod shapes;
mod stacks;
mod stand_ins;
mod strays;
mod stuck_pods;
mod systemd;
mod trees;
mod trials;
mod unit;
mod unit_start;
mod users;
mod verdicts;
mod watch;
