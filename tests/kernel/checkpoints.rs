//! Setting a refused checkpoint aside.

use std::fs;

use crate::harness::*;

const FILE: &str = "/var/lib/kubelet/cpu_manager_state";
const TORN: &str = r#"{"policyName":"no"#;

fn guard() -> Guard {
    Guard::new().only("checkpoints")
}

fn files() -> Vec<(String, String)> {
    let paths = fs::read_dir(KUBELET_DIRECTORY).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn a_refused_file_is_renamed_and_never_overwritten() {
    sandbox(|_| {
        mkdir(KUBELET_DIRECTORY);
        for round in 1..=2 {
            write(FILE, TORN);
            assert_eq!(guard().repair().verdicts(), ["checkpoints fixed"]);
            let is_kept = |(path, text): &(String, String)| {
                path.starts_with(&format!("{FILE}.refused-")) && text == TORN
            };
            assert!(files().len() == round && files().iter().all(is_kept), "{:?}", files());
        }
    });
}

#[test]
fn a_sound_file_stays() {
    sandbox(|_| {
        mkdir(KUBELET_DIRECTORY);
        write(FILE, r#"{"policyName":"none","defaultCpuSet":"","checksum":1353318690}"#);
        assert_eq!(guard().run("fix").verdicts(), [""; 0]);
        assert!(exists(FILE));
    });
}

#[test]
fn a_mistyped_policy_renames_only_a_damaged_file() {
    sandbox(|_| {
        for (manager, written, other, typos) in [
            ("cpu", "none", "static", ["Static", "None"]),
            ("memory", "None", "Static", ["static", "BestEffort"]),
        ] {
            let file = format!("{KUBELET_DIRECTORY}/{manager}_manager_state");
            let is_renamed = |text: &str, policy: &str| {
                write(&file, text);
                guard().kubelet(&format!("kubelet --{manager}-manager-policy={policy}")).run("fix");
                !exists(&file)
            };
            let valid = format!(r#"{{"policyName":"{written}","defaultCpuSet":""}}"#);
            for typo in typos {
                assert!(!is_renamed(&valid, typo) && is_renamed(TORN, typo), "{typo}");
            }
            assert!(is_renamed(&valid, other));
        }
    });
}

#[test]
fn it_stays_beside_a_pod_or_a_kubelet_and_holds_nothing_back() {
    sandbox(|node| {
        mkdir(KUBELET_DIRECTORY);
        write(FILE, TORN);
        let refusal = |verb| {
            let fix = guard().run(verb);
            assert_eq!((fix.status, files()), (Some(0), vec![(FILE.into(), TORN.into())]));
            fix.reasons("refused")
        };
        assert!(refusal("fix --periodic").contains("a kubelet may be running"));
        let kubelet = node.start_kubelet();
        assert!(refusal("fix --pre-start").contains(&format!("as process {}", kubelet.id())));
        drop(kubelet);
        let _pod = node.run_in(&node.container(1));
        assert!(refusal("fix --pre-start").contains("pods are running"));
    });
}
