//! Whole investigations against scripted tests, checkers and controls.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::control::{Control, Relation};
use super::*;
use crate::model::attempt::Attempt;
use crate::model::crash::Rule;
use crate::model::investigation::{Flag, FlagEffect, Investigation};
use crate::model::outcome::Status;
use crate::model::test_result::TestResult;
use crate::policy::sample::{attempts, judged};

/// Each script is that of [`attempts`], and goes round.
#[derive(Clone, Debug, Default)]
struct World {
    first: &'static str,
    alone: &'static str,
    predecessors: usize,
    /// The predecessors that together make it do `first`.
    culprits: Range<usize>,
    flag: Option<FlagEffect>,
    /// A flag, and whether a replay crashes.
    recording: Option<(Option<FlagEffect>, Option<bool>)>,
    /// `old` is a version, `own` the same vendor, and any other name a vendor.
    controls: Vec<(&'static str, &'static str)>,
    /// The experiments that the budget allows.
    most_runs: Option<usize>,
}

fn world(first: &'static str, controls: &[(&'static str, &'static str)]) -> World {
    World { first, alone: first, controls: controls.to_vec(), ..World::default() }
}

/// With the number of runs that it took.
fn investigated(world: &World) -> (Investigation, usize) {
    let test = judged(world.first, &[], &[]);
    let subject = Subject {
        failure: test.attempts[0].failures[0].clone(),
        predecessors: (0..world.predecessors).map(|at| at.to_string()).collect(),
        checker: Some("the checker".into()),
        can_record: world.recording.is_some(),
        controls: world.controls.iter().map(|(name, _)| name.to_string()).collect(),
        driver: DriverFacts { backend: "new".into(), ..DriverFacts::default() },
    };
    let (mut notebook, mut done) = (Notebook::new(subject, &test), Vec::new());
    while let Some((setup, after)) = notebook.next() {
        if Some(done.len()) == world.most_runs {
            return (notebook.conclude(true), done.len());
        }
        assert!(done.len() < 1000, "it does not end: {world:?}");
        let has_culprits =
            !world.culprits.is_empty() && world.culprits.clone().all(|at| after.contains(&at.to_string()));
        let mut trial = Trial { is_checked: true, ..Trial::default() };
        let script = match setup {
            Setup::Control(at) => {
                let (name, script) = world.controls[at];
                let relation = match name {
                    "old" => Relation::Version { is_later: false },
                    "own" => Relation::SameVendor,
                    _ => Relation::Vendor(name.into()),
                };
                trial.control = Some(Control { label: name.into(), own_label: "new".into(), relation });
                script
            }
            Setup::Checker => {
                trial.flag = world.flag.map(|effect| Flag { what: "a bad access".into(), effect });
                "pass"
            }
            Setup::Recording => {
                let (flag, reproduces) = world.recording.unwrap();
                trial.flag = flag.map(|effect| Flag { what: "a bad call".into(), effect });
                trial.calls.reproduces = reproduces;
                world.first
            }
            _ if has_culprits => world.first,
            _ => world.alone,
        };
        let is_own = |it: &Setup| !matches!(it, Setup::Control(_) | Setup::Checker | Setup::Recording);
        let turn = done.iter().filter(|it| **it == setup || (is_own(it) && is_own(&setup))).count();
        let script: Vec<Attempt> = attempts(script);
        trial.attempt = script[turn % script.len()].clone();
        done.push(setup.clone());
        notebook.add(setup, &trial);
    }
    (notebook.conclude(false), done.len())
}

#[test]
fn each_row_of_the_table_takes_its_evidence() {
    let flagged = |first, effect| World { flag: Some(effect), ..world(first, &[("old", "pass")]) };
    let gone = "crash crash pass pass pass pass pass pass pass pass pass pass pass pass pass pass pass pass pass pass pass pass";
    for (world, expected) in [
        (world("crash", &[("old", "pass")]), Some(Rule::OtherVersion)),
        (world("timeout", &[("old", "pass")]), Some(Rule::OtherVersion)),
        (world("fail", &[("old", "pass")]), Some(Rule::ChangedResult)),
        (world("crash", &[("a", "crash"), ("old", "pass")]), Some(Rule::OtherVersion)),
        (world("crash", &[("old", "pass pass pass crash")]), None),
        (world("crash", &[("old", "skip")]), None),
        (World { alone: gone, ..world("crash", &[("old", "pass")]) }, None),
        (World { alone: "pass", ..world("crash", &[("old", "pass")]) }, None),
        (
            World { alone: "pass pass pass crash", ..world("crash", &[("old", "pass")]) },
            Some(Rule::OtherVersion),
        ),
        (world("fail", &[("a", "pass"), ("b", "pass"), ("old", "fail")]), Some(Rule::OtherVendors)),
        (world("fail", &[("a", "pass"), ("a", "pass"), ("own", "pass")]), None),
        (world("fail", &[("a", "pass"), ("b", "pass"), ("c", "crash")]), None),
        (world("fail", &[("a", "fail"), ("b", "fail"), ("c", "skip")]), Some(Rule::EveryVendor)),
        (world("fail", &[("a", "fail"), ("b", "pass")]), None),
        (world("fail", &[("a", "crash")]), None),
        (world("crash", &[("a", "crash2")]), Some(Rule::EveryVendor)),
        (world("fail", &[("own", "fail"), ("old", "fail")]), None),
        (flagged("fail", FlagEffect::WithinKernel), Some(Rule::Checker)),
        (flagged("crash", FlagEffect::Anything), Some(Rule::Checker)),
        (flagged("crash", FlagEffect::CorruptsMemory), Some(Rule::Checker)),
        (flagged("crash", FlagEffect::WithinKernel), Some(Rule::OtherVersion)),
    ] {
        let (found, _) = investigated(&world);
        assert_eq!(found.conclusion.rule, expected, "{world:?}: {found:#?}");
    }
}

#[test]
fn the_answer_is_one_sentence_and_a_line_for_each_experiment() {
    let (found, runs) = investigated(&world("crash", &[("old", "pass"), ("a", "pass")]));
    assert_eq!(found.conclusion.why, "It crashes on new in 3 of 3, and passes on old; the checker is clean");
    let lines: Vec<_> = found.experiments.iter().map(|it| format!("{}: {}", it.name, it.result)).collect();
    let expected = [
        "alone: crashes in 3 of 3",
        "the checker: clean",
        "on old: passes in 5 of 5",
        "here again: crashes in 1 of 1",
    ];
    assert_eq!((lines, runs), (expected.map(str::to_owned).to_vec(), 9));
}

#[test]
fn a_crash_in_the_backend_goes_on_with_the_test_that_it_needs() {
    let batched = |first| World {
        alone: "pass",
        predecessors: 100,
        culprits: 37..38,
        ..world(first, &[("old", "pass")])
    };
    for (first, rule) in [("fail", Rule::EarlierTest), ("crash", Rule::OtherVersion)] {
        let (found, runs) = investigated(&batched(first));
        assert_eq!((found.conclusion.rule, found.culprit.as_deref()), (Some(rule), Some("37")));
        assert!(runs < 30, "{runs}");
    }
    let (found, _) = investigated(&World { culprits: 30..70, controls: Vec::new(), ..batched("fail") });
    assert_eq!((found.conclusion.rule, found.culprit, found.conclusion.predecessors), (None, None, 100));
}

#[test]
fn backends_are_versions_or_vendors_by_what_their_probes_say() {
    let facts = |text: &str| {
        let [backend, platform, vendor, driver] = text.split('|').collect::<Vec<_>>()[..] else { panic!() };
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        DriverFacts {
            backend: backend.into(),
            platform: some(platform),
            vendor: some(vendor),
            driver: some(driver),
            ..Default::default()
        }
    };
    let (own, same, rebuilt) = (
        facts("a|CPU|Intel(R) Corporation|2025.9"),
        Program::default(),
        Program { command: 1, ..Program::default() },
    );
    for (other, program, expected) in [
        ("b|CPU|Intel(R) Corporation|2025.10", &same, Relation::Version { is_later: true }),
        ("a|CPU|Intel(R) Corporation|2024.1", &same, Relation::Version { is_later: false }),
        ("b|CPU|Intel(R) Corporation|2024.1", &rebuilt, Relation::OtherProgram),
        ("b|CPU|Intel(R) Corporation|2025.9", &same, Relation::SameVendor),
        ("b|Emulator|Intel|2024.1", &same, Relation::SameVendor),
        ("b|PoCL|The pocl project|7.1", &rebuilt, Relation::Vendor("pocl".into())),
        ("b|||", &same, Relation::Vendor("(b)".into())),
    ] {
        assert_eq!(own.compare(&facts(other), same.is_same_as(program)).relation, expected, "{other}");
    }
}

#[test]
fn the_recording_flags_a_test_and_a_clean_replay_withholds_only_suspicion() {
    let (vendors, version) = (&[("a", "pass"), ("b", "pass")][..], &[("old", "pass")][..]);
    for (controls, recording, rule) in [
        (vendors, (None, Some(true)), Some(Rule::OtherVendors)),
        (vendors, (None, None), Some(Rule::OtherVendors)),
        (vendors, (None, Some(false)), None),
        (version, (None, Some(false)), Some(Rule::OtherVersion)),
        (version, (Some(FlagEffect::Anything), None), Some(Rule::Checker)),
    ] {
        let (found, _) = investigated(&World { recording: Some(recording), ..world("crash", controls) });
        assert_eq!(found.conclusion.rule, rule, "{found:?}");
    }
}

#[test]
fn failures_are_alike_by_signature_or_by_what_they_print() {
    let key = |script, name: &str, output| {
        let test = TestResult { name: name.into(), ..judged(script, &[], &[]) };
        likeness(&test, &test.attempts[0].failures[0], None, output)
    };
    assert_eq!(key("crash", "one", "x"), key("crash", "two", "y"));
    assert_ne!(key("crash", "one", ""), key("crash2", "two", ""));
    assert_eq!(key("fail", "one", "no device in one (3 ms)"), key("fail", "two", "no device in two (12 ms)"));
    assert_ne!(key("fail", "one", "got 3"), key("fail", "two", "got 4"));
    assert_eq!((key("fail", "one", "\n"), key("timeout", "one", "x")), (None, None));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(16), ..ProptestConfig::default() })]

    #[test]
    fn it_ends_and_proves_nothing_that_a_control_contradicts(
        first in prop::sample::select(&["crash", "fail", "timeout"][..]),
        scripts in prop::collection::vec(prop::sample::select(&["pass", "crash", "fail", "timeout", "skip", "pass crash", "fail pass pass"][..]), 4),
        (predecessors, culprit, most_runs) in (0..40_usize, 0..60_usize, prop::option::of(0..30_usize)),
    ) {
        let controls = vec![("a", scripts[1]), ("old", scripts[2]), ("b", scripts[3])];
        let world = World { first, alone: scripts[0], predecessors, culprits: culprit..culprit + 1, flag: None, recording: None, controls, most_runs };
        let (found, _) = investigated(&world);
        let rule = found.conclusion.rule;
        prop_assert!(!matches!(rule, Some(Rule::OtherVersion | Rule::ChangedResult)) || scripts[2] == "pass");
        prop_assert!(rule != Some(Rule::OtherVersion) || found.conclusion.kind != Status::Fail);
        prop_assert!(rule != Some(Rule::OtherVendors) || (scripts[1], scripts[3]) == ("pass", "pass"));
        prop_assert!(found.culprit.is_none_or(|name| name == culprit.to_string()));
    }
}
