//! Whose fault each crash is, and what that does to a backend.
//!
//! A [`CrashTally`] counts a backend's crashes, `table` blames each one, and `findings` says what to quarantine.

mod findings;
mod table;
mod tally;
#[cfg(test)]
mod tests;

use self::table::{Facts, blame_probe, blame_test};
pub use self::tally::{CrashTally, evidence};
use super::judge::decide_outcome;
use crate::config::quarantine::{QuarantineRules, Trigger};
use crate::model::attempt::Attempt;
use crate::model::crash::{Crash, Rule};
use crate::model::investigation::Conclusion;
use crate::model::outcome::Status;
use crate::model::quarantine::{Finding, Scope};
use crate::model::report::{BackendReport, BackendStatus, Report};
use crate::model::test_result::TestResult;

/// Blames every crash, and adds the findings that the tests' crashes give. It may run again, after a merge.
pub fn settle(report: &mut Report, rules: &QuarantineRules) {
    let Report { backends, tests, findings, other_attempts, .. } = report;
    let earlier: Vec<Finding> = findings.extract_if(.., |it| it.rule != Some(Rule::BrokenProbe)).collect();
    findings.iter_mut().flat_map(|finding| &mut finding.crash).for_each(|crash| blame_probe(crash, true));
    other_attempts.iter_mut().for_each(|other| alone(&mut other.attempt, rules));
    for backend in backends {
        let broken: Vec<&Finding> = findings.iter().filter(|it| it.backend == backend.name).collect();
        if let Some(crash) = &mut backend.crash {
            blame_probe(crash, !broken.is_empty() || crash.rule == Some(Rule::BrokenProbe));
        }
        let has_crash = |test: &TestResult| test.attempts.iter().any(|it| it.all_crashes().next().is_some());
        let mut crashed: Vec<&mut TestResult> =
            tests.iter_mut().filter(|test| has_crash(test) && *test.backend == backend.name).collect();
        let mut tally = CrashTally::default();
        crashed.iter().for_each(|test| tally.add(test));
        let tally = tally.weigh(rules, backend);
        for test in &mut crashed {
            let regressed = tally::has_regressed(test);
            let conclusion = test.investigation.as_ref().map(|it| &it.conclusion);
            for attempt in &mut test.attempts {
                let conclusion = conclusion.filter(|_| !attempt.purpose.is_experiment());
                let on_unhealthy_device = attempt.on_unhealthy_device && !broken.is_empty();
                blame_attempt(attempt, conclusion, |crash, facts| {
                    let same_as_probe = broken.iter().any(|it| crash.has_signature(it.signature()));
                    blame_test(
                        crash,
                        &Facts { same_as_probe, on_unhealthy_device, regressed, ..facts },
                        &tally,
                    );
                });
            }
            decide_outcome(test);
        }
        let crashed: Vec<&TestResult> = crashed.into_iter().map(|test| &*test).collect();
        findings.extend(findings::of(&crashed, &tally, &earlier));
        keep_what_quarantines(backend, findings, rules);
    }
    tests.iter_mut().for_each(answer_investigation);
}

/// A crash has been through the whole table. A wrong result has only its experiments.
fn answer_investigation(test: &mut TestResult) {
    let Some(found) = test.investigation.as_deref_mut() else { return };
    let rule = found.conclusion.rule.unwrap_or(Rule::NoEvidence);
    (found.blame, found.proof, found.why) = match &test.crash {
        Some(crash) => (crash.blame, crash.proof, crash.why.clone()),
        None => (rule.blame(), rule.proof(), format!("{}.", found.conclusion.why)),
    };
}

fn keep_what_quarantines(backend: &mut BackendReport, findings: &mut Vec<Finding>, rules: &QuarantineRules) {
    // An entry would name pins that a fallback did not use, or a prefix that was damaged on this host.
    let is_exempt = rules.trigger == Trigger::Never
        || backend.fallback
        || matches!(backend.status, BackendStatus::Quarantined | BackendStatus::Unavailable);
    findings.retain(|finding| finding.backend != backend.name || !is_exempt);
    let whole =
        findings.iter().find(|finding| finding.backend == backend.name && finding.scope == Scope::Backend);
    if let Some(finding) = whole.filter(|_| backend.status == BackendStatus::Ok) {
        (backend.status, backend.reason) = (BackendStatus::Broken, Some(finding.reason.clone()));
    }
}

/// Blames an attempt's crashes by their own stacks, with no other test and no history to go by.
pub fn alone(attempt: &mut Attempt, rules: &QuarantineRules) {
    let tally = CrashTally::default();
    let tally = tally.weigh(rules, &BackendReport::default());
    blame_attempt(attempt, None, |crash, facts| blame_test(crash, &facts, &tally));
}

fn blame_attempt(
    attempt: &mut Attempt,
    conclusion: Option<&Conclusion>,
    mut blame: impl FnMut(&mut Crash, Facts),
) {
    for index in 0..attempt.failures.len() {
        let is_evidence = evidence(attempt, &attempt.failures[index]).is_some();
        let failure = &mut attempt.failures[index];
        let conclusion = conclusion.filter(|it| it.is_about(failure)).cloned();
        let facts =
            Facts { is_evidence, conclusion, caught: failure.kind == Status::Fail, ..Facts::default() };
        if let Some(crash) = &mut failure.crash {
            blame(crash, facts);
        }
    }
    attempt.other_crashes.iter_mut().for_each(|other| blame(&mut other.crash, Facts::default()));
}
