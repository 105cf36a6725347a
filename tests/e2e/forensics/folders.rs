//! Private folders, kernel caches and stray files.

use std::path::PathBuf;

use serde_json::json;

use super::acme;
use crate::support::{Project, Ran};

fn plain(suite: &str) -> Project {
    let backends = "{one: {kind: custom, probe: ['true']}, two: {kind: custom, probe: ['true']}}";
    Project::new(&format!("version: 1\nbackends: {backends}\nsuites:\n  s: {{kind: commands, {suite}}}"))
}

/// The path that a test printed after `at=`.
fn printed_path(ran: &Ran, name: &str) -> PathBuf {
    let log = ran.file_at(&ran.test(name)["log"]);
    log.lines().find_map(|line| line.strip_prefix("at=")).unwrap().into()
}

#[test]
fn eight_tests_at_once_can_use_one_name_in_the_temporary_folder() {
    let tests: Vec<String> = (0..8).map(|n| format!("t{n}: [./claim, '{n}']")).collect();
    let project = plain(&format!("timeout: 2m, tests: {{{}}}", tests.join(", ")));
    project.script(
        "claim",
        "mkdir \"$TMPDIR/kernel\" && touch ../arrived-$1 || exit 1
         until [ $(ls .. | grep -c arrived) = 8 ]; do sleep 0.05; done; echo at=$TMPDIR",
    );
    let ran = project.run(&["--backend", "one", "-j8"]).exits(0);
    assert!(!printed_path(&ran, "t0").exists());
}

#[test]
fn caches_are_moved_and_never_switched_on_or_off() {
    let switches =
        "! env | grep -E ''^(\\w+_CACHE_(PERSISTENT|DISABLE)|POCL_KERNEL_CACHE|AMD_COMGR_CACHE)=''";
    let project = acme(&format!("tests: {{build: [./app, build], switches: '{switches}'}}"), "");
    project.run(&[]).exits(0);
    project.run(&[]).exits(0);

    let project = project.with_env("ACME_CACHE", "1").with_env("XDG_CACHE_HOME", "/nowhere");
    project.run(&[]).exits(0);
    assert_eq!(project.run(&[]).exits(1).test("build")["crash"]["function"], "acme_build");
}

#[test]
fn a_warm_cache_belongs_to_one_backend_and_a_cold_one_to_one_test() {
    let project = plain("tests: {a: 'mkdir $POCL_CACHE_DIR/kernel'}");
    project.run(&[]).exits(0);
    project.run(&["--backend", "two"]).exits(1);

    let project =
        plain("kernel_cache: cold, tests: {a: 'mkdir $XDG_CACHE_HOME/k', b: 'mkdir $XDG_CACHE_HOME/k'}");
    project.run(&["-j1", "--repeat", "2"]).exits(0);
}

#[test]
fn keep_temp_keeps_the_folders_and_asks_compilers_to_keep_theirs() {
    let test = "touch made $TMPDIR/made; echo at=$TMPDIR; \
                test $KEEP_TMP$CC_PRINT_OPTIONS$POCL_LEAVE_KERNEL_COMPILER_TEMP_FILES = 111";
    let project = plain(&format!("scratch: true, backends: [one], tests: {{a: '{test}'}}"));
    assert!(!printed_path(&project.run(&[]).exits(1), "a").exists());
    let by_flag = project.run(&["--keep-temp"]).exits(0);
    let project = project.with_env("CI_ORCH_KEEP_TEMP", "1");
    for ran in [by_flag, project.run(&[]).exits(0)] {
        let kept = printed_path(&ran, "a");
        assert!(kept.join("made").exists() && kept.join("../work/made").exists());
    }
}

#[test]
fn a_stray_file_is_its_tests_where_the_test_had_the_folder_alone() {
    for (keys, jobs) in [("scratch: true", "-j2"), ("scratch: false", "-j1")] {
        let tests = "a: 'touch cmrt_dump.txt $TMPDIR/fine', b: 'touch gone && rm gone'";
        let project = plain(&format!("{keys}, tests: {{{tests}}}"));
        let ran = project.run(&["--backend", "one", jobs]).exits(0).says("cmrt_dump.txt");
        assert_eq!(
            [&ran.test("a")["stray_files"], &ran.test("b")["stray_files"]],
            [&json!(["cmrt_dump.txt"]), &json!([])]
        );
    }
}

#[test]
fn strays_of_tests_that_ran_together_are_the_suites_and_a_builds_files_are_none() {
    let project = plain("build: touch built, timeout: 2m, tests: {a: [./meet, a, b], b: [./meet, b, a]}");
    project.script("meet", "touch $1.txt; until [ -e $2.txt ]; do sleep 0.05; done");
    let ran = project.run(&["--backend", "one", "-j2"]).exits(0).says("a.txt");
    assert_eq!(ran.report()["suites"][0]["stray_files"], json!(["a.txt", "b.txt"]));
    assert_eq!(ran.test("a")["stray_files"], json!([]));
}

#[test]
fn a_suite_can_fail_on_strays_and_no_retry_cures_that() {
    let project =
        plain("stray_files: fail, retries: 1, tests: {messy: 'touch x; sleep 0.1', tidy: sleep 0.1}");
    let ran = project.run(&["--backend", "one", "-j2"]).exits(1);
    assert_eq!([&ran.test("messy")["outcome"], &ran.test("tidy")["outcome"]], ["fail", "pass"]);
}
