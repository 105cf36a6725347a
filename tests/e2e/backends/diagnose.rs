//! Second runs. Oclgrind is real; NVIDIA's tools are scripts that print what the real ones did on a GPU.

use super::drivers::{cuda, inject};
use super::{assert_has, numbered_tests, quarantined};
use crate::support::{Project, Ran, repo};

fn recorded(name: &str) -> String {
    format!("cat {:?}", repo("tests/fixtures/gpu").join(name))
}

/// A test with a fault in its kernel, which every tool makes pass, as the real ones can.
fn faulting(rest: &str) -> Project {
    let project = cuda(&format!("{rest}{}", numbered_tests(1)), 1);
    project.script("test", "echo >> ../runs\n\
        test -n \"$CUDA_ENABLE_COREDUMP_ON_EXCEPTION\" && echo dump > \"${CUDA_COREDUMP_FILE:-/dev/null}\" && exit 0\n\
        test -n \"$SANITIZED\" && exit 0\n\
        echo 'CUDA error 716 cudaErrorMisalignedAddress: misaligned address'; exit 1");
    with_tools(project)
}

fn with_tools(project: Project) -> Project {
    let path = format!("{}:/usr/bin:/bin", project.path("toolkit/bin").display());
    let home = project.path("toolkit");
    project.with_env("PATH", path).with_env("CUDA_HOME", home)
}

fn sanitizer(project: &Project, then: &str) {
    project.script("toolkit/bin/compute-sanitizer", &format!("shift 2; SANITIZED=1 \"$@\" && {then}"));
}

#[track_caller]
fn assert_noted(ran: &Ran, outcome: &str, words: &str) {
    let test = &ran.tests()[0];
    assert_eq!(test["outcome"], outcome);
    assert_has(&test["detail"]["notes"], words);
}

#[test]
fn the_sanitizer_names_the_kernel_and_its_pass_changes_nothing() {
    let project = faulting("").with_env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1");
    sanitizer(&project, &recorded("sanitizer-illegal.txt"));
    let ran = project.run(&["--no-investigate"]).exits(1).says("in kernel wild_write, at faults.cu:7");
    assert_noted(&ran, "fail", "in kernel wild_write, at faults.cu:7");
    let log = ran.file_at(&ran.test("t1")["log"]);
    assert!(log.contains("CUDA error 716") && log.contains("by thread (0,0,0)"), "{log}");
    assert!(project.read("../runs").len() == 2 && quarantined(&project).is_empty());
}

#[test]
fn a_gpu_core_dump_is_read_where_the_sanitizer_finds_nothing() {
    let project = faulting("");
    sanitizer(&project, "echo '========= ERROR SUMMARY: 0 errors'");
    let read = format!("case \"$*\" in *'target cudacore /'*) {}; esac", recorded("core-misaligned.txt"));
    project.script("toolkit/bin/cuda-gdb", &read);
    assert_noted(
        &project.run(&[]).exits(1),
        "fail",
        "Warp Misaligned Address in kernel quiet_write, at faults.cu:7",
    );
}

#[test]
fn there_is_no_second_run_without_a_tool_a_fault_or_consent() {
    let without_tools = faulting("");
    assert_noted(
        &without_tools.run(&["--no-investigate"]).exits(1),
        "fail",
        "compute-sanitizer would name it",
    );
    let (switched_off, plain_failure) = (faulting("    diagnose: []\n"), faulting(""));
    plain_failure.script("test", "echo >> ../runs; exit 1");
    for project in [&switched_off, &plain_failure] {
        sanitizer(project, "true");
        project.run(&["--no-investigate"]).exits(1);
    }
    assert_eq!(
        [without_tools, switched_off, plain_failure].map(|project| project.read("../runs").len()),
        [1; 3]
    );
}

#[test]
fn a_hung_kernel_is_named() {
    let project = with_tools(cuda(&(numbered_tests(1) + "    timeout: 3s\n"), 1));
    project.script("toolkit/bin/cuda-gdb", &recorded("core-spin.txt"));
    project.script(
        "test",
        "test -z \"$CUDA_COREDUMP_PIPE\" && DRIVER_FAULTS=$DRIVER_FAULTS/mine exec ./wait\n\
        mkfifo $CUDA_COREDUMP_PIPE; read -r word <> $CUDA_COREDUMP_PIPE; echo dump > $CUDA_COREDUMP_FILE",
    );
    inject(&project, 0, "");
    project.write("../faults/mine/0", "hang");
    assert_noted(&project.run(&[]).exits(1), "timeout", "still running in kernel spin, at faults.cu:19");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn oclgrind_shows_that_piglits_bswap_writes_out_of_bounds() {
    let piglit = format!("/usr/lib/{}-linux-gnu/piglit", std::env::consts::ARCH);
    let project = Project::new(&format!(
        "version: 1
backends:
  cpu:
    kind: opencl
    runtimes: [oclcpu, fpgaemu, cmplr_lib, tbb]
    icd: ${{backend.prefix}}/lib/libintelocl.so
    diagnose: [oclgrind]
suites:
  s: {{kind: commands, tests: {{bswap: [{piglit}/bin/cl-program-tester, {piglit}/tests/cl/program/execute/bswap.cl]}}}}
"
    ));
    project.write("dependencies.json", std::fs::read(repo("dependencies.json")).unwrap());
    let project = project.with_runtime_cache();
    let ran = project.run(&[]).exits(1);
    assert_noted(&ran, "crash", "oclgrind: Invalid write of size");
    assert_noted(&ran, "crash", "bswap");
    assert!(ran.test("bswap")["crash"]["blame"] != "backend" && quarantined(&project).is_empty());
}
