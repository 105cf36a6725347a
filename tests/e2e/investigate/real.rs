//! Real bugs of real drivers, and tests' own bugs under the real checkers.

use std::fs;

use serde_json::{Value, json};

use super::{answer, investigation, quarantined};
use crate::support::{Project, repo};

const INTEL: &str =
    "kind: opencl, runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb], icd: '${backend.prefix}/lib/libintelocl.so'";
const REFERENCES: &str = "
  pocl: {kind: opencl, reference: true, icd: /etc/OpenCL/vendors/pocl.icd}
  rusticl: {kind: opencl, reference: true, icd: /etc/OpenCL/vendors/rusticl.icd, env: {RUSTICL_ENABLE: llvmpipe}}";

#[test]
fn intels_crashes_are_the_backends_and_the_tests_own_are_not() {
    let tests = ["div0", "fill_null", "oob", "uaf", "hostsegv"]
        .map(|mode| format!("{mode}: [./cltest, {mode}]"))
        .join(", ");
    // This one opens the loader by itself, as pyopencl does.
    let tests = format!("{tests}, loaded: [python3, write.py]");
    let project = Project::new(&format!(
        "version: 1\ninvestigate: {{budget: 10m}}\nbackends:\n  intel: {{{INTEL}}}{REFERENCES}\nsuites:\n  s: {{kind: commands, tests: {{{tests}}}}}"
    ));
    project.write("dependencies.json", fs::read(repo("dependencies.json")).unwrap());
    project.cc("cltest.c", "cltest", &["-O1", "-lOpenCL", "-lpthread"]);
    let divide = fs::read_to_string(repo("examples/bisect/divide.py")).unwrap();
    project.write("write.py", divide.replace("a[1] = a[2] / a[0]", "a[1 << 29] = 1"));
    let project = project.with_runtime_cache();
    let ran = project.run(&[]).exits(1).says("Oclgrind flags it: Invalid write").says("Oclgrind is clean");
    let answers = ["div0", "fill_null", "oob", "hostsegv", "loaded"].map(|name| answer(&ran, "intel", name));
    assert_eq!(answers, ["backend suspected", "backend suspected", "test", "test", "test"], "{}", ran.text());
    assert!(investigation(&ran, "intel", "loaded")["why"].as_str().unwrap().starts_with("Oclgrind flags it"));
    assert!(!answer(&ran, "intel", "uaf").contains("backend") && quarantined(&project).is_empty());
}

#[test]
fn a_missing_checker_is_named_and_is_not_clean() {
    let project = Project::new(
        "version: 1
backends: {pocl: {kind: opencl, icd: /etc/OpenCL/vendors/pocl.icd, env: {PATH: '${env.ONLY_LD}'}}}
suites: {s: {kind: commands, tests: {a: [/bin/false]}}}",
    );
    let only_ld = project.path("bin");
    let project = project.with_env("ONLY_LD", only_ld);
    // PoCL aborts without a linker, which is no fault of its own.
    project.run(&[]).exits(4).says("doesn't exist");
    project.script("bin/ld", r#"exec /usr/bin/ld "$@""#);
    let ran = project.run(&[]).exits(1).says("it is not installed; Debian's package is `oclgrind`");
    assert!(!ran.text().contains("clean"), "{}", ran.text());
}

#[test]
fn the_validation_layer_names_a_call_that_is_not_valid() {
    let project = Project::new(
        "version: 1
backends: {lvp: {kind: vulkan, icd: /usr/share/vulkan/icd.d/lvp_icd.x86_64.json}}
suites: {s: {kind: commands, tests: {invalid: './empty_buffer 0 >/dev/null', valid: [./empty_buffer, '4']}}}",
    );
    project.cc("investigate/empty_buffer.c", "empty_buffer", &["-lvulkan"]);
    let ran = project.run(&[]).exits(1).says("the validation layer is clean");
    let found = investigation(&ran, "lvp", "invalid");
    assert!(
        found["blame"] == "test"
            && found["why"].as_str().unwrap().contains("VUID-VkBufferCreateInfo-size-00912"),
        "{found}"
    );
    assert_eq!(
        (&investigation(&ran, "lvp", "valid")["blame"], &ran.report()["suites"][0]["used_backend"]),
        (&json!("unknown"), &Value::Bool(true))
    );
}
