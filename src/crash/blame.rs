//! The blame table: whose fault each crash is, and what that does to a backend.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::quarantine::{QuarantineRules, Trigger};
use crate::model::attempt::Outcome;
use crate::model::crash::{Blame, Crash, Site};
use crate::model::quarantine::{Finding, Scope};
use crate::model::report::{BackendReport, Report, TestResult};
use crate::model::text::count;

const PROJECT: u8 = 1;
const PROBE: u8 = 2;
const MANY_TESTS: u8 = 3;
const REGRESSION: u8 = 4;
const OWN_CODE: u8 = 5;
const ANYTHING_ELSE: u8 = 6;

/// The crashes of one backend's tests, as they come in.
pub struct Tally {
    threshold: usize,
    trigger: Trigger,
    /// Since the last healthy run the project changed, and the backend's side did not.
    project_is_suspect: bool,
    /// The distinct tests with each signature in the backend's code.
    by_signature: BTreeMap<String, BTreeSet<String>>,
    /// The distinct tests that crashed anywhere outside the project's libraries.
    anywhere: BTreeSet<String>,
}

impl Tally {
    pub fn new(rules: &QuarantineRules, backend: &BackendReport) -> Self {
        Self {
            threshold: rules.threshold.get() as usize,
            trigger: rules.trigger,
            project_is_suspect: backend.project_changed && !backend.side_changed,
            by_signature: BTreeMap::new(),
            anywhere: BTreeSet::new(),
        }
    }

    /// Counts a result. True once the backend is to be quarantined, and its run should stop.
    pub fn add(&mut self, test: &TestResult) -> bool {
        if let Some(crash) = evidence(test) {
            let family = test.detail.as_ref().and_then(|detail| detail.family.as_ref());
            let distinct = format!("{}/{}", test.suite, family.unwrap_or(&test.name));
            if let Some(signature) = backend_signature(crash) {
                self.by_signature.entry(signature.clone()).or_default().insert(distinct.clone());
            }
            self.anywhere.insert(distinct);
        }
        let convicted = || self.by_signature.keys().any(|signature| self.convicts(signature));
        self.trigger != Trigger::Never && (self.plain_policy_applies() || convicted())
    }

    fn tests_with(&self, signature: &str) -> usize {
        self.by_signature.get(signature).map_or(0, BTreeSet::len)
    }

    fn convicts(&self, signature: &str) -> bool {
        self.tests_with(signature) >= self.threshold && !self.project_is_suspect
    }

    fn plain_policy_applies(&self) -> bool {
        self.trigger == Trigger::AnyCrash && self.anywhere.len() >= self.threshold
    }
}

/// A test's crash, if it can count against a backend. Hangs and baselined crashes cannot.
fn evidence(test: &TestResult) -> Option<&Crash> {
    let baselined = test.detail.as_ref().is_some_and(|detail| detail.actual.is_some());
    let counts = matches!(test.outcome, Outcome::Crash | Outcome::Flaky) && !baselined;
    test.crash.as_deref().filter(|crash| counts && crash.signal.is_some() && crash.site != Site::Project)
}

fn backend_signature(crash: &Crash) -> Option<&String> {
    crash.signature.as_ref().filter(|_| crash.site == Site::Backend)
}

/// Blames every crash, and adds the findings of rules 3 and 4 and of `any-crash`. It may run again.
pub fn settle(report: &mut Report, rules: &QuarantineRules) {
    let Report { backends, tests, findings, .. } = report;
    let earlier: Vec<Finding> = findings.extract_if(.., |finding| finding.rule != Some(PROBE)).collect();
    for crash in findings.iter_mut().filter_map(|finding| finding.crash.as_mut()) {
        by_probe(crash, true).apply(crash);
    }
    for backend in backends {
        let broken: Vec<Finding> = findings.iter().filter(|f| f.backend == backend.name).cloned().collect();
        if let Some(crash) = &mut backend.crash {
            by_probe(crash, !broken.is_empty() || crash.rule == Some(PROBE)).apply(crash);
        }
        let mut crashed: Vec<&mut TestResult> =
            tests.iter_mut().filter(|test| test.crash.is_some() && *test.backend == backend.name).collect();
        let mut tally = Tally::new(rules, backend);
        for test in &crashed {
            tally.add(test);
        }
        for test in &mut crashed {
            let verdict = test.crash.as_deref().map(|crash| by_table(test, crash, &tally, &broken));
            if let (Some(verdict), Some(crash)) = (verdict, &mut test.crash) {
                verdict.apply(crash);
            }
        }
        let crashed: Vec<&TestResult> = crashed.into_iter().map(|test| &*test).collect();
        // A test that an earlier run quarantined is no news.
        let is_known = |finding: &Finding| {
            crashed.iter().any(|test| test.quarantined && finding.scope == Scope::Test(test.id()))
                && !earlier.iter().any(|it| it.backend == finding.backend && it.scope == finding.scope)
        };
        findings.extend(new_findings(&crashed, &tally).into_iter().filter(|finding| !is_known(finding)));
    }
}

/// Blames a crash by its own stack, with no other test and no history to go by.
pub fn alone(crash: &mut Crash, rules: &QuarantineRules) {
    let test =
        TestResult { outcome: Outcome::Crash, crash: Some(Box::new(crash.clone())), ..TestResult::default() };
    by_table(&test, crash, &Tally::new(rules, &BackendReport::default()), &[]).apply(crash);
}

struct Verdict {
    rule: u8,
    why: String,
}

impl Verdict {
    fn apply(self, crash: &mut Crash) {
        crash.blame = match self.rule {
            PROJECT | OWN_CODE => Blame::Test,
            PROBE | MANY_TESTS | REGRESSION => Blame::Backend,
            _ => Blame::Unknown,
        };
        (crash.rule, crash.why) = (Some(self.rule), self.why);
    }
}

/// `The crash is in libx.so`.
fn lead_in(crash: &Crash) -> String {
    let what = if crash.signal.is_some() { "crash" } else { "hang" };
    let place = crash.module.as_ref().filter(|_| !crash.in_kernel).or(crash.function.as_ref());
    format!("The {what} is in {}", place.map_or("code without a name", String::as_str))
}

fn in_project(crash: &Crash) -> Option<Verdict> {
    let why = || format!("{}, which `project.libraries` names as the project's own.", lead_in(crash));
    (crash.site == Site::Project).then(|| Verdict { rule: PROJECT, why: why() })
}

fn by_probe(crash: &Crash, repeated: bool) -> Verdict {
    let did = if crash.signal.is_some() { "crashed" } else { "hung" };
    in_project(crash).unwrap_or_else(|| {
        if repeated {
            Verdict { rule: PROBE, why: format!("The probe {did}, and broke again when it was repeated.") }
        } else {
            Verdict {
                rule: ANYTHING_ELSE,
                why: format!("The probe {did} once, and not when it was repeated."),
            }
        }
    })
}

fn by_table(test: &TestResult, crash: &Crash, tally: &Tally, broken: &[Finding]) -> Verdict {
    if let Some(verdict) = in_project(crash) {
        return verdict;
    }
    if crash.run_died {
        let why = "It may have taken the host down, so it was not run again; there is no stack.".to_owned();
        return Verdict { rule: ANYTHING_ELSE, why };
    }
    let here = lead_in(crash);
    let same_as_probe = |finding: &Finding| {
        crash.signature.is_some() && finding.crash.as_ref().is_some_and(|it| it.signature == crash.signature)
    };
    let signature = evidence(test).and_then(backend_signature);
    let alike = signature.map_or(0, |signature| tally.tests_with(signature));
    let (rule, mut why) = if broken.iter().any(|it| same_as_probe(it) || test.failed_on_sick_device()) {
        (PROBE, "The backend's probe, which uses none of this test, broke twice as well".to_owned())
    } else if signature.is_some_and(|signature| tally.convicts(signature)) {
        (
            MANY_TESTS,
            format!("{here}, the backend's code, and is the same in {}", count(alike, "distinct test")),
        )
    } else if signature.is_some() && test.detail.as_ref().is_some_and(|detail| detail.regressed) {
        let history = "the test passed before and has not changed, while the backend's side has";
        (REGRESSION, format!("{here}, the backend's code, and {history}"))
    } else if crash.site == Site::Test {
        (OWN_CODE, format!("{here}, the test's own code"))
    } else {
        (ANYTHING_ELSE, doubt(test, crash, tally, alike))
    };
    if tally.trigger == Trigger::Never && matches!(rule, MANY_TESTS | REGRESSION) {
        why += "; `trigger: never` leaves it out of quarantine";
    } else if tally.plain_policy_applies() && evidence(test).is_some() && rule > MANY_TESTS {
        let crashed = count(tally.anywhere.len(), "test");
        why +=
            &format!("; with {crashed} crashing, `trigger: any-crash` quarantines the backend all the same");
    }
    Verdict { rule, why: why + "." }
}

/// Why nobody is blamed.
fn doubt(test: &TestResult, crash: &Crash, tally: &Tally, alike: usize) -> String {
    let here = lead_in(crash);
    if crash.corrupt_heap {
        "The heap was corrupted, and the stack shows only who noticed, not who did it".to_owned()
    } else if crash.in_kernel {
        format!(
            "{here}, a compiled kernel, where either its source or the backend's compiler can be at fault"
        )
    } else if crash.function.is_none() && crash.module.is_none() {
        "There is no stack that says whose code it was".to_owned()
    } else if crash.site != Site::Backend {
        format!("{here}, which belongs to neither the test nor the backend")
    } else if crash.signal.is_none() {
        format!("{here}, the backend's code, but a test can wait there for work that it never completes")
    } else if evidence(test).is_none() {
        format!("{here}, the backend's code, but a crash that the baseline expects is no new evidence")
    } else if alike >= tally.threshold {
        let history = "since the last healthy run the project changed and the backend's side did not";
        format!("{here}, the backend's code, in {}, but {history}", count(alike, "test"))
    } else {
        let cause = if crash.while_unloading { "exiting with work in flight" } else { "a bad argument" };
        let (alike, needed) =
            (if alike > 1 { format!("are {alike}") } else { "is one".to_owned() }, tally.threshold);
        format!(
            "{here}, the backend's code, but {cause} can crash there too; it takes {needed} tests with this crash, and there {alike}"
        )
    }
}

fn new_findings(crashed: &[&TestResult], tally: &Tally) -> Vec<Finding> {
    if tally.trigger == Trigger::Never {
        return Vec::new();
    }
    let mut groups: BTreeMap<Option<&String>, Vec<&TestResult>> = BTreeMap::new();
    for (test, crash) in crashed.iter().filter_map(|test| Some((test, evidence(test)?))) {
        if crash.rule != Some(PROBE) {
            groups.entry(crash.signature.as_ref()).or_default().push(test);
        }
    }
    let mut groups: Vec<Vec<&TestResult>> = groups.into_values().collect();
    groups.sort_by_key(|tests| std::cmp::Reverse(tests.len()));
    let has_rule = |test: &TestResult, rule| test.crash.as_ref().is_some_and(|it| it.rule == Some(rule));

    if tally.plain_policy_applies() {
        let reason = |headline: &str| {
            let crashed = count(tally.anywhere.len(), "test");
            format!("{crashed} crashed, and `trigger` is `any-crash`; among them {headline}")
        };
        return finding(&groups.concat(), Scope::Backend, None, reason).into_iter().collect();
    }
    let mut findings = Vec::new();
    for tests in &groups {
        let alike: Vec<&TestResult> =
            tests.iter().copied().filter(|test| has_rule(test, MANY_TESTS)).collect();
        let reason = |headline: &str| format!("{headline} in {}", count(alike.len(), "test"));
        findings.extend(finding(&alike, Scope::Backend, Some(MANY_TESTS), reason));
        for test in tests.iter().filter(|test| has_rule(test, REGRESSION)) {
            let reason =
                |headline: &str| format!("{headline}, in a test that passed before the backend changed");
            findings.extend(finding(&[test], Scope::Test(test.id()), Some(REGRESSION), reason));
        }
    }
    findings
}

/// A finding that shows the crash of the first of `tests`.
fn finding(
    tests: &[&TestResult],
    scope: Scope,
    rule: Option<u8>,
    reason: impl FnOnce(&str) -> String,
) -> Option<Finding> {
    let first = tests.first()?;
    let crash = first.crash.as_deref()?;
    let counts = tests.iter().map(|test| test.detail.as_ref().map_or((1, 1), |it| (it.crashes, it.attempts)));
    Some(Finding {
        backend: first.backend.to_string(),
        scope,
        rule,
        reason: reason(&crash.headline()),
        crash: Some(crash.clone()),
        tests: tests.iter().map(|test| test.id()).collect(),
        crashes: counts.clone().map(|(crashes, _)| crashes.max(1)).sum(),
        attempts: counts.map(|(_, attempts)| attempts.max(1)).sum(),
        command: first.detail.as_ref().and_then(|detail| detail.command.clone()),
        log: first.log.clone(),
    })
}

#[cfg(test)]
mod tests;
