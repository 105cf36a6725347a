//! What the daemon does with nobody present.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{Daemon, matrix, with_zoo};
use crate::fake_github::{FakeGitHub, Fault, Reply};
use crate::support::{Project, must, wait_for};

const FRAGILE: &str = "
version: 1
backends:
  acme:
    kind: custom
    libraries: [libzoo.so]
    probe: cd ${matrix.dir}; test ! -e broken || exec ./zoo segv-thread
suites:
  unit: {kind: commands, tests: {a: 'true'}}
github: {pause: 0s}
";

fn backends_of(run: &Value) -> Vec<&str> {
    run["backends"].as_array().unwrap().iter().map(|backend| backend["name"].as_str().unwrap()).collect()
}

#[test]
fn a_backend_breaks_and_is_mended_with_no_command_in_between() {
    let github = FakeGitHub::start();
    let project =
        github.connect(with_zoo(&format!("{FRAGILE}quarantine: {{recheck: 1s}}\ndaemon: {{schedule: 2s}}")));
    let daemon = Daemon::start(&project);
    assert_eq!(daemon.runs(1)[0]["exit_code"], 0);

    project.write("broken", "");
    wait_for("the quarantine and its issue", || daemon.api("quarantine")[0]["issue"] == 1);
    assert_eq!(daemon.list("backends")[0]["status"], "quarantined");
    assert!(github.body(1).contains("driver_submit") && github.open_issues().len() == 1);
    let signature = daemon.api("quarantine")[0]["signature"].take();
    daemon.get(&format!("/crashes/{}", signature.as_str().unwrap())).says("the probe").says("idle_worker");

    fs::remove_file(project.path("broken")).unwrap();
    wait_for("the release", || daemon.list("quarantine").is_empty());
    wait_for("the issue to close", || github.open_issues().is_empty());
    wait_for("a healthy run", || daemon.list("backends")[0]["status"] == "ok");
    assert_eq!(github.issues().len(), 1);
}

#[test]
fn between_runs_it_sends_the_outbox_and_rechecks() {
    let github = FakeGitHub::start();
    let project = github.connect(with_zoo(&format!("{FRAGILE}quarantine: {{recheck: 2s}}")));
    github.inject("POST", "", usize::MAX, Fault::Refuse(Reply::error(403, "Resource not accessible")));
    project.write("broken", "");
    let daemon = Daemon::start(&project);
    assert_eq!(daemon.run()["exit_code"], 3);
    wait_for("the trouble to show", || daemon.api("status")["problems"]["github"].is_string());
    assert_eq!(github.issues().len(), 0);

    github.mend();
    wait_for("the issue", || github.open_issues().len() == 1);
    fs::remove_file(project.path("broken")).unwrap();
    assert_eq!(daemon.runs(2)[0]["exit_code"], 0);
    assert_eq!(github.open_issues().len(), 0);
}

#[test]
fn an_edit_runs_the_backends_it_affects_and_a_bad_one_stops_nothing() {
    let matrix = |level: &str| {
        format!(
            "version: 1\nbackends:\n  one: {{kind: custom, env: {{LEVEL: '{level}'}}}}\n  two: {{kind: custom, runtimes: [rt]}}\n\
             suites:\n  unit: {{kind: commands, tests: {{a: 'true'}}}}\n"
        )
    };
    let pins = |version: &str| json!({"linux": {"rt": {"version": version, "root": "/usr"}}}).to_string();
    let project = Project::new(&matrix("1"));
    project.write("dependencies.json", pins("1"));
    let daemon = Daemon::start(&project);
    daemon.run();

    project.write("matrix.yaml", matrix("2") + "# and a comment\n");
    assert_eq!(backends_of(&daemon.runs(2)[0]), ["one"]);
    project.write("dependencies.json", pins("2"));
    assert_eq!(backends_of(&daemon.runs(3)[0]), ["two"]);

    project.write("matrix.yaml", matrix("2") + "daemon: {shedule: 1m}\n");
    wait_for("the bad edit to be reported", || !daemon.logged("problem").is_empty());
    daemon.get("/").says("did you mean `schedule`");
    project.ci(&["status"]).exits(2).says("did you mean `schedule`");
    assert_eq!(daemon.run()["exit_code"], 0);
    project.write("matrix.yaml", matrix("2"));
    wait_for("the problem to go", || daemon.api("status")["problems"] == json!({}));
    assert_eq!((daemon.list("runs").len(), daemon.logged("problem").len()), (4, 1));
}

#[test]
fn a_cron_line_updates_first_and_a_failed_update_tests_nothing() {
    let settings = "daemon:\n  schedule: '* * * * * *'\n  update: cat pulled > built";
    let project = Project::new(&matrix("{a: grep -q new built}", settings));
    let daemon = Daemon::start(&project);
    wait_for("the update to fail", || daemon.api("status")["problems"]["update"].is_string());
    daemon.get("/").says("cat: pulled");
    assert_eq!(daemon.list("runs").len(), 0);

    project.write("draft", "new");
    fs::rename(project.path("draft"), project.path("pulled")).unwrap();
    assert_eq!(daemon.runs(1)[0]["exit_code"], 0);
    assert_eq!(daemon.api("status")["problems"], json!({}));
}

#[test]
fn a_pin_bump_that_breaks_a_backend_is_bisected() {
    let github = FakeGitHub::start();
    let matrix = FRAGILE
        .replace("-e broken", "-e ${backend.prefix}/lib/broken")
        .replace("custom", "custom\n    runtimes: [rt]");
    let project =
        github.connect(with_zoo(&(matrix + "daemon: {bisect: true, releases: {rt: ['1', '2', '3', '4']}}")));
    for version in 1..=4 {
        project.write(&format!("{version}/lib/{}", if version < 3 { "sound" } else { "broken" }), "");
        must(Command::new("tar").current_dir(&project.dir).arg(format!("-czfrt-{version}.tar.gz")).args([
            "-C",
            &version.to_string(),
            "lib",
        ]));
    }
    let pin = |version: &str| {
        project.write(
            "dependencies.json",
            json!({"linux": {"rt": {"version": version, "url": "rt-{version}.tar.gz"}}}).to_string(),
        );
    };
    pin("1");
    let daemon = Daemon::start(&project);
    assert_eq!(daemon.run()["exit_code"], 0);

    pin("4");
    wait_for("the bisection", || !daemon.logged("bisected").is_empty());
    let verdict = &daemon.logged("bisected")[0]["verdict"];
    assert_eq!((&verdict["last_good"], &verdict["first_bad"]), (&json!("2"), &json!("3")));
    assert_eq!(github.comments(1).len(), 1);
}

#[test]
fn old_runs_go_but_a_quarantines_evidence_and_the_users_folders_stay() {
    let matrix = FRAGILE.replace("suites:", "  other: {kind: custom}\nsuites:").replace("'true'", "seq 8000");
    let project = with_zoo(&(matrix + "daemon: {disk: 1MB}"));
    let mine = project.run(&[]).exits(0);
    project.write("broken", "");
    let daemon = Daemon::start(&project);
    let evidence = daemon.run()["run"].take();
    let ids: Vec<_> = (0..10).map(|_| daemon.run()["run"].take()).collect();

    let kept: Vec<_> = daemon.list("runs").iter().map(|run| run["id"].clone()).collect();
    assert_eq!((kept.first(), kept.last()), (ids.last(), Some(&evidence)));
    assert!(!kept.contains(&ids[0]) && kept.len() > 2, "{kept:?}");
    assert_eq!(fs::read_dir(project.beside("state/runs")).unwrap().count(), kept.len());
    assert!(super::life::bytes_in(&project.beside("state")) < 1_200_000);
    assert_eq!(mine.report()["exit_code"], 0);
}
