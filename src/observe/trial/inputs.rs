//! The files that a kubelet reads as it starts, found from its flags and its configuration.
//!
//! Only what is listed here is ever opened. Pods' directories, sockets and the lock file are not.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use serde_json::Value;

use super::Candidate;
use crate::model::kubelet::checkpoint::Kind;
use crate::model::kubelet::{DEFAULT_ROOT_DIR, config, yaml};
use crate::observe::checkpoints;
use crate::observe::command::CommandLine;
use crate::observe::config::drop_in_files;
use crate::os::files;
use crate::sandbox::Contents;

/// Each flag names a file, or a directory of files.
const FILE_FLAGS: &[&str] = &[
    "--azure-container-registry-config",
    "--client-ca-file",
    "--cloud-config",
    "--image-credential-provider-config",
    "--resolv-conf",
    "--tls-cert-file",
    "--tls-private-key-file",
];
const FILE_KEYS: &[&str] =
    &["/authentication/x509/clientCAFile", "/resolvConf", "/tlsCertFile", "/tlsPrivateKeyFile"];
const KUBECONFIG_KEYS: [(&str, &str); 4] = [
    ("clusters", "/cluster/certificate-authority"),
    ("users", "/user/client-certificate"),
    ("users", "/user/client-key"),
    ("users", "/user/tokenFile"),
];
const SYSTEM_FILES: &[&str] =
    &["/etc/hosts", "/etc/ld.so.cache", "/etc/machine-id", "/etc/os-release", "/etc/resolv.conf"];
/// systemd gives each start new values of these.
const PASSING_VARIABLES: &[&str] = &[
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "SYSTEMD_EXEC_PID",
    "MONITOR_",
    "MEMORY_PRESSURE_",
    "WATCHDOG_",
];
const DEFAULT_ENDPOINT: &str = "/run/containerd/containerd.sock";
const MOST_FILES_IN_A_DIRECTORY: usize = 256;

pub struct Inputs<'a> {
    candidate: &'a Candidate,
    pub root_dir: PathBuf,
    /// The files of the kubelet's settings, which need not exist.
    settings: BTreeSet<PathBuf>,
    /// The kubelet only looks whether they are there.
    programs: Vec<PathBuf>,
    directories: Vec<PathBuf>,
    sockets: BTreeSet<PathBuf>,
}

impl<'a> Inputs<'a> {
    pub fn of(candidate: &'a Candidate) -> Self {
        let command = &candidate.command;
        let flag = |name| path_flag(command, name);
        let root_dir = flag("--root-dir").unwrap_or(DEFAULT_ROOT_DIR.into());
        let mut inputs = Self {
            candidate,
            settings: BTreeSet::new(),
            programs: flag("--image-credential-provider-bin-dir")
                .iter()
                .flat_map(|directory| files_at(directory))
                .collect(),
            directories: vec![root_dir.clone(), "/run/systemd/system".into()],
            sockets: BTreeSet::new(),
            root_dir,
        };
        let certificates = flag("--cert-dir").unwrap_or(Path::new(DEFAULT_ROOT_DIR).join("pki"));
        let named = FILE_FLAGS.iter().filter_map(|name| flag(name)).chain([certificates]);
        named.for_each(|path| inputs.add(path));
        let drop_ins = flag("--config-dir").and_then(|directory| drop_in_files(&directory).ok());
        let documents: Vec<_> = flag("--config")
            .into_iter()
            .chain(drop_ins.into_iter().flatten())
            .map(|file| inputs.add_configuration(file))
            .collect();
        ["--kubeconfig", "--bootstrap-kubeconfig"]
            .into_iter()
            .filter_map(flag)
            .for_each(|file| inputs.add_kubeconfig(file));

        let parents = ["--lock-file", "--log-file"]
            .into_iter()
            .filter_map(|name| Some(flag(name)?.parent()?.into()));
        let directories = ["--config-dir", "--image-credential-provider-bin-dir", "--log-dir"]
            .into_iter()
            .filter_map(flag);
        inputs.directories.extend(parents.chain(directories));
        for (name, key, default) in [
            ("--container-runtime-endpoint", "containerRuntimeEndpoint", Some(DEFAULT_ENDPOINT)),
            ("--image-service-endpoint", "imageServiceEndpoint", None),
        ] {
            let in_files = documents.iter().rev().find_map(|document| document[key].as_str());
            let endpoint =
                command.values_of(&[name]).last().and_then(OsStr::to_str).map(str::to_owned);
            let endpoint = endpoint
                .as_deref()
                .or(in_files)
                .filter(|endpoint| !endpoint.is_empty())
                .or(default);
            let socket = endpoint.map(|endpoint| {
                endpoint.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1)
            });
            inputs
                .sockets
                .extend(socket.filter(|socket| socket.starts_with('/')).map(PathBuf::from));
        }
        inputs
    }

    fn add(&mut self, path: PathBuf) {
        self.settings.extend(files_at(&path));
        if path.is_dir() {
            self.directories.push(path);
        }
    }

    /// A relative path in a file starts at the file's directory.
    fn add_configuration(&mut self, file: PathBuf) -> Value {
        let document = self.document(&file);
        for path in FILE_KEYS
            .iter()
            .filter_map(|key| document.pointer(key)?.as_str())
            .filter(|path| !path.is_empty())
        {
            self.add(file.with_file_name(path));
        }
        self.settings.insert(file);
        document
    }

    fn add_kubeconfig(&mut self, file: PathBuf) {
        let document = self.document(&file);
        for (list, key) in KUBECONFIG_KEYS {
            let entries = document[list].as_array().into_iter().flatten();
            let paths = entries.filter_map(|entry| entry.pointer(key)?.as_str());
            self.settings.extend(paths.map(|path| file.with_file_name(path)));
        }
        self.settings.insert(file);
    }

    /// Whatever is wrong with the file is for the kubelet to say.
    fn document(&self, file: &Path) -> Value {
        let text =
            self.read(file).and_then(|bytes| config::decode(&bytes).ok()).unwrap_or_default();
        serde_json::from_slice(text.as_bytes())
            .ok()
            .or_else(|| yaml::first_document(&text).ok())
            .unwrap_or_default()
    }

    /// Opening the lock file ends a kubelet that has --exit-on-lock-contention.
    fn read(&self, file: &Path) -> Option<Vec<u8>> {
        let identity = |path: &Path| {
            fs::metadata(path)
                .ok()
                .filter(fs::Metadata::is_file)
                .map(|stat| (stat.dev(), stat.ino()))
        };
        let lock =
            path_flag(&self.candidate.command, "--lock-file").and_then(|lock| identity(&lock));
        (Some(identity(file)?) != lock)
            .then(|| files::read_at_most(file, checkpoints::MAX_BYTES).ok())?
    }

    pub fn checkpoint(&self, kind: Kind) -> PathBuf {
        self.root_dir.join(kind.file_name())
    }

    /// A hash that changes with the binary, the command and each file of the settings.
    pub fn fingerprint(&self) -> u64 {
        let (command, mut hasher) = (&self.candidate.command, DefaultHasher::new());
        let is_lasting = |(name, _): &(&Vec<u8>, _)| {
            !PASSING_VARIABLES.iter().any(|passing| name.starts_with(passing.as_bytes()))
        };
        command
            .environment
            .iter()
            .filter(is_lasting)
            .for_each(|variable| variable.hash(&mut hasher));
        (&command.arguments, self.watched().map(identity_of).collect::<Vec<_>>()).hash(&mut hasher);
        hasher.finish()
    }

    pub fn fingerprint_of_checkpoints(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        Kind::ALL.map(|kind| self.read(&self.checkpoint(kind))).hash(&mut hasher);
        hasher.finish()
    }

    /// When an input was last changed, in seconds since 1970.
    pub fn last_change(&self) -> i64 {
        self.watched().filter_map(|file| Some(fs::metadata(file).ok()?.ctime())).max().unwrap_or(0)
    }

    fn watched(&self) -> impl Iterator<Item = &PathBuf> {
        self.settings
            .iter()
            .chain(&self.candidate.command.environment_files)
            .chain([&self.candidate.binary])
    }

    /// A file that cannot be read is left out. The kubelet's complaint about it is then no error.
    pub fn contents(&self, guard: File, kubelet: File) -> Contents {
        let command = &self.candidate.command;
        let checkpoints = Kind::ALL.map(|kind| self.checkpoint(kind));
        let kept = checkpoints.into_iter().filter(|file| !command.is_prepared_by_the_unit(file));
        let all =
            self.settings.iter().cloned().chain(SYSTEM_FILES.iter().map(PathBuf::from)).chain(kept);
        let mut files = BTreeMap::new();
        files.extend(self.programs.iter().map(|program| (program.clone(), Vec::new())));
        for file in all {
            if let Some(text) = self.read(&file) {
                files.insert(file, text);
            }
        }
        // With a user called kubelet, it would run getsubids.
        files.insert("/etc/passwd".into(), b"root:x:0:0::/:\n".to_vec());
        let disk =
            self.root_dir.ancestors().find_map(|directory| rustix::fs::statvfs(directory).ok());
        Contents {
            guard,
            kubelet,
            files,
            not_executable: Vec::new(),
            // A directory in the place of a file is the kubelet's to refuse.
            directories: self
                .directories
                .iter()
                .chain(&self.settings)
                .filter(|directory| directory.is_dir())
                .cloned()
                .collect(),
            sockets: self.sockets.iter().cloned().collect(),
            working_directory: working_directory(command),
            disk_bytes: disk.map_or(0, |disk| disk.f_blocks * disk.f_frsize).max(1 << 30),
        }
    }
}

pub fn path_flag(command: &CommandLine, name: &str) -> Option<PathBuf> {
    let names = [name];
    let value = command.values_of(&names).last().filter(|value| !value.is_empty())?;
    Some(working_directory(command).join(value))
}

pub fn working_directory(command: &CommandLine) -> PathBuf {
    path::absolute(Path::new(".").join(&command.working_directory)).unwrap_or("/".into())
}

/// The files in a directory, or else the path itself.
fn files_at(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }
    let paths = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.is_file()).take(MOST_FILES_IN_A_DIRECTORY).collect()
}

fn identity_of(file: &PathBuf) -> Option<(u64, u64, i64, i64)> {
    fs::metadata(file).ok().map(|stat| (stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec()))
}
