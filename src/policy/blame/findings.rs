//! Turns blamed crashes into findings, from which quarantine entries are made.

use std::collections::BTreeMap;

use super::tally::{Weighed, counted};
use crate::config::quarantine::Trigger;
use crate::model::attempt::{Attempt, Conditions, Excuse, Experiment, Purpose};
use crate::model::crash::{Crash, Rule};
use crate::model::quarantine::{Finding, Scope};
use crate::model::test_result::TestResult;
use crate::model::text::count;

/// The first crash of one signature in one test.
#[derive(Clone, Copy)]
struct TestCrash<'r> {
    test: &'r TestResult,
    attempt: &'r Attempt,
    crash: &'r Crash,
    is_quarantined: bool,
}

impl TestCrash<'_> {
    fn crashes_alone(&self) -> bool {
        let is_alone = |attempt: &&Attempt| match attempt.purpose {
            Purpose::Experiment(experiment) => experiment == Experiment::Alone,
            _ => attempt.conditions.preceded_by.is_empty(),
        };
        let mut crashes = self.test.attempts.iter().filter(is_alone).filter_map(Attempt::crash);
        crashes.any(|crash| crash.signature == self.crash.signature)
    }
}

/// `earlier` are the findings that the same results gave before, as in a shard.
pub fn of(crashed: &[&TestResult], tally: &Weighed<'_>, earlier: &[Finding]) -> Vec<Finding> {
    if tally.trigger == Trigger::Never {
        return Vec::new();
    }
    let mut groups: BTreeMap<Option<&String>, Vec<TestCrash<'_>>> = BTreeMap::new();
    for &test in crashed {
        for (attempt, failure) in test.failures() {
            let Some(crash) = counted(test, attempt, failure).filter(|it| it.rule != Some(Rule::BrokenProbe))
            else {
                continue;
            };
            let group = groups.entry(crash.signature.as_ref()).or_default();
            if group.last().is_none_or(|last| !std::ptr::eq(last.test, test)) {
                let is_quarantined = failure.excuse == Some(Excuse::Quarantine);
                group.push(TestCrash { test, attempt, crash, is_quarantined });
            }
        }
    }
    let mut groups: Vec<Vec<TestCrash<'_>>> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));

    if tally.any_crash_applies() {
        let crashed = count(tally.crashed_tests(), "test");
        let reason =
            |headline| format!("{crashed} crashed, and `trigger` is `any-crash`; among them {headline}");
        let mut all = groups.concat();
        all.retain(|it| it.crash.signal.is_some());
        return Vec::from_iter(finding(&all, Scope::Backend, None, reason));
    }
    let mut findings = Vec::new();
    for group in &groups {
        let by_rule = |rule| group.iter().copied().filter(move |it| it.crash.rule == Some(rule));
        let is_news = |it: &TestCrash<'_>| it.crash.signature.as_ref().is_some_and(|it| tally.is_news(it));
        let alike: Vec<_> = by_rule(Rule::ManyTests).filter(is_news).collect();
        let reason = |headline| format!("{headline} in {}", count(alike.len(), "test"));
        findings.extend(finding(&alike, Scope::Backend, Some(Rule::ManyTests), reason));
        // An entry forgives a crash by its signature.
        let can_be_forgiven = |it: &TestCrash<'_>| it.crash.signature.is_some() || it.crash.signal.is_none();
        for one in by_rule(Rule::Regression).chain(by_rule(Rule::OtherVersion).filter(can_be_forgiven)) {
            let scope = Scope::Test(one.test.id());
            // A test that an earlier run quarantined is no news.
            if !one.is_quarantined
                || earlier.iter().any(|it| *it.backend == *one.test.backend && it.scope == scope)
            {
                let reason = |headline| match one.crash.rule {
                    Some(Rule::Regression) => {
                        format!("{headline}, in a test that passed before the backend changed")
                    }
                    _ => format!("{headline}, in a test that passes on another version"),
                };
                findings.extend(finding(&[one], scope, one.crash.rule, reason));
            }
        }
    }
    findings
}

/// A finding that shows the first of `all`.
fn finding(
    all: &[TestCrash<'_>],
    scope: Scope,
    rule: Option<Rule>,
    reason: impl FnOnce(String) -> String,
) -> Option<Finding> {
    let first = all.first()?;
    let mut finding = Finding {
        backend: first.test.backend.to_string(),
        scope,
        rule,
        proof: rule.and(first.crash.proof),
        reason: reason(first.crash.headline()),
        crash: Some(first.crash.clone()),
        command: first.attempt.command.clone(),
        log: first.attempt.log.clone(),
        ..Finding::default()
    };
    for one in all {
        let id = one.test.id();
        let mut conditions = one.attempt.conditions.clone();
        let found = one.test.investigation.as_ref().filter(|it| it.like.is_none()).map(|it| &it.conclusion);
        let repeated = found.filter(|it| it.failures > 0 && it.signature == one.crash.signature);
        match repeated.filter(|it| it.predecessors == it.after.len()) {
            Some(repeated) => conditions.preceded_by.clone_from(&repeated.after),
            None if one.crashes_alone() => conditions.preceded_by.clear(),
            None => {}
        }
        if conditions != Conditions::default() {
            finding.conditions.insert(id.clone(), conditions);
        }
        if !finding.tests.contains(&id) {
            let (crashes, attempts) = one.test.detail.as_ref().map_or((1, 1), |it| (it.crashes, it.attempts));
            let (crashes, attempts) = repeated.map_or((crashes, attempts), |it| (it.failures, it.runs));
            finding.crashes += crashes.max(1);
            finding.attempts += attempts.max(1);
            finding.tests.push(id);
        }
    }
    Some(finding)
}
