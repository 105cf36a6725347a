use super::*;
use crate::model::quarantine::{ListedEntry, QuarantineNews};
use crate::model::report::{DeviceReport, SuiteReport};
use crate::model::test_result::TestResult;
use crate::policy::sample::{crash, judged};

/// A run of the backend `b`, with a test for each script.
fn run(status: BackendStatus, scripts: &[&str]) -> Report {
    let test = |(n, script): (usize, &&str)| TestResult { name: n.to_string(), ..judged(script, &[], &[]) };
    Report {
        backends: vec![BackendReport { name: "b".into(), status, ..BackendReport::default() }],
        suites: vec![SuiteReport { backend: "b".into(), selected: scripts.len(), ..SuiteReport::default() }],
        tests: scripts.iter().enumerate().map(test).collect(),
        ..Report::default()
    }
}

fn found(mut report: Report, rule: u8, scope: Scope, movement: Movement) -> Report {
    let test = if let Scope::Test(test) = &scope { Some(test.clone()) } else { None };
    report.findings.push(Finding {
        backend: "b".into(),
        scope,
        rule: rule.try_into().ok(),
        crash: Some(crash(Site::Backend, "crash")),
        tests: Vec::from_iter(test.clone()),
        ..Finding::default()
    });
    let entry = ListedEntry { backend: "b".into(), test, ..ListedEntry::default() };
    report.quarantine.push(QuarantineNews { movement, entry, draft: None });
    report.run.read_only = movement == Movement::Withheld;
    report
}

fn code(mut report: Report) -> u8 {
    give_verdict(&mut report);
    report.exit_code
}

#[test]
fn outcomes_alone() {
    let table: [(&[&str], u8); 8] = [
        (&["pass", "skip", "xfail", "fail retry:pass"], 0),
        (&["pass", "fail"], 1),
        (&["xpass"], 1),
        (&["timeout", ""], 1),
        (&["crash"], 1),
        (&["pass", ""], 4),
        (&["skip", "skip"], 4),
        (&[], 4),
    ];
    for (outcomes, expected) in table {
        assert_eq!(code(run(BackendStatus::Ok, outcomes)), expected, "{outcomes:?}");
    }
}

#[test]
fn a_new_quarantine_excuses_its_own_crashes_and_nothing_else() {
    let test = || Scope::Test("s/0".into());
    let device = || Scope::Device { host: "h".into(), device: None };
    for (status, rule, scope, scripts, expected) in [
        (BackendStatus::Broken, 3, Scope::Backend, &["crash", ""][..], 3),
        (BackendStatus::Broken, 3, Scope::Backend, &["crash", "fail"], 1),
        (BackendStatus::Broken, 3, Scope::Backend, &["crash2"], 1),
        (BackendStatus::Broken, 3, Scope::Backend, &["fail retry:crash"], 1),
        (BackendStatus::Broken, 3, Scope::Backend, &["crash+own"], 1),
        (BackendStatus::Ok, 4, test(), &["crash", "pass"], 3),
        (BackendStatus::Ok, 4, test(), &["crash", "crash"], 1),
        (BackendStatus::Ok, 4, test(), &["crash retry:crash2"], 1),
        (BackendStatus::Ok, 4, test(), &["crash", ""], 4),
        (BackendStatus::Broken, 2, device(), &["fail,unhealthy"], 3),
        (BackendStatus::Broken, 2, device(), &["project,unhealthy"], 1),
        (BackendStatus::Broken, 2, device(), &["fail retry:crash,unhealthy"], 1),
        (BackendStatus::Ok, 2, device(), &["fail,unhealthy other:fail,unhealthy"], 1),
    ] {
        assert_eq!(code(found(run(status, scripts), rule, scope, Movement::Added)), expected, "{scripts:?}");
    }
}

#[test]
fn a_required_backend_needs_a_test() {
    let mut report = run(BackendStatus::Ok, &["pass"]);
    report.backends.push(BackendReport { name: "idle".into(), ..BackendReport::default() });
    assert_eq!(code(report.clone()), 0);
    report.backends[1].required = true;
    assert_eq!(code(report), 4);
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
fn an_unhealthy_device_with_a_healthy_sibling_only_warns() {
    let scope = Scope::Device { host: "h".into(), device: Some("1".into()) };
    let mut report = found(run(BackendStatus::Ok, &["pass"]), 2, scope, Movement::Added);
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
