//! The operator's settings for what is checked and repaired.

use clap::ValueEnum;

use crate::model::path::BytePath;

#[derive(Clone)]
pub struct Policy {
    pub checks: Vec<&'static str>,
    pub keep: Vec<BytePath>,
    pub unmount_copies: bool,
    pub create_reserved: bool,
    pub stack_depth: usize,
    pub fail_on: FailOn,
}

/// The mildest finding that makes the exit status 1.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum FailOn {
    /// Starting the kubelet would harm running pods
    Harm,
    Error,
    Warning,
    /// Also a check that could not tell. The hook takes this for harm
    Unknown,
    Never,
}

impl Policy {
    pub fn runs(&self, check: &str) -> bool {
        self.checks.contains(&check)
    }

    /// The same policy, with only the checks that `is_kept` accepts.
    pub fn narrowed(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let checks = self.checks.iter().copied().filter(|id| is_kept(id)).collect();
        Self { checks, ..self.clone() }
    }
}
