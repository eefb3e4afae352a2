//! Which unmounts change what a path shows, or where a new mount would appear.

use super::{Namespaces, by_id};
use crate::model::mounts::Flags;
use crate::model::mounts::safety::Difference::{self, Files, MountsInside, Propagation};
use crate::model::mounts::safety::Purpose::{self, CutDuplicate, Duplicate, Leak};
use crate::model::mounts::safety::{confirm, objecting_mounts};

/// The flags that uncovered mounts must get, or the mount that objects. Both go by id.
type Verdict = Result<Vec<(u32, Flags)>, (u32, Difference)>;

const SAFE: Verdict = Ok(Vec::new());

fn unmount(target: u32, purpose: Purpose, tables: &[&str]) -> Verdict {
    let namespaces = Namespaces::new(tables);
    let tree = namespaces.tree();
    match confirm(&tree, &tree.removal(by_id(&tree, target)), purpose) {
        Ok(flags) => Ok(flags.into_iter().map(|(mount, flags)| (tree[mount].id, flags)).collect()),
        Err(objection) => Err((tree[objection.mount].id, objection.difference)),
    }
}

/// Mount 3 lies on mount 2. Each is given as `FILESYSTEM ROOT POINT [OPTION | TAG]...`.
fn pile(lower: &str, upper: &str) -> String {
    format!("1 0 disk / / shared:1\n2 1 {lower}\n3 2 {upper}")
}

fn unmount_the_upper(lower: &str, upper: &str) -> Verdict {
    unmount(3, Duplicate, &[&pile(lower, upper)])
}

const STACK: &str = "1 0 disk  / /  shared:1
                     2 1 token / /a shared:2
                     3 2 token / /a shared:2";

#[test]
fn a_layer_may_go_only_if_the_one_beneath_shows_the_same_directory() {
    assert_eq!(unmount_the_upper("token / /a", "token / /a"), SAFE);
    for upper in ["other / /a", "token /sub /a"] {
        assert_eq!(unmount_the_upper("token / /a", upper), Err((3, Files)), "{upper}");
    }
    assert_eq!(unmount_the_upper("token /x//deleted /a", "token /x /a"), Err((3, Files)));
}

#[test]
fn a_directory_that_is_bound_onto_itself_is_a_duplicate_of_the_mount_around_it() {
    assert_eq!(unmount_the_upper("token / /a", "token /sub /a/sub"), SAFE);
    assert_eq!(unmount_the_upper("token / /a", "token /sub /a/other"), Err((3, Files)));
}

#[test]
fn a_path_may_neither_lose_nor_gain_an_option() {
    for option in ["ro", "nosuid", "nodev", "noexec", "noatime"] {
        let (plain, with) = ("token / /a", &format!("token / /a {option}"));
        assert_eq!(unmount_the_upper(with, with), SAFE);
        assert_eq!(unmount_the_upper(plain, with), Err((3, Difference::Flags)));
        assert_eq!(unmount_the_upper(with, plain), Err((3, Difference::Flags)));
    }
}

#[test]
fn layers_stay_if_the_table_cannot_show_that_their_options_are_equal() {
    for layer in ["token / /a idmapped", "token / /a an-option-of-a-later-kernel"] {
        assert_eq!(unmount_the_upper(layer, layer), Err((3, Difference::Flags)));
    }
}

#[test]
fn a_path_keeps_its_kind_of_propagation() {
    for (lower, upper) in [("", "shared:2"), ("shared:2", ""), ("shared:2", "master:2")] {
        let (lower, upper) = (format!("token / /a {lower}"), format!("token / /a {upper}"));
        assert_eq!(unmount_the_upper(&lower, &upper), Err((3, Propagation)));
    }
}

#[test]
fn a_path_may_change_its_peer_group_only_if_new_mounts_reach_the_same_places() {
    let host = pile("token / /a shared:2", "token / /a shared:3");
    assert_eq!(unmount(3, Duplicate, &[&host]), SAFE);
    for group in ["master:2", "master:3"] {
        let container = format!(
            "11 0  overlay / /
             12 11 token   / /data {group}"
        );
        // The copy of the upper layer would be cut off, or that of the lower one start to receive.
        assert_eq!(unmount(3, Duplicate, &[&host, &container]), Err((3, Propagation)), "{group}");
    }
}

#[test]
fn a_layer_that_an_interrupted_repair_made_a_slave_may_go() {
    let host = pile("token / /a shared:2", "token / /a master:2");
    assert_eq!(unmount(3, CutDuplicate, &[&host]), SAFE);
    let host = pile("token / /a shared:2", "token / /a master:9");
    assert_eq!(unmount(3, CutDuplicate, &[&host]), Err((3, Propagation)));
}

#[test]
fn the_layer_beneath_must_have_the_same_mounts_inside() {
    let with = |inside: &str| unmount(3, Duplicate, &[&format!("{STACK}\n{inside}")]);
    assert_eq!(with("4 2 volume / /a/v\n5 3 volume / /a/v"), SAFE);
    for (what, inside) in [
        ("a volume would vanish", "5 3 volume / /a/v"),
        ("a hidden volume would appear", "4 2 volume / /a/v"),
        ("another would take its place", "4 2 other / /a/v\n5 3 volume / /a/v"),
    ] {
        assert_eq!(with(inside), Err((3, MountsInside)), "{what}");
    }
}

#[test]
fn only_the_oldest_layer_has_the_pin_of_a_mount_namespace() {
    let host = format!("{STACK}\n4 2 nsfs mnt:[4026532000] /a/snap.mnt");
    assert_eq!(unmount(3, Duplicate, &[&host]), SAFE);
}

/// Has the host's /a, as with `mountPropagation: HostToContainer`, and `upper` on it.
fn neighbour(upper: &str) -> String {
    format!(
        "11 0  overlay / /
         12 11 token   / /data master:2
         13 12 {upper}"
    )
}

#[test]
fn a_containers_copy_of_a_duplicate_may_go_with_it_but_not_its_own_mount() {
    for (upper, verdict) in [
        ("token / /data master:2", SAFE),
        ("secret / /data", Err((13, Files))),
        ("token / /data ro master:2", Err((13, Difference::Flags))),
    ] {
        assert_eq!(unmount(3, Duplicate, &[STACK, &neighbour(upper)]), verdict, "{upper}");
    }
}

#[test]
fn a_copy_that_is_covered_shows_nothing_and_may_differ() {
    let covered = neighbour("token / /data ro") + "\n14 13 secret / /data";
    assert_eq!(unmount(3, Duplicate, &[STACK, &covered]), SAFE);
}

#[test]
fn the_offenders_own_read_only_remount_goes_with_its_duplicate() {
    let offender = "11 0  overlay / /
                    12 11 token   / /data shared:2
                    13 12 token   / /data ro";
    assert_eq!(unmount(3, Duplicate, &[STACK, offender]), SAFE);
}

#[test]
fn a_services_restriction_is_handed_down_to_the_layer_beneath() {
    let service = "11 0  disk  / /  master:1
                   12 11 token / /a master:2
                   13 12 token / /a ro master:2";
    let read_only = Flags { read_only: true, ..Flags::default() };
    assert_eq!(unmount(3, Duplicate, &[STACK, service]), Ok(vec![(12, read_only)]));
}

#[test]
fn a_leak_may_take_only_copies_of_itself_from_other_namespaces() {
    let host = pile("run / /run shared:2", "cpu /pod /run/leak shared:3");
    for (copy, verdict) in [("cpu /pod", SAFE), ("cpu /", Err((13, Files)))] {
        let container = format!(
            "11 0  overlay / /
             12 11 run     / /run master:2
             13 12 {copy}    /run/leak"
        );
        assert_eq!(unmount(3, Leak, &[&host, &container]), verdict, "{copy}");
    }
}

#[test]
fn each_namespace_that_blocks_a_collapse_is_named() {
    let container = |base: u32, upper: &str| {
        let [root, lower, top] = [base + 1, base + 2, base + 3];
        format!(
            "{root}  0       overlay / /
             {lower} {root}  token   / /data master:2
             {top}   {lower} {upper} / /data master:2"
        )
    };
    let (first, harmless, last) =
        (container(10, "secret"), container(20, "token"), container(30, "secret"));
    let namespaces = Namespaces::new(&[STACK, &first, &harmless, &last]);
    let tree = namespaces.tree();
    let objecting = objecting_mounts(&tree, &tree.removal(by_id(&tree, 3)));
    assert_eq!(Vec::from_iter(objecting.into_iter().map(|mount| tree[mount].id)), [13, 33]);
}
