//! When this boot did what, and which files have changed since it began.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::clients::systemd::manager::Loaded;
use crate::clients::systemd::timeline;
use crate::model::boot::evidence::ThisBoot;
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::path::BytePath;
use crate::observe::options::Options;
use crate::observe::{Observer, age, unit, unit_files};
use crate::os::deadline::{Deadline, Wait};
use crate::os::reach;

/// systemd and cloud-init write these at a machine's first boot.
const OF_THE_FIRST_BOOT: [&str; 2] = ["/etc/machine-id", "/var/lib/cloud/instance/sem"];
const ETC_UNITS: &str = "/etc/systemd/system";
/// It changes whenever a service is enabled or disabled.
const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants";
/// A new entry and its directory do not get their times at the same instant.
const SAME_CHANGE: Duration = Duration::from_millis(50);

pub struct Evidence {
    boot: ThisBoot,
    /// When a unit was last disabled, as far as that shows.
    last_disabling: SystemTime,
    /// When the kubelet's unit, and its configuration, were last changed.
    unit_change: SystemTime,
    settings_change: SystemTime,
}

impl Evidence {
    pub fn read(observer: &Observer, loaded: &Loaded, deadline: Deadline) -> Result<Self> {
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
            .collect::<Result<Vec<_>, _>>()?;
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
        let mut of_links = vec![ENABLED.into()];
        for kind in ["wants", "requires"] {
            of_links.extend(unit::matches(format!("{ETC_UNITS}/*.{kind}").as_bytes())?);
        }
        let unit_files =
            loaded.files.iter().filter(|file| !file.ends_with(unit_files::GUARDS_DROP_IN));
        let drop_ins = format!("{ETC_UNITS}/{}.d", loaded.unit.name);
        Ok(Self {
            boot,
            last_disabling: last_removal(of_links),
            unit_change: last_change(unit_files).max(last_removal([drop_ins])),
            settings_change: changes.max().unwrap_or(SystemTime::UNIX_EPOCH),
        })
    }

    /// Whether something has started the kubelet at this boot, and no unit is known to have been
    /// disabled since.
    pub fn may_start_the_kubelet(&self) -> bool {
        self.boot.has_worked(self.last_disabling)
    }

    /// The same, and no other change could hide a unit that was disabled. An edit of the kubelet's
    /// own unit does not change what starts it.
    pub fn has_started_the_kubelet(&self) -> bool {
        // `systemctl disable` removes a directory with its last link.
        self.may_start_the_kubelet()
            && self.boot.has_worked(last_change([ENABLED]).max(last_removal([ETC_UNITS])))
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

/// When one of `directories` last lost an entry. Only a directory's last change shows, so a later
/// addition hides a removal.
fn last_removal(directories: impl IntoIterator<Item = impl AsRef<Path>>) -> SystemTime {
    let of = |directory: &Path| {
        let (existing, changed) =
            directory.ancestors().find_map(|path| Some((path, age::last_change(path).ok()?)))?;
        let entries = reach::read_dir(existing).into_iter().flatten().flatten();
        let mut times = entries.flat_map(|entry| entry.metadata()).map(|stat| age::ctime(&stat));
        let is_that_change = |time| (changed - SAME_CHANGE..changed + SAME_CHANGE).contains(&time);
        (!times.any(is_that_change)).then_some(changed)
    };
    let removals = directories.into_iter().filter_map(|directory| of(directory.as_ref()));
    removals.max().unwrap_or(SystemTime::UNIX_EPOCH)
}
