//! Events and the condition, against an API server of the test's own. tests/e2e has the real one, and Events on pods.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::harness::*;

const OWN_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Default)]
struct Server {
    token: String,
    /// By their URLs.
    events: BTreeMap<String, Value>,
    /// Of Events.
    requests: usize,
    /// Those of each request.
    conditions: Vec<Value>,
    forbids_the_condition: bool,
}

impl Server {
    fn answer(&mut self, head: &str, body: Value) -> (u16, Value) {
        let words: Vec<_> = head.split(' ').collect();
        let is_condition = words[1] == "/api/v1/nodes/node-1/status";
        self.requests += usize::from(!is_condition);
        match (words[0], self.events.get_mut(words[1])) {
            _ if !head.contains(&format!("Bearer {}\r\n", self.token)) => {
                (403, json!({"message": "not you"}))
            }
            _ if is_condition && self.forbids_the_condition => {
                (403, json!({"message": "forbidden"}))
            }
            _ if is_condition => {
                assert!(head.contains("application/strategic-merge-patch+json"));
                self.conditions.push(body["status"]["conditions"].clone());
                (200, body)
            }
            ("PATCH", Some(event)) => {
                event.as_object_mut().unwrap().extend(body.as_object().unwrap().clone());
                (200, event.clone())
            }
            ("POST", _) => {
                let url = format!("{}/{}", words[1], body["metadata"]["name"].as_str().unwrap());
                let status = if self.events.contains_key(&url) { 409 } else { 201 };
                (status, self.events.entry(url).or_insert(body).clone())
            }
            _ => (404, json!({})),
        }
    }

    fn counts(&self) -> Value {
        self.events
            .values()
            .map(|event| (event["reason"].as_str().unwrap(), event["count"].clone()))
            .collect()
    }
}

fn serve(stream: impl Read + Write, server: &Mutex<Server>) -> io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let (status, answer) = server.lock().unwrap().answer(&head, serde_json::from_slice(&body)?);
    let answer = answer.to_string();
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{answer}",
        answer.len()
    )
}

/// Gives the sandbox a service account, and returns a guard that is told of the server.
fn start_server() -> (Arc<Mutex<Server>>, Guard) {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    write(&format!("{OWN_ACCOUNT}/ca.crt"), &pair.cert.pem());
    write(&format!("{OWN_ACCOUNT}/token"), "first\n");
    let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the guard's client uses ring too")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![pair.cert.der().clone()], key);
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port().to_string();
    let server = Arc::new(Mutex::new(Server { token: "first".into(), ..Server::default() }));
    let shared = server.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _ = serve(
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), client),
                &shared,
            );
        }
    });
    let guard = Guard::new().output("").with("--events node-1");
    (
        server,
        guard.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", &port),
    )
}

#[track_caller]
fn expect_a_collapse() {
    (0..4).for_each(|_| bind(TOKEN, ACCOUNT));
    eventually("a collapse", || Table::read().depth(ACCOUNT) == 1);
}

#[track_caller]
fn expect_counts(server: &Mutex<Server>, counts: Value) {
    eventually(&counts.to_string(), || server.lock().unwrap().counts() == counts);
}

#[test]
fn a_healthy_node_gets_none_and_a_fault_that_stays_gets_one() {
    sandbox_with(&[Need::Loopback], |node| {
        let (server, guard) = start_server();
        let watcher = Watcher::start(&guard.output("json").with("--mode report --interval 1"));
        let await_looks = |count: usize| {
            let looks = || watcher.said().matches("\"schema\"").count();
            let before = looks();
            eventually("more looks", || looks() >= before + count);
        };
        await_looks(2);
        assert_eq!(server.lock().unwrap().requests, 0);
        node.double_token(5);
        expect_counts(&server, json!({"MountStack": 1}));
        bind(TOKEN, ACCOUNT);
        await_looks(7);
        let server = server.lock().unwrap();
        let (url, event) = server.events.first_key_value().unwrap();
        assert!(url.starts_with("/api/v1/namespaces/default/events/") && server.requests == 1);
        assert_eq!([&event["involvedObject"]["name"], &event["type"]], ["node-1", "Warning"]);
        assert!(event["message"].as_str().unwrap().starts_with("16 mounts are stacked"));
    });
}

#[test]
fn repairs_are_counted_across_a_new_token_and_a_new_watcher() {
    sandbox_with(&[Need::Loopback], |node| {
        node.double_token(1);
        let (server, guard) = start_server();
        let watcher = Watcher::start(&guard);
        expect_a_collapse();
        expect_counts(&server, json!({"MountStackRepaired": 1}));

        server.lock().unwrap().token = "second".into();
        write(&format!("{OWN_ACCOUNT}/token"), "second");
        for reports in [2, 3] {
            expect_a_collapse();
            // A stack that grows again before the report counts as part of the same repair.
            eventually("its report", || watcher.said().matches("fixed warning").count() == reports);
        }
        // The watcher has the summary of a look only after its report.
        eventually("the end of that look", || watcher.pass().is_none());
        assert!(!watcher.said().contains("first"));
        assert_eq!(watcher.stop(), Some(0));
        expect_counts(&server, json!({"MountStackRepaired": 3}));

        let _watcher = Watcher::start(&guard);
        expect_a_collapse();
        expect_counts(&server, json!({"MountStackRepaired": 4}));
    });
}

#[test]
fn a_server_that_hangs_delays_neither_a_repair_nor_the_end() {
    sandbox_with(&[Need::Loopback], |node| {
        node.double_token(1);
        let (server, guard) = start_server();
        let _hung = server.lock().unwrap();
        let watcher = Watcher::start(&guard);
        (0..3).for_each(|_| expect_a_collapse());
        assert_eq!(watcher.stop(), Some(0));
    });
}

#[test]
fn the_token_is_not_sent_to_a_server_of_another_authority() {
    sandbox_with(&[Need::Loopback], |node| {
        node.double_token(5);
        let (server, guard) = start_server();
        let other = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        write(&format!("{OWN_ACCOUNT}/ca.crt"), &other.cert.pem());
        Watcher::start(&guard).await_words("certificate");
        assert_eq!(server.lock().unwrap().requests, 0);
    });
}

#[test]
fn the_condition_follows_the_node_and_is_unknown_once_the_guard_stops() {
    sandbox_with(&[Need::Loopback], |node| {
        let (server, guard) = start_server();
        let expect = |status: &str, reason: &str| {
            let is_it = |last: &Value| last[0]["status"] == status && last[0]["reason"] == reason;
            eventually(reason, || server.lock().unwrap().conditions.last().is_some_and(is_it));
        };
        let watcher = Watcher::start(
            &guard
                .kubelet("kubelet --cgroup-driver=systemd")
                .only("nested-kubepods")
                .with("--mode report --interval 1"),
        );
        expect("False", "SettingsNotTried");
        node.create_cgroup("/kubepods.slice/kubepods");
        expect("True", "NestedKubepods");
        Guard::new().kubelet("kubelet --cgroup-driver=systemd").repair();
        expect("False", "SettingsNotTried");
        assert_eq!(watcher.stop(), Some(0));
        expect("Unknown", "GuardStopped");
        let requests = &server.lock().unwrap().conditions;
        assert_eq!(requests.len(), 4);
        for both in requests {
            assert_eq!(both[0]["type"], "KubeletRestartUnsafe");
            assert_eq!(both[1]["type"], "NodeRebootUnsafe");
            assert_eq!(both[1]["status"], "Unknown", "the check next-boot was left out");
        }
    });
}

#[test]
fn without_permission_for_the_condition_that_is_said_once_and_events_go_on() {
    sandbox_with(&[Need::Loopback], |node| {
        node.double_token(1);
        let (server, guard) = start_server();
        server.lock().unwrap().forbids_the_condition = true;
        let watcher = Watcher::start(&guard.with("--interval 1"));
        (0..2).for_each(|_| expect_a_collapse());
        expect_counts(&server, json!({"MountStackRepaired": 1}));
        assert_eq!(watcher.said().matches("answers 403: forbidden").count(), 1);
    });
}
