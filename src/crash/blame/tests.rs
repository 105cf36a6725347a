//! The blame table, row by row.

use super::*;

const SAME: &str = "aaaa";

fn crashed(name: &str, site: Site, signature: &str) -> TestResult {
    let crash = Crash {
        signal: Some("SIGSEGV".into()),
        signature: Some(signature.into()),
        module: Some("libx.so".into()),
        site,
        ..Crash::default()
    };
    TestResult {
        backend: "acme".into(),
        suite: "s".into(),
        name: name.into(),
        outcome: Outcome::Crash,
        crash: Some(Box::new(crash)),
        ..TestResult::default()
    }
}

fn three(site: Site) -> Report {
    Report {
        backends: vec![BackendReport { name: "acme".into(), ..BackendReport::default() }],
        tests: ["a", "b", "c"].map(|name| crashed(name, site, SAME)).into(),
        ..Report::default()
    }
}

/// Each test's rule, and each finding's. Settling twice must change nothing, and the live tally must agree.
fn settled(mut report: Report, trigger: Trigger) -> (Vec<u8>, Vec<Option<u8>>) {
    let rules = QuarantineRules { trigger, ..QuarantineRules::default() };
    settle(&mut report, &rules);
    let once = report.clone();
    settle(&mut report, &rules);
    assert_eq!(report, once);
    let mut tally = Tally::new(&rules, &report.backends[0]);
    let stops = report.tests.iter().any(|test| tally.add(test));
    assert_eq!(stops, report.findings.iter().any(|it| it.scope == Scope::Backend && it.rule != Some(PROBE)));
    let crashes = report.tests.iter().filter_map(|test| test.crash.as_deref());
    assert!(crashes.clone().all(|crash| crash.why.starts_with("The") && crash.why.ends_with('.')));
    (crashes.filter_map(|crash| crash.rule).collect(), report.findings.iter().map(|it| it.rule).collect())
}

fn with(change: impl FnOnce(&mut Report)) -> (Vec<u8>, Vec<Option<u8>>) {
    let mut report = three(Site::Backend);
    change(&mut report);
    settled(report, Trigger::Evidence)
}

#[test]
fn the_site_decides_where_there_is_no_more_evidence() {
    for (site, rule) in [(Site::Project, 1), (Site::Test, 5), (Site::Unknown, 6)] {
        assert_eq!(settled(three(site), Trigger::Evidence), (vec![rule; 3], vec![]));
    }
}

#[test]
fn one_signature_in_three_distinct_tests_convicts_the_backend() {
    let convicted = (vec![3; 3], vec![Some(3)]);
    assert_eq!(with(|_| ()), convicted);
    assert_eq!(with(|report| report.tests[0].outcome = Outcome::Flaky), convicted);
    assert_eq!(
        with(|it| (it.backends[0].project_changed, it.backends[0].side_changed) = (true, true)),
        convicted
    );
    assert_eq!(settled(three(Site::Backend), Trigger::Never), (vec![3; 3], vec![]));
}

#[test]
fn weaker_evidence_does_not() {
    let changes: [fn(&mut Report); 6] = [
        |report| report.tests[0] = crashed("a", Site::Backend, "other"),
        |report| report.tests[0].outcome = Outcome::Timeout,
        |report| report.tests[0].outcome = Outcome::Xfail,
        |report| report.tests[0].name = "b".into(),
        |report| report.tests[..2].iter_mut().for_each(|test| test.detail_mut().family = Some("f".into())),
        |report| report.backends[0].project_changed = true,
    ];
    for change in changes {
        assert_eq!(with(change), (vec![6; 3], vec![]));
    }
}

#[test]
fn a_regression_quarantines_its_test_only_in_the_backends_code() {
    let regressed = |site| {
        with(|report| {
            report.tests = vec![crashed("a", site, SAME), crashed("b", Site::Backend, SAME)];
            report.tests[0].detail_mut().regressed = true;
        })
    };
    assert_eq!(regressed(Site::Backend), (vec![4, 6], vec![Some(4)]));
    assert_eq!(regressed(Site::Test), (vec![5, 6], vec![]));
}

#[test]
fn a_regression_that_is_quarantined_already_is_no_new_finding() {
    let outcome = with(|report| {
        report.tests.truncate(1);
        report.tests[0].quarantined = true;
        report.tests[0].detail_mut().regressed = true;
    });
    assert_eq!(outcome, (vec![4], vec![]));
}

#[test]
fn a_broken_probe_accounts_for_its_own_crash_and_no_other() {
    let outcome = with(|report| {
        let probe = finding(&[&report.tests[0]], Scope::Backend, Some(PROBE), str::to_owned).unwrap();
        report.findings.push(Finding { tests: Vec::new(), ..probe });
        report.tests[2] = crashed("c", Site::Test, "own");
    });
    assert_eq!(outcome, (vec![2, 2, 5], vec![Some(2)]));
}

#[test]
fn any_crash_counts_all_but_the_projects_libraries() {
    let mut report = three(Site::Test);
    report.tests[0] = crashed("a", Site::Unknown, "other");
    assert_eq!(settled(report.clone(), Trigger::AnyCrash), (vec![6, 5, 5], vec![None]));
    report.tests[0] = crashed("a", Site::Project, "other");
    assert_eq!(settled(report, Trigger::AnyCrash), (vec![1, 5, 5], vec![]));
}
