//! What a trial's sandbox replaces is carried into it, or judged on the node.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use kubelet_guard::internals::{CHECKS, STAND_INS};

use crate::harness::*;
use crate::trials::{COMMAND, NEEDS, PASSES, failing_with, install};

const KUBELET: &str = COMMAND[0];

type Spoil<'a> = &'a dyn Fn(&str);

fn with_flags(guard: Guard, flags: &str) -> Guard {
    guard.kubelet(&format!("{} {flags}", COMMAND.join(" ")))
}

fn remove_permission_to_run(file: &str) {
    fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap();
}

#[test]
fn each_stand_in_carries_the_real_properties_or_is_judged() {
    for stand_in in STAND_INS {
        assert!(stand_in.is_accounted_for(), "{}", stand_in.name);
        for id in stand_in.checks {
            assert!(CHECKS.iter().any(|check| check.id == *id), "{}: {id}", stand_in.name);
        }
    }
}

#[test]
fn the_sandbox_has_no_file_that_is_neither_the_nodes_nor_a_listed_stand_in() {
    sandbox_with(NEEDS, |_| {
        let listing =
            "shopt -s dotglob nullglob; echo Error: /* /{.trial,dev,etc,run,tmp,var}/*; exit 1";
        let check = install(listing).run("check");
        let paths: Vec<_> =
            check.findings()[0]["quote"].as_str().unwrap().split(' ').skip(1).collect();
        assert!(paths.contains(&"/etc/passwd"));
        let listed = STAND_INS.iter().flat_map(|stand_in| stand_in.paths);
        for path in paths {
            let is_listed = listed.clone().any(|top| Path::new(path).starts_with(top));
            assert!(is_listed || exists(path), "add {path} to STAND_INS");
        }
    });
}

#[test]
fn a_binary_that_cannot_run_is_an_error_installed_or_not() {
    sandbox_with(NEEDS, |_| {
        let guard = install(PASSES);
        let whole = fs::read(KUBELET).unwrap();
        let mut foreign = whole.clone();
        // e_machine of s390.
        foreign[18..20].copy_from_slice(&[22, 0]);
        let kubectl =
            [fs::read("/usr/bin/sleep").unwrap(), b"k8s.io/kubernetes/cmd/kubectl".into()].concat();
        let writing = |contents: Vec<u8>| move |file: &str| write_program(file, &contents);
        let faults: [(&str, Spoil); 8] = [
            ("is missing", &|file| fs::remove_file(file).unwrap()),
            ("is not executable", &remove_permission_to_run),
            ("is truncated", &writing(whole[..whole.len() / 2].into())),
            ("is truncated", &writing(Vec::new())),
            ("another architecture", &writing(foreign)),
            ("is not a program", &writing(b"<html>Not Found</html>".into())),
            ("is not a kubelet", &writing(fs::read("/usr/bin/sleep").unwrap())),
            ("is not a kubelet", &writing(kubectl)),
        ];
        for (words, spoil) in faults {
            for (file, options) in [(KUBELET, ""), ("/var/new", "--kubelet-binary /var/new")] {
                write_program(file, &whole);
                spoil(file);
                let check = guard.clone().with(options).run("check");
                assert_eq!(check.graded_causes(), "unusable-binary error", "{file} {words}");
                assert!(check.status == Some(1) && check.says(words), "{file} {words}");
                write_program(file, &whole);
            }
        }
    });
}

#[test]
fn directories_and_their_disk_are_judged_on_the_node() {
    sandbox_with(NEEDS, |_| {
        let guard = install(PASSES);
        let causes = |flags| with_flags(guard.clone(), flags).run("check").graded_causes();
        symlink("/absent/kubelet", "/var/link").unwrap();
        mount_new("ramfs", "/var/ram", "");
        for (flags, expected) in [
            ("--root-dir=/var/new/kubelet --lock-file=/run/lock", ""),
            ("--root-dir=/var/link", "unusable-directory error"),
            ("--cert-dir=/etc/resolv.conf/pki", "unusable-directory error"),
            ("--lock-file=/run/absent/lock", "unusable-directory error"),
            ("--root-dir=/var/ram/kubelet", "unknown-disk error"),
            ("--root-dir=/var/ram --local-storage-capacity-isolation=false", ""),
            ("--read-only-port=10250", "port-twice error"),
            ("--system-cgroups=/", "system-cgroups-at-root error"),
        ] {
            assert_eq!(causes(flags), expected, "{flags}");
        }
        mount_new("tmpfs", "/var/log", "nr_inodes=1");
        assert_eq!(causes(""), "unusable-directory error, unusable-directory error");
    });
}

#[test]
fn a_credential_provider_keeps_its_mode_among_any_number_of_files() {
    sandbox_with(NEEDS, |_| {
        let refusal = failing_with("Failed to register CRI auth plugins: permission denied");
        let guard = install(&format!("[[ -x /var/bin/own ]] || {{ {refusal}; }}; {PASSES}"));
        let guard = with_flags(
            guard,
            "--image-credential-provider-bin-dir=/var/bin --image_credential_provider_config=/etc/providers",
        );
        write("/etc/providers", "providers: [{name: own}]");
        (0..300).for_each(|number| write(&format!("/var/bin/{number}"), ""));
        write_program("/var/bin/own", "#!/usr/bin/bash");
        assert_eq!(guard.run("check").graded_causes(), "");
        remove_permission_to_run("/var/bin/own");
        let check = guard.run("check");
        assert!(
            check.causes() == ["refused-credential-providers"]
                && check.says("chmod +x /var/bin/own")
        );
    });
}

#[test]
fn the_user_kubelet_and_its_getsubids_are_those_of_the_node() {
    sandbox_with(NEEDS, |_| {
        let refusal = failing_with("create user namespace manager: kubelet mappings");
        let guard = install(&format!(
            "[[ $(</etc/passwd) != *kubelet* ]] || getsubids || {{ {refusal}; }}; {PASSES}"
        ));
        assert_eq!(guard.run("check").graded_causes(), "");
        write("/etc/passwd", "kubelet:x:990:990::/:\n");
        assert_eq!(guard.run("check").causes(), ["refused-user-ids"]);
        write_program("/usr/bin/getsubids", "#!/usr/bin/bash\n[[ -s /etc/subuid ]]");
        assert_eq!(guard.run("check").causes(), ["refused-user-ids"]);
        write("/etc/subuid", "kubelet:65536:65536\n");
        assert_eq!(guard.run("check").graded_causes(), "");
    });
}

#[test]
fn an_unknown_fatal_line_is_a_refusal_only_if_other_settings_pass() {
    sandbox_with(NEEDS, |_| {
        let failure = failing_with("nobody has seen this");
        let for_a_flag = install(&format!("if [[ $2 == --new ]]; then {failure}; fi; {PASSES}"));
        assert_eq!(
            with_flags(for_a_flag, "--new").run("check").graded_causes(),
            "settings-refused error"
        );
        assert_eq!(install(&failure).run("check").graded_causes(), "trial-inconclusive unknown");
        let in_a_cloud = with_flags(install(&failure), "--cloud-provider=example");
        assert_eq!(in_a_cloud.run("check").graded_causes(), "not-tried info");
    });
}

#[test]
fn the_keys_that_the_kubelet_ignores_are_named() {
    sandbox_with(NEEDS, |_| {
        let warning = r#"echo '"Using lenient decoding as strict decoding failed" err="unknown field \"maxPod\""'"#;
        let check = install(&format!("{warning}; {PASSES}")).run("check");
        assert!(check.graded_causes() == "ignored-keys info" && check.says("maxPod"));
    });
}
