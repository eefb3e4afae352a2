//! Once harm is found, it stands, whatever becomes of the run: safety rule 9.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::plan::Finding;
use crate::repair::verdict::VerdictFile;

/// The findings of harm that are not repaired. They outlive the thread that found them.
pub struct StandingHarm {
    findings: Mutex<Vec<Finding>>,
    /// Kept up to date, in case the guard is killed.
    verdict: Option<VerdictFile>,
}

impl StandingHarm {
    pub fn new(verdict: Option<VerdictFile>) -> Self {
        Self { findings: Mutex::default(), verdict }
    }

    /// Called when a finding is made, and again after its repair.
    pub fn update(&self, finding: &Finding) {
        if !finding.harm {
            return;
        }
        let mut findings = self.lock();
        findings.retain(|other| !other.is_same(finding));
        findings.extend((!finding.is_carried_out()).then(|| finding.clone()));
        let holds = !findings.is_empty();
        drop(findings);
        // An error is reported later, when the final verdict is written.
        let _ = self.verdict.as_ref().map(|file| file.write(holds));
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Finding>> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
