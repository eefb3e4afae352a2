//! What an unmount takes with it, as mount_namespaces(7) and the kernel's sharedsubtree.rst have it.

use super::{Namespaces, Tree, by_id};
use crate::model::path::BytePath;

/// The ids of the mounts that go with `target`.
fn goes_with(target: u32, tables: &[&str]) -> Vec<u32> {
    goes_with_in(&Namespaces::new(tables).tree(), target)
}

fn goes_with_in(tree: &Tree, target: u32) -> Vec<u32> {
    let removal = tree.removal(by_id(tree, target));
    let mut ids: Vec<_> = removal.all()[1..].iter().map(|&mount| tree[mount].id).collect();
    ids.sort();
    ids
}

const NOTHING: [u32; 0] = [];

const HOST: &str = "1 0 disk   / /  shared:1
                    2 1 volume / /a shared:2";

#[test]
fn an_unmount_reaches_the_peers_and_slaves_of_its_parent_and_nothing_else() {
    for (propagation, going) in [
        ("shared:1", &[12][..]),
        ("master:1", &[12]),
        ("shared:7 master:1", &[12]),
        ("shared:7", &[]),
        ("", &[]),
    ] {
        let other = format!(
            "11 0  disk   / /  {propagation}
             12 11 volume / /a shared:2"
        );
        assert_eq!(goes_with(2, &[HOST, &other]), going, "{propagation}");
    }
}

#[test]
fn a_slave_sends_nothing_back_to_its_master_or_to_other_slaves() {
    let slave = "11 0  disk   / /  master:1
                 12 11 volume / /a master:2";
    let second = "21 0  disk   / /  master:1
                  22 21 volume / /a master:2";
    assert_eq!(goes_with(12, &[HOST, slave, second]), NOTHING);
}

#[test]
fn a_containers_unmount_under_a_peer_reaches_the_host() {
    let peer = "11 0  disk   / /  shared:1
                12 11 volume / /a shared:2";
    assert_eq!(goes_with(12, &[HOST, peer]), [2]);
}

#[test]
fn a_slave_that_is_shared_passes_an_unmount_on() {
    let middle = "11 0  disk   / /  shared:7 master:1
                  12 11 volume / /a";
    let last = "21 0  disk   / /  master:7
                22 21 volume / /a";
    assert_eq!(goes_with(2, &[HOST, middle, last]), [12, 22]);
    assert_eq!(goes_with(12, &[HOST, middle, last]), [22]);
}

#[test]
fn only_the_place_counts_and_not_what_is_mounted_there() {
    let slave = "11 0  disk   / /  master:1
                 12 11 secret / /a
                 13 11 volume / /b master:2";
    assert_eq!(goes_with(2, &[HOST, slave]), [12]);
}

#[test]
fn the_place_is_a_directory_of_the_filesystem_whatever_its_path() {
    let host = "1 0 disk   /        /                shared:1
                2 1 volume /        /var/lib/a       shared:2
                3 1 disk   /var/lib /mnt             shared:1
                4 3 volume /        /mnt/a           shared:2
                5 1 disk   /srv     /other           shared:1
                6 5 volume /        /other/var/lib/a shared:2";
    assert_eq!(goes_with(2, &[host]), [4]);
}

#[test]
fn a_copy_stays_while_something_is_mounted_inside_it() {
    let slave = "11 0  disk   / /    master:1
                 12 11 volume / /a   master:2
                 13 12 own    / /a/b";
    assert_eq!(goes_with(2, &[HOST, slave]), NOTHING);
}

#[test]
fn a_copy_goes_from_under_a_mount_that_covers_it_and_that_one_slides_down() {
    let slave = "11 0  disk   / /  master:1
                 12 11 volume / /a master:2
                 13 12 own    / /a";
    let namespaces = Namespaces::new(&[HOST, slave]);
    let mut tree = namespaces.tree();
    assert_eq!(goes_with_in(&tree, 2), [12]);
    let removal = tree.removal(by_id(&tree, 2));
    tree.remove(removal.all());
    assert_eq!(tree.parent(by_id(&tree, 13)), Some(by_id(&tree, 11)));
}

#[test]
fn a_mount_that_has_slid_down_goes_with_the_next_unmount_of_that_place() {
    let host = "1 0 disk   /    /      shared:1
                2 1 volume /    /a/dir
                3 1 disk   /a   /b     shared:1
                4 3 volume /    /b/dir
                5 4 own    /    /b/dir";
    let slave = "11 0  disk   / /      master:1
                 12 11 volume / /a/dir
                 13 12 own    / /a/dir";
    let namespaces = Namespaces::new(&[host, slave]);
    let mut tree = namespaces.tree();
    assert_eq!(goes_with_in(&tree, 2), [4, 12]);
    let removal = tree.removal(by_id(&tree, 2));
    tree.remove(removal.all());
    assert_eq!(goes_with_in(&tree, 5), [13]);
}

/// So one `umount` on a doubled stack may take half of it.
#[test]
fn where_layers_are_peers_an_unmount_takes_the_layer_on_each_of_them() {
    let host = "1 0 disk  / /       shared:1
                2 1 token / /volume shared:2
                3 1 token / /run    shared:2
                4 2 token / /volume shared:2
                5 3 token / /run    shared:2";
    assert_eq!(goes_with(5, &[host]), [4]);
}

/// The repair makes a tree private first. The real cgroup mount 3 would otherwise go with its copy 5.
#[test]
fn mounts_inside_the_target_go_with_it_and_their_peers_stay() {
    let host = "1 0 disk   / /            shared:1
                2 1 tmpfs  / /cgroup      shared:2
                3 2 cpu    / /cgroup/cpu  shared:3
                4 1 tmpfs  / /leak        shared:2
                5 4 cpu    / /leak/cpu    shared:3";
    assert_eq!(goes_with(4, &[host]), [5]);
    assert_eq!(goes_with(5, &[host]), [3]);
}

#[test]
fn a_copy_goes_if_all_that_is_inside_it_goes_too() {
    let slave = "11 0  disk   / /    master:1
                 12 11 disk   / /a   master:1
                 13 12 volume / /a/a";
    assert_eq!(goes_with(2, &[HOST, slave]), [12, 13]);
}

/// Its members may be in a namespace that the guard cannot see.
#[test]
fn a_master_that_no_table_shows_is_taken_to_receive_from_the_host() {
    let of = |filesystem| {
        format!(
            "11 0  {filesystem} / /  master:9
             12 11 volume       / /a"
        )
    };
    assert_eq!(goes_with(2, &[HOST, &of("disk")]), [12]);
    assert_eq!(goes_with(2, &[HOST, &of("overlay")]), NOTHING);
}

#[test]
fn in_the_hosts_own_table_the_kernel_names_what_such_a_master_receives_from() {
    let host = |tags| {
        format!(
            "{HOST}
             3 1 disk   / /b   {tags}
             4 3 volume / /b/a"
        )
    };
    assert_eq!(goes_with(2, &[&host("master:9 propagate_from:1")]), [4]);
    assert_eq!(goes_with(2, &[&host("master:9")]), NOTHING);
}

#[test]
fn a_path_is_in_reach_before_anything_is_mounted_on_it() {
    let container = "11 0  overlay /    /
                     12 11 disk    /var /host/var master:1
                     13 11 disk    /etc /host/etc master:1";
    let namespaces = Namespaces::new(&[HOST, container]);
    let tree = namespaces.tree();
    let paths = tree.paths_in_reach(by_id(&tree, 1), &BytePath::new("/var/x"));
    let paths = paths.iter().map(|(namespace, path)| format!("{} {path}", namespace.position()));
    assert_eq!(Vec::from_iter(paths), ["0 /var/x", "1 /host/var/x"]);
}
