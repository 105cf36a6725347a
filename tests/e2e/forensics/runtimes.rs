//! Real crashes of `cltest.c` on real runtimes.

use std::collections::HashSet;

use serde_json::json;

use super::{text, verdict};
use crate::support::{Project, Ran, opted_in, repo};

const POCL: &str = "icd: /etc/OpenCL/vendors/pocl.icd";

fn intel(library: &str) -> String {
    format!("runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb], icd: '${{backend.prefix}}/lib/{library}'")
}

/// A test for each of `crashes` and `hangs`, which are arguments of cltest, on the default pins.
fn cltest(backend: &str, crashes: &[&str], hangs: &[&str]) -> Project {
    let suite = |name: &str, timeout: &str, modes: &[&str]| {
        let test =
            |mode: &&str| format!("{}: [./cltest, '{}']", mode.replace(' ', "-"), mode.replace(' ', "', '"));
        let tests = modes.iter().map(test).collect::<Vec<_>>().join(", ");
        let keys = format!("kind: commands, kernel_cache: cold, timeout: {timeout}, tests: {{{tests}}}");
        if modes.is_empty() { String::new() } else { format!("  {name}: {{{keys}}}\n") }
    };
    let suites = suite("crashes", "5m", crashes) + &suite("hangs", "15s", hangs);
    let project =
        Project::new(&format!("version: 1\nbackends:\n  cl: {{kind: opencl, {backend}}}\nsuites:\n{suites}"));
    project.write("dependencies.json", std::fs::read(repo("dependencies.json")).unwrap());
    project.cc("cltest.c", "cltest", &["-O1", "-lOpenCL", "-lpthread"]);
    project.with_runtime_cache()
}

/// Checks a test's verdict, and its signal, module and the end of its function's name. Returns its backtrace.
#[track_caller]
fn check(ran: &Ran, name: &str, expected: &str, [signal, module, function]: [&str; 3]) -> String {
    let crash = &ran.test(name)["crash"];
    let backtrace = ran.file_at(&crash["backtrace"]);
    assert_eq!(verdict(ran, name), expected, "{backtrace}");
    assert_eq!([text(&crash["signal"]), text(&crash["module"])], [signal, module], "{backtrace}");
    assert!(text(&crash["function"]).ends_with(function), "{backtrace}");
    assert!(crash["degraded"].is_null() && crash["signature"].is_string(), "{crash}");
    backtrace
}

#[test]
fn crashes_and_hangs_on_intels_cpu_runtime_are_named() {
    let crashes = ["div0", "printf_crash", "fill_null", "uaf", "atexit"];
    let project = cltest(&intel("libintelocl.so"), &crashes, &["deadlock"]);
    let ran = project.run(&["--no-investigate"]).exits(1);
    let unknown = "crash unknown 6";
    check(&ran, "div0", unknown, ["SIGFPE", "null", "k"]);
    check(&ran, "printf_crash", unknown, ["SIGSEGV", "null", "k"]);
    check(&ran, "fill_null", unknown, ["SIGSEGV", "libintelocl.so", "GenericMemObject::CheckBounds"]);
    check(&ran, "uaf", unknown, ["SIGSEGV", "libOpenCL.so", "clSetKernelArg"]);
    assert!(check(&ran, "atexit", unknown, ["SIGABRT", "libcommon_clang.so", ""]).contains("late"));
    check(&ran, "deadlock", "timeout unknown 6", ["null", "libintelocl.so", "WaitForCompletion"]);
    assert!(
        ran.file_at(&ran.test("printf_crash")["log"]).contains("host: before kernel\nkernel: about to crash")
    );
    let signatures: HashSet<String> =
        ran.tests().iter().map(|it| it["crash"]["signature"].to_string()).collect();
    assert_eq!(signatures.len(), 6);
}

#[test]
fn the_emulators_kernels_are_named_and_unwound_through() {
    let project = cltest(&intel("libintelocl_emu.so"), &["oob"], &["hang"]);
    let ran = project.run(&["--no-investigate"]).exits(1).says("SIGSEGV in kernel k");
    assert!(check(&ran, "oob", "crash unknown 6", ["SIGSEGV", "null", "k"]).contains("Kernel::RunGroup"));
    assert!(check(&ran, "hang", "timeout unknown 6", ["null", "null", "k"]).contains("clEnqueueReadBuffer"));
}

#[test]
fn crashes_on_pocl_are_named_and_the_signal_that_it_handles_is_none() {
    let project = cltest(POCL, &["oob", "div0", "atexit", "hostsegv"], &[]);
    let ran = project.run(&["--no-investigate"]).exits(1);
    check(&ran, "oob", "crash unknown 6", ["SIGSEGV", "k.so", "_pocl_kernel_k_workgroup"]);
    check(&ran, "hostsegv", "crash test 5", ["SIGSEGV", "cltest", "main"]);
    assert_eq!(ran.test("oob")["crash"]["in_kernel"], true);
    assert_eq!(ran.test("atexit")["crash"]["site"], "backend");
    assert_eq!(ran.test("div0")["outcome"], "pass");
}

#[test]
fn the_race_at_exit_in_the_2023_emulator_has_one_signature() {
    if !opted_in() {
        return;
    }
    let backend = intel("libintelocl_emu.so").replace("fpgaemu, ", "");
    let project = cltest(&backend, &["exit_busy 20000"], &[]);
    let pin = |package, version| json!({"pypi": package, "version": version});
    let pins = json!({"linux": {
        "oclcpu": pin("intel-opencl-rt", "2023.2.4"),
        "cmplr_lib": pin("intel-cmplr-lib-rt", "2023.2.4"),
        "tbb": pin("tbb", "2021.13.1"),
    }});
    project.write("dependencies.json", pins.to_string());
    let ran = project.run(&["-j1", "--repeat", "20"]).exits(1).says("while libintelocl_emu.so unloads");
    let backtraces = std::fs::read_dir(ran.out.join("crashes")).unwrap();
    let signature = |text: String| text.lines().find(|line| line.starts_with("Signature")).map(str::to_owned);
    let signatures: Vec<_> =
        backtraces.map(|file| signature(std::fs::read_to_string(file.unwrap().path()).unwrap())).collect();
    assert!(
        signatures.len() > 1 && signatures.iter().all(|it| it.is_some() && *it == signatures[0]),
        "{signatures:?}"
    );
}
