//! Running a test again as process 1 of new namespaces, and nowhere else.

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::{Node, Table, hierarchies, notes, root, take_notes};

/// What the outer run of a test hands to the inner one.
const OUTER_NAMESPACE: &str = "SANDBOX_OUTER_NAMESPACE";
const DIRECTORY: &str = "SANDBOX_DIRECTORY";
const NAME: &str = "SANDBOX_NAME";

static IS_ISOLATED: AtomicBool = AtomicBool::new(false);

/// What a test takes from the machine, besides libraries and `sleep`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Program(&'static str),
    Fuse,
    /// The machine's network namespace, for a server of the test's own on 127.0.0.1.
    Loopback,
}

impl Need {
    /// The machine's file, and its path in the sandbox.
    fn locate(self) -> Option<(PathBuf, String)> {
        let (file, inside) = match self {
            Self::Program(name) => {
                let directories = env::var_os("PATH")?;
                let mut files = env::split_paths(&directories).map(|path| path.join(name));
                (files.find(|file| file.is_file())?, format!("/usr/bin/{name}"))
            }
            Self::Fuse => ("/dev/fuse".into(), "/dev/fuse".into()),
            Self::Loopback => return None,
        };
        file.exists().then_some((file, inside))
    }
}

pub fn sandbox(test: impl FnOnce(&Node)) {
    sandbox_with(&[], test);
}

pub fn sandbox_with(needs: &[Need], test: impl FnOnce(&Node)) {
    let keeps_network = needs.contains(&Need::Loopback);
    let needs =
        [Need::Program("sleep")].iter().chain(needs).filter(|need| **need != Need::Loopback);
    let files = needs.map(|need| need.locate().ok_or_else(|| format!("{need:?} is missing")));
    let outcome = files.collect::<Result<Vec<_>, _>>().and_then(|files| match env::var(NAME) {
        Ok(name) => {
            run_inside(&name, &files, test);
            Ok(())
        }
        Err(_) => start_inside(keeps_network),
    });
    if let Err(why) = outcome {
        skip(&why);
    }
}

/// In CI a test that cannot run fails.
pub fn skip(why: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "cannot run here: {why}");
    announce(&format!("SKIPPED {}: {why}", test_name()));
}

/// Writes to the real standard error, which the test runner does not capture.
pub fn announce(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Whatever changes a mount or a file, or starts the guard, asks this first.
pub(super) fn require_isolation() {
    assert!(IS_ISOLATED.load(Ordering::Relaxed), "refusing to act outside the sandbox");
}

fn test_name() -> String {
    thread::current().name().expect("a test's thread has its name").into()
}

fn mount_namespace() -> PathBuf {
    fs::read_link("/proc/thread-self/ns/mnt").unwrap()
}

/// Fails with the reason if this machine cannot hold a sandbox.
fn start_inside(keeps_network: bool) -> Result<(), String> {
    let directory = tempfile::tempdir().unwrap();
    let name = format!("kg{:08x}", fastrand::u32(..));
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test_name()]).stderr(Stdio::inherit());
    command.env(OUTER_NAMESPACE, mount_namespace()).env(DIRECTORY, directory.path());
    command.env(NAME, &name).env_remove("RUST_TEST_NOCAPTURE");

    let run = in_private_namespace(|| -> Result<Output, String> {
        hierarchies::probe(&name, directory.path())?;
        unshare(CloneFlags::CLONE_NEWPID).map_err(|errno| format!("no PID namespace: {errno}"))?;
        // The guard would take another test's sockets for those of a kubelet.
        if !keeps_network {
            unshare(CloneFlags::CLONE_NEWNET)
                .map_err(|errno| format!("no network namespace: {errno}"))?;
        }
        Ok(command.output().unwrap())
    })?;
    // With its process 1 the sandbox has lost every process, so the cgroups are empty.
    in_private_namespace(|| hierarchies::free(&name, directory.path()))?;
    let Output { status, stdout, .. } = run?;
    let stdout = String::from_utf8_lossy(&stdout);
    assert!(status.success() && stdout.contains(" 1 passed"), "in the sandbox, {status}:{stdout}");
    Ok(())
}

/// Namespaces belong to a thread, so other tests in this process are not affected.
fn in_private_namespace<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNS)
            .and_then(|()| {
                let flags = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
                mount(None::<&str>, "/", None::<&str>, flags, None::<&str>)
            })
            .map_err(|errno| format!("a private mount namespace takes root: {errno}"))?;
        Ok(work())
    };
    thread::scope(|scope| scope.spawn(isolated).join().unwrap())
}

fn run_inside(name: &str, files: &[(PathBuf, String)], test: impl FnOnce(&Node)) {
    let outer = env::var_os(OUTER_NAMESPACE).expect("refusing to run: no outer namespace");
    assert_eq!(process::id(), 1, "refusing to run: the PID namespace is not new");
    assert_ne!(mount_namespace(), outer, "refusing to run: the mount namespace is not new");
    let propagates =
        Table::read().iter().any(|mount| mount.shared.is_some() || mount.master.is_some());
    assert!(!propagates, "refusing to run: the mount namespace is not private");

    root::enter(name, Path::new(&env::var_os(DIRECTORY).unwrap()), files);
    let table = Table::read();
    assert_eq!(table.top("/").source, name, "refusing to run: the root is the machine's");
    let is_harmless =
        |mount: &super::Mount| mount.source == name || mount.read_only && !mount.is_cgroup();
    assert!(table.iter().all(is_harmless), "refusing to run beside these mounts:\n{table:?}");
    IS_ISOLATED.store(true, Ordering::Relaxed);

    notes::watch_for_a_hang();
    let node = Node::new(name);
    if let Err(failure) = panic::catch_unwind(AssertUnwindSafe(|| test(&node))) {
        println!("{}the mount table at the failure: {:?}", take_notes(), Table::read());
        panic::resume_unwind(failure);
    }
}

#[test]
#[should_panic = "refusing to act outside the sandbox"]
fn nothing_acts_outside_it() {
    require_isolation();
}
