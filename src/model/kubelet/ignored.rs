//! The keys of its configuration file that a kubelet says it does not know, and starts without.

const WARNING: &str = "lenient decoding as strict decoding failed";
/// Older kubelets name only the first, as `found unknown field: KEY,`.
const BEFORE_A_KEY: &str = "unknown field";
const MOST_KEYS: usize = 20;

pub fn keys(log: &str) -> Vec<String> {
    let Some((_, rest)) = log.split_once(WARNING) else { return Vec::new() };
    let (first, more) = rest.split_once('\n').unwrap_or((rest, ""));
    let continuation = more.lines().take_while(|line| line.starts_with(['\t', ' ']));
    let key = |text: &str| {
        let text = text.trim_start_matches([':', ' ', '\\', '"']);
        Some(text.split(['\\', '"', ',']).next()?.to_owned()).filter(|key| is_a_name(key))
    };
    let mut keys = Vec::new();
    for line in [first].into_iter().chain(continuation) {
        for key in line.split(BEFORE_A_KEY).skip(1).filter_map(key) {
            keys.extend((!keys.contains(&key) && keys.len() < MOST_KEYS).then_some(key));
        }
    }
    keys
}

/// A line that was pasted in the wrong place can be a secret that YAML takes for a key.
pub fn is_a_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.[]".contains(&byte);
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    (1..=64).contains(&text.len()) && text.bytes().all(is_plain) && digits <= 4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_the_warning_gives_its_keys_and_nothing_else() {
        let start = "I0102 15:04:05.000000 7 codec.go:1] \"Using lenient decoding as strict decoding failed\" err=";
        let other = "\nE0102 15:04:05.000000 7 file.go:1] unknown field \"ofAPod\"";
        for (rest, expected) in [
            (
                r#""strict decoding error: unknown field \"maxPod\", unknown field \"logging.formt\"""#,
                &["maxPod", "logging.formt"][..],
            ),
            (
                "<\n\tline 3: key \"a\" already set in map, unknown field \"maxPod\"\n >",
                &["maxPod"],
            ),
            (r#""ReadObject: found unknown field: maxPod, error found in #10 byte""#, &["maxPod"]),
            (r#""unknown field \"abcdef.0123456789abcdef\", unknown field \"a b\"""#, &[]),
        ] {
            assert_eq!(keys(&format!("{start}{rest}{other}")), expected, "{rest}");
        }
        assert!(keys(other).is_empty());
    }
}
