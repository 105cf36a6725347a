//! Builds the drivers of `tests/fixtures/drivers` into a project.

use std::fs;

use regex::Regex;

use crate::support::{Project, repo};

pub const SELFTEST: &str = "suites:\n  smoke: {kind: selftest}\n";

pub fn uuid(device: u8) -> String {
    format!("GPU-{device:02x}000000-0000-0000-0000-000000000000")
}

fn project(backend: &str, rest: &str, devices: u8) -> Project {
    let project = Project::new(&format!("version: 1\nbackends:\n  gpu:\n{backend}{rest}"));
    let faults = project.beside("faults");
    fs::create_dir(&faults).unwrap();
    project.with_env("DRIVER_FAULTS", faults).with_env("DRIVER_DEVICES", devices.to_string())
}

/// The backend `gpu`, and `./wait`, a program on it. `rest` goes on from the backend's keys.
pub fn cuda(rest: &str, devices: u8) -> Project {
    let project = project("    kind: cuda\n    library_path: [lib]\n", rest, devices);
    project.cc(
        "drivers/cuda.c",
        "lib/libcuda.so.580.65.06",
        &["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"],
    );
    std::os::unix::fs::symlink("libcuda.so.580.65.06", project.path("lib/libcuda.so.1")).unwrap();
    project.cc("drivers/cuda_wait.c", "wait", &["lib/libcuda.so.1"]);
    project
}

/// The backend `gpu`, on a runtime that has only its versioned name.
pub fn hip(rest: &str, devices: u8) -> Project {
    let project = project("    kind: hip\n    library_path: [lib]\n", rest, devices);
    project.cc("drivers/hip.c", "lib/libamdhip64.so.6", &["-shared", "-fPIC"]);
    project
}

/// The backend `gpu` on the host's real loader, which wants every table of its headers from a driver.
pub fn level_zero(rest: &str, devices: u8) -> Project {
    let project = project("    kind: level-zero\n    icd: ./libze_test.so\n", rest, devices);
    let source = fs::read_to_string(repo("tests/fixtures/drivers/level_zero.c")).unwrap();
    let getter = Regex::new(r"(?m)^(ze[a-z]?)Get(\w+)ProcAddrTable").unwrap();
    let mut flags = vec!["-shared".to_owned(), "-fPIC".to_owned()];
    for header in fs::read_dir("/usr/include/level_zero").expect("libze-dev") {
        let text = fs::read_to_string(header.unwrap().path()).unwrap_or_default();
        let lacking = getter
            .captures_iter(&text)
            .filter(|name| &name[1] != "ze" || !source.contains(&format!("TABLE({},", &name[2])));
        flags.extend(lacking.map(|name| format!("-Wl,--defsym={}=empty_table", &name[0])));
    }
    project.cc(
        "drivers/level_zero.c",
        "libze_test.so",
        &flags.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    project
}

/// See `inject.h` for the faults; an empty one makes the device healthy again.
pub fn inject(project: &Project, device: u8, fault: &str) {
    fs::write(project.beside(&format!("faults/{device}")), fault).unwrap();
}
