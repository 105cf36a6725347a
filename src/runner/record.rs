//! All that a run found, before blame and the quarantine have their say.

use serde::{Deserialize, Serialize};

use crate::model::code::{CodeFingerprint, Provenance};
use crate::model::report::Report;
use crate::model::test_result::TestResult;
use crate::policy::merge::join;

#[derive(Default, Serialize, Deserialize)]
pub struct RunRecord {
    pub report: Report,
    /// An item for each of the report's tests, or none at all.
    pub provenance: Vec<Option<Provenance>>,
    pub code: Vec<CodeFingerprint>,
}

impl RunRecord {
    pub fn push(&mut self, result: TestResult, provenance: Option<Provenance>) {
        self.report.tests.push(result);
        self.provenance.push(provenance);
    }

    pub fn append(&mut self, mut part: Self) {
        let offset = self.code.len() as u32;
        part.provenance.iter_mut().flatten().for_each(|provenance| provenance.code += offset);
        self.provenance.append(&mut part.provenance);
        self.code.append(&mut part.code);
        join(&mut self.report, part.report);
    }
}
