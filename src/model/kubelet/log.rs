//! Finding the line with which a kubelet, or its launcher, has exited.

use serde_json::Value;

const MAX_CHARACTERS: usize = 1000;

/// The kubelet logs these at the level of an ordinary error, and then exits.
const TIME_TO_FINISH: &[&str] = &[
    "command failed",
    "Failed to start ContainerManager",
    "Failed to start cAdvisor",
    "Failed to listen and serve",
    "Failed to initialize internal modules",
    "Failed to run kubelet",
    "Failed to parse kubelet flag",
    "Failed to validate kubelet",
    "Failed to load kubelet config file",
    "Failed to set feature gates",
    "Failed to construct kubelet dependencies",
    "Failed to precede kubeletConfigFlag",
    "Failed to register CRI auth plugins",
    "Unknown command",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Fatal,
    Routine,
}

/// What one line says of itself, after whatever the journal, syslog or a launcher has put before it.
pub fn level_of(line: &str) -> Option<Level> {
    let header = line.as_bytes().windows(6).position(|start| {
        matches!(
            start,
            [b'I' | b'W' | b'E' | b'F', b'0' | b'1', b'0'..=b'9', b'0'..=b'3', b'0'..=b'9', b' ']
        )
    });
    let after_prefix = ["]: ", " kubelet: "].iter().find_map(|end| Some(line.split_once(end)?.1));
    let message = header.map(|start| &line[start..]).or(after_prefix).unwrap_or(line);
    // k0s quotes the kubelet's line, and so escapes the quotes in it.
    if fatal_message(&[&message.replace("\\\"", "\"")]).or(fatal_message(&[message])).is_some() {
        Some(Level::Fatal)
    } else {
        let has_a_level = header.is_some() || line.contains("level=") || line.contains("\"msg\":");
        has_a_level.then_some(Level::Routine)
    }
}

/// The last fatal message in `log`, on one line and without its header.
pub fn fatal_line(log: &str) -> Option<String> {
    let lines: Vec<_> = log.lines().collect();
    let message = (0..lines.len()).rev().find_map(|start| fatal_message(&lines[start..]))?;
    let words: Vec<_> = message.split_whitespace().collect();
    Some(words.join(" ").chars().take(MAX_CHARACTERS).collect())
}

/// The message that starts on the first of `lines`, if it is a fatal one.
fn fatal_message(lines: &[&str]) -> Option<String> {
    let line = lines[0];
    // After "Error: " come the words of cobra. "panic: " and "fatal error: " are Go's own.
    if ["Error: ", "panic: ", "fatal error: "].iter().any(|start| line.starts_with(start)) {
        let is_part = |line: &&&str| !line.is_empty() && !line.starts_with("Usage:");
        return Some(
            lines.iter().take_while(is_part).take(8).copied().collect::<Vec<_>>().join(" "),
        );
    }
    // The flag parser of an old kubelet, whose log may go to a file.
    if ["unknown flag: ", "flag needs an argument: "].iter().any(|start| line.starts_with(start)) {
        return Some(line.into());
    }
    // k3s, RKE2 and k0s log with logrus.
    if let Some((_, message)) =
        line.split_once("level=fatal msg=").or(line.split_once("level=error msg=\"Error: "))
    {
        return Some(message.into());
    }
    let (is_marked_fatal, message) = klog_error(lines).or_else(|| json_error(line))?;
    let is_last =
        TIME_TO_FINISH.iter().any(|words| message.trim_start_matches('"').starts_with(words));
    (is_marked_fatal || is_last).then_some(message)
}

/// Reads `E0102 15:04:05.000000 42 run.go:72] MESSAGE`, and the indented lines that continue it.
fn klog_error(lines: &[&str]) -> Option<(bool, String)> {
    let (header, message) = lines[0].split_once("] ")?;
    let [level @ (b'E' | b'F'), b'0' | b'1', _, _, _, b' ', ..] = header.as_bytes() else {
        return None;
    };
    let is_indented = |line: &&&str| line.starts_with(['\t', ' ']);
    let rest = lines[1..].iter().take_while(is_indented);
    Some((*level == b'F', rest.fold(message.into(), |message: String, line| message + line)))
}

fn json_error(line: &str) -> Option<(bool, String)> {
    let entry: Value = serde_json::from_slice(line.as_bytes()).ok()?;
    Some((false, format!("{} err={}", entry["msg"], entry.get("err")?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_fatal_line_is_found_among_other_errors() {
        let noise = "E0102 15:04:05.000000 7 kubelet.go:1] \"Image garbage collection failed\"\n";
        for (text, expected) in [
            (
                "F0102 15:04:05.000000 7 server.go:156] unknown flag: --a\ngoroutine 1",
                "unknown flag: --a",
            ),
            (
                "E0102 15:04:05.000000 7 run.go:72] \"command failed\" err=\"a\"",
                "\"command failed\" err=\"a\"",
            ),
            (
                "E1102 15:04:05.000000 7 run.go:72] \"command failed\" err=<\n\ta\n\tb\n >",
                "\"command failed\" err=< a b >",
            ),
            // An old kubelet quotes the content of cpuset.cpus with its newline.
            (
                "F0102 15:04:05.000000 7 kubelet.go:1] failed to write 0-1\n to cpuset.cpus\ngoroutine 1\n\ta.go",
                "failed to write 0-1 to cpuset.cpus",
            ),
            ("  --v Level\nflag needs an argument: --a", "flag needs an argument: --a"),
            ("Error: unknown flag: --a\nUsage:\n  kubelet [flags]", "Error: unknown flag: --a"),
            (
                "panic: unrecognized feature gate: A\n\ngoroutine 1",
                "panic: unrecognized feature gate: A",
            ),
            (r#"{"ts":1,"msg":"command failed","err":"a"}"#, "\"command failed\" err=\"a\""),
            ("time=\"2026\" level=fatal msg=\"no memory cgroup\"", "\"no memory cgroup\""),
        ] {
            assert_eq!(fatal_line(&format!("{noise}{text}\n{noise}")).as_deref(), Some(expected));
        }
        assert_eq!(fatal_line(noise), None);
    }
}
