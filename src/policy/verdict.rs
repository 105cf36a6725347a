//! From a run's record to its exit code, and what the run's own findings excuse on the way.

use super::blame::evidence;
use super::judge::{decide_outcome, device_may_explain};
use crate::model::attempt::{Attempt, Excuse, Failure};
use crate::model::crash::{Proof, Rule, Site};
use crate::model::exit;
use crate::model::outcome::Outcome;
use crate::model::quarantine::{Finding, Movement, Scope};
use crate::model::report::{BackendReport, BackendStatus, Report, SuiteReport};

/// Takes out the findings that would quarantine a test for a second crash. That one fails the run instead.
pub fn refuse_second_entries(report: &mut Report) {
    let is_second = |finding: &mut Finding| {
        let obeyed = |movement| matches!(movement, Movement::Obeyed | Movement::Overdue);
        report.quarantine.iter().filter(|news| obeyed(news.movement)).map(|news| &news.entry).any(|entry| {
            entry.backend == finding.backend
                && entry.test.clone().map(Scope::Test).as_ref() == Some(&finding.scope)
                && !entry.manual
                && entry.signature.as_ref() != finding.signature()
        })
    };
    for finding in report.findings.extract_if(.., is_second) {
        let (test, backend) = (finding.tests.concat(), finding.backend);
        report
            .warnings
            .push(format!("{test} on {backend} is quarantined for another crash, so this one fails the run"));
    }
}

/// Call it once it is known which findings became quarantine entries.
pub fn give_verdict(report: &mut Report) {
    excuse_by_findings(report);
    for gap in gaps(report) {
        if !report.errors.contains(&gap) {
            report.errors.push(gap);
        }
    }
    add_idle_suites(report);
    for backend in
        report.backends.iter_mut().filter(|it| it.status == BackendStatus::Ok && !it.suspected.is_empty())
    {
        let mut entries = report.quarantine.iter().map(|news| &news.entry);
        let entry = entries.find(|it| it.backend == backend.name && it.proof == Some(Proof::Suspected));
        (backend.status, backend.reason) =
            (BackendStatus::Quarantined, entry.map(|entry| entry.reason.clone()));
    }
    report.exit_code = exit_code(report);
}

/// Names the suites that passed without their backend. One shard may hold only such tests, so the merge decides.
fn add_idle_suites(report: &mut Report) {
    let is_idle =
        |suite: &&SuiteReport| suite.used_backend == Some(false) && suite.must_use_backend != Some(false);
    for suite in
        report.suites.iter().filter(is_idle).filter(|_| report.run.shard.is_none_or(|it| it.count == 1))
    {
        let line = format!(
            "no test of suite {} used the driver or device of {}; they may have fallen back to the CPU. \
             If they need no backend, give the suite `must_use_backend: false`",
            suite.name, suite.backend
        );
        let is_error = report.run.strict || suite.must_use_backend == Some(true);
        let lines = if is_error { &mut report.errors } else { &mut report.warnings };
        lines.extend((!lines.contains(&line)).then_some(line));
    }
}

/// The findings of `backend` that may excuse failures. In a read-only run the change under test is the first
/// suspect, unless the probe broke on pins that the change left alone.
fn excusing<'r>(report: &'r Report, backend: &BackendReport) -> Vec<&'r Finding> {
    let has = |movement| {
        report.quarantine.iter().any(|it| it.movement == movement && it.entry.backend == backend.name)
    };
    let is_read_only = report.run.read_only || has(Movement::Withheld);
    let excuses = |finding: &&Finding| match is_read_only {
        true => finding.rule == Some(Rule::BrokenProbe) && !backend.pins_touched,
        false => has(Movement::Added),
    };
    report.findings.iter().filter(|finding| finding.backend == backend.name).filter(excuses).collect()
}

/// Whether `findings` excuse that the whole backend stopped.
fn excuse_stop(findings: &[&Finding], backend: &BackendReport) -> bool {
    let stops = |finding: &&Finding| match finding.scope {
        Scope::Backend => true,
        Scope::Device { .. } => backend.devices.iter().all(|device| device.unhealthy.is_some()),
        Scope::Test(_) => false,
    };
    backend.status == BackendStatus::Broken
        && backend.crash.as_ref().is_none_or(|crash| crash.site != Site::Project)
        && findings.iter().any(stops)
}

fn excuse_by_findings(report: &mut Report) {
    let mut tests = std::mem::take(&mut report.tests);
    for backend in &report.backends {
        let findings = excusing(report, backend);
        let stopped = excuse_stop(&findings, backend);
        let probe_broke = stopped && findings.iter().any(|finding| finding.rule == Some(Rule::BrokenProbe));
        for test in tests.iter_mut().filter(|test| !findings.is_empty() && *test.backend == backend.name) {
            test.quarantined |= test.outcome == Outcome::NotRun && stopped;
            if !test.is_unexcused() {
                continue;
            }
            let id = test.id();
            for attempt in test.attempts.iter_mut().filter(|attempt| !attempt.purpose.is_experiment()) {
                for index in 0..attempt.failures.len() {
                    let failure = &attempt.failures[index];
                    if (probe_broke && device_may_explain(attempt, failure))
                        || findings.iter().any(|finding| is_about(finding, &id, attempt, failure))
                    {
                        attempt.failures[index].excuse.get_or_insert(Excuse::Quarantine);
                    }
                }
            }
            decide_outcome(test);
        }
    }
    report.tests = tests;
}

fn is_about(finding: &Finding, test: &String, attempt: &Attempt, failure: &Failure) -> bool {
    let is_same = failure.fatal_crash().is_some_and(|crash| crash.has_signature(finding.signature()))
        || (finding.is_hang() && failure.is_hang() && finding.tests.contains(test));
    // `trigger: any-crash` has no rule, and takes every crash of its tests.
    let is_any = finding.rule.is_none() && evidence(attempt, failure).is_some();
    (is_same && finding.scope == Scope::Backend) || ((is_same || is_any) && finding.tests.contains(test))
}

/// The reasons, beyond those already in `report.errors`, why a run that failed nowhere proves nothing.
fn gaps(report: &Report) -> Vec<String> {
    let mut gaps = Vec::new();
    let selected = |name: &str| -> usize {
        report.suites.iter().filter(|suite| suite.backend == name).map(|suite| suite.selected).sum()
    };
    let tested: Vec<_> = report.backends.iter().filter(|backend| backend.is_tested()).collect();
    for backend in &tested {
        let mine = report.tests.iter().filter(|test| *test.backend == backend.name);
        let skipped =
            mine.filter(|test| test.outcome == Outcome::Skip && test.subtest_of().is_none()).count();
        if skipped > 0 && skipped == selected(&backend.name) {
            gaps.push(format!(
                "all {skipped} tests of {} skipped, so nothing was tested there",
                backend.name
            ));
        }
        let has_tests =
            report.tests.iter().any(|test| *test.backend == backend.name) || selected(&backend.name) > 0;
        if backend.required
            && !has_tests
            && report.run.selection.is_empty()
            && report.run.interrupted.is_none()
        {
            gaps.push(format!(
                "the required backend {} has no test; check the suites' `backends`, `requires` and `include`",
                backend.name
            ));
        }
    }
    let is_left_out = |backend: &BackendReport| {
        backend.excused || matches!(backend.status, BackendStatus::Quarantined | BackendStatus::Disabled)
    };
    let explained = !report.errors.is_empty()
        || report.run.interrupted.is_some()
        || report.backends.iter().any(|backend| backend.status != BackendStatus::Ok && !is_left_out(backend));
    if explained {
        return gaps;
    }
    if tested.is_empty() && report.run.named_backends.is_empty() {
        gaps.push(
            "no backend could be tested: each is quarantined, disabled or absent from this host".into(),
        );
    } else if !tested.is_empty()
        && report.tests.is_empty()
        && tested.iter().all(|backend| selected(&backend.name) == 0)
    {
        let names: Vec<_> = tested.iter().map(|backend| backend.name.as_str()).collect();
        let by = if report.run.selection.is_empty() {
            String::new()
        } else {
            format!(" by {}", report.run.selection)
        };
        gaps.push(format!("no test was selected on {}{by}; `ci-orch list` shows them all", names.join(", ")));
    }
    gaps
}

pub fn exit_code(report: &Report) -> u8 {
    if let Some(signal) = report.run.interrupted {
        return exit::stopped_by(signal);
    }
    let strict = report.run.strict;
    let unexcused = || report.tests.iter().filter(|test| !test.quarantined).map(|test| test.outcome);
    let with_status = |status| report.backends.iter().filter(move |backend| backend.status == status);

    let failed = unexcused().any(|outcome| outcome.is_failure() || (strict && outcome == Outcome::Flaky))
        || with_status(BackendStatus::Broken)
            .any(|backend| !excuse_stop(&excusing(report, backend), backend));
    let untested = !report.errors.is_empty()
        || unexcused().any(|outcome| outcome == Outcome::NotRun)
        || with_status(BackendStatus::Unavailable).any(|backend| !backend.excused);
    let quarantined = with_status(BackendStatus::Broken).next().is_some()
        || with_status(BackendStatus::Quarantined).any(|backend| strict || backend.required)
        || report.quarantine.iter().any(|news| match news.movement {
            Movement::Added => news.entry.test.is_some(),
            Movement::Overdue => true,
            _ => false,
        });
    match () {
        () if failed => exit::FAILED,
        () if untested => exit::COULD_NOT_TEST,
        () if quarantined => exit::QUARANTINED,
        () => exit::OK,
    }
}

#[cfg(test)]
mod tests;
