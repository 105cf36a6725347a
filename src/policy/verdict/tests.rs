use super::*;
use crate::model::crash::Crash;
use crate::model::quarantine::QuarantineNews;
use crate::model::report::{DeviceReport, SuiteReport};

fn crash(signature: &str) -> Crash {
    Crash { signature: Some(signature.into()), ..Crash::default() }
}

/// A run of one backend, `b`, whose crashes all have the signature `s`.
fn run(status: BackendStatus, outcomes: &[Outcome]) -> Report {
    let test = |(n, &outcome): (usize, &Outcome)| TestResult {
        backend: "b".into(),
        name: n.to_string(),
        outcome,
        crash: (outcome == Outcome::Crash).then(|| Box::new(crash("s"))),
        ..TestResult::default()
    };
    Report {
        backends: vec![BackendReport { name: "b".into(), status, ..BackendReport::default() }],
        suites: vec![SuiteReport { backend: "b".into(), selected: outcomes.len(), ..SuiteReport::default() }],
        tests: outcomes.iter().enumerate().map(test).collect(),
        ..Report::default()
    }
}

fn found(mut report: Report, rule: u8, scope: Scope, movement: Movement) -> Report {
    let test = if let Scope::Test(test) = &scope { Some(test.clone()) } else { None };
    report.findings.push(Finding {
        backend: "b".into(),
        scope,
        rule: Some(rule),
        reason: String::new(),
        crash: Some(crash("s")),
        tests: Vec::from_iter(test.clone()),
        crashes: 1,
        attempts: 1,
        command: None,
        log: None,
    });
    let entry = Listed { backend: "b".into(), test, ..Listed::default() };
    report.quarantine.push(QuarantineNews { movement, entry, draft: None });
    report.run.read_only = movement == Movement::Withheld;
    report
}

fn code(mut report: Report) -> u8 {
    account(&mut report);
    report.errors.extend(gaps(&report));
    exit_code(&report)
}

#[test]
fn outcomes_alone() {
    use Outcome::*;
    let table: [(&[Outcome], u8); 8] = [
        (&[Pass, Skip, Xfail, Flaky], 0),
        (&[Pass, Fail], 1),
        (&[Xpass], 1),
        (&[Timeout, NotRun], 1),
        (&[Crash], 1),
        (&[Pass, NotRun], 4),
        (&[Skip, Skip], 4),
        (&[], 4),
    ];
    for (outcomes, expected) in table {
        assert_eq!(code(run(BackendStatus::Ok, outcomes)), expected, "{outcomes:?}");
    }
}

#[test]
fn a_new_quarantine_accounts_for_its_own_crashes_and_nothing_else() {
    let broken = |outcomes| found(run(BackendStatus::Broken, outcomes), 3, Scope::Backend, Movement::Added);
    assert_eq!(code(broken(&[Outcome::Crash, Outcome::NotRun])), 3);
    assert_eq!(code(broken(&[Outcome::Crash, Outcome::Fail])), 1);
    let mut other_crash = broken(&[Outcome::Crash]);
    other_crash.tests[0].crash = Some(Box::new(crash("other")));
    assert_eq!(code(other_crash), 1);

    let one =
        |outcomes| found(run(BackendStatus::Ok, outcomes), 4, Scope::Test("/0".into()), Movement::Added);
    assert_eq!(code(one(&[Outcome::Crash, Outcome::Pass])), 3);
    assert_eq!(code(one(&[Outcome::Crash, Outcome::Crash])), 1);
}

#[test]
fn breakage_that_was_not_recorded_fails() {
    let mut report = found(run(BackendStatus::Broken, &[]), 2, Scope::Backend, Movement::Added);
    report.quarantine.clear();
    assert_eq!(code(report), 1);
}

#[test]
fn a_read_only_run_suspects_the_change_first() {
    let withheld = |rule| found(run(BackendStatus::Broken, &[]), rule, Scope::Backend, Movement::Withheld);
    assert_eq!((code(withheld(2)), code(withheld(3))), (3, 1));
    let mut touched = withheld(2);
    touched.backends[0].pins_touched = true;
    assert_eq!(code(touched), 1);
}

#[test]
fn a_sick_device_with_a_healthy_sibling_only_warns() {
    let scope = Scope::Device { host: "h".into(), device: Some("1".into()) };
    let mut report = found(run(BackendStatus::Ok, &[Outcome::Pass]), 2, scope, Movement::Added);
    report.backends[0].devices = vec![DeviceReport::default()];
    assert_eq!(code(report), 0);
}

#[test]
fn an_old_quarantine_passes_only_where_the_backend_was_named_and_is_not_required() {
    let mut report = run(BackendStatus::Quarantined, &[]);
    assert_eq!(code(report.clone()), 4);
    report.run.named_backends = vec!["b".into()];
    assert_eq!(code(report.clone()), 0);
    report.backends[0].required = true;
    assert_eq!(code(report), 3);
}
