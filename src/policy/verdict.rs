//! From a run's record to its exit code, and what a quarantine accounts for on the way.

use crate::model::attempt::Outcome;
use crate::model::exit;
use crate::model::quarantine::{Finding, Listed, Movement, Scope};
use crate::model::report::{BackendReport, BackendStatus, Report, TestResult};

/// The row of the blame table for a probe that breaks.
pub const PROBE_RULE: u8 = 2;

/// Whether a test's standing entry forgives this result. A manual entry names no crash, and forgives any failure.
pub fn forgives(entry: &Listed, result: &TestResult) -> bool {
    let signature = result.crash.as_ref().and_then(|crash| crash.signature.as_ref());
    match &entry.signature {
        Some(known) => result.outcome == Outcome::Crash && signature == Some(known),
        None => entry.manual && result.outcome.is_failure(),
    }
}

fn has_news(report: &Report, backend: &str, movement: Movement) -> bool {
    report.quarantine.iter().any(|news| news.movement == movement && news.entry.backend == backend)
}

/// Whether the backend's own breakage explains `finding`. In a read-only run the change under test is
/// the first suspect, unless the probe broke on pins that the change left alone.
fn stands(report: &Report, finding: &Finding) -> bool {
    if !report.run.read_only && !has_news(report, &finding.backend, Movement::Withheld) {
        return has_news(report, &finding.backend, Movement::Added);
    }
    let touched =
        report.backends.iter().any(|backend| backend.name == finding.backend && backend.pins_touched);
    finding.rule == Some(PROBE_RULE) && !touched
}

fn standing_findings<'a>(report: &'a Report, backend: &'a str) -> impl Iterator<Item = &'a Finding> {
    report.findings.iter().filter(move |finding| finding.backend == backend && stands(report, finding))
}

fn is_accounted_for(report: &Report, backend: &BackendReport) -> bool {
    let all_hardware_sick = backend.devices.iter().all(|device| device.sick.is_some());
    standing_findings(report, &backend.name).any(|finding| match finding.scope {
        Scope::Backend => true,
        Scope::Device { .. } => all_hardware_sick,
        Scope::Test(_) => false,
    })
}

/// Marks the results that this run's findings account for, once it is known which became quarantines.
pub fn account(report: &mut Report) {
    let mut tests = std::mem::take(&mut report.tests);
    for backend in &report.backends {
        let findings: Vec<_> = standing_findings(report, &backend.name).collect();
        if findings.is_empty() {
            continue;
        }
        let stopped = backend.status == BackendStatus::Broken && is_accounted_for(report, backend);
        let probe_broke = findings.iter().any(|finding| finding.rule == Some(PROBE_RULE));
        for test in tests.iter_mut().filter(|test| *test.backend == backend.name) {
            test.quarantined |= match test.outcome {
                Outcome::NotRun => stopped,
                outcome if outcome.is_failure() => {
                    (probe_broke && test.failed_on_sick_device())
                        || findings.iter().any(|finding| explains(finding, test))
                }
                _ => false,
            };
        }
    }
    report.tests = tests;
}

fn explains(finding: &Finding, test: &TestResult) -> bool {
    let Some(crash) = test.crash.as_ref().filter(|_| test.outcome == Outcome::Crash) else { return false };
    let same_crash =
        crash.signature.is_some() && finding.crash.as_ref().is_some_and(|c| c.signature == crash.signature);
    (same_crash && finding.scope == Scope::Backend) || finding.tests.contains(&test.id())
}

/// The reasons, beyond those already in `report.errors`, why a run that failed nowhere proves nothing.
pub fn gaps(report: &Report) -> Vec<String> {
    let mut gaps = Vec::new();
    let selected = |name: &str| -> usize {
        report.suites.iter().filter(|suite| suite.backend == name).map(|suite| suite.selected).sum()
    };
    let tested: Vec<_> =
        report.backends.iter().filter(|b| b.status == BackendStatus::Ok || b.fallback).collect();
    for backend in &tested {
        let mine = report.tests.iter().filter(|test| *test.backend == backend.name);
        let skipped = mine.filter(|test| test.outcome == Outcome::Skip).count();
        if skipped > 0 && skipped == selected(&backend.name) {
            gaps.push(format!(
                "all {skipped} tests of {} skipped, so nothing was tested there",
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
        || with_status(BackendStatus::Broken).any(|backend| !is_accounted_for(report, backend));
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
