//! GoogleTest, and through it the rules of batches.

use std::collections::HashSet;
use std::sync::OnceLock;

use super::*;

/// A project with the fixture's binary as `unit`.
pub fn unit(keys: &str) -> Project {
    static BINARY: OnceLock<Vec<u8>> = OnceLock::new();
    with_gtest_binary(acme(&format!("{{kind: gtest, path: unit, {keys}}}")), "gtest.cpp", &BINARY)
}

#[test]
fn every_kind_of_case_gets_its_own_result_log_and_backtrace() {
    let project = unit("include: [^Mixed], timeout: 5s");
    let ran = project.run(&[]).exits(1);
    let same_alone = [
        ("Mixed.Passes", "pass"),
        ("Mixed.Fails", "fail"),
        ("Mixed.Skips", "skip"),
        ("Mixed.DISABLED_Off", "skip"),
        ("Mixed.Crashes", "crash"),
        ("Mixed.Lies", "fail"),
        ("Mixed.Dies", "pass"),
        ("Mixed.Größe", "pass"),
        ("Mixed/Sized.Fits/0", "pass"),
        ("Mixed/Sized.Fits/1", "fail"),
        ("MixedTyped/0.Works", "pass"),
    ];
    let others = [
        ("Mixed.Hangs", "timeout"),
        ("Mixed.ExitsEarly", "fail"),
        ("Mixed.HidesACrash", "crash"),
        ("MixedOdd.a-b: c*", "pass"),
    ];
    assert_outcomes(&ran, &[&same_alone[..], &others].concat());
    for (name, outcome) in same_alone {
        let theirs = match alone(&project, &["./unit", &format!("--gtest_filter={name}")]) {
            (text, Some(0)) if text.contains("[  PASSED  ] 1 test") => "pass",
            (_, Some(0)) => "skip",
            (_, Some(_)) => "fail",
            (_, None) => "crash",
        };
        assert_eq!(theirs, outcome, "{name}");
    }
    assert_stopped_in(&ran, "Mixed.Crashes", "acme_crash");
    assert_stopped_in(&ran, "Mixed.HidesACrash", "acme_crash");
    assert_stopped_in(&ran, "Mixed.Hangs", "acme_hang");
    assert!(log(&ran, "Mixed.Crashes").contains("words of Crashes"));
    let passed = log(&ran, "Mixed.Passes");
    assert!(passed.contains("words of Passes") && !passed.contains("Mixed.Fails"), "{passed}");
    let failed = detail(&ran, "Mixed.Fails");
    assert!(
        failed.contains("Expected equality") && failed.contains("--gtest_filter=Mixed.Fails"),
        "{failed}"
    );
}

#[test]
fn a_sticky_error_fails_one_test() {
    assert_outcomes(
        &unit("include: [^Sticky]").run(&["-j1"]),
        &[("Sticky.Fails", "fail"), ("Sticky.Follows", "pass")],
    );
}

#[test]
fn a_crash_that_needs_its_batch_still_counts() {
    let project = unit("include: [^Order]");
    let ran = project.run(&["-j1"]).exits(1);
    assert_outcomes(&ran, &[("Order.Arms", "pass"), ("Order.Trips", "crash")]);
    assert!(detail(&ran, "Order.Trips").contains("it passes alone"));
    assert!(log(&ran, "Order.Trips").contains("Order.Arms"));
    unit("include: [^Order], batch: false").run(&["-j1"]).exits(0);
}

#[test]
fn a_crash_outside_any_test_is_pinned_on_its_cause() {
    let project = unit("include: [^Exit]");
    let ran = project.run(&["-j1"]).exits(1);
    assert_outcomes(
        &ran,
        &[("Exit.First", "pass"), ("Exit.Culprit", "crash"), ("Exit.Third", "pass"), ("Exit.Fourth", "pass")],
    );
    assert_stopped_in(&ran, "Exit.Culprit", "acme_crash");

    let project = unit("include: [^Before, ^Fixture, ^Later]");
    let ran = project.run(&["-j1"]).exits(1);
    assert_outcomes(
        &ran,
        &[("Before.Passes", "pass"), ("Fixture.NeverBegins", "crash"), ("Later.Passes", "pass")],
    );
}

#[test]
fn a_failed_tear_down_does_not_hide_behind_the_next_failure() {
    let project = unit("include: [Untidy, ^Later]");
    let expected = [("Later.Passes", "pass"), ("Untidy.Passes", "fail"), ("AfterUntidy.Fails", "fail")];
    assert_outcomes(&project.run(&["-j1"]), &expected);
}

#[test]
fn global_set_up_and_a_silent_binary_keep_their_verdicts() {
    for (variable, follows, fails) in
        [("NO_DEVICE", "skip", "skip"), ("LEAKS", "fail", "fail"), ("SILENT", "pass", "fail")]
    {
        let project = unit(&format!("include: [^Sticky, ^Later], env: {{{variable}: '1'}}"));
        let ran = project.run(&["-j1"]);
        assert_outcomes(
            &ran,
            &[("Sticky.Fails", fails), ("Sticky.Follows", follows), ("Later.Passes", follows)],
        );
    }
}

#[test]
fn more_names_than_an_argument_can_hold_share_a_few_processes() {
    let project = unit("include: [^Many], env: {MANY: '6000'}").with_env("GTEST_TOTAL_SHARDS", "2");
    let project = project.with_env("GTEST_SHARD_INDEX", "0");
    let ran = project.run(&["-j1"]).exits(0);
    let tests = ran.tests();
    assert_eq!(tests.iter().filter(|test| test["outcome"] == "pass").count(), 6000);
    let process = |test: &serde_json::Value| {
        ran.file_at(&test["log"]).lines().find(|line| line.starts_with("process ")).unwrap().to_owned()
    };
    assert!(tests.iter().step_by(100).map(process).collect::<HashSet<_>>().len() < 10);
}

#[test]
fn a_crash_while_listing_has_a_backtrace() {
    let project = unit("env: {CRASH_AT_START: '1'}");
    let ran = project.run(&[]).exits(1);
    let test = &ran.tests()[0];
    assert_eq!(test["outcome"], "crash");
    assert_stopped_in(&ran, test["name"].as_str().unwrap(), "acme_crash");
}

#[test]
fn replay_runs_one_case_of_a_batched_suite() {
    let project = unit("");
    project.ci(&["replay", "--backend", "acme", "s/Order.Trips"]).exits(0);
    project.ci(&["replay", "--backend", "acme", "s/Mixed.Crashes"]).exits(1).says("acme_crash");
}

#[test]
fn a_wrong_path_says_what_to_fix() {
    let project = acme("{kind: gtest, path: build/unit}");
    project.run(&[]).exits(4).says("build/unit, does not exist; build it first");
    set_suite(&project, "{kind: gtest, path: tool}");
    assert_ne!(project.run(&[]).says("is the suite's `kind` right for tool?").code, Some(0));
}

#[test]
fn a_baselined_failure_does_not_hide_a_failed_tear_down() {
    let source = r#"
#include <gtest/gtest.h>
static int live;
static void check() { EXPECT_EQ(live, 0) << "handles leaked"; live = 0; }
struct Global : testing::Environment { void TearDown() override { check(); } };
static auto *global = testing::AddGlobalTestEnvironment(new Global);
struct A : testing::Test { static void TearDownTestSuite() { if (getenv("BY_SUITE")) check(); } };
TEST_F(A, Leaks) { live++; }
TEST(B, Passes) {}
TEST(C, Known) { FAIL(); }
"#;
    let project = acme("");
    project.write("t.cc", source).write("known.csv", "C.Known,Fail\n");
    must(Command::new("c++").current_dir(&project.dir).args([
        "t.cc",
        "-o",
        "t",
        "-lgtest",
        "-lgtest_main",
        "-pthread",
    ]));
    for env in ["{}", "{BY_SUITE: '1'}"] {
        set_suite(&project, &format!("{{kind: gtest, path: t, baseline: known.csv, env: {env}}}"));
        let ran = project.run(&["-j1"]).exits(1);
        assert_outcomes(&ran, &[("A.Leaks", "fail"), ("B.Passes", "pass"), ("C.Known", "xfail")]);
        assert!(log(&ran, "A.Leaks").contains("handles leaked"));
    }
}

#[test]
fn a_retry_does_not_cure_a_crash_that_needs_its_batch() {
    let project = unit("include: [^Order], retries: 1");
    let ran = project.run(&["-j1"]).exits(1);
    assert_outcomes(&ran, &[("Order.Arms", "pass"), ("Order.Trips", "crash")]);
    assert_eq!(ran.test("Order.Trips")["attempts"][1]["preceded_by"], serde_json::json!(["Order.Arms"]));
}

#[test]
fn a_baseline_does_not_excuse_a_crash_before_its_test_starts() {
    let project = unit("include: [^Before, ^Fixture], baseline: known.csv");
    project.write("known.csv", "Fixture.NeverBegins,Crash\n");
    for args in [&["-j1"][..], &["--filter", "Fixture"]] {
        assert_eq!(project.run(args).exits(1).test("Fixture.NeverBegins")["outcome"], "crash");
    }
}
