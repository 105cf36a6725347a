//! A pinned backend runs its pins, whichever kind it is.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::drivers::{self, SELFTEST};
use super::{assert_has, quarantined};
use crate::support::{Project, must};

fn host_library(name: &str) -> PathBuf {
    fs::canonicalize(must(Command::new("cc").arg(format!("-print-file-name={name}"))).trim()).unwrap()
}

/// Makes the project's folder `pin` the pin `p`.
fn pack(project: &Project) {
    project.write("pin/VERSION", "1");
    must(Command::new("tar").args(["cf", "pin.tar", "-C", "pin", "."]).current_dir(&project.dir));
    project.write("dependencies.json", r#"{"linux": {"p": {"version": "1", "url": "pin.tar"}}}"#);
}

fn pinned(backends: &[(&str, &str)], suites: &str) -> Project {
    let rows: String =
        backends.iter().map(|(name, keys)| format!("  {name}: {{runtimes: [p], {keys}}}\n")).collect();
    Project::new(&format!("version: 1\nbackends:\n{rows}{suites}"))
}

fn manifest(library: &str) -> String {
    serde_json::json!({"file_format_version": "1.0.0", "ICD": {"library_path": library, "api_version": "1.3.0"}})
        .to_string()
}

#[test]
fn a_packages_manifest_or_icd_file_is_resolved_into_the_prefix() {
    let backends = [
        ("vk", "kind: vulkan, icd: '${backend.prefix}/share/lvp.json'"),
        ("moved", "kind: opencl, icd: '${backend.prefix}/etc/moved.icd'"),
        ("deep", "kind: opencl, icd: '${backend.prefix}/etc/deep.icd'"),
    ];
    let project = pinned(&backends, SELFTEST);
    let lavapipe = host_library("libvulkan_lvp.so");
    project.write(&format!("pin{}", lavapipe.display()), fs::read(&lavapipe).unwrap());
    project.write("pin/share/lvp.json", manifest(lavapipe.to_str().unwrap()));
    project.write("pin/etc/moved.icd", "/opt/build/lib/libmoved.so\n").write("pin/lib/libmoved.so", "");
    project.write("pin/etc/deep.icd", "libdeep.so.1\n").write("pin/opt/acme/libdeep.so.1", "");
    pack(&project);

    project.run(&["--backend", "vk", "--filter", "vector-add"]).exits(0);
    for (name, file, library) in [
        ("vk", "$VK_DRIVER_FILES", lavapipe.to_str().unwrap()),
        ("moved", "$OCL_ICD_VENDORS/*", "/lib/libmoved.so"),
        ("deep", "$OCL_ICD_VENDORS/*", "/opt/acme/libdeep.so.1"),
    ] {
        let check = format!("grep -F ${{backend.prefix}}{library} {file}");
        project.ci(&["exec", "--backend", name, "--", "sh", "-c", &check]).exits(0);
    }
}

#[test]
fn the_hosts_driver_never_stands_in_for_a_pinned_one() {
    let lavapipe = host_library("libvulkan_lvp.so").display().to_string();
    let own = format!("kind: vulkan, optional: true, icd: {lavapipe}");
    let rows = [
        (
            "only-icd",
            "kind: opencl, optional: true, icd: '${backend.prefix}/etc/pocl.icd'",
            ["etc/pocl.icd", "/libpocl.so"],
        ),
        ("named", &own, ["/odd/libvulkan_lvp.so", &lavapipe]),
        ("bare", "kind: vulkan, icd: libvulkan_lvp.so", ["/odd/libvulkan_lvp.so", &lavapipe]),
        (
            "overruled",
            "kind: opencl, icd: '${backend.prefix}/odd/libacme.so', env: {OCL_ICD_VENDORS: /etc/OpenCL/vendors/pocl.icd}",
            ["/odd/libacme.so", "libpocl"],
        ),
    ];
    let project = pinned(&rows.map(|(name, keys, _)| (name, keys)), SELFTEST);
    project.write("pin/etc/pocl.icd", fs::read("/etc/OpenCL/vendors/pocl.icd").unwrap());
    project.write("pin/odd/libvulkan_lvp.so", "").write("pin/odd/libacme.so", "");
    pack(&project);
    let ran = project.run(&[]).exits(4);
    for (name, _, both) in rows {
        let backend = ran.backend(name);
        assert_eq!(
            (&backend["status"], &backend["excused"]),
            (&"unavailable".into(), &false.into()),
            "{name}"
        );
        both.iter().for_each(|words| assert_has(&backend["reason"], words));
    }
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_crash_in_the_wrong_driver_is_kept_and_quarantines_no_pin() {
    let project = drivers::cuda(&format!("    runtimes: [p]\n{SELFTEST}"), 1);
    project.write("pin/lib/stubs/libcuda.so", "");
    pack(&project);
    project.run(&["--filter", "vector-add"]).exits(0);

    project.write("pin/compat/libcuda.so.590.1", "");
    pack(&project);
    project.write("dependencies.json", project.read("dependencies.json").replace("\"1\"", "\"2\""));
    drivers::inject(&project, 0, "crash");
    let ran =
        project.run(&[]).exits(4).says("libcuda.so.580.65.06 instead of the pinned").says("libcuda.so.590.1");
    assert_has(&ran.report()["other_attempts"], "backtrace");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_hosts_driver_that_is_named_on_purpose_runs_beside_pinned_helpers() {
    let backends = [
        ("by-file", "kind: opencl, icd: /etc/OpenCL/vendors/pocl.icd"),
        ("by-name", "kind: vulkan, icd: libvulkan_lvp.so"),
        ("written", "kind: opencl, icd: '${backend.prefix}/a.icd', files: {a.icd: libpocl.so.2}"),
    ];
    let project = pinned(&backends, SELFTEST);
    project.write("pin/lib/libhelper.so", "");
    pack(&project);
    project.run(&["--filter", "/memory"]).exits(0).says("3 passed");
}
