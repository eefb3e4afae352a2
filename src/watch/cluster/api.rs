//! Requests to the API server, with the pod's service account.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use crate::model::kubelet::settings::is_an_object_name;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
pub const COMPONENT: &str = "kubelet-guard";

pub trait Api {
    /// `path` is below /api/v1. Returns the object as the server then has it.
    fn send(&self, request: Request, path: &str, body: &Value) -> Result<Value, Failure>;
}

pub enum Request {
    Create,
    /// A strategic merge patch, which leaves a node's other conditions alone.
    Patch,
}

pub struct InCluster {
    server: String,
}

pub enum Failure {
    /// No other request would get through either.
    Unreachable(anyhow::Error),
    /// The namespace is being deleted, and will take no new object again.
    NamespaceTerminating,
    Refused {
        status: u16,
        message: String,
    },
}

/// Each request gets a new session, since the kubelet rotates the token and the authority.
struct Session {
    agent: Agent,
    authorization: String,
}

impl InCluster {
    pub fn new(node: &str) -> Result<Self> {
        ensure!(is_an_object_name(node), "--events: {node:?} is not the name of a node");
        let variable = |name| {
            env::var(name)
                .with_context(|| format!("--events works only in a pod, which has {name}"))
        };
        let (host, port) =
            (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(Self { server: format!("https://{host}:{port}") })
    }
}

impl Api for InCluster {
    fn send(&self, request: Request, path: &str, body: &Value) -> Result<Value, Failure> {
        let session = Session::new().map_err(Failure::Unreachable)?;
        let url = format!("{}/api/v1/{path}", self.server);
        let request = match request {
            Request::Create => session.agent.post(url).content_type("application/json"),
            Request::Patch => {
                session.agent.patch(url).content_type("application/strategic-merge-patch+json")
            }
        };
        session.send(request, body)
    }
}

impl Session {
    fn new() -> Result<Self> {
        let read = |file| {
            let path = format!("{ACCOUNT}/{file}");
            fs::read_to_string(&path).context(path)
        };
        let (token, authorities) = (read("token")?, read("ca.crt")?);
        let authorities = parse_pem(authorities.as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, which no API server requires"
        )]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(authorities))
            .unversioned_rustls_crypto_provider(ring);
        // The token goes to the API server and nowhere else.
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(REQUEST_TIMEOUT))
            .user_agent(concat!("kubelet-guard/", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: config.build().into(), authorization: format!("Bearer {}", token.trim()) })
    }

    fn send(
        &self,
        request: ureq::RequestBuilder<ureq::typestate::WithBody>,
        body: &Value,
    ) -> Result<Value, Failure> {
        let unreachable = |error: ureq::Error| {
            Failure::Unreachable(anyhow::Error::new(error).context("the API server"))
        };
        let mut response = request
            .header("Authorization", &self.authorization)
            .send(body.to_string())
            .map_err(unreachable)?;
        let answer =
            response.body_mut().with_config().limit(1 << 20).read_to_vec().map_err(unreachable)?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        match response.status().as_u16() {
            200..300 => Ok(answer),
            403 if has_cause(&answer, "NamespaceTerminating") => Err(Failure::NamespaceTerminating),
            status => Err(Failure::Refused {
                status,
                message: answer["message"].as_str().unwrap_or_default().into(),
            }),
        }
    }
}

fn has_cause(status: &Value, reason: &str) -> bool {
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    causes.any(|cause| cause["reason"] == reason)
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => write!(out, "{error:#}"),
            Self::NamespaceTerminating => write!(out, "the namespace is being deleted"),
            Self::Refused { status, message } => {
                write!(out, "the API server answers {status}: {message}")
            }
        }
    }
}

pub fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
