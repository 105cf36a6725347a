//! HIP: the real runtime and compiler as far as they go without a GPU, and a stand-in beyond that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::drivers::{SELFTEST, hip, inject, level_zero};
use super::{assert_has, each, numbered_tests, quarantined};
use crate::support::{Project, repo};

fn real_libraries() -> PathBuf {
    Path::new(&std::env::var_os("CI_ORCH_TEST_TOOLS").expect("run scripts/test")).join("conda/lib")
}

#[test]
fn the_real_runtime_without_a_gpu_is_unavailable_and_found_by_init() {
    // The mask hides any GPU that this host has.
    let project =
        Project::empty().with_env("LD_LIBRARY_PATH", real_libraries()).with_env("ROCR_VISIBLE_DEVICES", "");
    project.ci(&["init"]).exits(0).says("found backend hip: HIP");
    let ran = project.run(&["--backend", "hip"]).exits(4).says("no HIP device was found");
    assert_eq!(ran.backend("hip")["status"], "unavailable");
    assert_has(&ran.backend("hip")["fingerprint"]["libraries"], "libhsa-runtime64");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn the_real_hiprtc_compiles_the_kernels_or_says_why_not() {
    let project = hip(SELFTEST, 1).with_env("LD_LIBRARY_PATH", real_libraries());
    std::os::unix::fs::symlink(real_libraries().join("libhiprtc.so"), project.path("lib/libhiprtc.so"))
        .unwrap();
    let ran = project.run(&[]).exits(0);
    assert_eq!(each(&ran, "outcome"), ["pass"; 4]);
    assert!(ran.file_at(&ran.test("atomics")["log"]).contains("a code object for an AMD GPU"));

    let project = project.with_env("DRIVER_ARCHITECTURE", "gfx1");
    project.run(&[]).exits(4).says("hiprtc cannot compile for gfx1");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn each_test_sees_one_gpu_from_within_the_inherited_masks() {
    for (masks, devices, expected) in [
        (&[][..], "", "0 1 2 3"),
        (&[("ROCR", "3,1")], "", "1 3"),
        (&[("HIP", "2")], "", "2"),
        (&[("CUDA", "1")], "", "1"),
        (&[("ROCR", "1,2,3"), ("HIP", "2,1"), ("CUDA", "0")], "", "2 3"),
        (&[("ROCR", "1,2"), ("HIP", "1")], "'0', '1', '2'", "2"),
    ] {
        let project = hip(&format!("    devices: [{devices}]\n{}", numbered_tests(4)), 4);
        let project = masks
            .iter()
            .fold(project, |it, (name, mask)| it.with_env(&format!("{name}_VISIBLE_DEVICES"), mask));
        let ran = project
            .script("test", "test $ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES = $CI_ORCH_DEVICE/0")
            .run(&[])
            .exits(0);
        let mut ids = BTreeSet::new();
        for device in ran.backend("gpu")["devices"].as_array().unwrap() {
            let id = device["id"].as_str().unwrap();
            assert_eq!(device["name"], format!("Test GPU {id}"));
            ids.insert(id.to_owned());
        }
        assert_eq!(Vec::from_iter(ids).join(" "), expected, "{masks:?}");
    }
    hip(SELFTEST, 2).with_env("HIP_VISIBLE_DEVICES", "").run(&[]).exits(4).says("HIP_VISIBLE_DEVICES=``");
    hip(&format!("    env: {{HIP_VISIBLE_DEVICES: '1'}}\n{SELFTEST}"), 2).run(&[]).exits(4).says("`devices`");
}

#[test]
fn a_fault_is_quarantined_with_its_evidence_and_an_old_driver_is_not() {
    let project = hip(SELFTEST, 1);
    inject(&project, 0, "35");
    project.run(&[]).exits(4).says("too old");
    inject(&project, 0, "lost");
    project.run(&["--read-only"]).says("hipErrorLaunchFailure");
    inject(&project, 0, "crash");
    let gpu = project.run(&[]).exits(3).backend("gpu");
    assert_eq!([&gpu["driver"], &gpu["crash"]["blame"]], ["6.3.42134", "backend"]);
    assert_has(&gpu["crash"]["module"], "libamdhip64");
    assert_eq!(quarantined(&project)[0]["identity"], "0000:01:00.0");
}

#[test]
fn two_apis_on_one_card_take_turns() {
    let project = level_zero(&format!("  hip: {{kind: hip, library_path: [lib]}}\n{}", numbered_tests(3)), 1);
    project.cc("drivers/hip.c", "lib/libamdhip64.so.6", &["-shared", "-fPIC"]);
    project.script("test", "mkdir ../in-use && sleep 0.1 && rmdir ../in-use");
    assert_eq!(each(&project.run(&["-j", "4"]).exits(0), "outcome"), ["pass"; 6]);
}

#[test]
fn the_example_passes_on_the_stand_in() {
    let project = hip("", 2);
    project.write("matrix.yaml", std::fs::read(repo("examples/hip/matrix.yaml")).unwrap());
    let libraries = project.path("lib");
    assert_eq!(
        each(&project.with_env("LD_LIBRARY_PATH", libraries).run(&["--strict"]).exits(0), "outcome"),
        ["pass"; 4]
    );
}
