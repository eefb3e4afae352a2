//! The answer of a check that could not tell: safety rule 11.

use crate::facts::Fact;
use crate::plan::{Finding, Lack};

/// Why a check could not tell.
pub struct Unknown {
    pub why: String,
    pub remedy: &'static str,
    pub lacks: Option<Lack>,
}

impl Unknown {
    pub fn because(why: impl Into<String>) -> Self {
        Self { why: why.into(), remedy: "", lacks: None }
    }

    pub fn not_recorded(why: &str, lacks: Lack) -> Self {
        Self {
            why: why.into(),
            remedy: "Run `kubelet-guard snapshot` on the node, and `check --snapshot` on its output.",
            lacks: Some(lacks),
        }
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
        Self { lacks: unknown.lacks, ..Self::unknown(unknown.why).remedy(unknown.remedy) }
    }
}
