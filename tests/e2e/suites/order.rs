//! Which tests run, and when.

use super::*;

/// Each test adds its backend and name to a list as it starts.
fn project(backends: &[&str], tests: &[(&str, &str)]) -> Project {
    let backends: Vec<_> = backends.iter().map(|name| format!("{name}: {{kind: custom}}")).collect();
    let project = Project::new(&format!(
        "version: 1\nbackends: {{{}}}\nsuites: {{s: {{kind: commands, path: t}}}}",
        backends.join(", ")
    ));
    for (name, body) in tests {
        project.script(&format!("t/{name}"), &format!("echo $CI_ORCH_BACKEND/{name} >>../started\n{body}"));
    }
    project
}

fn take_started(project: &Project) -> Vec<String> {
    let text = std::fs::read_to_string(project.beside("started")).unwrap();
    std::fs::remove_file(project.beside("started")).unwrap();
    text.lines().map(str::to_owned).collect()
}

#[test]
fn the_longest_test_starts_first_once_times_are_known() {
    let project = project(&["x"], &[("a", "true"), ("b", "sleep 1.5"), ("c", "true")]);
    project.run(&["-j1"]).exits(0);
    assert_eq!(take_started(&project), ["x/a", "x/b", "x/c"]);
    project.run(&["-j1"]).exits(0);
    assert_eq!(take_started(&project)[0], "x/b");
}

#[test]
fn no_backend_waits_for_all_of_another() {
    let project = project(&["x", "y"], &["a", "b", "c", "d", "e", "f"].map(|name| (name, "sleep 0.1")));
    project.run(&["-j1"]).exits(0);
    let started = take_started(&project);
    assert!(
        ["x/", "y/"].iter().all(|backend| started[..6].iter().any(|test| test.starts_with(backend))),
        "{started:?}"
    );
}

#[test]
fn fail_fast_stops_and_rerun_failed_resumes() {
    let project = project(&["x"], &[("a", "true"), ("b", "test -f mended"), ("c", "true")]);
    let ran = project.run(&["-j1", "--fail-fast"]).exits(1);
    assert_outcomes(&ran, &[("a", "pass"), ("b", "fail"), ("c", "not-run")]);
    project.run(&[]).exits(1);
    assert_outcomes(&project.run(&["--rerun-failed"]).exits(1), &[("b", "fail")]);
    project.write("mended", "");
    assert_outcomes(&project.run(&["--rerun-failed"]).exits(0), &[("b", "pass")]);
}
