//! Going on after ci-orch was killed.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{commands, numbered};
use crate::support::{Project, wait_for};

fn start(project: &Project, args: &[&str]) -> Child {
    project.command(&["run", "-j2"]).args(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn started(project: &Project) -> Vec<String> {
    fs::read_to_string(project.beside("started")).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[test]
fn killed_at_twenty_points_a_run_resumes_to_a_whole_report() {
    const TESTS: usize = 40;
    let mut random = fastrand::Rng::with_seed(9);
    let mut suspects = 0;
    for point in 0..20 {
        let project = commands(&numbered(TESTS, |n| {
            format!("echo t{n} | tee -a ../started; sleep 0.01; test {n} != 7")
        }));
        let mut run = start(&project, &["--out", "../first", "--no-investigate"]);
        let after = if point == 0 { 0 } else { random.usize(1..TESTS - 8) };
        while started(&project).len() < after && run.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
        run.kill().unwrap();
        if run.wait().unwrap().code().is_some() {
            continue;
        }

        let ran = project.run(&["--resume", "--no-investigate"]).exits(1);
        let (tests, started) = (ran.tests(), started(&project));
        assert_eq!(tests.len(), TESTS, "{}", ran.text());
        let mut crashes = 0;
        for (n, test) in tests.iter().enumerate() {
            let runs = started.iter().filter(|name| test["name"] == **name).count();
            assert_eq!(test["name"], format!("t{n}"));
            if test["outcome"] == "crash" {
                assert!(runs <= 1 && ran.file_at(&test["log"]).contains("suspect"), "{test}");
                crashes += 1;
            } else {
                assert_eq!(
                    (runs, test["outcome"].as_str()),
                    (1, Some(if n == 7 { "fail" } else { "pass" })),
                    "{test}"
                );
                assert_eq!(ran.file_at(&test["log"]).trim(), format!("t{n}"));
            }
        }
        assert!(crashes <= 2, "{}", ran.text());
        assert_eq!(ran.stdout.contains("SUSPECT on b"), crashes > 0, "{}", ran.text());
        suspects += crashes;
    }
    assert!(suspects > 0);
}

#[test]
fn a_run_that_was_stopped_in_good_order_has_no_suspects() {
    let project = commands(
        "tests: {quick: 'echo quick >> ../started', slow: 'echo slow >> ../started; test -e go || sleep 600'}",
    );
    let mut run = project
        .command(&["run", "-j1", "--out", "../out"])
        .stderr(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("the slow test", || started(&project).len() == 2);
    kill(Pid::from_raw(run.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(143));

    let matrix = project.read("matrix.yaml");
    project.write("matrix.yaml", matrix.replace("600", "601"));
    project.ci(&["run", "--resume"]).exits(2).says("the matrix has changed");
    project.write("matrix.yaml", matrix).write("go", "");
    project.ci(&["run", "--resume"]).exits(0).says("2 passed");
    assert_eq!(started(&project), ["quick", "slow", "slow"]);
    project.ci(&["run", "--resume"]).exits(0).says("no unfinished run");
}

#[test]
fn a_killed_run_leaves_no_earlier_report_standing() {
    let project = commands("tests: {t: 'test ! -e hang || { echo t >> ../started; sleep 600; }'}");
    project.ci(&["run", "--out", "../out"]).exits(0);
    project.write("hang", "");
    let mut run = start(&project, &["--out", "../out"]);
    wait_for("the test", || !started(&project).is_empty());
    run.kill().unwrap();
    run.wait().unwrap();
    assert!(!project.beside("out/report.json").exists() && !project.beside("out/junit.xml").exists());
}
