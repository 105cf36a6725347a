use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::quarantine::QuarantineRules;
use crate::config::values::Span;
use crate::model::outcome::Outcome;
use crate::model::quarantine::{Finding, Scope};
use crate::model::report::{BackendReport, Report};
use crate::model::test_result::TestResult;

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(128)
    }
}

pub fn hour(n: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + n * 3600).unwrap()
}

fn identity(host: &str, pins: &str) -> RunnerIdentity {
    let binding = Binding { pins: pins.into(), ..Binding::default() };
    RunnerIdentity {
        host: host.into(),
        binding,
        pin_identities: Vec::new(),
        system: Some("debian".into()),
        boot: "1".into(),
        folder: String::new(),
    }
}

fn found(scope: Scope, identity: &RunnerIdentity, at: i64) -> Entry {
    let finding = Finding {
        backend: "acme".into(),
        scope,
        rule: Some(crate::model::crash::Rule::BrokenProbe),
        conditions: Default::default(),
        reason: "the probe crashed".into(),
        crash: None,
        tests: Vec::new(),
        crashes: 2,
        attempts: 2,
        command: None,
        log: None,
        ..Finding::default()
    };
    Entry::found(&finding, identity, hour(at))
}

pub fn entry(at: i64) -> Entry {
    found(Scope::Backend, &identity("a", "v1"), at)
}

pub fn update(host: &str, at: i64, change: Change) -> Update {
    let id = crate::model::text::short_hash([format!("{host}{at}{change:?}")]);
    Update { id, bug: "0123456789ab".into(), backend: "acme".into(), at: hour(at), host: host.into(), change }
}

pub fn add(entry: Entry) -> Change {
    Change::Add {
        entries: vec![entry],
        writeup: Writeup { title: "title".into(), markdown: "evidence".into() },
    }
}

fn failed(entry: &Entry, system: Option<String>) -> Change {
    Change::RecheckFailed { entry: entry.id(), round: 1, why: "crash".into(), system, gone: Vec::new() }
}

fn device(host: &str) -> Scope {
    Scope::Device { host: host.into(), device: Some("0".into()) }
}

#[test]
fn software_binds_to_pins_and_pool_and_hardware_to_its_host() {
    let mut pooled = identity("a", "v1");
    pooled.binding.pool = Some("arm".into());
    let identities = [identity("a", "v1"), identity("b", "v1"), identity("a", "v2"), pooled];
    let bound = |entry: Entry| identities.each_ref().map(|identity| entry.binds(identity));
    assert_eq!(bound(entry(0)), [true, true, false, false]);
    assert_eq!(bound(found(device("a"), &identities[0], 0)), [true, false, true, true]);
    assert_eq!(bound(Entry { manual: true, ..Entry::default() }), [true; 4]);
}

#[test]
fn failed_rechecks_double_the_wait_up_to_eight_times() {
    let (rules, here, mut bug) = (QuarantineRules::default(), identity("a", "v1"), Bug::default());
    bug.apply(&update("a", 0, add(entry(0))));
    let mut due_at = Vec::new();
    for now in 1..=140 {
        if bug.entries[0].is_due(&here, &rules, hour(now)) {
            due_at.push(now);
            bug.apply(&update("a", now, failed(&entry(0), None)));
        }
    }
    assert_eq!(due_at, [6, 18, 42, 90, 138]);
    assert_eq!(bug.entries[0].since, hour(0));
}

#[test]
fn each_new_system_is_rechecked_at_once_and_only_once() {
    let (rules, mut bug) = (QuarantineRules::default(), Bug::default());
    let other = RunnerIdentity { system: Some("new kernel".into()), ..identity("b", "v1") };
    bug.apply(&update("a", 0, add(entry(0))));
    assert!(!bug.entries[0].is_due(&identity("b", "v1"), &rules, hour(1)));
    assert!(bug.entries[0].is_due(&other, &rules, hour(1)));
    bug.apply(&update("b", 1, failed(&entry(0), entry(0).system_of(&other))));
    assert!(!bug.entries[0].is_due(&other, &rules, hour(2)));
    assert!(!bug.entries[0].is_due(&identity("a", "v1"), &rules, hour(2)));
}

#[test]
fn a_device_is_rechecked_after_a_restart_or_on_new_pins() {
    let sick = found(device("a"), &identity("a", "v1"), 0);
    let due = |identity: RunnerIdentity| sick.is_due(&identity, &QuarantineRules::default(), hour(1));
    assert!(!due(identity("a", "v1")) && !due(identity("b", "v2")));
    assert!(due(identity("a", "v2")) && due(RunnerIdentity { boot: "2".into(), ..identity("a", "v1") }));
}

#[test]
fn a_stamp_from_a_wrong_clock_is_due_and_not_overdue() {
    let rules = QuarantineRules { max_age: Span::secs(3600), ..QuarantineRules::default() };
    assert!(entry(90_000).is_due(&identity("a", "v1"), &rules, hour(0)));
    assert!(!entry(90_000).is_overdue(&rules, hour(0)));
    assert!(entry(0).is_overdue(&rules, hour(2)));
}

#[test]
fn a_manual_entry_is_never_due() {
    let manual = Entry { manual: true, until: Some(hour(5)), ..Entry::default() };
    assert!(!manual.is_due(&identity("a", "v1"), &QuarantineRules::default(), hour(4)));
    assert!(!manual.is_expired(hour(4)) && manual.is_expired(hour(5)));
}

#[test]
fn rarer_crashes_and_relapses_need_more_rounds() {
    let rounds = |crashes, attempts, relapses| {
        Entry { crashes, attempts, ..Entry::default() }.rounds(&QuarantineRules::default(), relapses)
    };
    assert_eq!([rounds(30, 30, 0), rounds(2, 2, 0), rounds(2, 20, 0), rounds(2, 2, 1)], [3, 7, 73, 14]);
    assert_eq!(rounds(1, u32::MAX, u32::MAX), 1000);
}

#[test]
fn a_late_release_does_not_lift_a_relapse() {
    let mut bug = Bug::default();
    bug.apply(&update("a", 9, add(entry(9))));
    bug.apply(&update("b", 5, Change::release(&entry(0), "clean".into(), true)));
    assert_eq!(bug.entries.len(), 1);
}

#[test]
fn a_host_that_alone_keeps_breaking_is_set_aside_alone() {
    let mut bug = Bug::default();
    for at in [0, 10] {
        bug.apply(&update("a", at, add(entry(at))));
        assert!(bug.entries[0].binds(&identity("b", "v1")));
        bug.apply(&update("b", at + 6, Change::release(&entry(at), "clean".into(), true)));
    }
    bug.apply(&update("a", 20, add(entry(20))));
    assert!(bug.entries[0].binds(&identity("a", "v1")) && !bug.entries[0].binds(&identity("b", "v1")));
    assert_eq!(bug.relapses, 2);
}

#[test]
fn new_pins_release_only_where_the_crashed_test_passed_on_the_same_branch() {
    let entry = Entry { tests: vec!["s/t".into()], branch: Some("main".into()), ..entry(0) };
    let released = |pins: &str, branch: &str, name: &str, outcome, fallback| {
        let backend = BackendReport { name: "acme".into(), fallback, ..BackendReport::default() };
        let (suite, name) = ("s".into(), name.into());
        let test = TestResult { backend: "acme".into(), suite, name, outcome, ..TestResult::default() };
        let mut report = Report { tests: vec![test], ..Report::default() };
        report.run.branch = Some(branch.into());
        passed_on_new_pins(&entry, &identity("a", pins), &backend, &report)
    };
    assert!(released("v2", "main", "t", Outcome::Pass, false));
    assert!(!released("v1", "main", "t", Outcome::Pass, false));
    assert!(!released("v2", "topic", "t", Outcome::Pass, false));
    assert!(!released("v2", "main", "other", Outcome::Pass, false));
    assert!(!released("v2", "main", "t", Outcome::Pass, true));
    for outcome in Outcome::ALL.into_iter().filter(|outcome| *outcome != Outcome::Pass) {
        assert!(!released("v2", "main", "t", outcome, false), "{outcome}");
    }
}

#[test]
fn a_namesake_in_another_matrix_is_no_successor() {
    assert!(entry(0).is_superseded(&identity("a", "v2"), None));
    assert!(
        !entry(0).is_superseded(&RunnerIdentity { folder: "examples".into(), ..identity("a", "v2") }, None)
    );
}

#[test]
fn an_issue_may_choose_a_version_but_not_a_publisher() {
    let pins = |version: &str, source: &str| {
        let text = format!(r#"{{"linux": {{"rt": {{"version": "{version}", {source}}}}}}}"#);
        crate::config::pins::Pins::parse(&text, std::path::Path::new("pins.json")).unwrap()
    };
    let url = |url: &str| format!(r#""url": "{url}""#);
    let release = "https://github.example/acme/rt/releases/download";
    let cases = [
        (r#""pypi": "rt""#.to_owned(), r#""pypi": "rt""#.to_owned(), true),
        (r#""pypi": "rt""#.to_owned(), r#""pypi": "other""#.to_owned(), false),
        (url("vendor/rt-{version}.tgz"), url("vendor/rt-{version}.tgz"), true),
        (url("vendor/{version}/rt.tgz"), url("vendor/{version}/rt.tgz"), true),
        (url("vendor/rt.tgz"), url("/tmp/rt.tgz"), false),
        (url("rt.tgz"), url("https://other.example/rt.tgz"), false),
        (url(&format!("{release}/b/rt.tgz")), url(&format!("{release}/a/rt.tgz")), true),
        (url(&format!("{release}/b/rt.tgz")), url(&format!("{release}/../../../../x/y/rt.tgz")), false),
        (
            url(&format!("{release}/b/rt.tgz")),
            url("https://github.example/other/rt/releases/download/a/rt.tgz"),
            false,
        ),
        (url("https://acme.example/rt.tgz"), url("https://acme.example.{version}/rt.tgz"), false),
        (r#""root": "/opt/rt/{version}""#.to_owned(), r#""root": "/tmp/rt""#.to_owned(), false),
    ];
    for (reviewed, told, same) in cases {
        assert_eq!(same_publishers(&pins("1.0", &told), &pins("2.0", &reviewed)), same, "{told}");
    }
}

#[test]
fn news_that_lay_in_an_outbox_does_not_reopen_an_issue_closed_since() {
    let reopened = |found, closed, now| {
        !Bug::default()
            .catch_up(&[update("a", found, add(entry(found)))], Some(hour(closed)), hour(now))
            .is_empty()
    };
    assert!(!reopened(0, 5, 9) && reopened(6, 5, 9));
    assert!(reopened(0, 5, 0), "a runner whose clock is behind is still heard");
}

/// Updates from three hosts on two sets of pins, at times in any order.
pub fn updates() -> impl Strategy<Value = Vec<Update>> {
    let one = (0..3_u8, 0..4_u8, "[abc]", "v[12]", -50..50_i64).prop_map(|(kind, scope, host, pins, at)| {
        let scope = match scope {
            0 => Scope::Backend,
            1 => device(&host),
            n => Scope::Test(format!("s/t{n}")),
        };
        let entry = found(scope, &identity(&host, &pins), at);
        let change = match kind {
            0 => add(entry),
            1 => Change::release(&entry, "clean".into(), true),
            _ => failed(&entry, None),
        };
        update(&host, at, change)
    });
    proptest::collection::vec(one, 0..60)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn updates_that_arrive_twice_change_nothing(updates in updates()) {
        let mut bug = Bug::default();
        updates.iter().for_each(|update| drop(bug.apply(update)));
        let once = bug.clone();
        updates.iter().rev().for_each(|update| drop(bug.apply(update)));
        prop_assert_eq!(bug, once);
    }

    #[test]
    fn every_step_keeps_the_rules(updates in updates()) {
        let mut bug = Bug::default();
        for update in &updates {
            let before: Vec<String> = bug.entries.iter().map(Entry::id).collect();
            let fresh = !bug.has_applied(update);
            bug.apply(update);
            let after: Vec<String> = bug.entries.iter().map(Entry::id).collect();
            prop_assert_eq!(after.iter().collect::<std::collections::BTreeSet<_>>().len(), after.len());
            match &update.change {
                Change::Add { entries, .. } if fresh => {
                    let finder = RunnerIdentity { binding: entries[0].binding.clone().unwrap_or_default(), ..identity(&update.host, "") };
                    let covers = |e: &Entry| e.binds(&finder) && (e.is_whole() || e.test == entries[0].test);
                    prop_assert!(bug.entries.iter().any(covers));
                }
                Change::Release { entry, .. } => prop_assert!(before.iter().all(|id| id == entry || after.contains(id))),
                _ => prop_assert_eq!(&before, &after),
            }
            for test in bug.entries.iter().filter(|e| e.test.is_some()) {
                prop_assert!(!bug.entries.iter().any(|e| e.is_whole() && e.binding == test.binding && e.host == test.host));
            }
        }
    }

    #[test]
    fn luck_at_the_rate_seen_is_under_one_in_a_hundred(crashes in 1..30_u32, clean in 0..100_u32) {
        let entry = Entry { crashes, attempts: crashes + clean, ..Entry::default() };
        let rounds = entry.rounds(&QuarantineRules::default(), 0);
        prop_assert!((f64::from(clean) / f64::from(crashes + clean)).powf(f64::from(rounds)) < 0.01);
    }

    #[test]
    fn whatever_the_clocks_said_a_recheck_comes(stamp in -99_999..99_999_i64, failed_rechecks: u32) {
        let entry = Entry { failed_rechecks, ..entry(stamp) };
        prop_assert!((0..=96).any(|now| entry.is_due(&identity("a", "v1"), &QuarantineRules::default(), hour(now))));
    }
}
