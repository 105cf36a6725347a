//! Who may be on a device at once.

use std::process::Stdio;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::drivers::cuda;
use super::{assert_has, each, numbered_tests};
use crate::support::{Project, Ran, wait_for};

/// Logs `+DEVICE NUMBER` and `-DEVICE NUMBER` round its stay. None leaves before `$TOGETHER` have come.
const VISIT: &str = "echo \"+$CI_ORCH_DEVICE $1\" >> ../visits
until test $(grep -c '^+' ../visits) -ge ${TOGETHER:-1}; do sleep 0.02; done
sleep 0.05
echo \"-$CI_ORCH_DEVICE $1\" >> ../visits";

fn custom(keys: &str, suites: &str) -> Project {
    let project = Project::new(&format!("version: 1\nbackends:\n  b: {{kind: custom, {keys}}}\n{suites}"));
    project.script("test", VISIT);
    project
}

/// For each arrival, the numbers of all that were then on its device.
fn crowds(project: &Project) -> Vec<Vec<String>> {
    let (log, mut present, mut crowds) = (project.read("../visits"), Vec::new(), Vec::new());
    for line in log.lines() {
        let visit = line[1..].split_once(' ').unwrap();
        if line.starts_with('+') {
            present.push(visit);
            crowds.push(
                present.iter().filter(|other| other.0 == visit.0).map(|other| other.1.to_owned()).collect(),
            );
        } else {
            present.remove(present.iter().position(|other| *other == visit).unwrap());
        }
    }
    crowds
}

fn most_at_once(project: &Project) -> usize {
    crowds(project).iter().map(Vec::len).max().unwrap()
}

#[test]
fn every_slot_of_every_device_is_used_and_no_more() {
    let project = custom("devices: [a, b], slots: 2", &(numbered_tests(12) + "    timeout: 60s\n"))
        .with_env("TOGETHER", "4");
    assert_eq!(each(&project.run(&["-j", "8"]).exits(0), "outcome"), ["pass"; 12]);
    assert_eq!(most_at_once(&project), 2);
}

#[test]
fn a_gpu_has_one_slot_by_default() {
    let project = cuda(&(numbered_tests(6) + "    timeout: 60s\n"), 2).with_env("TOGETHER", "2");
    project.script("test", VISIT).run(&["-j", "6"]).exits(0);
    assert_eq!(most_at_once(&project), 1);
}

#[test]
fn an_exclusive_test_has_its_device_to_itself() {
    let project = custom("devices: [a], slots: 4", &(numbered_tests(9) + "    exclusive: ['^t[36]$']\n"));
    project.run(&["-j", "4"]).exits(0);
    let crowds = crowds(&project);
    let with_exclusive: Vec<_> =
        crowds.iter().filter(|crowd| crowd.iter().any(|n| n == "3" || n == "6")).collect();
    assert!(with_exclusive.len() == 2 && with_exclusive.iter().all(|crowd| crowd.len() == 1), "{crowds:?}");
    assert_eq!(crowds.len(), 9);
}

/// Runs ci-orch twice at once, each with state of its own, as two jobs on one runner would.
fn two_at_once(project: &Project) {
    let start = |name: &str| {
        let mut command = project.command(&["run", "-j", "4"]);
        command.env("CI_ORCH_STATE_DIR", project.beside(name)).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    };
    for child in [start("first"), start("second")] {
        Ran::new(child.wait_with_output().unwrap(), project.beside("")).exits(0);
    }
}

#[test]
fn slots_and_exclusive_tests_hold_across_processes() {
    let gpu = cuda(&numbered_tests(6), 1);
    two_at_once(gpu.script("test", VISIT));
    assert_eq!((crowds(&gpu).len(), most_at_once(&gpu)), (12, 1));

    let shared = custom("devices: [a], slots: 3", &(numbered_tests(9) + "    exclusive: ['^t5$']\n"));
    two_at_once(&shared);
    let crowds = crowds(&shared);
    assert!(crowds.len() == 18 && most_at_once(&shared) <= 3, "{crowds:?}");
    assert!(crowds.iter().all(|crowd| crowd.len() == 1 || !crowd.contains(&"5".to_owned())), "{crowds:?}");
}

#[test]
fn a_process_that_is_killed_gives_its_device_back() {
    let project = custom("devices: [a], slots: 1", &numbered_tests(1));
    let mut holder = project.command(&["run"]);
    let mut holder = holder.env("TOGETHER", "9").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for("the first test to start", || project.beside("visits").exists());
    holder.kill().unwrap();
    holder.wait().unwrap();
    project.run(&[]).exits(0);
}

#[test]
fn a_probe_waits_for_another_processs_exclusive_test() {
    let project =
        cuda(&format!("    slots: 2\n{}    exclusive: [t1]\n", numbered_tests(1)), 1).with_env("STAY", "0");
    // Whoever else runs a kernel on the device meanwhile crashes.
    project.script("test", "echo crash > $DRIVER_FAULTS/0; sleep $STAY; rm $DRIVER_FAULTS/0");
    let mut first = project.command(&["run", "--read-only"]);
    let first = first.env("STAY", "1").stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    wait_for("the exclusive test to start", || project.beside("faults/0").exists());
    assert!(project.run(&[]).exits(0).backend("gpu")["crash"].is_null());
    assert!(first.unwrap().wait().unwrap().success());
}

fn process_with(argument: &str) -> Option<Pid> {
    let wanted = format!("sleep\0{argument}\0");
    let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
    let found = processes.find(|entry| {
        std::fs::read(entry.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes())
    });
    found?.file_name().to_str()?.parse().ok().map(Pid::from_raw)
}

/// A tracer that never lets go holds a killed process as a wedged driver would.
#[test]
fn a_process_that_outlives_sigkill_costs_its_device_and_not_the_run() {
    let project = custom("devices: [a, b], slots: 1", &(numbered_tests(4) + "    trace: false\n"));
    let seconds = format!("600.{}", std::process::id());
    let script =
        format!("test $1 = 1 || exit 0\nsleep {seconds} &\nuntil test -e ../held; do sleep 0.02; done");
    let out = project.script("test", &script).beside("out");
    let mut run = project.command(&["run", "-j", "1", "--out"]);
    // What is left of the test keeps pipes open, so these go to a file.
    let log = std::fs::File::create(project.beside("log")).unwrap();
    let mut run = run.arg(&out).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    wait_for("the test's child", || process_with(&seconds).is_some());
    ptrace::seize(process_with(&seconds).unwrap(), ptrace::Options::PTRACE_O_TRACEEXIT).unwrap();
    project.write("../held", "");
    wait_for("the run to end", || run.try_wait().unwrap().is_some());

    let ran =
        Ran { code: run.wait().unwrap().code(), stdout: project.read("../log"), stderr: String::new(), out };
    let ran = ran.exits(0).says("outlived SIGKILL");
    assert_has(&ran.backend("b")["devices"][0]["sick"], "outlived SIGKILL");
    assert_eq!([&ran.test("t1")["device"], &ran.test("t4")["device"]], ["a", "b"]);
}
