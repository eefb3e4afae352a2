//! The certificates that the kubelet will use, found as its `buildKubeletClientConfig` finds them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use data_encoding::BASE64_MIME;
use serde_json::Value;

use super::need::Reading;
use super::options::Options;
use super::{paths, preparations};
use crate::facts::Fact;
use crate::facts::credentials::{Bootstrap, Certificate, Credentials, Role};
use crate::facts::start::UnusablePath;
use crate::model::kubelet::certificate::{self, Parsed};
use crate::model::path::BytePath;
use crate::os::clock::now;
use crate::os::deadline::Deadline;

pub const CURRENT_CLIENT: &str = "kubelet-client-current.pem";
pub const CURRENT_SERVER: &str = "kubelet-server-current.pem";

impl Reading<'_> {
    /// Where the kubelet cannot be tried for want of its command or of root, the report says so already.
    pub fn credentials(&mut self) {
        let candidate = self
            .observer
            .kubelet
            .candidate
            .known()
            .filter(|_| rustix::process::geteuid().is_root());
        let deadline = self.deadline;
        self.live.host.credentials =
            candidate.map_or(Fact::Known(Credentials::default()), |candidate| {
                let read = || Finder { options: Options::of(&candidate.command), deadline }.find();
                candidate.at_its_root(read).flatten().into()
            });
    }
}

struct Finder<'a> {
    options: Options<'a>,
    deadline: Deadline,
}

/// PEM text, and the file that holds it.
struct Source {
    file: PathBuf,
    certificates: Vec<Parsed>,
}

impl Finder<'_> {
    fn find(&self) -> Result<Credentials> {
        let mut found = Credentials { time: now().into(), ..Credentials::default() };
        if let Some(kubeconfig) = self.options.command.kubelet_path("--kubeconfig") {
            self.add_kubeconfig(&kubeconfig, &mut found)?;
        }
        let for_clients =
            self.options.path("--client-ca-file", "/authentication/x509/clientCAFile");
        let authority = for_clients.and_then(|file| self.file(file).as_authority());
        let is_new = |new: &Certificate| {
            found
                .certificates
                .iter()
                .all(|old| (old.role, old.validity) != (new.role, new.validity))
        };
        let authority = authority.filter(is_new);
        found.certificates.extend(authority.into_iter().chain(self.serving()));
        Ok(found)
    }

    fn add_kubeconfig(&self, kubeconfig: &Path, found: &mut Credentials) -> Result<()> {
        let Options { command, .. } = self.options;
        let document = self.options.document(kubeconfig);
        let context = named(&document, "context", &document["current-context"]);
        let [user, cluster] =
            ["user", "cluster"].map(|kind| named(&document, kind, &context[kind]));
        let own = self.source(kubeconfig, user, "client-certificate");
        let rotates =
            self.options.switch("--rotate-certificates", "/rotateCertificates") == Some(true);
        let link = self.options.cert_dir().join(CURRENT_CLIENT);

        found.kubeconfig = Some(BytePath::from_path(kubeconfig));
        found.rotated_link = rotates.then(|| BytePath::from_path(&link));
        found.lost = self.lost(own.as_ref().map_or(kubeconfig, |own| &own.file))?;
        if let Some(file) = command.kubelet_path("--bootstrap-kubeconfig") {
            let is_missing = self.lost(&file)?.is_some_and(|lost| !lost.may_be_prepared);
            found.bootstrap = Some(Bootstrap { file: BytePath::from_path(file), is_missing });
        }

        // A kubelet that rotates prefers the newest certificate to its kubeconfig's. With a
        // bootstrap kubeconfig it still insists at each start that the latter is valid.
        let newest = rotates.then(|| self.file(link.clone()).as_leaf(Role::Client, true)).flatten();
        let is_the_link = own.as_ref().is_some_and(|own| own.file == link);
        let own = own.and_then(|own| own.as_leaf(Role::Client, rotates && newest.is_none()));
        let matters = newest.is_none() || found.bootstrap.is_some() && !is_the_link;
        found.certificates.extend(own.filter(|_| matters).into_iter().chain(newest));
        let authority = self.source(kubeconfig, cluster, "certificate-authority");
        found.certificates.extend(authority.and_then(|authority| authority.as_authority()));
        Ok(())
    }

    fn serving(&self) -> Option<Certificate> {
        if self.options.switch("--enable-server", "/enableServer") == Some(false) {
            return None;
        }
        let rotates = self.options.switch("--rotate-server-certificates", "/serverTLSBootstrap")
            == Some(true);
        let source = self.file(match rotates {
            true => self.options.cert_dir().join(CURRENT_SERVER),
            false => (self.options.path("--tls-cert-file", "/tlsCertFile"))
                .unwrap_or(self.options.cert_dir().join("kubelet.crt")),
        });
        // Nobody verifies a certificate that no authority has signed.
        source.as_leaf(Role::Serving, rotates).filter(|_| !source.certificates[0].is_self_signed)
    }

    fn lost(&self, file: &Path) -> Result<Option<UnusablePath>> {
        let file = self.options.command.source_of(file);
        preparations::lasting(self.options.command, &file, paths::absence(&file)?, self.deadline)
    }

    fn file(&self, file: PathBuf) -> Source {
        Source {
            certificates: certificate::parse(&self.options.read(&file).unwrap_or_default()),
            file,
        }
    }

    /// A kubeconfig embeds a certificate under `KEY-data`, or names its file under `KEY`.
    fn source(&self, kubeconfig: &Path, entry: &Value, key: &str) -> Option<Source> {
        let text = |key: &str| entry[key].as_str().filter(|text| !text.is_empty());
        let Some(embedded) = text(&format!("{key}-data")) else {
            return Some(self.file(kubeconfig.with_file_name(text(key)?)));
        };
        let pem = BASE64_MIME.decode(embedded.as_bytes()).unwrap_or_default();
        Some(Source { file: kubeconfig.into(), certificates: certificate::parse(&pem) })
    }
}

impl Source {
    /// A chain expires with its first certificate to expire.
    fn as_leaf(&self, role: Role, is_rotated: bool) -> Option<Certificate> {
        let validity =
            self.certificates.iter().map(|each| each.validity).min_by_key(|each| each.until)?;
        Some(Certificate { role, file: BytePath::from_path(&self.file), validity, is_rotated })
    }

    /// While an authority is being replaced, the bundle has the old one and the new.
    fn as_authority(&self) -> Option<Certificate> {
        let validity =
            self.certificates.iter().map(|each| each.validity).max_by_key(|each| each.until)?;
        let file = BytePath::from_path(&self.file);
        Some(Certificate { role: Role::Authority, file, validity, is_rotated: false })
    }
}

/// The `kind` of that name, from a kubeconfig's list of them.
fn named<'a>(kubeconfig: &'a Value, kind: &str, name: &Value) -> &'a Value {
    let mut entries = kubeconfig[format!("{kind}s")].as_array().into_iter().flatten();
    entries.find(|entry| entry["name"] == *name).map_or(&Value::Null, |entry| &entry[kind])
}
