//! How a service's last run has ended, from the messages of its journal.

/// systemd's own words. Their first letters differ from release to release.
const EXITED: &str = "ain process exited, code=";
const RESTARTING: [&str; 2] = ["cheduling restart", "cheduled restart"];
const STARTING: &str = "Starting ";
const STARTED: &str = "Started ";
const STOPPING: &str = "Stopping ";

/// The last run whose main process has exited with a failure.
#[derive(Debug, PartialEq)]
pub struct FailedRun {
    /// All that the run has logged.
    pub log: String,
    /// Another start has begun since.
    pub is_followed: bool,
    /// Nobody has stopped or started the service by hand since.
    pub is_left_to_systemd: bool,
    /// Another start has begun since, and systemd has scheduled none.
    pub is_followed_by_hand: bool,
}

/// systemd and the service reach the journal on different sockets, so a process's last words may
/// be stored after the news of its exit. A run therefore lasts until the next start.
pub fn last_failed_run(journal: &str) -> Option<FailedRun> {
    let lines: Vec<_> = journal.lines().collect();
    let is_a_start = |line: &&str| line.starts_with(STARTING) || line.starts_with(STARTED);
    let is_a_stop = |line: &&str| line.starts_with(STOPPING);
    let is_a_restart = |line: &&str| RESTARTING.iter().any(|words| line.contains(words));
    let is_a_border = |line: &&str| {
        is_a_start(line) || is_a_stop(line) || is_a_restart(line) || line.contains(EXITED)
    };
    let exit = lines.iter().rposition(|line| line.contains(EXITED))?;
    let border = lines[..exit].iter().rposition(is_a_border);
    let after = &lines[exit..];
    let next_start = after.iter().position(is_a_start);
    let end = exit + next_start.unwrap_or(after.len());
    let was_stopped = border.is_some_and(|at| is_a_stop(&lines[at])) || after.iter().any(is_a_stop);
    Some(FailedRun {
        log: lines[border.map_or(0, |at| at + 1)..end].join("\n"),
        is_followed: next_start.is_some(),
        is_followed_by_hand: next_start.is_some() && !after.iter().any(is_a_restart),
        is_left_to_systemd: !was_stopped
            && (next_start.is_none() || after.iter().any(is_a_restart)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXIT: &str = "kubelet.service: main process exited, code=exited, status=255/n/a";
    const RESTART: &str = "kubelet.service holdoff time over, scheduling restart.";

    #[test]
    fn words_that_are_stored_after_the_exit_belong_to_that_run() {
        let journal = format!(
            "Started k.\n{EXIT}\nF old\n{RESTART}\nStarted k.\nI new\n{EXIT}\nF new\n{RESTART}\nStarted k.\nI next"
        );
        let run = last_failed_run(&journal).unwrap();
        assert_eq!(run.log, format!("I new\n{EXIT}\nF new\n{RESTART}"));
        assert!(run.is_followed && run.is_left_to_systemd);
    }

    #[test]
    fn only_a_start_or_a_stop_by_hand_ends_a_crash_loop() {
        for (ending, is_left_to_systemd) in [
            (EXIT.to_owned(), true),
            (format!("{EXIT}\nStarted k."), false),
            (format!("Stopping k...\n{EXIT}"), false),
            (format!("{EXIT}\n{RESTART}\nStarted k.\nStopping k..."), false),
        ] {
            let run = last_failed_run(&format!("Started k.\n{ending}")).unwrap();
            assert_eq!(run.is_left_to_systemd, is_left_to_systemd, "{ending}");
        }
        assert_eq!(last_failed_run("Started k."), None);
    }
}
