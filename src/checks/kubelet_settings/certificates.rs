//! The findings on the kubelet's certificates, and on the kubeconfig that names them.

use std::time::{Duration, SystemTime};

use crate::checks::unusable;
use crate::checks::view::View;
use crate::facts::credentials::{Certificate, Credentials, Role};
use crate::facts::start::UnusablePath;
use crate::facts::trial::{Outcome, Trial};
use crate::model::kubelet::Complaint;
use crate::model::path::BytePath;
use crate::plan::{Cause, Finding};

pub const KUBECONFIG_LOST: Cause =
    Cause::new("kubeconfig-lost").explaining(&[Complaint::Kubeconfig]);
pub const CLIENT_LOST: Cause =
    Cause::new("client-certificate-lost").explaining(&[Complaint::Kubeconfig]);
pub const CLIENT_EXPIRED: Cause =
    Cause::new("client-certificate-expired").explaining(&[Complaint::Kubeconfig]);
pub const CLIENT_ENDING: Cause = Cause::new("client-certificate-ending");
pub const SERVING_ENDING: Cause = Cause::new("serving-certificate-ending");
pub const AUTHORITY_ENDING: Cause = Cause::new("authority-ending");

const PENDING: &str = "`kubectl get csr` shows whether the kubelet's request awaits approval, and its log why rotation fails.";

struct Judge<'a> {
    credentials: &'a Credentials,
    node: BytePath,
}

pub fn findings(view: &View, credentials: &Credentials, trial: Option<&Trial>) -> Vec<Finding> {
    let judge =
        Judge { credentials, node: BytePath::new(view.node.name.as_deref().unwrap_or("NODE")) };
    // The kubelet has done without the file, or an edit is under way.
    let is_excused =
        trial.is_some_and(|trial| matches!(trial.outcome, Outcome::Passed | Outcome::Postponed));
    let can_bootstrap =
        credentials.bootstrap.as_ref().is_some_and(|bootstrap| !bootstrap.is_missing);
    let lost = credentials
        .lost
        .as_ref()
        .filter(|lost| !lost.may_be_prepared && !can_bootstrap && !is_excused);
    let dated =
        credentials.certificates.iter().filter_map(|certificate| judge.of_dates(certificate));
    lost.map(|lost| judge.of_loss(lost)).into_iter().chain(dated).collect()
}

impl Judge<'_> {
    fn of_loss(&self, lost: &UnusablePath) -> Finding {
        let (cause, name) = match self.credentials.kubeconfig.as_ref() == Some(&lost.path) {
            true => (KUBECONFIG_LOST, "kubeconfig"),
            false => (CLIENT_LOST, "client certificate"),
        };
        unusable::finding(cause, &format!("the kubelet would not start: its {name}"), lost)
            .remedy(format!("{}. Otherwise: {}", unusable::remedy(lost), self.renewal()))
    }

    fn of_dates(&self, certificate: &Certificate) -> Option<Finding> {
        let Certificate { role, file, validity, is_rotated } = certificate;
        if !validity.is_overdue(*is_rotated, self.credentials.time) {
            return None;
        }
        let has_expired = validity.has_expired(self.credentials.time);
        let end = match (has_expired, is_rotated) {
            (true, _) => format!("expired at {}", date(validity.until)),
            (false, true) => {
                format!("expires at {}, and should have been rotated", date(validity.until))
            }
            (false, false) => {
                format!("expires at {}, and the kubelet does not rotate it", date(validity.until))
            }
        };
        let warning = |cause, name| Finding::warning(cause, format!("{name} in {file} {end}"));
        let finding = match role {
            Role::Client if has_expired && self.is_insisted_on(certificate) => Finding::error(
                CLIENT_EXPIRED,
                format!("the kubelet would not start: its client certificate in {file} {end}"),
            )
            .remedy(self.remedy_for_client(certificate)),
            Role::Client => warning(
                if has_expired { CLIENT_EXPIRED } else { CLIENT_ENDING },
                "the kubelet's client certificate",
            )
            .remedy(self.remedy_for_client(certificate)),
            Role::Serving => warning(SERVING_ENDING, "the kubelet's serving certificate").remedy(
                match is_rotated {
                    true => PENDING.into(),
                    false => {
                        format!("Replace {file} and its key, or set serverTLSBootstrap: true.")
                    }
                },
            ),
            Role::Authority => {
                warning(AUTHORITY_ENDING, "the certificate authority").remedy(format!(
                    "Rotate the cluster's certificate authority, and put the new one in {file}."
                ))
            }
        };
        Some(finding.about(file.to_string()))
    }

    /// With an expired certificate in its kubeconfig, a kubelet turns to its bootstrap kubeconfig,
    /// which kubeadm has deleted. Without that flag it starts, and the API server refuses it.
    fn is_insisted_on(&self, certificate: &Certificate) -> bool {
        self.clients().next().is_some_and(|first| first.file == certificate.file)
            && self.credentials.bootstrap.as_ref().is_some_and(|bootstrap| bootstrap.is_missing)
    }

    /// The kubeconfig's own comes first.
    fn clients(&self) -> impl Iterator<Item = &Certificate> {
        self.credentials.certificates.iter().filter(|certificate| certificate.role == Role::Client)
    }

    fn remedy_for_client(&self, certificate: &Certificate) -> String {
        let is_valid =
            |certificate: &Certificate| !certificate.validity.has_expired(self.credentials.time);
        let rotated = self.clients().find(|other| other.is_rotated && is_valid(other));
        match (rotated, &self.credentials.kubeconfig) {
            (Some(rotated), Some(kubeconfig)) if rotated.file != certificate.file => format!(
                "In {kubeconfig}, set client-certificate and client-key to {}, which the kubelet rotates.",
                rotated.file
            ),
            (Some(_), _) => PENDING.into(),
            (None, _) if is_valid(certificate) => {
                format!(
                    "Replace {}, or set rotateCertificates: true and restart the kubelet.",
                    certificate.file
                )
            }
            (None, _) => self.renewal(),
        }
    }

    fn renewal(&self) -> String {
        let Credentials { kubeconfig, rotated_link, bootstrap, .. } = self.credentials;
        let place = kubeconfig.as_ref().map_or("its kubeconfig".into(), BytePath::to_string);
        let user = BytePath::new(format!("system:node:{}", self.node));
        let command = format!(
            "kubeadm kubeconfig user --org system:nodes --client-name {}",
            user.shell_word()
        );
        let mut steps = format!(
            "On a control-plane node run `{command}`, and save its output here as {place}."
        );
        if let Some(link) = rotated_link {
            steps += &format!(
                " Remove {link}, restart the kubelet, and then set client-certificate and client-key to that path."
            );
        }
        if let Some(bootstrap) = bootstrap {
            steps += &format!(
                " Or put a kubeconfig with a new bootstrap token at {}, and restart the kubelet.",
                bootstrap.file
            );
        }
        steps
    }
}

fn date(seconds: i64) -> String {
    const END_OF_9999: i64 = 253_402_300_799;
    let since_1970 = Duration::from_secs(seconds.clamp(0, END_OF_9999).unsigned_abs());
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_1970).to_string()
}
