//! The probe's rules, and what each backend is shown.

use super::drivers::SELFTEST;
use super::{assert_has, each, numbered_tests, quarantined};
use crate::support::Project;

const POCL: &str = "kind: opencl, icd: /etc/OpenCL/vendors/pocl.icd";
const SHARED: [&str; 2] = ["-shared", "-fPIC"];

/// A custom backend whose probe is a script. `$TRY` counts its runs, from 1.
fn probed_by(script: &str, keys: &str) -> Project {
    let project = Project::new(&format!(
        "version: 1\nbackends:\n  b: {{kind: custom, probe: [./probe], {keys}}}\n{}",
        numbered_tests(1)
    ));
    let tries = project.beside("tries");
    project
        .script("test", "true")
        .script("probe", &format!("echo >> $TRIES; TRY=$(wc -l < $TRIES)\n{script}"));
    project.with_env("TRIES", tries)
}

fn tries(project: &Project) -> usize {
    project.read("../tries").len()
}

#[test]
fn an_icd_that_crashes_while_platforms_are_listed_takes_no_neighbour_with_it() {
    let matrix = format!(
        "version: 1\nbackends:\n  bad: {{kind: opencl, icd: ./libbad.so}}\n  good: {{{POCL}}}\n{SELFTEST}"
    );
    let project = Project::new(&matrix);
    project.cc("drivers/icd.c", "libbad.so", &["-shared", "-fPIC", "-DCRASH"]);
    let bad = project.path("libbad.so");
    project.write("vendors/bad.icd", bad.to_str().unwrap());
    let vendors = project.path("vendors");
    let project = project.with_env("OCL_ICD_FILENAMES", bad).with_env("OCL_ICD_VENDORS", vendors);

    let ran = project.run(&["--filter", "vector-add"]).exits(3);
    assert_eq!(ran.backend("bad")["crash"]["function"], "clIcdGetPlatformIDsKHR");
    assert_eq!(ran.backend("good")["status"], "ok");
    assert!(ran.tests().iter().any(|test| test["backend"] == "good" && test["outcome"] == "pass"));
    let entries = quarantined(&project);
    assert_eq!(entries.len(), 1);
    assert!(entries[0]["backend"] == "bad" && entries[0]["host"].is_null(), "{entries:?}");
}

#[test]
fn another_device_than_expected_is_unavailable_even_where_optional() {
    let project = Project::new(&format!(
        "version: 1\nbackends:\n  b: {{{POCL}, optional: true, expect: {{platform: FPGA}}}}\n{SELFTEST}"
    ));
    let ran = project.run(&[]).exits(4).says("`FPGA`").says("`Portable Computing Language`");
    assert_eq!(ran.backend("b")["status"], "unavailable");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_library_that_a_driver_lacks_is_named_however_late_it_is_loaded() {
    let backends = "  early: {kind: opencl, icd: ./libearly.so, optional: true}\n  late: {kind: opencl, icd: ./liblate.so, optional: true}\n  empty: {kind: opencl, icd: ./libempty.so, optional: true}\n";
    let project = Project::new(&format!("version: 1\nbackends:\n{backends}{SELFTEST}"));
    project.cc("drivers/icd.c", "libempty.so", &SHARED);
    project.cc("drivers/icd.c", "libgone.so", &["-shared", "-fPIC", "-Wl,-soname,libgone.so.12"]);
    project.cc("drivers/icd.c", "libearly.so", &["-shared", "-fPIC", "-Wl,--no-as-needed", "libgone.so"]);
    let part = format!("-DPART={:?}", project.path("libearly.so"));
    project.cc("drivers/icd.c", "liblate.so", &["-shared", "-fPIC", &part]);

    let ran = project.run(&[]).exits(4);
    for name in ["early", "late"] {
        assert_has(&ran.backend(name)["reason"], "libgone.so.12");
        assert_eq!(ran.backend(name)["excused"], false);
    }
    assert_eq!(ran.backend("empty")["excused"], true);
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_probe_that_cannot_run_or_finds_no_device_quarantines_nothing() {
    for (script, words) in
        [("echo no card; exit 77", "no card"), ("exit 126", "126"), ("no-such-tool", "no-such-tool")]
    {
        let project = probed_by(script, "");
        assert_eq!(project.run(&[]).exits(4).says(words).backend("b")["status"], "unavailable");
        assert_eq!((tries(&project), quarantined(&project).len()), (1, 0));
    }
}

#[test]
fn a_failure_gets_one_more_try() {
    let once = probed_by("test $TRY != 1 || { echo not yet; exit 1; }", "");
    once.run(&[]).exits(0).says("not yet");
    assert_eq!(tries(&once), 2);

    let twice = probed_by("echo too hot; exit 1", "");
    let ran = twice.run(&[]).exits(3).says("too hot");
    assert_eq!((tries(&twice), quarantined(&twice).len()), (2, 1));
    assert!(ran.file_at(&ran.backend("b")["log"]).contains("too hot"));
}

#[test]
fn a_crash_gets_twenty_more_tries_and_a_lone_one_is_kept() {
    let lone = probed_by("test $TRY != 1 || kill -SEGV $$", "");
    let ran = lone.run(&[]).exits(0);
    assert_eq!([&ran.backend("b")["status"], &ran.backend("b")["crash"]["signal"]], ["ok", "SIGSEGV"]);
    assert!(ran.file_at(&ran.backend("b")["crash"]["backtrace"]).contains("#0"));
    assert_has(&ran.report()["warnings"], "SIGSEGV");
    assert_eq!((tries(&lone), quarantined(&lone).len()), (21, 0));

    let sporadic = probed_by("case $TRY in 1|15) kill -SEGV $$; esac", "");
    sporadic.run(&[]).exits(3).says("2 of 15");
}

#[test]
fn a_custom_probe_describes_its_device_for_expect_and_system_pins() {
    let describe = "echo 'Device: Acme 9'; echo 'driver: 6.2.1'";
    let project = probed_by(describe, "runtimes: [acme], expect: {device: '^Acme 9$'}");
    project.write("dependencies.json", r#"{"linux": {"acme": {"version": ">=6.1", "system": true}}}"#);
    let backend = project.run(&[]).exits(0).backend("b");
    assert_eq!([&backend["device"], &backend["driver"]], ["Acme 9", "6.2.1"]);
    project.write("dependencies.json", r#"{"linux": {"acme": {"version": ">=7", "system": true}}}"#);
    project.run(&[]).exits(4).says(">=7").says("6.2.1");
    probed_by("echo a Zeta 1", "expect: {device: Acme}").run(&[]).exits(4).says("`Acme`").says("a Zeta 1");
}

#[test]
fn a_device_that_dies_at_the_third_test_leaves_the_rest_not_run() {
    let project = probed_by("test ! -e $TRIES.dead", "");
    project
        .write("matrix.yaml", project.read("matrix.yaml").replace(&numbered_tests(1), &numbered_tests(10)));
    project.script("test", "echo >> $TRIES.ran; test $(wc -l < $TRIES.ran) -lt 3 && exit 0\ntouch $TRIES.dead; echo 'RuntimeError: No CUDA GPUs are available'; exit 1");
    let ran = project.run(&["-j", "1"]).exits(3);
    let outcomes = each(&ran, "outcome");
    let count = |outcome: &str| outcomes.iter().filter(|other| *other == outcome).count();
    assert_eq!((count("pass"), project.read("../tries.ran").len()), (2, 3));
    assert!(count("not-run") >= 7, "{outcomes:?}");
    assert_eq!(ran.backend("b")["status"], "broken");
    assert_has(&ran.backend("b")["health"], "No CUDA GPUs are available");
}

#[test]
fn a_health_signal_has_the_backend_probed_and_never_quarantines_by_itself() {
    for (line, probes) in
        [("ZE_RESULT_ERROR_DEVICE_LOST", 2), ("acme: on fire", 2), ("misaligned address", 1)]
    {
        let project = probed_by("true", "health: {output: [{pattern: 'acme: on fire'}]}");
        project.script("test", &format!("echo '{line}'"));
        assert_has(&project.run(&[]).exits(0).backend("b")["health"], line);
        assert_eq!((tries(&project), quarantined(&project).len()), (probes, 0), "{line}");
    }
}

#[test]
fn the_kernels_log_goes_into_the_report_and_never_quarantines_by_itself() {
    for xid in [79, 31] {
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&log, "NVRM: Xid (PCI:0000:3b:00): 48, before the run\n").unwrap();
        let project = probed_by("true", &format!("health: {{kernel_log_file: {:?}}}", log.path()));
        project.script(
            "test",
            &format!("echo 'NVRM: Xid (PCI:0000:3b:00): {xid}, pid=1' >> {:?}; exit 1", log.path()),
        );
        let health = project.run(&[]).exits(1).backend("b")["health"].clone();
        assert_has(&health, &format!("): {xid}, pid=1"));
        assert_eq!(health.to_string().contains("a test's own fault"), xid == 31);
        assert_eq!((health.as_array().unwrap().len(), quarantined(&project).len()), (1, 0));
    }
}

#[test]
fn sycl_is_pointed_at_each_backend_unless_the_matrix_says_otherwise() {
    let backends = [
        ("kind: cuda", "cuda:*"),
        ("kind: hip", "hip:*"),
        ("kind: level-zero", "level_zero:gpu"),
        ("kind: opencl, icd: libintelocl_emu.so", "opencl:fpga"),
        ("kind: opencl, icd: libintelocl.so", "opencl:cpu"),
        ("kind: cuda, env: {ONEAPI_DEVICE_SELECTOR: 'cuda:0'}", "cuda:0"),
        ("kind: custom", "inherited"),
    ];
    for (keys, selector) in backends {
        let project = Project::new(&format!("version: 1\nbackends:\n  b: {{{keys}}}\n"))
            .with_env("ONEAPI_DEVICE_SELECTOR", "inherited");
        let ran =
            project.ci(&["exec", "--backend", "b", "--", "printenv", "ONEAPI_DEVICE_SELECTOR"]).exits(0);
        assert_eq!(ran.stdout.trim(), selector);
    }
}

#[test]
fn each_kind_hides_other_runtimes_and_what_would_hide_a_fault() {
    let inherited = [
        "OCL_ICD_FILENAMES",
        "SYCL_DEVICE_FILTER",
        "ZE_ENABLE_NULL_DRIVER",
        "CUDA_DEVICE_WAITS_ON_EXCEPTION",
    ];
    let script = "cat ${OCL_ICD_VENDORS:-/none/}*.icd 2>/dev/null; env | cut -d= -f1 | grep -E '^(OCL|SYCL_DEV|ZE|CUDA_DEV)' | sort";
    for (keys, expected) in [
        ("kind: cuda", "OCL_ICD_VENDORS ZE_ENABLE_NULL_DRIVER"),
        ("kind: level-zero", "OCL_ICD_VENDORS ZE_ENABLE_NULL_DRIVER ZE_ENABLE_PCI_ID_DEVICE_ORDER"),
        (
            "kind: level-zero, icd: libx.so",
            "OCL_ICD_VENDORS ZE_ENABLE_ALT_DRIVERS ZE_ENABLE_PCI_ID_DEVICE_ORDER",
        ),
        ("kind: opencl", "OCL_ICD_FILENAMES ZE_ENABLE_NULL_DRIVER"),
        ("kind: opencl, icd: libx.so", "libx.so OCL_ICD_VENDORS ZE_ENABLE_NULL_DRIVER"),
        ("kind: custom", "OCL_ICD_FILENAMES SYCL_DEVICE_FILTER ZE_ENABLE_NULL_DRIVER"),
        ("kind: custom, icd: libx.so", "libx.so OCL_ICD_VENDORS SYCL_DEVICE_FILTER ZE_ENABLE_NULL_DRIVER"),
    ] {
        let project = Project::new(&format!("version: 1\nbackends:\n  b: {{{keys}}}\n"));
        let project = inherited.iter().fold(project, |project, name| project.with_env(name, "1"));
        let ran = project.ci(&["exec", "--backend", "b", "--", "sh", "-c", script]).exits(0);
        assert_eq!(ran.stdout.trim().replace('\n', " "), expected, "{keys}");
    }
}
