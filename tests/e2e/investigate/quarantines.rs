//! What each answer does to the quarantine and the issues.

use serde_json::json;

use super::{CHANGES, answer, bump, investigation, pin, pinned, quarantined};
use crate::fake_github::FakeGitHub;

#[test]
fn a_suspected_quarantine_forgives_one_crash_and_ends_when_its_tests_pass() {
    let project = pinned("a: [./t], b: [./t], c: [./t], d: './app; test ! -e ../wrong'", "", "");
    project.script("t", "exec ./app $(cat ../mode)").write("../mode", "copy");
    project.run(&["-j1"]).exits(3).says("on suspicion");
    assert_eq!(quarantined(&project)[0]["proof"], "suspected");

    let ran = project.run(&["-j1"]).exits(0).says("3 failures under quarantine");
    assert_eq!(
        (&ran.backend("acme")["status"], &ran.test("d")["outcome"]),
        (&json!("quarantined"), &json!("pass"))
    );
    project.run(&["--strict"]).exits(3);
    project.write("../wrong", "").run(&[]).exits(1);
    std::fs::remove_file(project.beside("wrong")).unwrap();
    project.write("../mode", "own").run(&[]).exits(1);

    project.write("../mode", "fine").run(&["--filter", "s/a"]).exits(0);
    assert_eq!(quarantined(&project).len(), 1, "two of its tests did not run");
    assert_eq!(project.run(&["--strict"]).exits(0).says("is released").backend("acme")["status"], "ok");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn enough_proven_crashes_stop_the_backend() {
    let project = pinned("a: [./app, scan], b: [./app, scan], c: [./app, scan]", "", "");
    bump(&project);
    project.run(&["-j1"]).exits(3);
    let entries = quarantined(&project);
    assert_eq!(
        (entries.len(), &entries[0]["test"], &entries[0]["proof"]),
        (1, &json!(null), &json!("proven"))
    );
    assert!(project.run(&["--backend", "acme"]).exits(0).tests().is_empty());
}

#[test]
fn a_checker_clears_the_backend_and_its_other_tests_then_run() {
    let tests: Vec<String> = (0..7).map(|n| format!("t{n}: [./app, copy]")).collect();
    let project = pinned(&(tests.join(", ") + ", z: [./app]"), "", "");
    project.write(
        "matrix.yaml",
        project.read("matrix.yaml").replace("kind: custom,", "kind: custom, diagnose: [./checker],"),
    );
    project.script(
        "checker",
        r"printf 'Invalid write of size 4 at address 0\n\tKernel: copy\n\tAt line 3 (column 1) of a.cl:\n'",
    );
    let ran = project
        .run(&["-j1"])
        .exits(1)
        .says("checker flags it: Invalid write of size 4 in kernel copy, at a.cl:3");
    assert_eq!((answer(&ran, "acme", "t6"), &ran.test("z")["outcome"]), ("test".into(), &json!("pass")));
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_proven_hang_is_quarantined_for_its_test_and_excuses_nothing_else() {
    let project = pinned("a: [./t]", "", "");
    project.write(
        "matrix.yaml",
        project.read("matrix.yaml").replace("kind: commands,", "kind: commands, timeout: 2s,"),
    );
    project.script(
        "t",
        r#"test -e ../wrong && exit 1; grep -qx 1.0 "$PREFIX/lib/version" && exec ./app; exec ./app finish"#,
    );
    bump(&project);
    assert_eq!(answer(&project.run(&[]).exits(3), "acme", "a"), "backend proven");
    project.run(&[]).exits(0);
    project.write("../wrong", "").run(&[]).exits(1);
    project.script("t", "exec sleep 1000").run(&["--no-investigate"]).exits(1);
}

#[test]
fn a_run_with_a_hang_in_the_backend_is_not_its_last_healthy_one() {
    let project = pinned("fine: [./app], a: [./app, finish]", "", "");
    project.write(
        "matrix.yaml",
        project.read("matrix.yaml").replace("kind: commands,", "kind: commands, timeout: 1s,"),
    );
    project.run(&["--no-investigate"]).exits(1);
    assert!(project.run(&["--filter", "fine"]).exits(0).backend("acme")["last_healthy"].is_null());
}

#[test]
fn a_changed_result_gets_a_draft_or_an_issue_and_never_a_quarantine() {
    for is_filed in [false, true] {
        let (github, settings) =
            (FakeGitHub::start(), format!("github: {{pause: 0s, file_regressions: {is_filed}}}"));
        let project = github.connect(pinned(&format!("a: {CHANGES}, fine: [./app]"), "", &settings));
        project.run(&[]).exits(0);
        pin(&project, "1.1");
        for _ in 0..2 {
            let ran = project.run(&[]).exits(1).says("the new version changes this result");
            assert_eq!(answer(&ran, "acme", "a"), "backend suspected");
            assert!(
                ran.file_at(&investigation(&ran, "acme", "a")["draft"]).contains("nothing is quarantined")
            );
            assert_eq!((github.open_issues().len(), quarantined(&project).len()), (usize::from(is_filed), 0));
        }
        pin(&project, "1.0");
        project.run(&[]).exits(0);
        assert_eq!((github.issues().len(), github.open_issues().len()), (usize::from(is_filed), 0));
    }
}

#[test]
fn crashes_at_one_instruction_share_an_issue_within_a_run_and_across_runs() {
    let github = FakeGitHub::start();
    let project =
        github.connect(pinned("a: [./ways, a], b: [./ways, b], c: [./ways, c]", "", "github: {pause: 0s}"));
    let ways = "void acme_scan(void); void a(void) { acme_scan(); } void b(void) { acme_scan(); } void c(void) { acme_scan(); }";
    project.write("ways.c", ways).write(
        "main.c",
        "void a(), b(), c(); int main(int n, char **v) { (*v[1] == 'a' ? a : *v[1] == 'b' ? b : c)(); }",
    );
    let build = "for v in 1.0 1.1; do cc -shared -fPIC -w ways.c $0 -o vendor/$v/lib/libacme.so $(test $v = 1.1 && echo -DREGRESSED) \
                 && tar czf vendor/$v.tar.gz -C vendor/$v lib; done && cc -w main.c -o ways -Lvendor/1.0/lib -lacme";
    let driver = crate::support::repo("tests/fixtures/forensics/acme.c");
    crate::support::must(
        std::process::Command::new("sh").current_dir(&project.dir).args(["-c", build]).arg(driver),
    );
    bump(&project);
    project.run(&["--filter", "s/[ab]"]).exits(3);
    project.run(&[]).exits(3);
    let signatures: std::collections::HashSet<_> =
        quarantined(&project).iter().map(|it| it["signature"].to_string()).collect();
    assert_eq!((signatures.len(), github.issues().len()), (3, 1));
    project.run(&[]).exits(0);
}

#[test]
fn a_passing_test_whose_child_crashes_is_told_the_setting_for_that() {
    pinned("a: './app copy; true'", "", "").run(&["--no-investigate"]).exits(1).says("child_crashes: note");
}

#[test]
fn a_tests_own_crash_at_the_same_place_does_not_share_anothers_proof() {
    let project =
        pinned(r#"a: 'grep -qx 1.0 "$PREFIX/lib/version" || exec ./app copy', b: [./app, copy]"#, "", "");
    bump(&project);
    let ran = project.run(&["-j1"]).exits(1);
    assert_eq!([answer(&ran, "acme", "a"), answer(&ran, "acme", "b")], ["backend proven", "unknown"]);
    project.run(&[]).exits(1);
}

#[test]
fn an_edited_input_beside_a_new_pin_is_no_regression_if_the_old_pin_fails_too() {
    let project = pinned("a: 'exec ./app $(cat ../mode)'", "", "");
    project.write("../mode", "fine").run(&[]).exits(0);
    pin(&project, "1.1");
    project.write("../mode", "copy").run(&[]).exits(1).says("and on acme 1.0 too");
    assert!(quarantined(&project).is_empty());
}
