//! Backends whose calls ci-orch does not record itself.

use std::fs;
use std::process::Command;

use super::{repro, reproduced};
use crate::support::{Project, must, repo, skip};

#[test]
fn a_script_keeps_only_the_variables_that_matter_and_no_secret() {
    let project = Project::new(
        "version: 1
backends: {host: {kind: custom, env: {IDLE: '1', NEEDED: 'a b'}}}
suites: {s: {kind: commands, tests: {t: [./t, \"it's $HOME\"]}}}",
    )
    .with_env("MY_PASSWORD", "hunter2hunter2");
    project.script("t", r#"[ "$NEEDED" = 'a b' ] || { echo "not set"; exit 1; }; echo "wrong: $1"; exit 1"#);
    repro(&project, "host", "s/t", &["--anonymize"]).exits(2);
    assert_eq!(reproduced(&project, "host", "s/t", &[])["form"], "script");
    let (script, readme) = (project.read("bug/rerun.sh"), project.read("bug/README.md"));
    assert!(
        !script.contains("IDLE") && !script.contains("hunter2") && readme.contains("no stand-alone"),
        "{script}"
    );
    let ran = Command::new(project.path("bug/rerun.sh")).env_clear().output().unwrap();
    assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(1), &b"wrong: it's $HOME\n"[..]));
}

#[test]
fn a_script_names_the_earlier_test_that_it_takes() {
    let project = Project::new(
        "version: 1\nbackends: {host: {kind: custom}}\nsuites: {s: {kind: pytest, path: test_s.py}}",
    );
    let bodies = ["pass", "used.append(1)", "pass", "assert not used"];
    let tests: String =
        bodies.iter().enumerate().map(|(at, body)| format!("def test_{at}(): {body}\n")).collect();
    project.write("test_s.py", format!("used = []\n{tests}"));
    reproduced(&project, "host", "s/test_s.py::test_3", &[]);
    let script = project.read("bug/rerun.sh");
    assert!(script.matches("--after").count() == 1 && script.contains("::test_1"), "{script}");
}

#[test]
fn a_vulkan_crash_becomes_a_capture_that_crashes_too() {
    let project = Project::new(
        "version: 1\nbackends: {lvp: {kind: vulkan, icd: libvulkan_lvp.so}}\nsuites: {s: {kind: commands, tests: {t: [./t, unused]}}}",
    );
    fs::copy(repo("examples/vulkan/descriptors.c"), project.path("t.c")).unwrap();
    must(Command::new("cc").current_dir(&project.dir).args(["t.c", "-o", "t", "-lvulkan"]));
    if project.ci(&["replay", "--backend", "lvp", "s/t"]).code == Some(0) {
        return skip("this host's lavapipe has the fix");
    }
    assert_eq!(reproduced(&project, "lvp", "s/t", &[])["form"], "capture");
    let replay = "gfxrecon-replay bug/capture.gfxr; echo ended with $?";
    project.ci(&["exec", "--backend", "lvp", "--", "sh", "-c", replay]).says("ended with 139");
}
