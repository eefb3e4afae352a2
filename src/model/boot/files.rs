//! The lines of fstab(5), sysctl.d(5), tmpfiles.d(5) and crontab(5) that matter to a boot.

use std::path::{Path, PathBuf};

use crate::model::systemd::syntax;

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
}

/// The number of the line that mounts `point`.
pub fn fstab_line(fstab: &str, point: &str) -> Option<usize> {
    let mounts_it = |line: &str| {
        // The octal escapes are the same as in a unit file.
        let words = syntax::split(line.as_bytes());
        !line.trim_start().starts_with('#')
            && words
                .get(1)
                .is_some_and(|word| Path::new(&*String::from_utf8_lossy(word)) == Path::new(point))
    };
    fstab.lines().position(mounts_it).map(|index| index + 1)
}

/// Each assignment, with dots in its name.
pub fn sysctls(text: &str) -> impl Iterator<Item = (String, i64)> {
    lines(text).filter_map(|line| {
        let (name, value) = line.trim_start_matches('-').split_once('=')?;
        Some((name.trim().replace('/', "."), value.split_whitespace().next()?.parse().ok()?))
    })
}

/// The sysctls that a kernel has from its build configuration, and then from its command line.
pub fn sysctls_of_the_kernel(config: &str, command_line: &str) -> Vec<(String, i64)> {
    let of_config = config.lines().filter_map(|line| match line {
        "CONFIG_PANIC_ON_OOPS=y" => Some("kernel.panic_on_oops=1".into()),
        "# CONFIG_PANIC_ON_OOPS is not set" => Some("kernel.panic_on_oops=0".into()),
        _ => Some(format!("kernel.panic={}", line.strip_prefix("CONFIG_PANIC_TIMEOUT=")?)),
    });
    let of_command_line = command_line.split_whitespace().filter_map(|word| match word {
        "oops=panic" => Some("kernel.panic_on_oops=1".into()),
        _ if word.starts_with("panic=") => Some(format!("kernel.{word}")),
        _ => word.strip_prefix("sysctl.").map(str::to_owned),
    });
    let defaults = ["vm.overcommit_memory=0", "vm.panic_on_oom=0"].map(String::from);
    let all: Vec<String> = defaults.into_iter().chain(of_config).chain(of_command_line).collect();
    sysctls(&all.join("\n")).collect()
}

/// A path that systemd-tmpfiles makes.
pub struct TemporaryFile {
    path: PathBuf,
    is_a_copy: bool,
}

impl TemporaryFile {
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        lines(text).filter_map(|line| {
            let words = syntax::split(line.as_bytes());
            let kind = *words.first()?.first().filter(|kind| b"fFdDvqQpLcbC".contains(kind))?;
            let path = String::from_utf8(syntax::resolve_specifiers(words.get(1)?, "")).ok()?;
            Some(Self {
                path: path.replacen("/var/run/", "/run/", 1).into(),
                is_a_copy: kind == b'C',
            })
        })
    }

    /// It makes the parents of its path too, and a copy has the files of its source.
    pub fn makes(&self, path: &Path) -> bool {
        self.path.starts_with(path) || self.is_a_copy && path.starts_with(&self.path)
    }
}

/// What cron runs at a boot. In the system's tables a user's name comes first.
pub fn commands_at_reboot(crontab: &str, has_users: bool) -> impl Iterator<Item = &str> {
    lines(crontab).filter_map(move |line| {
        let rest = line.strip_prefix("@reboot")?.trim_start();
        if has_users { Some(rest.split_once(char::is_whitespace)?.1) } else { Some(rest) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_on_its_line() {
        let fstab =
            "# /dev/a /data ext4\r\n\r\nUUID=1\t/data/  ext4 defaults\r\nLABEL=b /a\\040b xfs";
        assert_eq!(
            ["/data", "/a b", "/c"].map(|point| fstab_line(fstab, point)),
            [Some(3), Some(4), None]
        );
    }

    #[test]
    fn the_command_line_overrides_the_kernels_configuration() {
        let all = sysctls_of_the_kernel(
            "CONFIG_PANIC_TIMEOUT=5\nCONFIG_PANIC_ON_OOPS=y",
            "ro panic=10 sysctl.vm/overcommit_memory=1",
        );
        let values = std::collections::BTreeMap::from_iter(all);
        assert_eq!(
            ["kernel.panic", "kernel.panic_on_oops", "vm.overcommit_memory"]
                .map(|name| values[name]),
            [10, 1, 1]
        );
    }

    #[test]
    fn a_directory_of_tmpfiles_is_empty_unless_it_is_a_copy() {
        let makes =
            |line, path| TemporaryFile::all_in(line).any(|file| file.makes(Path::new(path)));
        assert!(makes("L+ %t/a/b - - - - /c", "/run/a/b") && makes("f /var/run/a/b", "/run/a"));
        assert!(makes("C /run/a - - - - /etc/a", "/run/a/b"));
        assert!(
            !makes("d /run/a 0755", "/run/a/b")
                && !makes("r /run/a", "/run/a")
                && !makes("#f /run/a", "/run/a")
        );
    }
}
