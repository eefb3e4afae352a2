//! Swap, sysctls and /dev/kmsg.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::str::FromStr;

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::need::Reading;
use crate::facts::{Fact, Sysctl};
use crate::model::kubelet::sysctls;
use crate::model::path::BytePath;
use crate::os::files::if_exists;

impl Reading<'_> {
    pub fn swap(&mut self) {
        self.live.host.swap_areas = swap_areas().into();
    }

    pub fn sysctls(&mut self) {
        self.live.host.sysctls = sysctls().into();
    }

    pub fn kmsg(&mut self) {
        self.live.host.kmsg_error = Fact::Known(kmsg_error());
    }

    pub fn user_namespace(&mut self) {
        self.live.host.in_user_namespace = in_user_namespace().into();
    }
}

/// A kernel that is built without swap has no such file.
fn swap_areas() -> Result<Vec<BytePath>> {
    let text = if_exists(fs::read("/proc/swaps")).context("cannot read /proc/swaps")?;
    let text = text.unwrap_or_default();
    let lines = text.trim_ascii().split(|&byte| byte == b'\n').skip(1);
    Ok(lines
        .filter_map(|line| line.split(u8::is_ascii_whitespace).next())
        .map(BytePath::new)
        .collect())
}

fn sysctls() -> Result<BTreeMap<String, Sysctl>> {
    let read = |&(name, wanted): &(&str, i64)| {
        let value = sysctl(name)?;
        // Other users cannot tell what root may write.
        let is_writable = value == wanted
            || !geteuid().is_root()
            || access(path_of(name), Access::WRITE_OK).is_ok();
        Ok((name.to_owned(), Sysctl { value, is_writable }))
    };
    sysctls::WANTED.iter().map(read).collect()
}

pub fn sysctl<T: FromStr>(name: &str) -> Result<T> {
    let text = fs::read_to_string(path_of(name)).with_context(|| format!("cannot read {name}"))?;
    text.trim().parse().ok().with_context(|| format!("{name} is not a number"))
}

fn path_of(sysctl: &str) -> String {
    format!("/proc/sys/{}", sysctl.replace('.', "/"))
}

/// /dev/kmsg may be a link to the console, which must neither block nor become the guard's terminal.
fn kmsg_error() -> Option<String> {
    let opened = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open("/dev/kmsg");
    let would_fail_for_kubelet = |kind| kind != ErrorKind::PermissionDenied || geteuid().is_root();
    opened.err().filter(|error| would_fail_for_kubelet(error.kind())).map(|error| error.to_string())
}

/// The first user namespace maps every id to itself.
pub fn in_user_namespace() -> Result<bool> {
    let map = if_exists(fs::read_to_string("/proc/self/uid_map"))
        .context("cannot read /proc/self/uid_map")?;
    Ok(map.is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"])))
}
