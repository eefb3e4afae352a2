//! The directories that the kubelet makes or writes in, the disk under its own, and `resolvConf`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Site;
use crate::facts::start::PathFault;
use crate::facts::{Obstacle, Purpose};
use crate::model::kubelet::{DEFAULT_ROOT_DIR, disk};
use crate::model::path::{BytePath, contains};
use crate::observe::options::Options;
use crate::observe::paths;
use crate::os::reach;

const CONTAINER_LOGS: &str = "/var/log/containers";
const POD_LOGS: &str = "/var/log/pods";

pub fn directories(site: &Site) -> Result<Vec<Obstacle>> {
    let Some(root_dir) = root_dir(site) else { return Ok(Vec::new()) };
    let of_root_dir = match paths::as_a_directory(&root_dir)? {
        None | Some(PathFault::Missing) => {
            paths::as_a_place_to_write(&root_dir)?.map(|fault| match fault {
                PathFault::ReadOnly => Obstacle::ReadOnlyRootDir,
                _ => Obstacle::FullRootDir,
            })
        }
        fault => {
            site.lasting(&root_dir, fault)?.map(|path| Obstacle::Directory(Purpose::Root, path))
        }
    };
    // The other directories usually fail with this one, and only root may look into them.
    if of_root_dir.is_some() || !rustix::process::geteuid().is_root() {
        return Ok(Vec::from_iter(of_root_dir));
    }
    let mut obstacles = Vec::new();
    for (purpose, directory) in others(site.options.as_ref()) {
        let fault = match purpose {
            Purpose::LockFile => paths::as_a_directory(&directory),
            _ => paths::as_a_directory_to_make(&directory),
        };
        let fault =
            fault.with_context(|| format!("cannot look at {}", BytePath::from_path(&directory)))?;
        let is_unusable = fault.is_some();
        obstacles.extend(
            site.lasting(&directory, fault)?.map(|path| Obstacle::Directory(purpose, path)),
        );
        if is_unusable {
            continue;
        }
        let lock = site.command().and_then(|command| command.kubelet_path("--lock-file"));
        let room = || site.lasting(&directory, paths::as_a_place_to_write(&directory)?);
        obstacles.extend(match purpose {
            Purpose::PodLogs => room()?.map(Obstacle::NoRoomForLogs),
            Purpose::LockFile if lock.is_some_and(|file| !reach::is_file(&file)) => room()?
                .filter(|path| path.fault == PathFault::ReadOnly)
                .map(|path| Obstacle::Directory(purpose, path)),
            _ => None,
        });
    }
    Ok(obstacles)
}

/// The flags tell it even if the configuration is lost with it.
fn root_dir(site: &Site) -> Option<PathBuf> {
    let by_settings = || Some(site.settings()?.root_dir.as_path().into());
    site.options
        .as_ref()
        .map(Options::root_dir)
        .or_else(by_settings)
        .filter(|_| site.has_the_nodes_files())
}

fn others(options: Option<&Options>) -> Vec<(Purpose, PathBuf)> {
    let mut all = vec![(Purpose::ContainerLogs, CONTAINER_LOGS.into())];
    let Some(options) = options else { return all };
    let pod_logs = options.key("/podLogsDir").and_then(|(_, path)| path.as_str());
    all.push((
        Purpose::PodLogs,
        pod_logs.filter(|path| path.starts_with('/')).unwrap_or(POD_LOGS).into(),
    ));
    all.push((Purpose::DevicePlugins, Path::new(DEFAULT_ROOT_DIR).join("device-plugins")));
    if options.path("--tls-cert-file", "/tlsCertFile").is_none() {
        all.push((Purpose::Certificates, options.cert_dir()));
    }
    let lock = options.command.kubelet_path("--lock-file");
    all.extend(lock.and_then(|file| Some((Purpose::LockFile, file.parent()?.into()))));
    all
}

pub fn disk(site: &Site) -> Result<Vec<Obstacle>> {
    let (Some(options), Some(settings)) = (&site.options, site.settings()) else {
        return Ok(Vec::new());
    };
    let is_measured = options
        .switch("--local-storage-capacity-isolation", "/localStorageCapacityIsolation")
        != Some(false)
        && options
            .entry("--feature-gates", "/featureGates", "LocalStorageCapacityIsolation")
            .is_none_or(|on| on != "false");
    let (table, tree) = (site.reading.table, site.reading.tree);
    let mount_of = |path: &Path| Some(tree.get(tree.resolve(&BytePath::from_path(path))?));
    let named = options.root_dir();
    let mount = named
        .ancestors()
        .find_map(|path| reach::canonicalize(path).ok())
        .and_then(|real| mount_of(&real));
    let is_containerd =
        settings.runtime_socket.as_ref().is_some_and(|socket| contains(socket, "containerd"));
    let may_list_images = !is_containerd || settings.docker_socket.is_some();
    // As a last resort cAdvisor takes a btrfs that holds the path as it is written.
    let has_none = |mount: &&_| {
        !disk::has_a_device(mount, &table.mounts, may_list_images)
            && !mount_of(&named).is_some_and(|mount| mount.is("btrfs"))
    };
    let mount = mount.filter(|_| is_measured && table.incomplete.is_none()).filter(has_none);
    Ok(Vec::from_iter(mount.map(|mount| Obstacle::UnknownDisk {
        point: mount.point.clone(),
        filesystem: mount.filesystem.kind.clone(),
    })))
}

/// The kubelet reads it for each pod, and so not in a trial.
pub fn resolv_conf(site: &Site) -> Result<Vec<Obstacle>> {
    let file = site.settings().and_then(|settings| settings.resolv_conf.as_ref());
    let Some(file) = file.filter(|_| site.has_the_nodes_files()) else { return Ok(Vec::new()) };
    let lost = site.lasting(file.as_path(), paths::absence(file.as_path())?)?;
    Ok(Vec::from_iter(
        lost.filter(|lost| !lost.may_be_prepared)
            .map(|lost| Obstacle::MissingResolvConf(lost.path)),
    ))
}
