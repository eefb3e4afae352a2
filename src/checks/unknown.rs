//! The answer of a check that could not tell: safety rule 11.

use crate::facts::Fact;
use crate::plan::{Cause, Cure, Finding, Lack};

pub const UNREADABLE: Cause = Cause::new("unreadable");
pub const NO_SETTINGS: Cause = Cause::new("settings-unknown").cured_by(Cure::Guard);
pub const NO_VERSION: Cause = Cause::new("version-unknown").cured_by(Cure::Guard);
const NOT_IN_THE_FILE: Cause = Cause::new("not-in-file").cured_by(Cure::Guard);
pub const CAUSES: &[Cause] = &[UNREADABLE, NO_SETTINGS, NO_VERSION, NOT_IN_THE_FILE];

/// Why a check could not tell.
pub struct Unknown {
    pub cause: Cause,
    pub why: String,
    pub remedy: &'static str,
    pub lacks: Option<Lack>,
}

impl Unknown {
    pub fn because(why: impl Into<String>) -> Self {
        Self { cause: UNREADABLE, why: why.into(), remedy: "", lacks: None }
    }

    /// The check does not run, and there is nothing to report.
    pub fn left_out() -> Self {
        Self { lacks: Some(Lack::Attempt), ..Self::because("") }
    }

    pub fn not_recorded(why: &str, lacks: Lack) -> Self {
        Self {
            cause: NOT_IN_THE_FILE,
            why: why.into(),
            remedy: "Run `kubelet-guard snapshot` on the node, and `check --snapshot` on its output.",
            lacks: Some(lacks),
        }
    }

    /// None for a check that was left out.
    pub fn into_finding(self) -> Option<Finding> {
        (self.lacks != Some(Lack::Attempt)).then(|| self.into())
    }

    pub fn lacks_version(&self) -> bool {
        self.lacks == Some(Lack::KubeletVersion)
    }
}

/// The fact's value. Without one, `question` stays open.
pub fn known<'a, T>(fact: &'a Fact<T>, question: &str) -> Result<&'a T, Unknown> {
    fact.get().map_err(|why| Unknown::because(format!("cannot tell {question}: {why}")))
}

/// Like `known`, for a fact that a stored snapshot may lack.
pub fn recorded<'a, T>(fact: &'a Fact<T>, question: &str) -> Result<&'a T, Unknown> {
    match fact {
        Fact::NotRead => {
            Err(Unknown::not_recorded("this snapshot does not show this", Lack::NewerSnapshot))
        }
        _ => known(fact, question),
    }
}

impl From<Unknown> for Finding {
    fn from(unknown: Unknown) -> Self {
        Self {
            lacks: unknown.lacks,
            ..Self::unknown(unknown.cause, unknown.why).remedy(unknown.remedy)
        }
    }
}
