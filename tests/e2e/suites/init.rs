use super::*;
use crate::support::outside_data;

/// A project on a host with no OpenCL or Vulkan driver.
fn blind(project: Project) -> Project {
    let nowhere = project.beside("no-icds");
    project.with_env("OCL_ICD_VENDORS", &nowhere).with_env("VK_DRIVER_FILES", nowhere)
}

#[test]
fn an_empty_folder_gets_files_that_run_on_the_emulator() {
    let project = blind(Project::empty().with_runtime_cache());
    project.ci(&["init"]).exits(0).says("ci-orch run --backend fpgaemu");
    assert!(
        outcomes(&project.run(&["--backend", "fpgaemu"]).exits(0)).values().any(|outcome| outcome == "pass")
    );
    project.write("matrix.yaml", "mine");
    project.ci(&["init"]).exits(2).says("exists already");
    assert_eq!(project.read("matrix.yaml"), "mine");
}

#[test]
fn suites_and_the_hosts_runtimes_are_found_and_run() {
    let project = gtest::unit("").with_env("OCL_ICD_VENDORS", "/etc/OpenCL/vendors");
    let project = project.with_env("GTEST_FILTER", "Later.*").with_env("LD_LIBRARY_PATH", ".");
    project.write("CMakeLists.txt", "project(p NONE)\nenable_testing()\nadd_test(by-ctest true)\n");
    project.write("py tests/test_a.py", "def test_a(): pass\n").write(".venv/test_not_mine.py", "");
    let config = "import lit.formats\nconfig.test_format = lit.formats.ShTest()\nconfig.suffixes = ['.ll']\n";
    project.write("e2e/lit.cfg.py", config).write("e2e/a.ll", "RUN: true\n").write("e2e/test_input.py", "");
    project.script("tests/smoke_test.sh", "true").script("tests/deploy.sh", "false");
    project.write("dependencies.json", "[\"another tool's\"]");

    project.ci(&["init", "--force"]).exits(0).says("found backend pocl");
    assert_eq!(project.read("dependencies.json"), "[\"another tool's\"]");
    let ran = project.run(&["--backend", "pocl", "--filter", "^(ctest|lit|unit|pytest|programs)"]).exits(0);
    let names = ["by-ctest", "a.ll", "Later.Passes", "py tests/test_a.py::test_a", "smoke_test.sh"];
    assert_outcomes(&ran, &names.map(|name| (name, "pass")));
}

#[test]
fn intel_llvms_pins_become_backends() {
    let Some(pins) = outside_data("dependencies/004e17ef.json") else { return };
    let project = blind(Project::empty());
    project.write("devops/dependencies.json", std::fs::read(pins).unwrap());
    project.ci(&["init"]).exits(0).says("found backend ocl-cpu").says("found backend level-zero");
    assert!(!project.path("dependencies.json").exists());
    project.ci(&["check"]).exits(0);
}
