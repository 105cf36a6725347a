//! Counts the distinct tests that crashed on one backend.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::quarantine::{QuarantineRules, Trigger};
use crate::model::attempt::{Attempt, Excuse, Failure};
use crate::model::crash::{Crash, Site};
use crate::model::report::BackendReport;
use crate::model::test_result::TestResult;

/// A failure's crash, if it can count against a backend. Hangs, caught faults, baselined crashes and those
/// of a dying device cannot.
pub fn evidence<'f>(attempt: &Attempt, failure: &'f Failure) -> Option<&'f Crash> {
    let counts = !attempt.purpose.is_experiment()
        && !attempt.on_unhealthy_device
        && failure.excuse != Some(Excuse::Baseline);
    failure.fatal_crash().filter(|crash| counts && crash.signal.is_some() && crash.site != Site::Project)
}

pub fn backend_signature(crash: &Crash) -> Option<&String> {
    crash.signature.as_ref().filter(|_| crash.site == Site::Backend)
}

#[derive(Default)]
pub struct CrashTally {
    /// The distinct tests with each signature in the backend's code.
    by_signature: BTreeMap<String, BTreeSet<String>>,
    /// The distinct tests that crashed anywhere outside the project's libraries.
    anywhere: BTreeSet<String>,
}

impl CrashTally {
    /// Counts every crash of a test. Counting a test again adds only what is new.
    pub fn add(&mut self, test: &TestResult) {
        for crash in test.failures().filter_map(|(attempt, failure)| evidence(attempt, failure)) {
            let family = test.detail.as_ref().and_then(|detail| detail.family.as_ref());
            let distinct = format!("{}/{}", test.suite, family.unwrap_or(&test.name));
            if let Some(signature) = backend_signature(crash) {
                self.by_signature.entry(signature.clone()).or_default().insert(distinct.clone());
            }
            self.anywhere.insert(distinct);
        }
    }

    pub fn has_crash_in_backend(&self) -> bool {
        !self.by_signature.is_empty()
    }

    pub fn weigh(&self, rules: &QuarantineRules, backend: &BackendReport) -> Weighed<'_> {
        Weighed {
            tally: self,
            threshold: rules.threshold.get() as usize,
            trigger: rules.trigger,
            project_is_suspect: backend.project_changed && !backend.side_changed,
        }
    }
}

/// A tally, with the rules and the history that it is read by.
pub struct Weighed<'t> {
    tally: &'t CrashTally,
    pub threshold: usize,
    pub trigger: Trigger,
    /// Since the last healthy run the project changed, and the backend's side did not.
    project_is_suspect: bool,
}

impl Weighed<'_> {
    pub fn tests_with(&self, signature: &str) -> usize {
        self.tally.by_signature.get(signature).map_or(0, BTreeSet::len)
    }

    pub fn crashed_tests(&self) -> usize {
        self.tally.anywhere.len()
    }

    pub fn blames_backend_for(&self, signature: &str) -> bool {
        self.tests_with(signature) >= self.threshold && !self.project_is_suspect
    }

    pub fn any_crash_applies(&self) -> bool {
        self.trigger == Trigger::AnyCrash && self.crashed_tests() >= self.threshold
    }

    pub fn quarantines_backend(&self) -> bool {
        let is_blamed = || self.tally.by_signature.keys().any(|signature| self.blames_backend_for(signature));
        self.trigger != Trigger::Never && (self.any_crash_applies() || is_blamed())
    }
}
