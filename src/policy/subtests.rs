//! Gives each subtest a result of its own, named `TEST@SUBTEST`.

use indexmap::IndexMap;

use super::baseline::Baseline;
use super::judge::{Known, judge};
use crate::model::attempt::{Attempt, Failure};
use crate::model::outcome::{Outcome, Status};
use crate::model::quarantine::ListedEntry;
use crate::model::test_result::TestResult;

/// `entries` are the quarantine's for `test`, which is judged.
pub fn results(test: &TestResult, baseline: &Baseline, entries: &[ListedEntry]) -> Vec<TestResult> {
    let mut attempts = IndexMap::<&str, Vec<Attempt>>::new();
    for whole in test.counted_attempts().filter(|_| test.outcome != Outcome::NotRun) {
        for subtest in &whole.subtests {
            let failure =
                subtest.status.is_failure().then(|| Failure::new(Status::Fail, "this subtest failed"));
            attempts.entry(&subtest.name).or_default().push(Attempt {
                purpose: whole.purpose,
                conditions: whole.conditions.clone(),
                log: whole.log.clone(),
                command: whole.command.clone(),
                on_unhealthy_device: whole.on_unhealthy_device && failure.is_some(),
                failures: Vec::from_iter(failure),
                ..Attempt::with_status(subtest.status)
            });
        }
    }
    // A baseline that names only the test stands for all of its subtests.
    let is_whole =
        || !baseline.expected(&test.name).is_empty() && baseline.failing_subtests(&test.name).is_empty();
    let shared: &[Outcome] = if !attempts.is_empty() && is_whole() { &[Outcome::Fail] } else { &[] };
    let result = |(subtest, attempts)| {
        let name = format!("{}@{subtest}", test.name);
        let mut result = TestResult { attempts, ..TestResult::new(&test.backend, &test.suite, &name) };
        judge(&mut result, Known { baseline: baseline.expected(&name), shared, entries, subtests: &[] });
        result.detail_mut().subtest_of = Some(test.name.clone());
        result
    };
    attempts.into_iter().map(result).collect()
}
