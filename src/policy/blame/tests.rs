//! The blame table, row by row.

use super::*;
use crate::model::outcome::Outcome;
use crate::model::quarantine::ListedEntry;
use crate::policy::sample::{crash, judged};

/// A run of a test for each script.
fn run(scripts: &[&str]) -> Report {
    let test = |(n, script): (usize, &&str)| TestResult { name: n.to_string(), ..judged(script, &[], &[]) };
    Report {
        backends: vec![BackendReport { name: "b".into(), ..BackendReport::default() }],
        tests: scripts.iter().enumerate().map(test).collect(),
        ..Report::default()
    }
}

/// Each crash's rule, then each finding's. Settling twice must change nothing, and a live tally must agree.
fn settled(mut report: Report, trigger: Trigger) -> String {
    let rules = QuarantineRules { trigger, ..QuarantineRules::default() };
    settle(&mut report, &rules);
    let once = report.clone();
    settle(&mut report, &rules);
    assert_eq!(report, once);
    let mut tally = CrashTally::default();
    report.tests.iter().for_each(|test| tally.add(test));
    let stops = |it: &Finding| it.scope == Scope::Backend && it.rule != Some(Rule::BrokenProbe);
    assert_eq!(
        tally.weigh(&rules, &report.backends[0]).quarantines_backend(),
        report.findings.iter().any(stops)
    );

    let crashes = || report.tests.iter().flat_map(|test| &test.attempts).flat_map(Attempt::all_crashes);
    assert!(crashes().all(|crash| crash.why.starts_with("The") && crash.why.ends_with('.')));
    let number = |rule: Option<Rule>| rule.map_or("any".to_owned(), |rule| u8::from(rule).to_string());
    let rules: String = crashes().map(|crash| number(crash.rule)).collect();
    report.findings.iter().fold(rules, |text, finding| format!("{text} {}", number(finding.rule)))
}

fn with(scripts: &[&str], change: impl FnOnce(&mut Report)) -> String {
    let mut report = run(scripts);
    change(&mut report);
    settled(report, Trigger::Evidence)
}

#[test]
fn what_three_tests_show() {
    for (scripts, trigger, expected) in [
        (["project"; 3], Trigger::Evidence, "111"),
        (["own"; 3], Trigger::Evidence, "555"),
        (["crash"; 3], Trigger::Evidence, "333 3"),
        (["crash"; 3], Trigger::Never, "333"),
        (["crash retry:pass", "crash", "own retry:crash"], Trigger::Evidence, "3353 3"),
        (["crash2", "crash", "crash"], Trigger::Evidence, "666"),
        (["crash retry:crash retry:crash", "pass", "pass"], Trigger::Evidence, "666"),
        (["timeout", "crash", "crash"], Trigger::Evidence, "666"),
        (["caught", "crash", "crash"], Trigger::Evidence, "666"),
        (["fail cold:crash", "crash", "crash"], Trigger::Evidence, "666"),
        (["crash,unhealthy other:pass", "crash", "crash"], Trigger::Evidence, "666"),
        (["crash", "own", "own"], Trigger::AnyCrash, "655 any"),
        (["project", "own", "own"], Trigger::AnyCrash, "155"),
    ] {
        assert_eq!(settled(run(&scripts), trigger), expected, "{scripts:?}");
    }
}

#[test]
fn history_and_names_can_weaken_the_evidence() {
    let changes: [fn(&mut Report); 4] = [
        |report| report.tests[0] = judged("crash", &[Outcome::Crash], &[]),
        |report| report.tests[0].name = "1".into(),
        |report| report.tests[..2].iter_mut().for_each(|test| test.detail_mut().family = Some("f".into())),
        |report| report.backends[0].project_changed = true,
    ];
    changes.into_iter().for_each(|change| assert_eq!(with(&["crash"; 3], change), "666"));
    let both = |it: &mut Report| (it.backends[0].project_changed, it.backends[0].side_changed) = (true, true);
    assert_eq!(with(&["crash"; 3], both), "333 3");
}

#[test]
fn a_regression_quarantines_its_test_once_and_only_in_the_backends_code() {
    let regress = |report: &mut Report| report.tests[0].detail_mut().regressed = true;
    assert_eq!(with(&["crash", "crash"], regress), "46 4");
    assert_eq!(with(&["own", "crash"], regress), "56");
    let known = |report: &mut Report| {
        report.tests[0] = judged(
            "crash",
            &[],
            &[ListedEntry { signature: Some("crash".into()), ..ListedEntry::default() }],
        );
        regress(report);
    };
    assert_eq!(with(&["crash"], known), "4");
}

#[test]
fn a_broken_probe_explains_its_own_crash_and_those_on_its_device() {
    let (rule, crash) = (Some(Rule::BrokenProbe), Some(crash(Default::default(), "crash")));
    let probe = Finding { backend: "b".into(), rule, crash, ..Finding::default() };
    let scripts = ["crash", "crash2", "crash2,unhealthy", "own,unhealthy"];
    assert_eq!(with(&scripts, |report| report.findings.push(probe)), "2625 2");
}

#[test]
fn a_finding_keeps_the_batch_of_a_crash_that_needs_it() {
    let mut report =
        run(&["crash,batched alone:pass", "crash,batched alone:crash", "crash,batched", "crash"]);
    settle(&mut report, &QuarantineRules::default());
    assert_eq!(Vec::from_iter(report.findings[0].conditions.keys()), ["s/0", "s/2"]);
}
