//! The files that a kubelet reads as it starts, found from its flags and its configuration.
//!
//! Only what is listed here is ever opened. Pods' volumes, sockets and the lock file are not.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Candidate, STAND_INS, users};
use crate::model::kubelet::checkpoint::Kind;
use crate::observe::credentials::{CURRENT_CLIENT, CURRENT_SERVER};
use crate::observe::options::Options;
use crate::observe::{age, paths};
use crate::os::reach;
use crate::sandbox::Contents;

const FILE_FLAGS: &[&str] = &["--azure-container-registry-config", "--cloud-config"];
const FILE_SETTINGS: &[(&str, &str)] = &[
    ("--client-ca-file", "/authentication/x509/clientCAFile"),
    ("--resolv-conf", "/resolvConf"),
    ("--tls-cert-file", "/tlsCertFile"),
    ("--tls-private-key-file", "/tlsPrivateKeyFile"),
];
const KUBECONFIG_KEYS: [(&str, &str); 4] = [
    ("clusters", "/cluster/certificate-authority"),
    ("users", "/user/client-certificate"),
    ("users", "/user/client-key"),
    ("users", "/user/tokenFile"),
];
/// The directory also has every certificate that the kubelet has ever had.
const IN_CERT_DIR: &[&str] = &[
    CURRENT_CLIENT,
    CURRENT_SERVER,
    "kubelet-client.crt",
    "kubelet-client.key",
    "kubelet-server.crt",
    "kubelet-server.key",
    "kubelet.crt",
    "kubelet.key",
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
/// For the kubelet's own files, on a disk that is too small for the copies.
const SPARE_BYTES: u64 = 32 << 20;

pub struct Inputs<'a> {
    candidate: &'a Candidate,
    pub options: Options<'a>,
    /// The files of the kubelet's settings, which need not exist.
    pub settings: BTreeSet<PathBuf>,
    /// The credential providers that its configuration names, which need not exist either.
    pub providers: Vec<PathBuf>,
}

impl<'a> Inputs<'a> {
    pub fn of(candidate: &'a Candidate) -> Self {
        let options = Options::of(&candidate.command);
        let flag = |name: &str| candidate.command.kubelet_path(name);
        let mut settings: BTreeSet<_> = (FILE_FLAGS.iter().filter_map(|name| flag(name)))
            .chain(FILE_SETTINGS.iter().filter_map(|(name, key)| options.path(name, key)))
            .chain(IN_CERT_DIR.iter().map(|name| options.cert_dir().join(name)))
            .chain(options.documents.iter().map(|(file, _)| file.clone()))
            .chain(users::files(&options))
            .collect();
        for file in ["--kubeconfig", "--bootstrap-kubeconfig"].into_iter().filter_map(flag) {
            let document = options.document(&file);
            for (list, key) in KUBECONFIG_KEYS {
                let entries = document[list].as_array().into_iter().flatten();
                let paths = entries.filter_map(|entry| entry.pointer(key)?.as_str());
                settings.extend(paths.map(|path| file.with_file_name(path)));
            }
            settings.insert(file);
        }
        let mut providers = Vec::new();
        for file in
            flag("--image-credential-provider-config").iter().flat_map(|path| files_at(path))
        {
            let (document, directory) =
                (options.document(&file), flag("--image-credential-provider-bin-dir"));
            let names = document["providers"].as_array().into_iter().flatten();
            providers.extend(
                names.filter_map(|each| Some(directory.as_ref()?.join(each["name"].as_str()?))),
            );
            settings.insert(file);
        }
        Self { candidate, options, settings, providers }
    }

    /// The files that must be there before its start. With a bootstrap kubeconfig it gets new
    /// credentials, and it signs its own serving certificate.
    pub fn not_made_by_the_kubelet(&self, can_bootstrap: bool) -> Vec<PathBuf> {
        let Candidate { command, binary, .. } = self.candidate;
        let mut made = Vec::from_iter(command.kubelet_path("--bootstrap-kubeconfig"));
        made.extend(command.kubelet_path("--kubeconfig").filter(|_| can_bootstrap));
        let is_made = |name: &&&str| can_bootstrap || !name.starts_with("kubelet-client");
        made.extend(
            IN_CERT_DIR.iter().filter(is_made).map(|name| self.options.cert_dir().join(name)),
        );
        let config_dir = command.kubelet_path("--config-dir");
        let all = self.settings.iter().chain(&self.providers).chain(&config_dir).chain([binary]);
        all.filter(|file| !made.contains(file)).map(|file| command.source_of(file)).collect()
    }

    pub fn checkpoint(&self, kind: Kind) -> PathBuf {
        self.options.root_dir().join(kind.file_name())
    }

    /// A hash that changes with the binary, the command and each file of the settings, also as
    /// the unit's files have them.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let identities: Vec<_> = self.watched().map(identity_of).collect();
        (self.fingerprint_of_the_command(), identities).hash(&mut hasher);
        self.candidate.after_reload().map(|next| Inputs::of(next).fingerprint()).hash(&mut hasher);
        hasher.finish()
    }

    pub fn fingerprint_of_the_command(&self) -> u64 {
        let (command, mut hasher) = (&self.candidate.command, DefaultHasher::new());
        let is_lasting = |(name, _): &(&Vec<u8>, _)| {
            !PASSING_VARIABLES.iter().any(|passing| name.starts_with(passing.as_bytes()))
        };
        command
            .environment
            .iter()
            .filter(is_lasting)
            .for_each(|variable| variable.hash(&mut hasher));
        (&command.arguments, &command.working_directory, &self.candidate.binary).hash(&mut hasher);
        hasher.finish()
    }

    pub fn fingerprint_of_checkpoints(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        Kind::ALL.map(|kind| self.options.read(&self.checkpoint(kind))).hash(&mut hasher);
        hasher.finish()
    }

    /// When an input was last changed, or a file of the unit that systemd has yet to load, in
    /// seconds since 1970.
    pub fn last_change(&self) -> i64 {
        let next = self.candidate.after_reload().and_then(|next| next.command.start.as_ref());
        let unit_files = next.into_iter().flat_map(|unit| unit.files.iter().cloned());
        let files = self.watched().chain(unit_files);
        files.filter_map(|file| Some(reach::metadata(&file).ok()?.ctime())).max().unwrap_or(0)
    }

    /// A kubelet writes its certificates and its kubeconfig itself, so those do not count.
    pub fn are_older_than(&self, time: SystemTime) -> bool {
        let own =
            [Some(self.options.cert_dir()), self.options.command.kubelet_path("--kubeconfig")];
        let is_its_own = |file: &PathBuf| own.iter().flatten().any(|own| file.starts_with(own));
        let mut others = self.watched().filter(|file| !is_its_own(file));
        !others.any(|file| age::last_change(&file).is_ok_and(|changed| changed > time))
    }

    fn watched(&self) -> impl Iterator<Item = PathBuf> {
        let Candidate { command, binary, .. } = self.candidate;
        let all = self.settings.iter().chain(&self.providers).chain(&command.environment_files);
        all.chain([binary]).map(|file| command.source_of(file))
    }

    pub fn contents(&self, empty: Contents) -> Contents {
        let mut contents =
            Contents { working_directory: self.candidate.command.absolute(""), ..empty };
        for carry in STAND_INS.iter().filter_map(|stand_in| stand_in.carry) {
            carry(self, &mut contents);
        }
        contents
    }
}

/// What each stand-in takes from the node.
impl Inputs<'_> {
    pub(super) fn add_what_systemd_makes(inputs: &Inputs, contents: &mut Contents) {
        contents.directories.extend(inputs.candidate.command.own_directories().map(Into::into));
    }

    /// A file that cannot be read is left out. The kubelet's complaint about it is then no error.
    pub(super) fn add_files(inputs: &Inputs, contents: &mut Contents) {
        let checkpoints = Kind::ALL.map(|kind| inputs.checkpoint(kind));
        let kept = checkpoints
            .into_iter()
            .filter(|file| !inputs.candidate.command.is_prepared_by_the_unit(file));
        let all = inputs
            .settings
            .iter()
            .cloned()
            .chain(SYSTEM_FILES.iter().map(PathBuf::from))
            .chain(kept);
        contents
            .files
            .extend(all.filter_map(|file| inputs.options.read(&file).map(|text| (file, text))));
    }

    pub(super) fn add_providers(inputs: &Inputs, contents: &mut Contents) {
        for program in inputs.providers.iter().filter(|program| reach::is_file(program)) {
            contents.files.insert(program.clone(), Vec::new());
            let lack = paths::lack_of_permission_to_run(program).ok().flatten();
            contents.not_executable.extend(lack.map(|_| program.clone()));
        }
    }

    pub(super) fn add_users(inputs: &Inputs, contents: &mut Contents) {
        contents.files.entry(users::PASSWD.into()).or_insert(b"root:x:0:0::/:\n".into());
        let ranges = users::ranges_of_pods(&inputs.options).into_iter();
        contents
            .files
            .extend(ranges.filter_map(|file| inputs.options.read(&file).map(|text| (file, text))));
    }

    pub(super) fn add_directories(inputs: &Inputs, contents: &mut Contents) {
        const DIRECTORY_FLAGS: &[&str] = &[
            "--config-dir",
            "--image-credential-provider-bin-dir",
            "--image-credential-provider-config",
            "--log-dir",
        ];
        let flag = |name: &str| inputs.candidate.command.kubelet_path(name);
        let parent = |name| Some(flag(name)?.parent()?.to_owned());
        // A directory in the place of a file is the kubelet's to refuse.
        let real = (DIRECTORY_FLAGS.iter().filter_map(|name| flag(name)))
            .chain([inputs.options.root_dir(), "/run/systemd/system".into()])
            .chain(parent("--log-file"))
            .chain(inputs.settings.iter().chain(&inputs.providers).cloned());
        contents
            .directories
            .extend(real.filter(|path| reach::is_dir(path)).chain(parent("--lock-file")));
    }

    /// The kubelet compares its reservations with the size.
    pub(super) fn set_disk_size(inputs: &Inputs, contents: &mut Contents) {
        let disk = inputs
            .options
            .root_dir()
            .ancestors()
            .find_map(|directory| reach::statvfs(directory).ok());
        let programs = [&contents.guard, &contents.program].into_iter().flat_map(File::metadata);
        let files = contents.files.values().map(|text| text.len() as u64);
        let least = programs.map(|stat| stat.len()).chain(files).sum::<u64>() + SPARE_BYTES;
        // A filesystem that gives no size, such as ramfs, is judged on the node.
        let real = disk.map(|disk| disk.f_blocks * disk.f_frsize).filter(|&bytes| bytes > 0);
        contents.disk_bytes = real.unwrap_or(1 << 40).max(least);
    }

    pub(super) fn add_sockets(inputs: &Inputs, contents: &mut Contents) {
        let runtime =
            inputs.options.text("--container-runtime-endpoint", "/containerRuntimeEndpoint");
        let images = inputs.options.text("--image-service-endpoint", "/imageServiceEndpoint");
        let endpoints = [runtime.unwrap_or(DEFAULT_ENDPOINT)].into_iter().chain(images);
        let paths = endpoints.map(|endpoint| {
            endpoint.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1)
        });
        contents.sockets.extend(paths.filter(|path| path.starts_with('/')).map(PathBuf::from));
        contents.sockets.dedup();
    }
}

/// The files in a directory, or else the path itself.
fn files_at(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = reach::read_dir(path) else { return vec![path.into()] };
    let is_a_document = |path: &PathBuf| {
        path.extension()
            .is_some_and(|end| ["json", "yaml", "yml"].iter().any(|known| end == *known))
    };
    entries.flatten().map(|entry| entry.path()).filter(is_a_document).collect()
}

fn identity_of(file: PathBuf) -> Option<(u64, u64, i64, i64)> {
    reach::metadata(&file)
        .ok()
        .map(|stat| (stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec()))
}
