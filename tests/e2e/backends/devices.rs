//! Who may be on a device at once.

use std::process::Stdio;

use super::drivers::cuda;
use super::{each, numbered_tests};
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
            crowds.push(present.iter().filter(|other| other.0 == visit.0).map(|other| other.1.to_owned()).collect());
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
    let project = custom("devices: [a, b], slots: 2", &(numbered_tests(12) + "    timeout: 60s\n")).with_env("TOGETHER", "4");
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
    let with_exclusive: Vec<_> = crowds.iter().filter(|crowd| crowd.iter().any(|n| n == "3" || n == "6")).collect();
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
