//! Sorts a run's results into what a reader needs first. Every summary is laid out from this.

use std::collections::{BTreeMap, HashMap};

use super::text::some_of;
use crate::model::attempt::Outcome;
use crate::model::crash::{Blame, Crash, Site};
use crate::model::quarantine::{Movement, QuarantineNews};
use crate::model::report::{BackendReport, BackendStatus, Report, TestResult};
use crate::model::text::count;

/// How many tests had each outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Counts(pub BTreeMap<Outcome, usize>);

impl Counts {
    pub fn add(&mut self, outcome: Outcome) {
        *self.0.entry(outcome).or_default() += 1;
    }

    pub fn of(&self, outcome: Outcome) -> usize {
        self.0.get(&outcome).copied().unwrap_or(0)
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }

    pub fn failures(&self) -> usize {
        self.0.iter().filter(|(outcome, _)| outcome.is_failure()).map(|(_, n)| n).sum()
    }

    /// For example `40 passed, 2 crashed`.
    pub fn in_words(&self) -> String {
        let parts: Vec<_> =
            self.0.iter().map(|(&outcome, n)| format!("{n} {}", past_tense(outcome))).collect();
        parts.join(", ")
    }
}

pub fn past_tense(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Pass => "passed",
        Outcome::Fail => "failed",
        Outcome::Crash => "crashed",
        Outcome::Timeout => "timed out",
        Outcome::Flaky => "flaky",
        Outcome::Skip => "skipped",
        Outcome::Xfail => "failed as expected",
        Outcome::Xpass => "passed unexpectedly",
        Outcome::NotRun => "not run",
    }
}

/// The crashes of one backend that share a signature and a blame.
pub struct CrashGroup<'a> {
    pub backend: &'a str,
    /// The first of them.
    pub crash: &'a Crash,
    pub log: Option<&'a str>,
    pub probe: bool,
    pub tests: Vec<&'a TestResult>,
    /// Crashes and tries, where anything was tried more than once.
    pub rate: Option<(u32, u32)>,
}

impl CrashGroup<'_> {
    /// For example `the probe and 2 tests: unit/a, unit/b`.
    pub fn victims(&self, limit: usize) -> String {
        let names = some_of(self.tests.iter().map(|test| test.id()), limit);
        let tests = match self.tests.len() {
            0 => return "the probe".to_owned(),
            1 => names,
            n => format!("{n} tests: {names}"),
        };
        if self.probe { format!("the probe and {tests}") } else { tests }
    }

    /// Why this crash does not fail the run by itself, if it does not.
    pub fn excuse(&self) -> Option<&'static str> {
        if self.tests.is_empty() || self.tests.iter().any(|test| is_unexcused(test)) {
            None
        } else if self.tests.iter().any(|test| test.quarantined) {
            Some("quarantined")
        } else {
            Some("passed on a retry")
        }
    }

    /// The command that repeats the first of its tests.
    pub fn replay(&self) -> Option<&str> {
        replay(self.tests.first()?)
    }

    pub fn rate_in_words(&self) -> Option<String> {
        self.rate.map(|(crashes, tries)| rate("crashed", crashes, tries))
    }
}

pub struct Digest<'a> {
    pub report: &'a Report,
    pub totals: Counts,
    /// The failures that no quarantine accounts for.
    pub unexcused: Counts,
    pub backends: Vec<(&'a BackendReport, Counts)>,
    /// Those that fail the run come first, then the largest.
    pub crashes: Vec<CrashGroup<'a>>,
    /// Failures without a stack.
    pub failures: Vec<&'a TestResult>,
    pub flaky: Vec<&'a TestResult>,
    /// Tests that did not run, by backend and reason.
    pub not_run: BTreeMap<(&'a str, &'a str), usize>,
    /// Who left or noticed something, and what.
    pub remarks: Vec<(String, String)>,
}

impl<'a> Digest<'a> {
    pub fn of(report: &'a Report) -> Self {
        let mut digest = Self {
            report,
            totals: Counts::default(),
            unexcused: Counts::default(),
            backends: report.backends.iter().map(|backend| (backend, Counts::default())).collect(),
            crashes: crash_groups(report),
            failures: Vec::new(),
            flaky: Vec::new(),
            not_run: BTreeMap::new(),
            remarks: Vec::new(),
        };
        for suite in report.suites.iter().filter(|suite| !suite.stray_files.is_empty()) {
            digest.remarks.push((format!("{} {}", suite.backend, suite.name), strays(&suite.stray_files)));
        }
        for test in &report.tests {
            digest.take(test);
        }
        digest.failures.sort_by_key(|test| test.quarantined);
        digest
    }

    fn take(&mut self, test: &'a TestResult) {
        self.totals.add(test.outcome);
        if is_unexcused(test) {
            self.unexcused.add(test.outcome);
        }
        if let Some((_, counts)) = self.backends.iter_mut().find(|(b, _)| *b.name == *test.backend) {
            counts.add(test.outcome);
        }
        match test.outcome {
            Outcome::Flaky => self.flaky.push(test),
            Outcome::NotRun => {
                *self.not_run.entry((&test.backend, message(test).unwrap_or_default())).or_default() += 1;
            }
            outcome if outcome.is_failure() && test.crash.is_none() => self.failures.push(test),
            _ => {}
        }
        self.remarks.extend(remarks(test).into_iter().map(|remark| (label(test), remark)));
    }

    /// What to tell a reader who expected a crash to quarantine its backend.
    pub fn policy_hint(&self) -> Option<&'static str> {
        let spared = |group: &CrashGroup<'_>| {
            let crash = group.crash;
            crash.signal.is_some()
                && crash.blame != Blame::Backend
                && crash.site != Site::Project
                && group.excuse().is_none()
        };
        self.crashes.iter().any(spared).then_some(
            "That takes evidence against the backend; to count every crash, set `quarantine.trigger` to `any-crash`.",
        )
    }

    /// Backends whose differences from their last healthy run may explain trouble in this one.
    pub fn suspects(&self) -> impl Iterator<Item = &'a BackendReport> {
        let troubled = |(backend, counts): &&(&BackendReport, Counts)| {
            let unwell = matches!(backend.status, BackendStatus::Broken | BackendStatus::Unavailable);
            !backend.excused && (unwell || counts.failures() > 0) && backend.last_healthy.is_some()
        };
        self.backends.iter().filter(troubled).map(|(backend, _)| *backend)
    }
}

fn crash_groups(report: &Report) -> Vec<CrashGroup<'_>> {
    let probes = report.backends.iter().filter_map(|b| Some((&*b.name, b.crash.as_ref()?, &b.log, None)));
    let unexpected = report.tests.iter().filter(|test| test.outcome != Outcome::Xfail);
    let tests = unexpected.filter_map(|t| Some((&*t.backend, t.crash.as_deref()?, &t.log, Some(t))));
    let mut groups: Vec<CrashGroup<'_>> = Vec::new();
    let mut known = HashMap::new();
    for (backend, crash, log, test) in probes.chain(tests) {
        // Stacks that say nothing are never merged.
        let at = match &crash.signature {
            Some(signature) => *known.entry((backend, signature, crash.blame as u8)).or_insert(groups.len()),
            None => groups.len(),
        };
        if at == groups.len() {
            let log = log.as_deref();
            groups.push(CrashGroup {
                backend,
                crash,
                log,
                probe: test.is_none(),
                tests: Vec::new(),
                rate: None,
            });
        }
        groups[at].tests.extend(test);
    }
    for group in &mut groups {
        group.rate = crash_rate(report, group);
    }
    groups.sort_by_key(|group| (group.excuse().is_some(), !group.probe, usize::MAX - group.tests.len()));
    groups
}

fn crash_rate(report: &Report, group: &CrashGroup<'_>) -> Option<(u32, u32)> {
    let (crashes, tries) = if group.tests.is_empty() {
        let found = report.findings.iter().find(|f| f.backend == group.backend && f.tests.is_empty())?;
        (found.crashes, found.attempts)
    } else {
        let details = group.tests.iter().filter_map(|test| test.detail.as_deref());
        details.fold((0, 0), |(crashes, tries), detail| (crashes + detail.crashes, tries + detail.attempts))
    };
    (crashes > 0 && tries as usize > group.tests.len().max(1)).then_some((crashes, tries))
}

fn rate(verb: &str, times: u32, tries: u32) -> String {
    if times == tries {
        return format!("{verb} in {times} of {tries} tries");
    }
    let percent = f64::from(times) * 100.0 / f64::from(tries);
    format!("{verb} in {times} of {tries} tries ({percent:.0$}%)", usize::from(percent < 1.0))
}

/// How often a test failed, where it ran more than once.
pub fn failure_rate(test: &TestResult) -> Option<String> {
    let detail = test.detail.as_deref().filter(|detail| detail.attempts > 1 && detail.failures > 0)?;
    Some(rate("failed", detail.failures, detail.attempts))
}

pub fn is_unexcused(test: &TestResult) -> bool {
    test.outcome.is_failure() && !test.quarantined
}

/// `BACKEND SUITE/NAME`.
pub fn label(test: &TestResult) -> String {
    format!("{} {}/{}", test.backend, test.suite, test.name)
}

pub fn message(test: &TestResult) -> Option<&str> {
    test.detail.as_ref()?.message.as_deref()
}

/// The command that repeats it.
pub fn replay(test: &TestResult) -> Option<&str> {
    test.detail.as_ref()?.replay.as_deref()
}

/// Why a test did not pass, in a line; empty where there is nothing to say.
pub fn reason(test: &TestResult) -> String {
    match (test.crash.as_deref(), message(test)) {
        (Some(crash), _) if crash.signal.is_some() => crash.headline(),
        (Some(Crash { function: Some(place), .. }), Some(message)) if message.contains(place) => {
            message.to_owned()
        }
        (Some(crash), Some(message)) => format!("{message}; {}", crash.headline()),
        (Some(crash), None) => crash.headline(),
        (None, Some(message)) => message.to_owned(),
        (None, None) if test.outcome == Outcome::Xpass => "was expected to fail, and passed".to_owned(),
        (None, None) => String::new(),
    }
}

/// What a test left behind, and what was noticed about it.
pub fn remarks(test: &TestResult) -> Vec<String> {
    let mut remarks = test.detail.as_ref().map(|detail| detail.notes.clone()).unwrap_or_default();
    if !test.stray_files.is_empty() {
        remarks.push(strays(&test.stray_files));
    }
    if test.leaked_processes > 0 {
        remarks.push(format!("left {} running", count(test.leaked_processes as usize, "process")));
    }
    remarks
}

fn strays(files: &[String]) -> String {
    format!("left {}: {}", count(files.len(), "stray file"), some_of(files.iter().cloned(), 5))
}

pub fn blame_word(blame: Blame) -> &'static str {
    match blame {
        Blame::Test => "test",
        Blame::Backend => "backend",
        Blame::Unknown => "unknown",
    }
}

/// The top `limit` frames, a line each, with the backend's marked.
pub fn stack_lines(crash: &Crash, limit: usize) -> Vec<String> {
    let frames = crash.stack.iter().take(limit).enumerate().map(|(n, frame)| {
        let place = frame.source.as_ref().or(frame.module.as_ref());
        let place = place.map(|place| format!("  ({place})")).unwrap_or_default();
        let mark = if frame.site == Site::Backend { "  [backend]" } else { "" };
        format!("#{n:<2} {}{place}{mark}", super::text::shorten(&frame.function, 160))
    });
    frames.collect()
}

/// What a run did with an entry, to follow its subject.
pub fn movement(news: &QuarantineNews) -> String {
    let since = news.entry.since.strftime("%Y-%m-%d %H:%M UTC");
    match news.movement {
        Movement::Added => "is now quarantined".to_owned(),
        Movement::Withheld => "would be quarantined, but this run is read-only".to_owned(),
        Movement::Obeyed => format!("has been quarantined since {since}"),
        Movement::Overdue => format!("has been quarantined since {since}, longer than max_age"),
        Movement::Released => "is released from quarantine".to_owned(),
    }
}

/// The device and driver of a backend that ran, or why it did not.
pub fn backend_note(backend: &BackendReport) -> String {
    let mut parts = Vec::new();
    if backend.status == BackendStatus::Ok {
        parts.extend(backend.device.clone());
        parts.extend(backend.driver.as_ref().map(|driver| format!("driver {driver}")));
    }
    if backend.fallback {
        let pins = some_of(backend.pins.iter().map(|(name, version)| format!("{name} {version}")), 6);
        parts.push(format!("tested on the last good pins ({pins}), since its new pins are quarantined"));
    }
    parts.extend(backend.excused.then(|| "optional, so skipped".to_owned()));
    let reason = backend.reason.as_ref().filter(|_| backend.status != BackendStatus::Ok || backend.fallback);
    match (parts.last_mut(), reason) {
        (Some(last), Some(reason)) => *last += &format!(": {reason}"),
        _ => parts.extend(backend.reason.clone()),
    }
    let sick = backend.devices.iter().filter_map(|device| Some((&device.id, device.sick.as_ref()?)));
    parts.extend(sick.map(|(id, why)| format!("device {id} set aside: {why}")));
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::sample::{crashed, report, test};

    #[test]
    fn crashes_group_by_signature_and_never_without_one() {
        let tests =
            vec![crashed("a", None), crashed("b", Some("s")), crashed("c", None), crashed("d", Some("s"))];
        let report = report(1, tests);
        let victims: Vec<_> = Digest::of(&report).crashes.iter().map(|group| group.victims(5)).collect();
        assert_eq!(victims, ["2 tests: unit/b, unit/d", "unit/a", "unit/c"]);
    }

    #[test]
    fn what_fails_the_run_comes_before_what_is_forgiven() {
        let forgiven = |name| TestResult { quarantined: true, ..crashed(name, Some("old")) };
        let report = report(1, vec![forgiven("a"), forgiven("b"), crashed("c", Some("new"))]);
        let digest = Digest::of(&report);
        let excuses: Vec<_> = digest.crashes.iter().map(CrashGroup::excuse).collect();
        assert_eq!(excuses, [None, Some("quarantined")]);
        assert_eq!(digest.unexcused.in_words(), "1 crashed");
    }

    #[test]
    fn a_rate_shows_only_after_more_than_one_try() {
        let tried = |crashes, attempts| {
            let mut test = crashed("a", Some("s"));
            (test.detail_mut().crashes, test.detail_mut().attempts) = (crashes, attempts);
            Digest::of(&report(1, vec![test])).crashes[0].rate_in_words()
        };
        assert_eq!(tried(1, 1), None);
        assert_eq!(tried(3, 20).unwrap(), "crashed in 3 of 20 tries (15%)");
        assert_eq!(tried(1, 500).unwrap(), "crashed in 1 of 500 tries (0.2%)");
    }

    #[test]
    fn leftovers_of_passing_tests_are_remarked_on() {
        let messy = TestResult {
            stray_files: vec!["dump.txt".into()],
            leaked_processes: 2,
            ..test("a", Outcome::Pass)
        };
        assert_eq!(remarks(&messy), ["left 1 stray file: dump.txt", "left 2 processes running"]);
    }
}
