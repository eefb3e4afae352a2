//! When this boot did what, and which files have changed since it began.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::clients::systemd::manager::Loaded;
use crate::clients::systemd::timeline;
use crate::model::boot::evidence::ThisBoot;
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::path::BytePath;
use crate::observe::options::Options;
use crate::observe::{Observer, age, unit_files};
use crate::os::deadline::{Deadline, Wait};
use crate::os::reach;

/// systemd and cloud-init write these at a machine's first boot.
const OF_THE_FIRST_BOOT: [&str; 2] = ["/etc/machine-id", "/var/lib/cloud/instance/sem"];
/// It changes whenever a service is enabled or disabled.
const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants";
/// A new link and its directory do not get their times at the same instant.
const SAME_CHANGE: Duration = Duration::from_millis(50);

pub struct Evidence {
    boot: ThisBoot,
    /// When the kubelet's unit, and its configuration, were last changed.
    unit_change: SystemTime,
    settings_change: SystemTime,
}

impl Evidence {
    pub fn read(observer: &Observer, loaded: &Loaded, deadline: Deadline) -> io::Result<Self> {
        let deadline = deadline.for_wait(Wait::Systemd);
        let active_since =
            |unit: &str| timeline::activation(unit, deadline).map(|start| start.ended);
        // The pods' slice outlasts the kubelet that made it, and so dates the first one.
        let pods = observer
            .settings()
            .and_then(|settings| PodTree::new(&settings.cgroup_root, Driver::Systemd));
        let slice = pods.map(|pods| BytePath::new(pods.pod_root.name()).to_string());
        let own = loaded.unit.is_up().then(|| loaded.unit.name.clone());
        let starts = slice
            .iter()
            .chain(&own)
            .map(|unit| active_since(unit))
            .collect::<io::Result<Vec<_>>>()?;
        let began = age::boot_time();
        let boot = ThisBoot {
            began,
            initialised: active_since("sysinit.target")?.unwrap_or_default(),
            finished: timeline::end_of_the_boot(deadline)?,
            kubelet_up: starts.into_iter().flatten().min(),
            is_the_first: OF_THE_FIRST_BOOT
                .iter()
                .any(|file| age::last_change(file.as_ref()).is_ok_and(|time| time >= began)),
        };
        let command = observer.kubelet.command.as_ref();
        let documents = command
            .into_iter()
            .flat_map(|command| Options::of(command).documents)
            .map(|(file, _)| file);
        let settings: Vec<PathBuf> = documents
            .chain(command.into_iter().flat_map(|command| command.environment_files.clone()))
            .collect();
        let changes = settings.iter().flat_map(|file| age::last_change(file));
        Ok(Self {
            boot,
            unit_change: last_change(
                loaded.files.iter().filter(|file| !file.ends_with(unit_files::GUARDS_DROP_IN)),
            ),
            settings_change: changes.max().unwrap_or(SystemTime::UNIX_EPOCH),
        })
    }

    /// Whether something has started the kubelet at this boot, and no service has been disabled
    /// since. An edit of the kubelet's own unit does not change what starts it.
    pub fn has_started_the_kubelet(&self) -> bool {
        self.boot.has_worked(last_change([ENABLED]))
    }

    /// Whether something has started the kubelet at this boot, and the last change since has enabled
    /// a service. That hides whether another one was disabled before it.
    pub fn may_start_the_kubelet(&self) -> bool {
        let links = reach::read_dir(ENABLED.as_ref()).into_iter().flatten().flatten();
        let newest = links.flat_map(|link| link.metadata()).map(|stat| age::ctime(&stat)).max();
        self.boot.has_worked(SystemTime::UNIX_EPOCH)
            && newest.is_some_and(|link| link + SAME_CHANGE >= last_change([ENABLED]))
    }

    /// Whether the kubelet came up by itself, with the same units as now.
    pub fn has_started(&self) -> bool {
        self.has_started_the_kubelet() && self.boot.has_worked(self.unit_change)
    }

    /// The same, and with the same settings and `files`.
    pub fn has_worked_with(&self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> bool {
        self.has_started() && self.boot.has_worked(self.settings_change.max(last_change(files)))
    }

    /// Whether the boot has made what appeared `time` after it began.
    pub fn has_made(&self, time: Duration) -> bool {
        self.boot.has_made(time, self.unit_change)
    }

    pub fn since_the_boot(&self, time: SystemTime) -> Duration {
        time.duration_since(self.boot.began).unwrap_or_default()
    }
}

/// A file that is missing may have been deleted, which its directory shows.
pub fn last_change(files: impl IntoIterator<Item = impl AsRef<Path>>) -> SystemTime {
    let of = |file: &Path| file.ancestors().find_map(|path| age::last_change(path).ok());
    files.into_iter().filter_map(|file| of(file.as_ref())).max().unwrap_or(SystemTime::UNIX_EPOCH)
}
