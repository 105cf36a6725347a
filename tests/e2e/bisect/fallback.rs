//! `fallback: last-good`, from a pin bump through to release.

use std::fs;

use serde_json::json;

use super::{pin, probed, quarantined, vendor};
use crate::fake_github::FakeGitHub;
use crate::support::{Project, Ran};

/// Release 1 has passed, and release 2 has just been quarantined.
fn after_a_bad_bump(github: &FakeGitHub, modes: &[&str], backend: &str) -> Project {
    let project = github.connect(vendor(modes, 1, &format!("fallback: last-good, {backend}")));
    project.run(&[]).exits(0);
    pin(&project, 2);
    project.run(&[]).exits(3);
    project
}

#[track_caller]
fn ran_on(ran: &Ran, version: &str, fallback: bool) {
    let backend = ran.backend("acme");
    assert_eq!(
        (&backend["pins"], &backend["fallback"]),
        (&json!({"acme": version}), &json!(fallback)),
        "{}",
        ran.text()
    );
    assert_eq!(ran.test("launch")["outcome"], "pass");
}

#[test]
fn suites_run_on_the_last_good_pins_until_a_bump_mends_it() {
    let github = FakeGitHub::start();
    let project = after_a_bad_bump(&github, &["good", "crash", "good"], &probed());

    let ran = project.run(&[]).exits(0).says("last good");
    ran_on(&ran, "1", true);
    assert_eq!(ran.backend("acme")["status"], "quarantined");
    assert!(ran.file("summary.md").contains("last good"), "{}", ran.file("summary.md"));
    project.run(&["--strict"]).exits(3);

    // Passing on the old pins says nothing of the new, and a recheck uses the new.
    project.ci(&["quarantine", "recheck"]);
    assert_eq!(quarantined(&project)[0]["pins"], json!({"acme": "2"}));
    assert_eq!(github.open_issues().len(), 1);

    fs::remove_file(project.path("vendor/acme-1.tgz")).unwrap();
    project.ci(&["pins", "prune"]).exits(0);
    ran_on(&project.run(&[]).exits(0), "1", true);

    pin(&project, 3);
    ran_on(&project.run(&[]).exits(0), "3", false);
    assert_eq!((quarantined(&project).len(), github.open_issues().len(), github.issues().len()), (0, 0, 1));
}

#[test]
fn a_runner_that_knows_only_the_issue_falls_back_too() {
    let github = FakeGitHub::start();
    let project = after_a_bad_bump(&github, &["good", "crash", "crash"], &probed());
    let forget = || ["state", "cache"].map(|folder| fs::remove_dir_all(project.beside(folder)).unwrap());
    forget();
    ran_on(&project.run(&[]).exits(0), "1", true);

    // A second bad bump must not lose the way back.
    forget();
    pin(&project, 3);
    project.run(&[]).exits(3);
    forget();
    ran_on(&project.run(&[]).exits(0), "1", true);
    assert_eq!(github.issues().len(), 1);
}

#[test]
fn a_recheck_that_passes_returns_to_the_new_pins() {
    let github = FakeGitHub::start();
    let probe = "probe: 'test -e ${matrix.dir}/mended || ! grep -q 2 ${backend.prefix}/lib/version'";
    let project = after_a_bad_bump(&github, &["good", "good"], probe);
    ran_on(&project.run(&[]).exits(0), "1", true);
    project.write("mended", "").ci(&["quarantine", "recheck"]).exits(0);
    ran_on(&project.run(&[]).exits(0), "2", false);
    assert_eq!(github.open_issues().len(), 0);
}

#[test]
fn trouble_on_the_fallback_is_never_green() {
    let github = FakeGitHub::start();
    let project = after_a_bad_bump(&github, &["good", "crash"], &probed());
    let matrix = project.read("matrix.yaml");
    project.write("matrix.yaml", matrix.replace("tests:\n", "tests:\n      regressed: 'false'\n"));
    assert_eq!(project.run(&[]).exits(1).test("regressed")["outcome"], "fail");

    fs::remove_dir_all(project.beside("cache")).unwrap();
    fs::remove_file(project.path("vendor/acme-1.tgz")).unwrap();
    project.run(&["--backend", "acme"]).exits(4).says("acme-1.tgz");
    assert_eq!(quarantined(&project).len(), 1);
}
