//! Writing an Event with the pod's service account. It takes the verbs `create` and `patch`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::Occurrences;
use crate::watch::notice::Notice;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const COMPONENT: &str = "kubelet-guard";
/// Where the kubelet puts its own Events about the node.
const NAMESPACE_OF_NODES: &str = "default";

pub struct Api {
    server: String,
    node: String,
}

pub enum Failure {
    /// No other Event would get through either.
    Unreachable(anyhow::Error),
    Refused {
        status: u16,
        message: String,
    },
}

/// One for each Event, since the kubelet replaces the token and the authority as they rotate.
struct Session {
    agent: Agent,
    authorization: String,
}

impl Api {
    pub fn in_cluster(node: &str) -> Result<Self> {
        ensure!(is_a_name(node), "--events: {node:?} is not the name of a node");
        let variable = |name| {
            env::var(name)
                .with_context(|| format!("--events works only in a pod, which has {name}"))
        };
        let (host, port) =
            (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(Self { server: format!("https://{host}:{port}"), node: node.into() })
    }

    /// The server keeps the count, so it goes on across restarts of the watcher.
    pub fn send(&self, name: &str, occurrences: &Occurrences) -> Result<(), Failure> {
        let Occurrences { notice, count, first, last } = occurrences;
        let session = Session::new().map_err(Failure::Unreachable)?;
        let namespace = notice
            .pod
            .as_ref()
            .and_then(|it| it.namespace.as_deref())
            .unwrap_or(NAMESPACE_OF_NODES);
        let events = format!("{}/api/v1/namespaces/{namespace}/events", self.server);
        let event = format!("{events}/{name}");
        let mut change = json!({"message": notice.message, "lastTimestamp": date(*last)});
        match session.patch(&event, &change) {
            Ok(stored) => {
                change["count"] =
                    (stored["count"].as_u64().unwrap_or(0) + u64::from(*count)).into();
                session.patch(&event, &change).map(drop)
            }
            Err(Failure::Refused { status: 404, .. }) => {
                let new = json!({
                    "apiVersion": "v1", "kind": "Event",
                    "metadata": {"namespace": namespace, "name": name},
                    "involvedObject": self.object_of(notice),
                    "type": if notice.is_warning { "Warning" } else { "Normal" },
                    "reason": notice.reason, "message": notice.message,
                    "count": count, "firstTimestamp": date(*first), "lastTimestamp": date(*last),
                    "source": {"component": COMPONENT, "host": self.node},
                    "reportingComponent": COMPONENT, "reportingInstance": self.node,
                });
                match session.post(&events, &new) {
                    // The pod's namespace is gone.
                    Ok(_) | Err(Failure::Refused { status: 404, .. }) => Ok(()),
                    Err(failure) => Err(failure),
                }
            }
            Err(failure) => Err(failure),
        }
    }

    /// `kubectl describe` finds a node's Events by its name in place of the UID, as the kubelet writes them.
    fn object_of(&self, notice: &Notice) -> Value {
        match &notice.pod {
            Some(pod) => {
                json!({"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid})
            }
            None => {
                json!({"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": self.node})
            }
        }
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

    fn patch(&self, url: &str, body: &Value) -> Result<Value, Failure> {
        self.send(self.agent.patch(url).content_type("application/merge-patch+json"), body)
    }

    fn post(&self, url: &str, body: &Value) -> Result<Value, Failure> {
        self.send(self.agent.post(url).content_type("application/json"), body)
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
            status => Err(Failure::Refused {
                status,
                message: answer["message"].as_str().unwrap_or_default().into(),
            }),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => write!(out, "{error:#}"),
            Self::Refused { status, message } => {
                write!(out, "the API server answers {status}: {message}")
            }
        }
    }
}

/// The same for the same fault. Absent for a pod that the API server cannot have.
pub fn name_of(notice: &Notice, node: &str) -> Option<String> {
    let uid = match &notice.pod {
        Some(pod)
            if [&pod.namespace, &pod.name]
                .iter()
                .all(|it| it.as_deref().is_some_and(is_a_name)) =>
        {
            &pod.uid
        }
        Some(_) => return None,
        None => "",
    };
    let hash = const_fnv1a_hash::fnv1a_hash_str_64(&format!(
        "{node} {uid} {} {}",
        notice.reason, notice.subject
    ));
    Some(format!("{COMPONENT}.{hash:016x}"))
}

/// Names go into URLs.
fn is_a_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b".-".contains(&it))
}

fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
