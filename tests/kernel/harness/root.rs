//! The sandbox's root: a tmpfs, with the programs and their libraries bound in read-only.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::unistd::pivot_root;

use super::GUARD;

const LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

/// Builds the root on `directory` and leaves the machine's behind. Its own mounts have `name`
/// for their source.
pub fn enter(name: &str, directory: &Path, files: &[(PathBuf, String)]) {
    let inside = |path: &str| directory.join(path.trim_start_matches('/'));
    let mount_new = |kind: &str, path: &str| {
        fs::create_dir_all(inside(path)).unwrap();
        mount(Some(name), &inside(path), Some(kind), MsFlags::empty(), None::<&str>).unwrap();
    };
    mount_new("tmpfs", "/");
    mount_new("proc", "/proc");
    for path in LIBRARIES {
        if let Ok(target) = fs::read_link(path) {
            fs::create_dir_all(inside(path).parent().unwrap()).unwrap();
            symlink(target, inside(path)).unwrap();
        } else if Path::new(path).is_dir() {
            bind_read_only(Path::new(path), &inside(path));
        }
    }
    // The machine may have a kubelet's unit of its own.
    for units in ["/lib/systemd", "/usr/lib/systemd"] {
        if fs::canonicalize(units).is_ok_and(|real| real == Path::new(units)) {
            mount_new("tmpfs", units);
        }
    }
    let guard = env::var_os("GUARD_BINARY").unwrap_or(env!("CARGO_BIN_EXE_kubelet-guard").into());
    bind_read_only(Path::new(&guard), &inside(GUARD));
    for device in ["/dev/null", "/dev/random", "/dev/urandom"] {
        bind_read_only(Path::new(device), &inside(device));
    }
    symlink("null", inside("/dev/kmsg")).unwrap();
    files.iter().for_each(|(file, path)| bind_read_only(file, &inside(path)));

    env::set_current_dir(directory).unwrap();
    pivot_root(".", ".").unwrap();
    umount2(".", MntFlags::MNT_DETACH).unwrap();
    env::set_current_dir("/").unwrap();
}

fn bind_read_only(source: &Path, target: &Path) {
    if source.is_dir() {
        fs::create_dir_all(target).unwrap();
    } else {
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::write(target, "").unwrap();
    }
    for flags in [MsFlags::empty(), MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY] {
        mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | flags, None::<&str>)
            .unwrap_or_else(|errno| panic!("cannot bind {source:?}: {errno}"));
    }
}
