//! Tables as people paste them.

use crate::support::*;

fn leaking() -> Node {
    let mut node = Node::hybrid();
    node.bind(Node::real("memory"), CONTAINER, RUN, "/run/leak");
    node
}

fn refusal(text: &str) -> String {
    let output = guard(&["check", "--mountinfo", "-"], text.as_bytes());
    assert_eq!(output.status.code(), Some(2), "{text}");
    String::from_utf8(output.stderr).unwrap()
}

fn each_line(text: &str, edit: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| edit(line) + "\n").collect()
}

/// As /proc/mounts, and as mount(8) prints it.
fn flat(node: &Node) -> [String; 2] {
    let line = |line: &str, is_of_mount: bool| {
        let words: Vec<_> = line.split(' ').collect();
        let (point, [.., kind, source, options]) = (words[4], &words[..]) else { panic!() };
        let options = options.replacen("rw", "rw,nosuid,relatime", 1);
        match is_of_mount {
            true => format!("{source} on {point} type {kind} ({options})"),
            false => format!("{source} {point} {kind} {options} 0 0"),
        }
    };
    [false, true].map(|is_of_mount| each_line(&node.mountinfo(), |text| line(text, is_of_mount)))
}

const DRESSES: [fn(&str) -> String; 9] = [
    |line| format!("Jun 29 09:59:08 node cat[12]: {line}"),
    |line| format!(" 2021-06-29 09:59:08.929 |  {line}"),
    |line| format!("2024-01-01T10:00:00.1234567Z {line}"),
    |line| format!("/proc/1/mountinfo:{line}"),
    |line| format!("17:{line}"),
    |line| format!("> > {line}\n>"),
    |line| format!("**{line}**"),
    |line| format!("    17\t{line}"),
    |line| line.replace("cgroup", "\x1b[01;31m\x1b[Kcgroup\x1b[m\x1b[K"),
];

#[test]
fn a_prefix_or_a_colour_changes_nothing() {
    let node = leaking();
    assert_eq!(node.saved("").unmounted().len(), 1);
    for table in [node.mountinfo()].into_iter().chain(flat(&node)) {
        let report = |text: &str| Report::of("--mountinfo", text.as_bytes(), "");
        let clean = report(&table);
        let fenced = format!("```{}```", table.trim());
        for text in DRESSES.iter().map(|dress| each_line(&table, dress)).chain([fenced]) {
            let pasted = report(&text);
            assert_eq!(
                (pasted.verdicts(), pasted.actions()),
                (clean.verdicts(), clean.actions()),
                "{text}"
            );
            assert_eq!(
                [&pasted.json["mounts"], &pasted.json["cgroups"]],
                [&clean.json["mounts"], &clean.json["cgroups"]],
                "{text}"
            );
        }
    }
}

#[test]
fn a_leaks_line_is_never_lost_however_it_is_cut() {
    let table = leaking().mountinfo();
    let (rest, leak) = table.trim().rsplit_once('\n').unwrap();
    let is_noticed = |text: String| {
        let output = guard(&["check", "--mountinfo", "-"], text.as_bytes());
        output.status.code() == Some(2)
            || String::from_utf8_lossy(&output.stdout).contains("/run/leak")
    };
    // Less than that could be any text.
    const TELLING: usize = 18;
    for cut in 1..leak.len() - TELLING {
        assert!(is_noticed(format!("{rest}\n{}", &leak[..leak.len() - cut])), "{cut} off the end");
        assert!(is_noticed(format!("{}\n{rest}", &leak[cut..])), "{cut} off the start");
    }
    assert!(
        refusal(&table[..table.len() - 5])
            .contains("line 12: this line of a cgroup mount is cut short")
    );
    let [mounts, _] = flat(&leaking());
    assert!(refusal(&mounts[..mounts.len() - 7]).contains("line 12: it looks like a mount"));
}

#[test]
fn two_tables_in_one_are_refused() {
    let table = leaking().mountinfo();
    let from = |pid| each_line(&table, |line| format!("/proc/{pid}/mountinfo:{line}"));
    assert!(refusal(&(from(1) + &from(2))).contains("line 13: it comes from another file"));
    assert!(refusal(&(table + &flat(&leaking())[0])).contains("line 13: its format"));
}

#[test]
fn only_a_whole_table_shows_that_a_hierarchy_is_missing() {
    let table = leaking().mountinfo();
    let severities = |edit: &dyn Fn(&str) -> String| {
        let report = Report::of("--mountinfo", each_line(&table, edit).as_bytes(), "");
        report.severities("cgroup-controllers").join(" ")
    };
    let replacing = |part: &'static str, by: &'static str| {
        move |line: &str| if line.contains(part) { by } else { line }.to_owned()
    };
    assert_eq!(severities(&replacing(",cpuset", "")), "error");
    for omission in ["...", "[...]", "…", "... 40 more lines ...", "<snip>"] {
        assert_eq!(severities(&replacing(",cpuset", omission)), "unknown");
        let text =
            guard(&["check", "--mountinfo", "-"], (Node::v2().mountinfo() + omission).as_bytes())
                .stdout;
        assert!(String::from_utf8(text).unwrap().contains("\ninconclusive: "), "{omission}");
    }
    assert_eq!(
        severities(&|line| if line.contains("memory") { line } else { "" }.into()),
        "unknown"
    );
}

#[test]
fn a_flat_table_shows_stacks_and_suspects_and_gives_no_plan() {
    let mut node = leaking();
    node.pile(RUN, "/", RUN, "/run/pile", 16);
    node.bind(
        Node::real("pids"),
        CONTAINER,
        Node::real("pids"),
        &format!("/sys/fs/cgroup/pids{CONTAINER}"),
    );
    for table in flat(&node) {
        let report = Report::of("--mountinfo", table.as_bytes(), "");
        report
            .says("16 mounts are stacked on /run/pile")
            .says("line 12: /run/leak, which kubelets");
        assert_eq!(report.severities("cgroup-leak"), ["warning", "unknown"]);
        assert_eq!(
            (&report.json["cgroups"]["layout"], &report.json["mounts"]["count"]),
            (&"hybrid".into(), &29.into())
        );
        assert_eq!(report.actions(), [""; 0]);
    }
}

#[test]
fn only_a_space_that_the_kernel_prints_stops_the_kubelet() {
    let severities = |line: &str| {
        Report::of("--mountinfo", line.as_bytes(), "").severities("mount-table").join(" ")
    };
    assert_eq!(severities("C:\\134 /host 9p rw,path=C:\\Program Files 0 0"), "error");
    assert_eq!(severities("C:\\ on /host type 9p (rw,path=C:\\Program Files)"), "error");
    assert_eq!(severities("my disk on /media/my disk type vfat (rw) [LABEL]"), "");
}
