//! The repository's own matrices, on Intel's real runtimes.

use std::fs;

use super::drivers::SELFTEST;
use super::{assert_has, each, quarantined};
use crate::fake_github::FakeGitHub;
use crate::support::{Project, Ran, repo};

fn copy_of(folder: &str) -> Project {
    let project = Project::empty();
    for file in ["matrix.yaml", "dependencies.json"] {
        project.write(file, fs::read(repo(folder).join(file)).unwrap());
    }
    project
}

fn assert_both_pass(ran: &Ran) {
    assert_eq!(each(ran, "outcome"), ["pass"; 11], "{}", ran.text());
    let on = |name: &str| {
        ran.tests()
            .into_iter()
            .filter(|test| test["name"] == name)
            .map(|test| test["backend"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!([on("fpga-channels"), on("fpga-pipes"), on("spirv")], [["fpgaemu"], ["fpgaemu"], ["ocl-cpu"]]);
    assert_eq!(ran.backend("fpgaemu")["device"], "Intel(R) FPGA Emulation Device");
    assert_eq!(ran.backend("ocl-cpu")["platform"], "Intel(R) OpenCL");
    assert_eq!(ran.backend("fpgaemu")["pins"]["fpgaemu"], "2025.0.5");
}

#[test]
fn a_plain_run_is_green_without_a_gpu_and_says_what_it_left_out() {
    // The masks hide any GPU that this host has.
    let project = copy_of("")
        .with_runtime_cache()
        .with_env("CUDA_VISIBLE_DEVICES", "")
        .with_env("ZE_AFFINITY_MASK", "99");
    let ran = project.run(&[]).exits(0);
    assert_both_pass(&ran);
    for gpu in ["cuda", "level-zero"] {
        let backend = ran.backend(gpu);
        assert_eq!(backend["status"], "unavailable");
        assert!(ran.text().contains(backend["reason"].as_str().unwrap()), "{}", ran.text());
    }
    project.run(&["--backend", "cuda"]).exits(4);
}

#[test]
fn an_ordinary_user_gets_there_from_an_empty_cache() {
    let project = copy_of("").unprivileged();
    assert!(!project.beside("cache").exists());
    assert_both_pass(&project.run(&["--backend", "fpgaemu", "--backend", "ocl-cpu"]).exits(0));
}

#[test]
fn the_founding_crash_quarantines_the_emulator_alone_and_is_filed_once() {
    let github = FakeGitHub::start();
    let project = github.connect(copy_of("examples/fpgaemu-crash").with_runtime_cache());
    let ran = project.run(&[]).exits(3).says("PlatformModule::GetPlatformInfo");
    let emulator = ran.backend("fpgaemu");
    assert_eq!(
        [&emulator["status"], &emulator["crash"]["signal"], &emulator["crash"]["blame"]],
        ["broken", "SIGSEGV", "backend"]
    );
    assert_eq!(emulator["crash"]["module"], "libintelocl_emu.so");
    assert!(ran.file_at(&emulator["crash"]["backtrace"]).contains("PlatformModule::GetPlatformInfo"));
    let passed = |ran: &Ran| {
        ran.tests().iter().filter(|test| test["backend"] == "ocl-cpu" && test["outcome"] == "pass").count()
    };
    assert_eq!(passed(&ran), 4);
    let entries = quarantined(&project);
    assert_eq!(entries.len(), 1);
    assert_eq!((&entries[0]["backend"], &entries[0]["issue"]), (&"fpgaemu".into(), &1.into()));
    assert_has(&github.body(1).into(), "PlatformModule::GetPlatformInfo");
    project.ci(&["quarantine", "list"]).exits(0).says("fpgaemu");

    let writes = github.writes().len();
    let second = project.run(&["--filter", "atomics"]).exits(0).says("quarantined");
    assert_eq!((&second.backend("fpgaemu")["status"], passed(&second)), (&"quarantined".into(), 1));
    assert_eq!((github.issues().len(), github.writes().len()), (1, writes));
}

#[test]
fn a_runtime_without_tbb_is_a_set_up_error_that_names_the_library() {
    let project = copy_of("").with_runtime_cache();
    let link_all_but_tbb = r#"cp -as "${LD_LIBRARY_PATH%%:*}" lib && rm lib/libtbb.so*"#;
    project.ci(&["exec", "--backend", "fpgaemu", "--", "sh", "-c", link_all_but_tbb]).exits(0);
    let backend = "fpgaemu: {kind: opencl, icd: lib/libintelocl_emu.so, library_path: [lib]}";
    project.write("matrix.yaml", format!("version: 1\nbackends:\n  {backend}\n{SELFTEST}"));
    let ran = project.run(&["--backend", "fpgaemu"]).exits(4).says("libtbb.so.12");
    assert_eq!(ran.backend("fpgaemu")["status"], "unavailable");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_cuda_runtime_from_pypi_is_the_one_that_programs_load() {
    let project = Project::new("version: 1\nbackends:\n  cuda: {kind: cuda, runtimes: [cudart]}\n")
        .with_runtime_cache();
    project.write(
        "dependencies.json",
        r#"{"linux": {"cudart": {"pypi": "nvidia-cuda-runtime-cu12", "version": "12.9.79"}}}"#,
    );
    let script = "import ctypes as c; v = c.c_int(); c.CDLL('libcudart.so.12').cudaRuntimeGetVersion(c.byref(v)); print(v.value)";
    project.ci(&["exec", "--backend", "cuda", "--", "python3", "-c", script]).exits(0).says("12090");
}
