//! What an investigation must not run, and what it must not cost.

use super::{answer, bump, investigation, pinned, quarantined};
use crate::support::Project;

const COUNTED: &str = "echo $CI_ORCH_BACKEND >>../runs; echo wrong; false";

#[test]
fn a_flag_or_an_empty_budget_turns_it_off() {
    for (more, flags) in [("", &["--no-investigate"][..]), ("investigate: {budget: 0s}", &[])] {
        let project = pinned(&format!("a: '{COUNTED}'"), "", more);
        assert!(project.run(flags).exits(1).test("a")["investigation"].is_null());
        assert_eq!(project.read("../runs"), "acme\n");
    }
}

#[test]
fn like_failures_are_investigated_once() {
    let tests: Vec<String> = (0..8).map(|n| format!("t{n}: '{COUNTED}'")).collect();
    let project = pinned(&tests.join(", "), "", "");
    let ran = project.run(&["-j1"]).exits(1);
    assert_eq!(project.read("../runs").lines().count(), 8 + 2);
    assert_eq!(investigation(&ran, "acme", "t7")["like"], "s/t0");
}

#[test]
fn the_budget_ends_an_experiment_and_the_answer_says_what_would_go_on() {
    let project = pinned("a: 'mkdir ../once && exit 1; exec sleep 1000'", "", "investigate: {budget: 1s}");
    let ran = project.run(&[]).exits(1).says("next       ci-orch explain --backend acme s/a --budget");
    assert_eq!((answer(&ran, "acme", "a"), &ran.test("a")["outcome"]), ("unknown".into(), &"fail".into()));
}

#[test]
fn it_keeps_off_what_the_matrix_or_the_run_keeps_it_from() {
    let project = Project::new(&format!(
        "version: 1
backends:
  own: {{kind: custom, features: [f]}}
  lacks: {{kind: custom, reference: true}}
  off: {{kind: custom, features: [f], disabled: why}}
  gpu: {{kind: custom, features: [f], devices: ['0']}}
  spare: {{kind: custom, features: [f], devices: ['1'], reference: true}}
  held: {{kind: custom, features: [f], reference: true}}
  broken: {{kind: custom, features: [f], reference: true, probe: ['false']}}
  excluded: {{kind: custom, features: [f], reference: true}}
  last: {{kind: custom, disabled: why}}
suites:
  s: {{kind: commands, requires: [f], overrides: {{excluded: {{exclude: [a]}}}}, tests: {{a: '{COUNTED}'}}}}"
    ));
    project.ci(&["quarantine", "add", "held", "--reason", "by hand"]).exits(0);
    project.run(&["--backend", "own", "--backend", "last"]).exits(1).says("not run: the probe failed");
    let mut used: Vec<String> = project.read("../runs").lines().map(str::to_owned).collect();
    used.dedup();
    assert_eq!((used, quarantined(&project).len()), (vec!["own".into(), "spare".into()], 1));
}

#[test]
fn a_crash_that_has_merely_gone_away_proves_nothing() {
    let project = pinned("a: 'echo >>../runs; test $(wc -l <../runs) -gt 3 || exec ./app copy'", "", "");
    bump(&project);
    assert_eq!(answer(&project.run(&[]).exits(1), "acme", "a"), "unknown");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_slow_test_is_told_from_one_that_spins_or_blocks_and_is_never_the_backends() {
    let on_new = r#"grep -qx 1.0 "$PREFIX/lib/version" && exit"#;
    let tests = format!(
        "slow: '{on_new}; while :; do echo step; sleep 0.1; done', spins: 'while :; do :; done', waits: [./app, finish]"
    );
    let project = pinned(&tests, "", "");
    project.write(
        "matrix.yaml",
        project.read("matrix.yaml").replace("kind: commands,", "kind: commands, timeout: 2s,"),
    );
    bump(&project);
    let ran = project.run(&["-j3"]).exits(1).says("SLOW on acme").says("blocked: silent for");
    let kinds = ["slow", "spins", "waits"].map(|name| ran.test(name)["detail"]["timeout_kind"].clone());
    assert_eq!(kinds, ["progressing", "spinning", "blocked"]);
    assert!(!answer(&ran, "acme", "slow").contains("backend") && quarantined(&project).is_empty());
}

#[test]
fn a_version_on_which_the_test_has_other_settings_is_no_control() {
    let project = pinned("a: 'exec ./app $MODE'", "", "");
    let backend = |version| {
        format!(
            r#"{{kind: custom, runtimes: [acme], probe: [./probe, '{version}'], reference: {}}}"#,
            version == 1
        )
    };
    project.script("probe", r#"printf 'platform: Acme\ndriver: %s\n' "$1""#);
    let matrix = |overrides: &str| {
        let suite =
            format!("{{kind: commands, tests: {{a: 'exec ./app $MODE'}}, overrides: {{{overrides}}}}}");
        format!(
            "{{version: 1, backends: {{new: {}, old: {}}}, suites: {{s: {suite}}}}}",
            backend(2),
            backend(1)
        )
    };
    let ran = project
        .write("matrix.yaml", matrix("new: {env: {MODE: own}}"))
        .run(&[])
        .exits(1)
        .says("other settings, so no control");
    assert_eq!(answer(&ran, "new", "a"), "test");
}

#[test]
fn a_crash_that_only_an_experiment_sees_is_in_the_summary() {
    let project = pinned("a: 'mkdir ../once && exit 1; exec ./app own'", "", "");
    project
        .run(&[])
        .exits(1)
        .says("when it ran again: SIGSEGV in own_mistake")
        .says("fails in more than one way");
}

#[test]
fn experiments_stop_on_a_device_that_one_of_them_took_down() {
    let project = Project::new(
        "version: 1
backends: {gpu: {kind: custom, devices: ['0'], probe: 'cd ${matrix.dir}; test ! -e ../dead'}}
suites: {s: {kind: commands, tests: {a: 'echo >>../runs; mkdir ../once || touch ../dead; false'}}}",
    );
    project.run(&[]).exits(1).says("probe after an experiment on s/a");
    assert_eq!(project.read("../runs").len(), 2);
}
