//! `ci-orch repro`, on real drivers.

mod intel;
mod others;
mod recorder;
mod sharing;

use std::process::Command;

use serde_json::Value;

use crate::support::{Project, Ran, must};

const POCL: &str = "pocl: {kind: opencl, icd: /etc/OpenCL/vendors/pocl.icd}";

/// For each mode of `repro/calls.c`, the test `ok/MODE`, and `bad/MODE`, which crashes if the mode worked.
fn with_calls(backends: &str, modes: &[&str]) -> Project {
    let tests = |more: &str| {
        modes.iter().map(|mode| format!("{mode}: [./calls, {mode}{more}]")).collect::<Vec<_>>().join(", ")
    };
    let project = Project::new(&format!(
        "version: 1
github: {{pause: 0s}}
backends:
  {backends}
suites:
  ok: {{kind: commands, tests: {{{}}}}}
  bad: {{kind: commands, tests: {{{}}}}}",
        tests(""),
        tests(", crash")
    ));
    project.cc("repro/calls.c", "calls", &["-lOpenCL", "-lpthread"]);
    project
}

/// Into the folder `bug`.
fn repro(project: &Project, backend: &str, test: &str, more: &[&str]) -> Ran {
    project.ci(&[&["repro", "--backend", backend, test, "-o", "bug"], more].concat())
}

fn reproduced(project: &Project, backend: &str, test: &str, more: &[&str]) -> Value {
    let made = repro(project, backend, test, &[more, &["--json"]].concat()).exits(0).json();
    assert!(made["reproduced"] == true && made["tries"].as_u64() > Some(0), "{made}");
    assert!(!project.path("bug/unverified.c").exists());
    made
}

/// Builds `repro.c` as its README says, with no warning, and runs it away from the project.
fn run_alone(project: &Project, backend: &str) -> Ran {
    let program = project.beside("repro").display().to_string();
    let flags = ["repro.c", "-lOpenCL", "-Werror", "-o", &program];
    must(Command::new("cc").current_dir(project.path("bug")).args(flags));
    project.ci(&[
        "exec",
        "--backend",
        backend,
        "--",
        "sh",
        "-c",
        r#"cd / && "$0"; echo "ended with $?""#,
        &program,
    ])
}
