//! Mistakes in the set-up, which are `unavailable` and never quarantined; and Intel's real GPU driver.

use super::drivers::{SELFTEST, cuda, inject};
use super::{assert_has, quarantined};
use crate::support::{Project, Ran};

#[track_caller]
fn assert_unavailable(project: &Project, words: &str) -> Ran {
    let ran = project.run(&[]).exits(4).says(words);
    assert_eq!(ran.backend("gpu")["status"], "unavailable");
    assert_has(&ran.backend("gpu")["reason"], words);
    assert!(quarantined(project).is_empty());
    ran
}

#[test]
fn the_line_that_says_what_is_missing_is_shown_however_the_probe_ends() {
    let project =
        Project::new("version: 1\nbackends:\n  gpu: {kind: custom, optional: true, probe: [./probe]}\n");
    let line = "echo 'loader: libLLVM.so.23: cannot open shared object file'";
    for ending in ["seq 40; exit 1", "seq 40; exit 127", "kill -ABRT $$"] {
        let ran = assert_unavailable(project.script("probe", &format!("{line}; {ending}")), "libLLVM.so.23");
        let kept = &ran.report()["other_attempts"][0]["attempt"];
        assert!(ran.file_at(&kept["log"]).contains("libLLVM"), "{ending}");
    }
    project.script("probe", &format!("{line}; kill -SEGV $$")).run(&[]).exits(3);
}

#[test]
fn cudas_errors_of_the_set_up_are_no_fault_of_the_gpu() {
    let project = cuda(SELFTEST, 1);
    for (error, words) in [
        ("46", "compute mode"),
        ("221", "ptxjitcompiler"),
        ("223", "CUDA_DISABLE_PTX_JIT"),
        ("803", "does not fit"),
    ] {
        inject(&project, 0, error);
        assert_unavailable(&project, words);
    }
}

/// The driver writes its commands to a file. It accepts every call and compiles kernels, but runs nothing.
fn intel(keys: &str) -> Project {
    let env = "{NEOReadDebugKeys: '1', SetCommandStreamReceiver: '1', AUBDumpCaptureFileName: x.aub, \
        UseAubStream: '0', ProductFamilyOverride: tgllp}";
    Project::new(&format!("version: 1\nbackends:\n  gpu: {{{keys}, env: {env}}}\n{SELFTEST}"))
}

const NOTHING_RAN: &str = "1024 of 1024 results are wrong";

#[test]
fn intels_level_zero_driver_takes_every_call_of_the_probe_and_is_known_by_its_release() {
    let project = intel("kind: level-zero, runtimes: [neo]");
    let pin = |version: &str| {
        project.write(
            "dependencies.json",
            format!(r#"{{"linux": {{"neo": {{"version": "{version}", "system": true}}}}}}"#),
        )
    };
    assert_unavailable(pin("<22.43"), "(release 2");
    for version in [">=22.43", ">=1.3.24595"] {
        let gpu = pin(version).run(&["--read-only"]).says(NOTHING_RAN).backend("gpu");
        assert_eq!([&gpu["status"], &gpu["vendor"]], ["broken", "Intel"]);
    }
}

#[test]
fn intels_level_zero_driver_without_its_compiler_is_unavailable() {
    let project = intel("kind: level-zero, library_path: [lib]");
    project.write("lib/libigc.so.1", "").write("lib/libigc.so.2", "");
    assert_unavailable(&project, "cannot load its compiler");
}

#[test]
fn intels_opencl_driver_is_known_as_a_gpu_by_its_icd_file() {
    let project = intel("kind: opencl, icd: /etc/OpenCL/vendors/intel.icd");
    project.ci(&["exec", "--backend", "gpu", "--", "printenv", "ONEAPI_DEVICE_SELECTOR"]).says("opencl:gpu");
    project.run(&[]).exits(3).says(NOTHING_RAN);
    assert!(quarantined(&project)[0]["host"].is_string());
}
