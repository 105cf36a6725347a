//! Retries, repeats, and what changed since the last healthy run.

use super::{acme, build_driver, quarantined, text, verdict};

/// Crashes in the driver on its first run, and on every fourth from there.
const SPORADIC: &str = "echo >> \"../count-$1\"\n\
                        [ $(($(wc -l < \"../count-$1\") % 4)) = 1 ] && exec ./app copy\nexec ./app";

#[test]
fn a_crash_that_a_retry_cures_is_flaky_and_keeps_its_evidence() {
    let project = acme("retries: 1, tests: {a: [./sporadic, a], b: [./sporadic, b]}", "");
    project.script("sporadic", SPORADIC);
    let ran = project.run(&["--filter", "s/a"]).exits(0).says("flaky");
    assert_eq!(verdict(&ran, "a"), "flaky unknown 6");
    assert!(ran.file_at(&ran.test("a")["crash"]["backtrace"]).contains("acme_store"));
    project.run(&["--filter", "s/b", "--strict"]).exits(1);
}

#[test]
fn retries_do_not_cure_a_steady_failure() {
    let project = acme("retries: 2, tests: {a: 'echo >> ../tries; exit 1'}", "");
    assert_eq!(project.run(&[]).exits(1).test("a")["outcome"], "fail");
    assert_eq!(project.read("../tries").len(), 3);
}

#[test]
fn cured_crashes_still_count_against_the_backend() {
    let project = acme("retries: 1, tests: {a: [./sporadic, a], b: [./sporadic, b], c: [./sporadic, c]}", "");
    project.script("sporadic", SPORADIC);
    assert_eq!(verdict(&project.run(&["-j1"]).exits(3), "a"), "flaky backend 3");
    assert_eq!(quarantined(&project).len(), 1);
}

#[test]
fn repeat_reports_a_crash_rate() {
    let project = acme("tests: {a: [./sporadic, a]}", "");
    project.script("sporadic", SPORADIC);
    let ran = project.run(&["-j1", "--repeat", "12"]).exits(1).says("3 of 12");
    let test = ran.test("a");
    assert_eq!(verdict(&ran, "a"), "crash unknown 6");
    assert_eq!([&test["detail"]["crashes"], &test["detail"]["attempts"]], [3, 12]);
}

#[test]
fn a_failure_that_a_cold_cache_cures_says_so_and_stays_a_failure() {
    let project = acme("retry_cold: true, env: {ACME_CACHE: '1'}, tests: {a: [./app, build]}", "");
    project.run(&[]).exits(0);
    let ran = project.run(&[]).exits(1).says("cold");
    assert_eq!(ran.test("a")["outcome"], "crash");
    assert!(ran.file("summary.md").contains("cold"));
}

#[test]
fn diff_shows_the_library_and_variable_that_moved_under_unchanged_pins() {
    let project = acme("tests: {scan: [./app, scan]}", "");
    project.run(&[]).exits(0);
    let same = project.ci(&["diff", "--backend", "acme", "--json"]).exits(0).json();
    assert_eq!(same["changes"], serde_json::json!([]));

    build_driver(&project, &["-DREGRESSED"]);
    let project = project.with_env("SYCL_CACHE_PERSISTENT", "1");
    let ran = project.run(&[]).exits(3).says("libacme.so").says("SYCL_CACHE_PERSISTENT");
    let draft = ran.file_at(&ran.report()["quarantine"][0]["draft"]);
    assert!(draft.contains("SYCL_CACHE_PERSISTENT"), "{draft}");
    project.ci(&["diff", "--backend", "acme"]).exits(0).says("libacme.so").says("SYCL_CACHE_PERSISTENT");
    let moved = project.ci(&["diff", "--backend", "acme", "--json"]).json();
    let kinds: Vec<&str> = moved["changes"].as_array().unwrap().iter().map(|it| text(&it["kind"])).collect();
    assert_eq!(kinds, ["library", "variable"]);
}
