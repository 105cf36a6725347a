//! `recover`, with scripts and stand-in drivers in place of a GPU and its reset.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use super::drivers::{inject, level_zero};
use super::{assert_has, each, numbered_tests, quarantined};
use crate::support::{Project, Ran, wait_for};

const ONE_DEVICE: &str = "devices: [a], slots: 4";
const CURE: &str = "rm ../wedged";

/// The probe fails while the file `wedged` exists. The command counts its runs, and goes on with `recover`.
fn wedgeable(keys: &str, tests: usize, recover: &str) -> Project {
    let backend =
        format!("b: {{kind: custom, probe: [./probe], recover: [./reset, '${{device.id}}'], {keys}}}");
    let project = Project::new(&format!("version: 1\nbackends:\n  {backend}\n{}", numbered_tests(tests)));
    let probe = format!("test ! -e {:?} || {{ echo it is wedged; exit 1; }}", project.beside("wedged"));
    project.script("probe", &probe).script("test", "true");
    project.script("reset", &format!("echo >> ../resets\n{recover}"));
    project
}

fn wedged(keys: &str, recover: &str) -> Project {
    let project = wedgeable(keys, 1, recover);
    project.write("../wedged", "");
    project
}

fn resets(project: &Project) -> usize {
    fs::read(project.beside("resets")).map_or(0, |lines| lines.len())
}

fn recoveries(ran: &Ran) -> Vec<Value> {
    ran.backend("b")["recoveries"].as_array().cloned().unwrap_or_default()
}

#[test]
fn a_recovery_is_in_every_report_with_the_failed_probe_and_gets_no_secrets() {
    for (keys, device) in [(ONE_DEVICE, "a"), ("", "")] {
        let project =
            wedged(keys, &format!("echo \"resetting <$1> <$CI_ORCH_DEVICE>\"; env > ../env; {CURE}"))
                .with_env("DEPLOY_TOKEN", "hush-1234")
                .with_env("DB_PASSWORD", "hush")
                .with_env("MIRROR", "https://me:hush-5678@mirror.example/");
        project.ci(&["doctor"]).says("it is wedged");
        let ran = project.run(&[]).exits(0).says("`recover` ran (exit code 0), and the probe then passed");
        assert_eq!((resets(&project), quarantined(&project).len()), (1, 0));
        assert!(!project.read("../env").contains("hush"));
        let recovery = &recoveries(&ran)[0];
        assert_eq!(recovery["recovered"], true);
        assert_eq!(ran.file_at(&recovery["command"]["log"]), format!("resetting <{device}> <{device}>\n"));
        let others = ran.report()["other_attempts"].as_array().unwrap().clone();
        assert_eq!(
            Vec::from_iter(others.iter().map(|it| ran.file_at(&it["attempt"]["log"]))),
            ["it is wedged\n"; 2]
        );
        for file in ["summary.md", "report.html", "junit.xml"] {
            assert!(ran.file(file).contains("and the probe then passed"), "{file}");
        }
    }
}

#[test]
fn a_lost_gpu_that_is_recovered_excuses_no_test() {
    let project = level_zero(&format!("    recover: [./reset]\n{}", numbered_tests(4)), 1);
    project.script("reset", "echo $CI_ORCH_DEVICE_IDENTITY >> ../resets; rm $DRIVER_FAULTS/0");
    project.script("test", "case $1 in 1|3) echo lost > $DRIVER_FAULTS/0; exit 1; esac");
    assert_eq!(each(&project.run(&[]).exits(1), "outcome"), ["fail", "fail", "pass", "pass"]);
    assert_eq!(project.read("../resets"), "0000:01:00.0\n".repeat(2));
    assert!(quarantined(&project).is_empty());

    inject(&project, 0, "crash");
    let ran = project.run(&["--filter", "t2"]).exits(0);
    let crash = &ran.report()["other_attempts"][0]["attempt"]["failures"][0]["crash"];
    assert!(ran.file_at(&crash["backtrace"]).contains("wait_for_device"));
}

#[test]
fn a_command_that_does_not_help_is_not_run_again_until_the_probe_has_passed() {
    let project = wedged(ONE_DEVICE, "exit 9");
    project.run(&[]).exits(3).says("`recover` ran (exit code 9), and the probe did not pass");
    project.ci(&["quarantine", "recheck"]).exits(0);
    project.run(&["--ignore-quarantine"]).says("had run for this failure already");
    assert_eq!((resets(&project), quarantined(&project).len()), (1, 1));

    fs::remove_file(project.beside("wedged")).unwrap();
    project.ci(&["quarantine", "recheck"]).exits(0);
    project.write("../wedged", "").run(&[]).exits(3);
    assert_eq!(resets(&project), 2);
}

#[test]
fn a_command_that_hangs_or_is_missing_is_reported_and_a_mistake_gets_none() {
    let project = wedged("recover_timeout: 1s", "echo trying; sleep 600 & echo $! > ../pid; wait");
    let ran = project.run(&[]).exits(3).says("timed out after 1");
    assert_eq!(ran.file_at(&recoveries(&ran)[0]["command"]["log"]), "trying\n");
    wait_for("the command's child to end", || has_ended(&project));

    let missing = wedged(ONE_DEVICE, "");
    fs::remove_file(missing.path("reset")).unwrap();
    missing.run(&[]).exits(3).says("cannot start");
    let project = wedged(ONE_DEVICE, CURE);
    for probe in ["exit 77", "exit 126"] {
        project.script("probe", probe).run(&[]).exits(4);
    }
    assert_eq!(resets(&project), 0);
}

fn has_ended(project: &Project) -> bool {
    fs::read(format!("/proc/{}/cmdline", project.read("../pid").trim())).unwrap_or_default().is_empty()
}

#[test]
fn many_workers_and_processes_that_see_one_failure_share_one_recovery_alone() {
    for keys in [ONE_DEVICE, "slots: 2"] {
        let project = wedgeable(
            keys,
            6,
            &format!("ls ../inside >> ../company; sleep 0.3; ls ../inside >> ../company; {CURE}"),
        );
        fs::create_dir(project.beside("inside")).unwrap();
        // The first four fail together, and one of them lingers.
        let test = "touch ../inside/$JOB$1; trap 'rm ../inside/$JOB$1' EXIT
            test $(ls .. | grep -c came) -ge 4 && exit 0
            touch ../came-$JOB$1; until test $(ls .. | grep -c came) -ge 4; do sleep 0.02; done
            touch ../wedged; mkdir ../lingers && sleep 0.5; exit 1";
        project.script("test", test);
        let start = |job: &str| {
            let mut command = project.command(&["run", "-j", "2", "--out"]);
            command
                .arg(project.beside(job))
                .env("JOB", job)
                .env("CI_ORCH_STATE_DIR", project.beside(&format!("{job}-state")));
            (command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(), project.beside(job))
        };
        for (child, out) in [start("x"), start("y")] {
            let ran = Ran::new(child.wait_with_output().unwrap(), out).exits(1);
            assert_eq!(each(&ran, "outcome"), ["fail", "fail", "pass", "pass", "pass", "pass"]);
        }
        assert_eq!((resets(&project), &*project.read("../company")), (1, ""));
    }
}

#[test]
fn a_command_that_takes_the_host_down_is_not_run_again_by_resume() {
    let project = wedged(ONE_DEVICE, "echo $$ > ../pid.new; mv ../pid.new ../pid; exec sleep 600");
    let mut run = project.command(&["run", "--out"]);
    let mut run = run.arg(project.beside("out")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for("the command to start", || project.beside("pid").exists());
    run.kill().unwrap();
    run.wait().unwrap();
    wait_for("the command to end with ci-orch", || has_ended(&project));
    fs::remove_dir_all(project.beside("locks")).unwrap();

    let ran = project.ci_into("out", &["run", "--resume"]).exits(3).says("cut short");
    assert_eq!(resets(&project), 1);
    assert_has(&ran.report()["other_attempts"], "before `recover`");
}
