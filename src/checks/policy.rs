//! The operator's say in what is checked and repaired.

use crate::model::path::BytePath;

#[derive(Clone)]
pub struct Policy {
    pub checks: Vec<&'static str>,
    pub keep: Vec<BytePath>,
    pub unmount_copies: bool,
    pub create_reserved: bool,
    pub stack_depth: usize,
    /// The hook runs before a kubelet that has not failed, so it spares it `kubelet --version`.
    pub defers_version: bool,
    /// It may come once a second, so other namespaces are read only for a fault on the host.
    pub is_a_glance: bool,
}

impl Policy {
    pub fn runs(&self, check: &str) -> bool {
        self.checks.contains(&check)
    }
}
