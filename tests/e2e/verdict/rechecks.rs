//! A recheck runs a test as the run did, so it releases what is fixed and nothing else.

use std::process::Command;

use super::*;
use crate::support::{must, repo};

/// The backends that are quarantined after one more recheck.
fn after_recheck(project: &Project) -> Vec<String> {
    project.ci(&["quarantine", "recheck"]).exits(0);
    let entries = project.ci(&["quarantine", "list", "--json"]).exits(0).json();
    entries.as_array().unwrap().iter().map(|entry| text(&entry["backend"]).to_owned()).collect()
}

#[test]
fn a_failure_that_the_baseline_expects_does_not_hold_a_fixed_backend() {
    let tests = "{a: [./app, scan], b: [./app, scan], known: './app scan; exit 1'}";
    let project = acme("", &format!("baseline: known.csv, tests: {tests}"));
    project.write("known.csv", "known,Fail\n").run(&[]).exits(0);
    build_driver(&project, &["-DREGRESSED"]);
    assert_eq!(outcomes(&project.run(&[]).exits(3)), ["a=crash", "b=crash", "known=crash"]);
    assert_eq!(after_recheck(&project), ["acme"]);

    build_driver(&project, &[]);
    assert_eq!(after_recheck(&project), [""; 0]);
}

#[test]
fn a_crash_that_needs_a_batch_holds_its_backend_until_it_is_fixed() {
    let project = Project::new(&matrix("", "path: unit").replace("kind: commands", "kind: gtest"));
    build_driver(&project, &["-DREGRESSED"]);
    let mut compile = Command::new("c++");
    compile.current_dir(&project.dir).arg(repo("tests/fixtures/verdict/second_use.cpp")).args(["-o", "unit"]);
    must(compile.args(["-lgtest", "-lgtest_main", "-pthread", "-L.", "-lacme", "-Wl,-rpath,$ORIGIN"]));
    project.run(&["-j1"]).exits(3).says("acme_scan");
    assert_eq!(after_recheck(&project), ["acme"]);

    build_driver(&project, &[]);
    assert_eq!(after_recheck(&project), [""; 0]);
}

#[test]
fn a_recheck_runs_on_the_device_where_the_tests_crashed() {
    let on_second = "'test $CI_ORCH_DEVICE = y && echo >>crashes && exec ./app scan; until test $(cat crashes | wc -l) -ge 3; do sleep 0.1; done'";
    let tests = ["a", "b", "c", "d", "e"].map(|name| format!("{name}: {on_second}")).join(", ");
    let project = acme("devices: [x, y], slots: 1,", &format!("tests: {{{tests}}}"));
    build_driver(&project, &["-DREGRESSED"]);
    project.run(&["-j2"]).exits(3);
    assert_eq!(after_recheck(&project), ["acme"]);
}

#[test]
fn rounds_in_which_every_test_skips_release_no_backend() {
    let tests =
        ["a", "b", "c"].map(|name| format!("{name}: 'test -e skip && exit 77; exec ./app scan'")).join(", ");
    let project = acme("", &format!("tests: {{{tests}}}"));
    build_driver(&project, &["-DREGRESSED"]);
    project.run(&[]).exits(3);
    project.write("skip", "").ci(&["quarantine", "recheck"]).exits(4).says("ran no test");
    project.ci(&["quarantine", "list"]).says("acme_scan");
}
