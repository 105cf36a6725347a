//! One physical device under several backends, and under ids that differ from job to job.

use std::fs;

use super::drivers::{cuda, inject, level_zero, uuid};
use super::{assert_has, each, numbered_tests, quarantined};
use crate::support::{Project, Ran, wait_for};

const SECOND_LEVEL_ZERO: &str = "  other: {kind: level-zero, icd: ./libze_test.so}\n";
const SECOND_CUDA: &str = "  other: {kind: cuda, library_path: [lib]}\n";

fn passing(project: Project) -> Project {
    project.script("test", "true");
    project
}

/// A job that sees only the physical device `only`, as its device 0.
fn confined(project: &Project, only: &str, args: &[&str]) -> Ran {
    Ran::new(project.command(args).env("DRIVER_ONLY", only).output().unwrap(), project.beside("out"))
}

#[test]
fn backends_on_one_card_take_turns_whatever_they_call_it() {
    let others = "  listed: {kind: level-zero, icd: ./libze_test.so, devices: ['0']}\n  \
        own: {kind: custom, devices: [a], slots: 1, probe: [echo, 'pci: 01:00.0']}\n";
    let project = level_zero(&format!("{others}{}", numbered_tests(3)), 1);
    project.script("test", "mkdir ../in-use && sleep 0.1 && rmdir ../in-use");
    let ran = project.run(&["-j", "6"]).exits(0);
    assert_eq!(each(&ran, "outcome"), ["pass"; 9]);
    for backend in ["gpu", "listed", "own"] {
        assert_eq!(ran.backend(backend)["devices"][0]["identity"], "0000:01:00.0");
    }
}

#[test]
fn two_jobs_whose_gpus_are_both_number_0_do_not_wait_for_each_other() {
    let project = level_zero(&(numbered_tests(1) + "    timeout: 60s\n"), 2);
    project.script("test", "touch ../$DRIVER_ONLY; until test -e ../0 -a -e ../1; do sleep 0.02; done");
    std::thread::scope(|scope| {
        scope.spawn(|| confined(&project, "0", &["run"]).exits(0));
        wait_for("the first job's test", || project.beside("0").exists());
        confined(&project, "1", &["run"]).exits(0);
    });
}

#[test]
fn an_entry_and_its_recheck_follow_the_card_and_not_its_number() {
    let project = passing(level_zero(&numbered_tests(2), 2));
    inject(&project, 1, "lost");
    confined(&project, "1", &["run"]).exits(3);
    let entry = &quarantined(&project)[0];
    assert_eq!([&entry["device"], &entry["identity"]], ["0", "0000:02:00.0"]);

    confined(&project, "0", &["run"]).exits(0).says("2 passed");
    confined(&project, "0", &["quarantine", "recheck"]).exits(4).says("0000:02:00.0");
    let ran = project.run(&[]).exits(0);
    assert_eq!(each(&ran, "device"), ["0"; 2]);
    assert_has(&ran.backend("gpu")["devices"][1]["sick"], "quarantined");
    project.ci(&["quarantine", "recheck"]).exits(0);
    assert_eq!(quarantined(&project).len(), 1);

    inject(&project, 1, "");
    project.ci(&["quarantine", "recheck"]).exits(0);
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_custom_probe_tells_which_card_an_entry_means() {
    let backend = "b: {kind: custom, devices: ['0'], probe: [./probe]}";
    let project =
        passing(Project::new(&format!("version: 1\nbackends:\n  {backend}\n{}", numbered_tests(1))));
    project.script("probe", "echo pci: 1$DRIVER_ONLY:00.0; exit $DRIVER_ONLY");
    confined(&project, "1", &["run"]).exits(3);
    confined(&project, "0", &["run"]).exits(0).says("1 passed");
    confined(&project, "0", &["quarantine", "recheck"]).exits(4).says("0000:11:00.0");
    confined(&project, "1", &["run", "--backend", "b"]).exits(0).says("quarantined");
}

#[test]
fn each_id_is_asked_which_device_it_selects() {
    let project = passing(level_zero(&format!("    expect: {{device: GPU 2}}\n{}", numbered_tests(2)), 3));
    let ran = project.run(&[]).exits(0);
    assert_eq!(each(&ran, "device"), ["2"; 2]);
    let devices = ran.backend("gpu")["devices"].clone();
    assert_eq!(devices.as_array().unwrap().len(), 1);
    assert_eq!([&devices[0]["name"], &devices[0]["identity"]], ["Test GPU 2", "0000:03:00.0"]);
}

#[test]
fn a_card_that_takes_over_the_number_of_a_lost_one_does_not_vouch_for_it() {
    let project = level_zero(&format!("    devices: ['0']\n{}", numbered_tests(1)), 2);
    project.script("test", "echo gone > $DRIVER_FAULTS/0; exit 1").run(&[]).exits(3).says("is gone");
    assert_eq!(quarantined(&project)[0]["identity"], "0000:01:00.0");
}

/// Why the backend `other` leaves a healthy device alone, after `fault` had it quarantined under `gpu`.
fn under_other(project: Project, device: u8, fault: &str) -> Option<String> {
    inject(&project, device, fault);
    let project = passing(project);
    project.run(&["--backend", "gpu"]);
    assert_eq!(quarantined(&project).len(), 1);
    fs::remove_file(project.beside(&format!("faults/{device}"))).unwrap();
    let ran = project.run(&["--backend", "other"]).exits(0);
    ran.backend("other")["devices"][usize::from(device)]["sick"].as_str().map(str::to_owned)
}

#[test]
fn other_backends_obey_an_entry_only_where_the_evidence_is_about_the_device() {
    let pair = |devices| level_zero(&format!("{SECOND_LEVEL_ZERO}{}", numbered_tests(1)), devices);
    let like_siblings = under_other(pair(2).with_env("DRIVER_ALIKE", "1"), 1, "wrong");
    assert!(like_siblings.unwrap().starts_with("quarantined under gpu"));
    assert_eq!(under_other(pair(2), 1, "wrong"), None);
    assert_eq!(under_other(pair(1), 0, "lost"), None);
    let ecc = under_other(cuda(&format!("{SECOND_CUDA}{}", numbered_tests(1)), 1), 0, "214");
    assert!(ecc.unwrap().contains("ECC_UNCORRECTABLE"));
}

#[test]
fn like_cards_that_all_fail_show_the_software_at_fault() {
    let project =
        level_zero(&format!("{SECOND_LEVEL_ZERO}{}", numbered_tests(1)), 2).with_env("DRIVER_ALIKE", "1");
    (0..2).for_each(|device| inject(&project, device, "wrong"));
    project.run(&["--backend", "gpu"]).exits(3);
    assert_eq!(
        Vec::from_iter(quarantined(&project).iter().map(|it| it["all_backends"].is_null())),
        [true; 2]
    );
}

#[test]
fn a_device_that_a_person_names_by_its_identity_is_set_aside_under_all_backends() {
    let project = passing(cuda(&format!("{SECOND_CUDA}{}", numbered_tests(2)), 2));
    project.ci(&["quarantine", "add", "gpu", "--device", &uuid(0), "--reason", "its fan"]).exits(0);
    let ran = project.run(&[]).exits(0).says("quarantined under gpu: its fan");
    assert_eq!(each(&ran, "device"), vec![uuid(1); 4]);

    let project = passing(level_zero(&format!("{SECOND_LEVEL_ZERO}{}", numbered_tests(1)), 2));
    project.ci(&["quarantine", "add", "gpu", "--device", "0000:01:00.0", "--reason", "its fan"]).exits(0);
    assert_eq!(each(&project.run(&[]).exits(0), "device"), ["1"; 2]);
    project.ci(&["quarantine", "release", "gpu"]).exits(0);
    project.ci(&["quarantine", "add", "gpu", "--device", "0", "--reason", "its fan"]).exits(0);
    let ran = project.run(&[]).exits(0);
    assert_eq!(
        ["gpu", "other"].map(|it| ran.backend(it)["devices"].to_string().contains("fan")),
        [true, false]
    );
}
