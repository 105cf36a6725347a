//! A run's verdict, its builds, and what it does when its surroundings fail.

mod resume;
mod state;

use crate::support::Project;

/// One backend, `b`, and one suite of commands, `s`, with these keys.
pub fn commands(keys: &str) -> Project {
    Project::new(&format!(
        "version: 1\nbackends: {{b: {{kind: custom}}}}\nsuites: {{s: {{kind: commands, {keys}}}}}"
    ))
}

/// The `tests` key for tests `t0`, `t1` and so on.
pub fn numbered(count: usize, command: impl Fn(usize) -> String) -> String {
    let tests: Vec<String> = (0..count).map(|n| format!("t{n}: {}", serde_json::json!(command(n)))).collect();
    format!("tests: {{{}}}", tests.join(", "))
}

#[test]
fn a_run_that_proves_nothing_is_exit_4() {
    commands("tests: {a: exit 77, b: exit 77}").run(&[]).exits(4).says("skipped");
    let project = commands("tests: {a: exit 77, b: 'true'}");
    project.run(&[]).exits(0);
    project.run(&["--filter", "nothing"]).exits(4).says("no test was selected");
}

#[test]
fn a_failure_outranks_a_backend_that_could_not_be_tested() {
    let project = Project::new(
        "version: 1
backends: {gone: {kind: custom, probe: exit 77}, here: {kind: custom}, off: {kind: custom, disabled: no runner}}
suites: {s: {kind: commands, tests: {good: 'true', bad: 'false'}}}",
    );
    project.run(&[]).exits(1);
    project.run(&["--filter", "good"]).exits(4);
    let ran = project
        .run(&["--filter", "good", "--backend", "here", "--backend", "off"])
        .exits(0)
        .says("no runner");
    assert_eq!(ran.backend("off")["status"], "disabled");
}

#[test]
fn a_build_runs_once_for_all_backends_and_its_failure_is_quoted() {
    let project = Project::new(
        "version: 1
backends: {one: {kind: custom}, two: {kind: custom}}
suites:
  built: {kind: commands, build: 'echo x >> builds; cp /bin/true t-new', path: 't-*'}
  broken: {kind: commands, build: 'echo no such header; exit 2', tests: {never: 'true'}}",
    );
    let ran = project.run(&[]).exits(4).says("no such header");
    assert_eq!(project.read("builds"), "x\n");
    assert_eq!(ran.tests().iter().map(|test| &test["outcome"]).collect::<Vec<_>>(), ["pass", "pass"]);
}

#[test]
fn a_closed_pipe_changes_neither_the_verdict_nor_the_reports() {
    let project = commands("tests: {good: 'true', bad: 'false'}");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = |args: &[&str]| {
        let mut command = project.command(args);
        command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer.try_clone().unwrap())
            .status()
            .unwrap()
            .code()
    };
    assert_eq!(closed(&["run", "--out", "out"]), Some(1));
    assert!(project.read("out/junit.xml").contains("<failure"));
    for args in [&["list"][..], &["check"], &["quarantine", "list", "--json"], &["status"]] {
        assert_eq!(closed(args), Some(0), "{args:?}");
    }
}

#[test]
fn failures_in_a_row_on_a_healthy_backend_stay_failures() {
    let project = commands(&numbered(15, |_| "false".into()));
    project.write(
        "matrix.yaml",
        project.read("matrix.yaml").replace("kind: custom", "kind: custom, probe: 'true'"),
    );
    let tests = project.run(&[]).exits(1).tests();
    assert_eq!(
        tests.iter().filter(|test| test["outcome"] == "fail" && test["quarantined"] == false).count(),
        15
    );
}
