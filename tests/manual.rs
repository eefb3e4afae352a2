//! The man page, the completions and docs/checks.md are generated from the command line and the
//! checks. `UPDATE=1 cargo test --test manual` rewrites them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use clap::{Arg, Args, Command};
use clap_complete::Shell;
use kubelet_guard::internals::{CHECKS, UNKNOWN_CAUSES, WatchOptions, command_line};

const NAME: &str = "kubelet-guard";
const UPDATE: &str = "UPDATE=1 cargo test --test manual";

#[test]
fn the_man_page_is_current() {
    assert_current("packaging/kubelet-guard.8", &man_page());
}

#[test]
fn the_completions_are_current() {
    for (shell, file) in [
        (Shell::Bash, "kubelet-guard.bash"),
        (Shell::Zsh, "_kubelet-guard"),
        (Shell::Fish, "kubelet-guard.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public_command_line(), NAME, &mut script);
        // For bash, clap_complete spells the hyphen in two ways, so that no subcommand matches.
        let script = String::from_utf8(script).unwrap();
        let script = script.replace("kubelet__subcmd__guard", "kubelet__guard");
        assert_current(&format!("packaging/completions/{file}"), &script);
        if shell == Shell::Bash {
            assert_eq!(bash_completes(&script, "check --mode rep"), "report repair\n");
        }
    }
}

#[test]
fn the_page_of_checks_is_current() {
    let mut page = format!(
        "<!-- Generated from src/checks/ by `{UPDATE}`. -->\n\n# Checks\n\n\
         `kubelet-guard explain CHECK` and the man page give the same text. `--only` and `--skip` \
         take these ids. In JSON each finding also has a `cause`: one that its check lists, or, where a check \
         cannot tell, one of {}.\n\n| Check | Finds |\n|---|---|\n",
        listed(UNKNOWN_CAUSES.iter().map(|cause| cause.id))
    );
    for check in CHECKS {
        page += &format!("| [`{0}`](#{0}) | {1} |\n", check.id, check.title);
    }
    for check in CHECKS {
        page += &format!("\n## {}\n\n**{}.**\n\n{}\n", check.id, check.title, check.explanation);
        page += &format!("\nCauses: {}.\n", listed(check.causes.iter().map(|cause| cause.id)));
    }
    assert_current("docs/checks.md", &page);
}

#[test]
fn the_settings_file_shows_every_setting_and_sets_none() {
    let file = fs::read_to_string(in_repository("packaging/settings")).unwrap();
    assert!(file.lines().all(|line| line.is_empty() || line.starts_with('#')));

    let examples = file.lines().filter(|line| line.starts_with("#KUBELET_GUARD_"));
    let shown: BTreeSet<_> =
        examples.map(|line| line[1..].split('=').next().unwrap().into()).collect();
    let mut wanted: BTreeSet<_> = settings().iter().map(setting).collect();
    wanted.insert("KUBELET_GUARD_DAEMON_RELOAD".into());
    assert_eq!(shown, wanted);
}

#[test]
fn the_daemon_set_names_this_releases_image() {
    let manifest = fs::read_to_string(in_repository("packaging/daemonset.yaml")).unwrap();
    assert!(manifest.contains(&format!("image: localhost/{NAME}:{}\n", env!("CARGO_PKG_VERSION"))));
}

#[test]
fn no_two_causes_have_one_id() {
    let mut ids = BTreeSet::new();
    for cause in CHECKS.iter().flat_map(|check| check.causes).chain(UNKNOWN_CAUSES) {
        assert!(ids.insert(cause.id), "{}", cause.id);
    }
}

#[test]
fn the_manual_can_be_finished() {
    const MOST_WORDS: usize = 10_000;
    let written = manual().into_iter().filter(|page| !page.ends_with("checks.md"));
    let words: usize =
        written.map(|page| fs::read_to_string(page).unwrap().split_whitespace().count()).sum();
    assert!(words <= MOST_WORDS, "it has {words} words; reference belongs in the man page");
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading.trim_start_matches(['#', ' ']).replace('`', "").replace(' ', "-").to_lowercase()
    };
    let others = [
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "SECURITY.md",
        "bench/README.md",
        "packaging/README.md",
        "tests/e2e/README.md",
    ];
    for page in manual().into_iter().chain(others.map(in_repository)) {
        let text = fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target =
                fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?} links to {link}"));
            let has_heading =
                target.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(heading.is_empty() || has_heading, "{page:?} links to {link}");
        }
    }
}

fn manual() -> Vec<PathBuf> {
    let pages = fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    pages.chain([in_repository("README.md")]).collect()
}

fn listed<'a>(ids: impl Iterator<Item = &'a str>) -> String {
    ids.map(|id| format!("`{id}`")).collect::<Vec<_>>().join(", ")
}

fn in_repository(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

fn assert_current(file: &str, wanted: &str) {
    let path = in_repository(file);
    if env::var_os("UPDATE").is_some() {
        fs::write(&path, wanted).unwrap();
    }
    assert!(fs::read_to_string(path).is_ok_and(|text| text == wanted), "{file} is stale: {UPDATE}");
}

fn bash_completes(script: &str, typed: &str) -> String {
    let press_tab = format!(
        r#"COMP_WORDS=({NAME} {typed}) && COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        read -r _ function _ < <(complete -p {NAME} | grep -o -- '-F .*')
        $function {NAME} "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"
        echo "${{COMPREPLY[*]}}""#
    );
    let bash = process::Command::new("bash").arg("-c").arg([script, &press_tab].concat()).output();
    String::from_utf8(bash.unwrap().stdout).unwrap()
}

/// clap_complete offers hidden subcommands, and clap cannot remove one.
fn public_command_line() -> Command {
    let whole = command_line();
    Command::new(NAME).version(env!("CARGO_PKG_VERSION")).disable_help_subcommand(true).subcommands(
        whole.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned(),
    )
}

/// The subcommands, with what clap infers filled in.
fn commands() -> Vec<Command> {
    let mut whole = public_command_line().disable_help_flag(true);
    whole.build();
    whole.get_subcommands().cloned().collect()
}

fn visible_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set())
}

/// `exec` has the options that are also settings, and no others.
fn shared_options() -> Vec<Arg> {
    let exec = commands().into_iter().find(|command| command.get_name() == "exec").unwrap();
    visible_arguments(&exec).filter(|argument| !argument.is_positional()).cloned().collect()
}

fn settings() -> Vec<Arg> {
    let of_watch = WatchOptions::augment_args(Command::new("watch"));
    let watch = commands().into_iter().find(|command| command.get_name() == "watch").unwrap();
    let is_a_setting =
        |option: &&Arg| of_watch.get_arguments().any(|own| own.get_id() == option.get_id());
    shared_options()
        .into_iter()
        .chain(watch.get_arguments().filter(is_a_setting).cloned())
        .collect()
}

fn setting(option: &Arg) -> String {
    format!("KUBELET_GUARD_{}", option.get_long().unwrap().to_uppercase().replace('-', "_"))
}

fn man_page() -> String {
    let (commands, options) = (commands(), shared_options());
    let synopses: Vec<_> = commands.iter().map(synopsis).collect();
    let settings = settings()
        .into_iter()
        .map(|option| format!(".TP\n.B {}\n{}\n", setting(&option), heading(&option)));
    let checks = CHECKS.iter().map(|check| {
        format!(".SS {}\n{}.\n{}", inline(check.id), inline(check.title), blocks(check.explanation))
    });
    let sections = [
        ("@SYNOPSIS@\n", synopses.join(".br\n")),
        (
            "@COMMANDS@\n",
            commands.iter().map(|command| command_section(command, &options)).collect(),
        ),
        ("@OPTIONS@\n", options.iter().map(argument_entry).collect()),
        ("@SETTINGS@\n", settings.collect()),
        ("@CHECKS@\n", checks.collect()),
    ];
    let template = fs::read_to_string(in_repository("packaging/kubelet-guard.8.in")).unwrap();
    let page = sections.iter().fold(template, |page, (mark, text)| page.replace(mark, text));
    format!(".\\\" Generated from kubelet-guard.8.in and src/ by: {UPDATE}\n{page}")
}

fn synopsis(command: &Command) -> String {
    let mut line = format!("\\fB{} {}\\fR", inline(NAME), inline(command.get_name()));
    if visible_arguments(command).any(|argument| !argument.is_positional()) {
        line += " [\\fIOPTION\\fR...]";
    }
    for argument in command.get_positionals() {
        line += &match argument.is_required_set() {
            true => format!(" {}", heading(argument)),
            false => format!(" [{}]", heading(argument)),
        };
    }
    line + "\n"
}

fn command_section(command: &Command, shared: &[Arg]) -> String {
    let about = inline(&command.get_about().unwrap().to_string());
    let is_shared = |argument: &Arg| shared.iter().any(|other| other.get_id() == argument.get_id());
    let has_all =
        visible_arguments(command).filter(|argument| is_shared(argument)).count() == shared.len();
    let own = visible_arguments(command)
        .filter(|argument| argument.get_help().is_some() && !(has_all && is_shared(argument)))
        .map(argument_entry);
    format!(".SS {}\n{about}.\n{}", inline(command.get_name()), own.collect::<String>())
}

/// An argument as it is typed.
fn heading(argument: &Arg) -> String {
    let value = argument.get_value_names().map(|names| format!("\\fI{}\\fR", inline(&names[0])));
    let value = value.filter(|_| argument.get_action().takes_values()).unwrap_or_default();
    let Some(long) = argument.get_long() else {
        let dashes = if argument.is_last_set() { "\\fB\\-\\-\\fR " } else { "" };
        let repeats = argument.get_num_args().is_some_and(|count| count.max_values() > 1);
        return format!("{dashes}{value}{}", if repeats { "..." } else { "" });
    };
    let flag = format!("\\fB\\-\\-{}\\fR", inline(long));
    match (value.is_empty(), argument.is_require_equals_set()) {
        (true, _) => flag,
        (_, true) => format!("{flag}[={value}]"),
        (_, false) => format!("{flag} {value}"),
    }
}

fn argument_entry(argument: &Arg) -> String {
    let help = inline(&argument.get_help().unwrap().to_string());
    let mut entry = format!(".TP\n{}\n{help}.\n", heading(argument));
    let values = argument.get_possible_values();
    if !values.is_empty() && !argument.is_hide_possible_values_set() {
        entry += ".RS\n";
        for value in values {
            let help = value.get_help().map(|help| format!(": {help}")).unwrap_or_default();
            entry += &format!(".br\n{}\n", inline(&format!("`{}`{help}", value.get_name())));
        }
        entry += ".RE\n";
    }
    entry
}

/// The Markdown that explanations use, as roff: paragraphs, lists and indented quotations.
fn blocks(markdown: &str) -> String {
    let block = |text: &str| match text.starts_with("    ") {
        true => {
            let lines: Vec<_> = text.lines().map(|line| escape(line.trim_start())).collect();
            format!(".PP\n.RS 4\n{}\n.RE\n", lines.join("\n.br\n"))
        }
        false => match text.strip_prefix("- ") {
            Some(list) => list
                .split("\n- ")
                .map(|item| format!(".IP \\(bu 2\n{}\n", inline(&item.replace("\n  ", "\n"))))
                .collect(),
            None => format!(".PP\n{}\n", inline(text)),
        },
    };
    markdown.split("\n\n").map(block).collect()
}

/// Code spans become bold.
fn inline(markdown: &str) -> String {
    let span = |(index, text): (usize, &str)| match index % 2 {
        0 => text.to_owned(),
        _ => format!("\\fB{text}\\fR"),
    };
    escape(markdown).split('`').enumerate().map(span).collect()
}

fn escape(text: &str) -> String {
    let text = text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq");
    // A line that starts with a dot would be a request.
    let guard = |line: &str| format!("{}{line}", if line.starts_with('.') { "\\&" } else { "" });
    text.lines().map(guard).collect::<Vec<_>>().join("\n")
}
