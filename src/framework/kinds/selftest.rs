//! The backend's built-in tests.

use crate::config::suite::Suite;
use crate::framework::case::{Case, CasePlan};
use crate::framework::host::{ListError, ListProcess, SuiteHost};
use crate::framework::interface::{FoundTests, Framework};

pub struct Selftest;

impl Framework for Selftest {
    fn list(
        &self,
        _: &Suite,
        host: &dyn SuiteHost,
        _: &mut dyn ListProcess,
    ) -> Result<FoundTests, ListError> {
        let case = |(name, command)| Case::planned(name, CasePlan { command, ..CasePlan::default() });
        Ok(Vec::from_iter(host.selftests().into_iter().map(case)).into())
    }

    /// A custom backend has none.
    fn may_be_empty(&self) -> bool {
        true
    }
}
