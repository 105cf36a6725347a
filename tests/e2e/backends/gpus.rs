//! The built-in probes of CUDA and Level-Zero, on drivers that misbehave when told to.

use super::drivers::{SELFTEST, cuda, inject, level_zero, uuid};
use super::{assert_has, each, numbered_tests, quarantined};
use crate::support::Project;

#[test]
fn cuda_passes_its_self_tests_and_is_held_to_its_system_pin() {
    let project = cuda(&format!("    runtimes: [nvidia]\n    optional: true\n{SELFTEST}"), 1);
    let pin =
        |version: &str| format!(r#"{{"linux": {{"nvidia": {{"version": "{version}", "system": true}}}}}}"#);
    project.write("dependencies.json", pin(">=580"));
    let ran = project.run(&[]).exits(0);
    assert_eq!(each(&ran, "outcome"), ["pass"; 4]);
    let gpu = ran.backend("gpu");
    assert_eq!(
        [&gpu["device"], &gpu["driver"], &gpu["devices"][0]["id"]],
        ["Test GPU 0", "580.65.06", &uuid(0)]
    );

    project.write("dependencies.json", pin(">=590"));
    project.run(&[]).exits(4).says(">=590").says("580.65.06");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn level_zero_passes_its_self_tests_through_the_real_loader() {
    let project = level_zero(SELFTEST, 1);
    let ran = project.run(&[]).exits(0);
    assert_eq!(each(&ran, "outcome"), ["pass"; 2]);
    let gpu = ran.backend("gpu");
    assert_eq!([&gpu["device"], &gpu["driver"], &gpu["vendor"]], ["Test GPU 0", "1.3.27191", "Intel"]);
    assert_has(&gpu["fingerprint"]["loader"], "libze_loader.so");
}

#[test]
fn only_the_pinned_level_zero_driver_is_visible() {
    let project = level_zero(SELFTEST, 1);
    std::fs::create_dir_all(project.path("pin/lib")).unwrap();
    std::fs::rename(project.path("libze_test.so"), project.path("pin/lib/libze_intel_gpu.so.1")).unwrap();
    project.write(
        "dependencies.json",
        format!(r#"{{"linux": {{"neo": {{"root": {:?}}}}}}}"#, project.path("pin")),
    );
    project
        .write("matrix.yaml", project.read("matrix.yaml").replace("icd: ./libze_test.so", "runtimes: [neo]"));
    // The loader would also take a driver of this name from the library path.
    project.write(
        "neighbour.c",
        "#include <stdlib.h>\n__attribute__((constructor)) void die(void) { abort(); }\n",
    );
    project.cc(
        project.path("neighbour.c").to_str().unwrap(),
        "host/libze_intel_vpu.so.1",
        &["-shared", "-fPIC"],
    );
    let host = project.path("host");
    assert_eq!(each(&project.with_env("LD_LIBRARY_PATH", host).run(&[]).exits(0), "outcome"), ["pass"; 2]);
}

#[test]
fn an_unhealthy_gpu_is_quarantined_on_this_host_with_its_evidence() {
    let kinds = [
        (cuda(SELFTEST, 1), uuid(0), "CUDA_ERROR_LAUNCH_FAILED"),
        (level_zero(SELFTEST, 1), "0".to_owned(), "ZE_RESULT_ERROR_DEVICE_LOST"),
    ];
    for (project, id, error) in kinds {
        for (fault, words) in [
            ("crash", "SIGSEGV in wait_for_device"),
            ("exit", "called exit()"),
            ("lost", error),
            ("wrong", "1 of 1024 results are wrong"),
        ] {
            inject(&project, 0, fault);
            assert_eq!(project.run(&[]).exits(3).says(words).backend("gpu")["status"], "broken");
            let entries = quarantined(&project);
            assert!(
                entries.len() == 1 && entries[0]["host"].is_string() && entries[0]["device"] == *id,
                "{entries:?}"
            );
            inject(&project, 0, "");
            project.ci(&["quarantine", "recheck"]).exits(0);
            assert!(quarantined(&project).is_empty());
        }
        inject(&project, 0, "gone");
        assert_eq!(project.run(&[]).exits(4).backend("gpu")["status"], "unavailable");
    }
}

#[test]
fn a_probe_that_hangs_on_one_device_sets_that_device_aside() {
    let project = level_zero(&format!("    probe_timeout: 3s\n{}", numbered_tests(4)), 2);
    project.script("test", "test $ZE_AFFINITY_MASK = 0");
    inject(&project, 1, "hang");
    let ran = project.run(&[]).exits(0).says("hung");
    assert_eq!(
        (each(&ran, "outcome"), each(&ran, "device")),
        (vec!["pass".to_owned(); 4], vec!["0".to_owned(); 4])
    );
    assert_has(&ran.backend("gpu")["devices"][1]["sick"], "wait_for_device");
    let entries = quarantined(&project);
    assert!(
        entries.len() == 1 && entries[0]["host"].is_string() && entries[0]["device"] == "1",
        "{entries:?}"
    );

    let second = project.run(&[]).exits(0);
    assert_eq!(each(&second, "device"), ["0"; 4]);
    assert!(!second.out.join("crashes").exists(), "the device was probed again");
}

#[test]
fn devices_are_handed_out_from_within_an_inherited_mask() {
    let script = "echo $CUDA_VISIBLE_DEVICES$ZE_AFFINITY_MASK >> ../seen";
    let seen = |project: Project| {
        project.script("test", script).run(&["-j", "4"]).exits(0);
        project.read("../seen").lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let tests = numbered_tests(6);
    assert!(
        seen(cuda(&tests, 4).with_env("CUDA_VISIBLE_DEVICES", "1,3")).is_subset(&[uuid(1), uuid(3)].into())
    );
    assert_eq!(seen(level_zero(&tests, 4).with_env("ZE_AFFINITY_MASK", "2")), ["2".to_owned()].into());
    let listed = format!("    devices: ['0', '1']\n{tests}");
    assert_eq!(seen(cuda(&listed, 4).with_env("CUDA_VISIBLE_DEVICES", "1,3")), ["1".to_owned()].into());
    for rest in [&tests, &listed] {
        cuda(rest, 4).with_env("CUDA_VISIBLE_DEVICES", "").run(&[]).exits(4).says("CUDA_VISIBLE_DEVICES");
    }
}

#[test]
fn expect_picks_among_unlike_gpus() {
    let project = cuda(&format!("    expect: {{device: GPU 1}}\n{SELFTEST}"), 3);
    assert_eq!(each(&project.run(&["--filter", "atomics"]).exits(0), "device"), [uuid(1)]);
}

#[test]
fn a_gpu_that_is_lost_or_vanishes_in_a_run_hands_its_tests_to_its_sibling() {
    for fault in ["lost", "gone"] {
        let project = cuda(&numbered_tests(8), 2);
        // The first test on device 1 breaks it, and device 0 waits for that.
        let script = format!(
            "test $CUDA_VISIBLE_DEVICES = {} && echo {fault} > $DRIVER_FAULTS/1\nuntil test -e $DRIVER_FAULTS/1; do sleep 0.02; done\nexec ./wait",
            uuid(1)
        );
        let ran = project.script("test", &script).run(&["-j", "2"]).exits(0);
        assert_eq!(each(&ran, "device"), vec![uuid(0); 8], "{}", ran.text());
        assert!(each(&ran, "outcome").iter().all(|outcome| outcome == "pass" || outcome == "flaky"));
        assert!(ran.backend("gpu")["devices"][1]["sick"].is_string());
        assert_eq!(quarantined(&project)[0]["device"], uuid(1));
    }
}
