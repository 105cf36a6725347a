//! Green is earned: what did not run, or could not be recorded, is never passed over in silence.

use std::fs;

use super::*;

#[test]
fn a_glob_names_each_match_that_cannot_run() {
    let project = Project::new(&matrix("", "path: 'bin/test-*'"));
    project.script("bin/test-good", "true").write("bin/test-plain", "#!/bin/sh\nfalse\n");
    std::os::unix::fs::symlink("nowhere", project.path("bin/test-dangling")).unwrap();
    let ran = project.run(&[]).exits(0);
    assert_eq!(outcomes(&ran), ["test-good=pass"]);
    assert_listed(&ran, "warnings", "test-plain");
    assert_listed(&ran, "warnings", "test-dangling");
}

#[test]
fn a_merge_that_lacks_a_required_backend_is_exit_4() {
    let with_gpu = |keys: &str| {
        matrix("", "tests: {t: 'true'}").replace("backends: {", &format!("backends: {{gpu: {{{keys}}}, "))
    };
    let project = Project::new(&with_gpu("kind: custom"));
    let part = project.run(&["--backend", "acme"]).exits(0).out;
    let merge = |out| project.ci_into(out, &["merge", part.to_str().unwrap()]);
    assert_listed(&merge("lenient").exits(0), "warnings", "gpu");

    project.write("matrix.yaml", with_gpu("kind: custom, required: true"));
    assert_listed(&merge("required").exits(4), "errors", "gpu");
}

#[test]
fn a_run_in_which_no_test_ran_does_not_say_passed() {
    let project = Project::new(&matrix("", "tests: {t: 'true'}"));
    project.ci(&["quarantine", "add", "acme", "--reason", "the fan"]).exits(0);
    let ran = project.run(&["--backend", "acme"]).exits(0);
    assert!(ran.stdout.lines().last().unwrap().starts_with("NOT TESTED"), "{}", ran.stdout);
}

#[test]
fn a_run_that_cannot_start_leaves_no_earlier_report() {
    let left_after = |spoil: fn(&Project), code| {
        let project = Project::new(&matrix("", "tests: {t: 'true'}"));
        let out = project.ci_into("out", &["run"]).exits(0).out;
        spoil(&project);
        project.ci_into("out", &["run"]).exits(code);
        let reports = ["report.json", "junit.xml", "summary.md", "report.html"];
        reports.into_iter().filter(|report| out.join(report).exists()).collect::<Vec<_>>()
    };
    let bad_matrix = left_after(|project| _ = project.write("matrix.yaml", "version: ["), 2);
    let bad_state = left_after(
        |project| {
            fs::remove_dir_all(project.beside("state")).unwrap();
            project.write("../state", "a file in the folder's place");
        },
        4,
    );
    assert_eq!((bad_matrix, bad_state), (vec![], vec![]));
}

#[test]
fn a_probe_that_crashes_in_the_projects_code_on_fallback_pins_fails_the_run() {
    let backend = "probe: [./probe], runtimes: [rt], fallback: last-good, env: {RT: '${backend.prefix}'},";
    let project = acme(backend, "tests: {t: 'true'}");
    project.script("probe", r#"exec "${0%/*}/app" "$(cat "$RT/mode" "${0%/*}/mode")""#).write("mode", "");
    for (version, mode, code) in [(1, "", 0), (2, "fill", 3)] {
        let mut archive =
            tar::Builder::new(fs::File::create(project.path(&format!("{version}.tar"))).unwrap());
        archive.append_path_with_name(project.write("../mode", mode).beside("mode"), "mode").unwrap();
        archive.finish().unwrap();
        let pin = serde_json::json!({"version": version.to_string(), "url": "{version}.tar"});
        project.write("dependencies.json", serde_json::json!({"linux": {"rt": pin}}).to_string());
        project.run(&["--backend", "acme"]).exits(code);
    }
    let healthy = project.run(&["--backend", "acme"]).exits(0);
    assert_eq!(
        (outcomes(&healthy), &healthy.backend("acme")["fallback"]),
        (vec!["t=pass".into()], &true.into())
    );

    let ran = project.write("mode", "mine").run(&["--backend", "acme"]).exits(1);
    assert_crash_kept(&ran, &ran.backend("acme")["crash"], "mine_select_device");
}

#[test]
fn a_limit_on_file_sizes_is_met_like_a_full_disk() {
    let project = acme("", "tests: {crashes: [./app, own], talks: 'yes | head -c 2000000'}");
    let limited = ["bash", "-c", "ulimit -f 1000; exec \"$@\"", "bash"];
    let output = project.command_under(&limited, &["run", "-j1", "--out", "../out"]).output().unwrap();
    let ran = Ran::new(output, project.beside("out")).exits(1).says("File too large");
    assert_crash_kept(&ran, &ran.test("crashes")["crash"], "own_mistake");
}

#[test]
fn keep_runs_bounds_plain_runs_too() {
    let project = Project::new(&(matrix("", "tests: {t: 'echo hello'}") + "daemon: {keep_runs: 2}"));
    let run = |_| {
        project.ci(&["run"]).exits(0);
        text(&project.ci(&["status", "--json"]).json()["runs"][0]["id"]).to_owned()
    };
    let ids: Vec<_> = (0..5).map(run).collect();
    let folders = fs::read_dir(project.beside("state/runs")).unwrap();
    let mut kept: Vec<_> = folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect();
    kept.sort();
    assert_eq!(kept, ids[3..]);
}

#[test]
fn a_run_with_a_mistyped_flag_leaves_no_earlier_report() {
    let project = Project::new(&matrix("", "tests: {t: 'true'}"));
    project.ci(&["run", "--out", "../out"]).exits(0);
    project.ci(&["run", "--strickt", "--out", "../out"]).exits(2);
    assert!(!project.beside("out/junit.xml").exists());
}

#[test]
fn a_merge_does_not_write_over_a_run_and_names_evidence_that_is_gone() {
    let project = Project::new(&matrix("", "tests: {t: 'echo wrong; false'}"));
    project.ci(&["run", "--out", "../runs/a"]).exits(1);
    project.ci(&["merge", "../runs", "--out", "../runs/a"]).exits(2).says("both merged and --out");
    std::fs::remove_dir_all(project.beside("runs/a/logs")).unwrap();
    for _ in 0..2 {
        project.ci(&["merge", "../runs", "--out", "../runs/all"]).exits(1).says("no longer has");
    }
}

#[test]
fn a_suite_that_has_no_test_to_run_is_named() {
    let project = Project::new(&matrix(
        "",
        "tests: {t: 'true'}}, idle: {kind: commands, exclude: [t], tests: {t: 'false'}",
    ));
    assert_listed(&project.run(&[]).exits(0), "warnings", "no test of suite idle");
}
