//! Which failures are investigated, and which of them are so alike that one stands for the rest.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::attempt::{Attempt, Failure};
use crate::model::crash::Site;
use crate::model::investigation::Investigation;
use crate::model::outcome::Status;
use crate::model::test_result::TestResult;
use crate::policy::judge::deciding;

const LINES_COMPARED: usize = 5;

/// The failure that a test's investigation is about. One with an excuse is known, and gets none.
pub fn is_investigated(test: &TestResult) -> Option<(&Attempt, &Failure)> {
    let (attempt, failure) = deciding(test).filter(|_| test.is_unexcused())?;
    let is_the_tests = |it: &&Failure| it.crash.is_some() || !(it.of_process || attempt.on_unhealthy_device);
    Some((attempt, failure.filter(|it| it.kind != Status::XPass).filter(is_the_tests)?))
}

/// False where the answer is plain without them, or where running the test again could take a device down.
pub fn needs_experiments(attempt: &Attempt, failure: &Failure) -> bool {
    let is_settled =
        failure.crash.as_ref().is_some_and(|it| it.site == Site::Project || it.run_died || it.is_slow());
    !(is_settled || failure.of_process || attempt.on_unhealthy_device || attempt.stuck)
}

/// The same for failures of one suite that are alike. `family` is the parameterised test that it is an instance of.
/// `None` where nothing is known to tell it from other failures.
pub fn likeness(test: &TestResult, failure: &Failure, family: Option<&str>, output: &str) -> Option<String> {
    static TIMES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9.]+ ?m?s\b").expect("a test compiles it"));
    let family = family.map(|family| format!("{}/{family}", test.suite));
    if let Some(crash) = failure.crash.as_ref().filter(|_| failure.kind != Status::Fail) {
        // Unrelated kernels can have one name, and every test that hangs waits in the same few calls.
        let scope = if crash.in_kernel || crash.signal.is_none() { family? } else { String::new() };
        return Some(format!("{scope} {}", crash.signature.as_ref()?));
    }
    let lines: Vec<&str> =
        output.lines().rev().filter(|line| !line.trim().is_empty()).take(LINES_COMPARED).collect();
    let message = failure.message.as_deref().unwrap_or_default();
    let said = || format!("{} {message} {}", test.suite, TIMES.replace_all(&lines.join("\n"), ""));
    family.or_else(|| (!lines.is_empty()).then(|| said().replace(&test.name, "")))
}

/// Whether `investigation` holds for a like failure that came after `predecessors`.
pub fn can_inherit(investigation: &Investigation, predecessors: impl FnOnce() -> Vec<String>) -> bool {
    let needed = &investigation.conclusion.after;
    needed.is_empty() || {
        let predecessors = predecessors();
        needed.iter().all(|test| predecessors.contains(test))
    }
}
