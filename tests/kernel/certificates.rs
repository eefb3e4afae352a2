//! The kubelet's certificates, in kubeadm's layout.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, UNIX_EPOCH};

use data_encoding::BASE64;
use rcgen::{CertificateParams, DnType, Issuer, KeyPair, date_time_ymd};

use crate::harness::*;
use crate::trials::{COMMAND, NEEDS, PASSES, failing_with, install};

const KUBECONFIG: &str = "/etc/kubelet.conf";
const BOOTSTRAP: &str = "/etc/bootstrap.conf";
const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const NEWEST: &str = "/var/lib/kubelet/pki/kubelet-client-1.pem";

/// A certificate and its key. It is valid between those days from now.
fn pair(issuer: &str, from: i64, until: i64) -> String {
    let named = |name: &str| {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters
    };
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let day = |day: i64| {
        date_time_ymd(1970, 1, 1) + Duration::from_secs(now.saturating_add_signed(day * 86400))
    };
    let (mut parameters, key) = (named("node"), KeyPair::generate().unwrap());
    (parameters.not_before, parameters.not_after) = (day(from), day(until));
    let issuer = Issuer::new(named(issuer), KeyPair::generate().unwrap());
    parameters.signed_by(&key, &issuer).unwrap().pem() + &key.serialize_pem()
}

fn write_kubeconfig(user: &str) {
    let rest = "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]\n\
                clusters: [{name: a, cluster: {certificate-authority: ca.crt}}]";
    write(KUBECONFIG, &format!("{rest}\nusers: [{{name: a, user: {{{user}}}}}]\n"));
}

fn joined(script: &str, flags: &str) -> Guard {
    write_kubeconfig(&format!("client-certificate: {CURRENT}"));
    write("/etc/ca.crt", &pair("node", -100, 3000));
    write(NEWEST, &pair("cluster", -100, 265));
    let _ = symlink(NEWEST, CURRENT);
    install(script).kubelet(&format!("{} --kubeconfig={KUBECONFIG} {flags}", COMMAND.join(" ")))
}

#[test]
fn a_certificate_warns_while_there_is_still_time() {
    sandbox_with(NEEDS, |_| {
        let (serving, rotating) = ("/var/lib/kubelet/pki/kubelet.crt", "--rotate-certificates");
        for (flags, file, text, expected) in [
            (rotating, NEWEST, pair("cluster", -320, 45), ""),
            (rotating, NEWEST, pair("cluster", -332, 33), "client-certificate-ending warning"),
            (rotating, NEWEST, pair("cluster", -1, 2), ""),
            ("", NEWEST, pair("cluster", -332, 33), ""),
            ("", NEWEST, pair("cluster", -336, 29), "client-certificate-ending warning"),
            ("", NEWEST, pair("cluster", -366, -1), "client-certificate-expired warning"),
            ("", "/etc/ca.crt", pair("node", -3000, 29), "authority-ending warning"),
            ("", "/etc/ca.crt", pair("node", -3000, 29) + &pair("node", -1, 3000), ""),
            ("", serving, pair("cluster", -336, 29), "serving-certificate-ending warning"),
            ("", serving, pair("node-ca@1700000000", -400, -35), ""),
        ] {
            let guard = joined(PASSES, flags);
            write(file, &text);
            assert_eq!(guard.run("check").graded_causes(), expected, "{flags} {file}");
        }
    });
}

#[test]
fn an_expired_certificate_a_dangling_link_and_a_lost_kubeconfig_are_told_apart() {
    sandbox_with(NEEDS, |_| {
        let refusal = failing_with(&format!(
            "unable to load bootstrap kubeconfig: stat {BOOTSTRAP}: no such file or directory"
        ));
        let guard =
            joined(&refusal, &format!("--rotate-certificates --bootstrap-kubeconfig={BOOTSTRAP}"));
        write(NEWEST, &pair("cluster", -366, -1));
        let expired = guard.run("check");
        assert_eq!(expired.graded_causes(), "client-certificate-expired error");
        let yesterday =
            humantime::format_rfc3339(std::time::SystemTime::now() - Duration::from_secs(86400));
        for words in [
            CURRENT,
            &yesterday.to_string()[..4],
            "kubeadm kubeconfig user",
            "unable to load bootstrap",
        ] {
            assert!(expired.says(words), "{words}");
        }
        fs::remove_file(NEWEST).unwrap();
        assert_eq!(guard.run("check").graded_causes(), "client-certificate-lost error");
        fs::remove_file(KUBECONFIG).unwrap();
        assert_eq!(guard.run("check").graded_causes(), "kubeconfig-lost error");

        // That is how a first start finds the node.
        write(BOOTSTRAP, "");
        install(PASSES);
        assert_eq!(guard.run("check").graded_causes(), "");
    });
}

#[test]
fn an_embedded_certificate_counts_beside_a_rotated_one_and_no_key_is_reported() {
    sandbox_with(NEEDS, |_| {
        let guard =
            joined(PASSES, &format!("--rotate-certificates --bootstrap-kubeconfig={BOOTSTRAP}"));
        let old = pair("cluster", -366, -1);
        let embedded = BASE64.encode(old.as_bytes());
        write_kubeconfig(&format!(
            "client-certificate-data: {embedded}, client-key-data: {embedded}"
        ));
        let check = guard.run("check");
        assert_eq!(check.graded_causes(), "client-certificate-expired error");
        assert!(check.says(&format!("client-key to {CURRENT}")));

        let snapshot = guard.only("").output("").run("snapshot");
        assert!(snapshot.says(KUBECONFIG));
        let texts = [old, fs::read_to_string(NEWEST).unwrap(), embedded];
        for line in texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.get(..24)) {
            assert!(!snapshot.says(line) && !check.says(line), "{line}");
        }
    });
}
