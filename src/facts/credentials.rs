//! The kubelet's certificates. Only their places and dates are kept.

use serde::{Deserialize, Serialize};

use super::start::UnusablePath;
use crate::model::kubelet::certificate::Validity;
use crate::model::path::BytePath;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// When they were read, in seconds since 1970.
    pub time: i64,
    pub kubeconfig: Option<BytePath>,
    /// The kubeconfig, or the client certificate that it names, if that is not there.
    pub lost: Option<UnusablePath>,
    pub bootstrap: Option<Bootstrap>,
    /// The link that the kubelet points at each new client certificate, if it rotates them.
    pub rotated_link: Option<BytePath>,
    pub certificates: Vec<Certificate>,
}

/// The kubeconfig with which the kubelet asks for a client certificate if it has no valid one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bootstrap {
    pub file: BytePath,
    pub is_missing: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Certificate {
    pub role: Role,
    /// For one that is embedded, the kubeconfig.
    pub file: BytePath,
    pub validity: Validity,
    /// The kubelet replaces this very certificate before it expires.
    pub is_rotated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Client,
    Serving,
    Authority,
}
