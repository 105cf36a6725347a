//! The state folder under strain.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};

use super::{commands, numbered};
use crate::support::{BIN, Project, Ran, is_root, must, skip, wait_for};

fn database(project: &Project) -> rusqlite::Connection {
    rusqlite::Connection::open(project.beside("state/state.db")).unwrap()
}

fn count(project: &Project, table: &str) -> u32 {
    database(project).query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn eight_runs_at_once_lose_nothing_and_quarantine_once() {
    let project = commands(&numbered(20, |_| "true".into()));
    let with_ill = project
        .read("matrix.yaml")
        .replace("backends: {", "backends: {ill: {kind: custom, probe: 'false'}, ");
    project.write("matrix.yaml", with_ill);
    let start = |_| project.command(&["run"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for run in (0..8).map(start).collect::<Vec<_>>() {
        let ran = Ran::new(run.wait_with_output().unwrap(), Default::default());
        assert!(matches!(ran.code, Some(0 | 3)), "{}", ran.text());
    }
    assert_eq!((count(&project, "runs"), count(&project, "results")), (8, 160));
    assert_eq!(project.ci(&["quarantine", "list", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_corrupt_database_is_set_aside_whole() {
    let project = commands("tests: {a: 'true'}");
    for number in 1..=2 {
        project.run(&[]).exits(0);
        let file = project.beside("state/state.db");
        let mut bytes = fs::read(&file).unwrap();
        // First its header, and then all but the pages that opening reads.
        let damaged = if number == 1 { 0..100 } else { 12288..bytes.len() };
        bytes[damaged].fill(0xAB);
        fs::write(&file, &bytes).unwrap();
        project.run(&[]).exits(0).says("is corrupt");
        assert_eq!(fs::read(project.beside(&format!("state/state.corrupt-{number}.db"))).unwrap(), bytes);
        assert_eq!(count(&project, "runs"), 1);
    }
}

#[test]
fn a_database_from_a_later_version_is_refused_and_left_alone() {
    let project = commands("tests: {a: 'true'}");
    project.run(&[]).exits(0);
    database(&project).pragma_update(None, "user_version", 999).unwrap();
    let before = fs::read(project.beside("state/state.db")).unwrap();
    project.run(&[]).exits(4).says("later ci-orch");
    project.ci(&["quarantine", "list"]).exits(4).says("later ci-orch");
    assert_eq!(fs::read(project.beside("state/state.db")).unwrap(), before);
}

#[test]
fn a_read_only_state_folder_is_named_with_the_fix() {
    let project = commands("tests: {a: 'true'}").unprivileged();
    project.run(&[]).exits(0);
    must(Command::new("chmod").args(["-R", "a-w"]).arg(project.beside("state")));
    let ran = project.run(&[]);
    must(Command::new("chmod").args(["-R", "u+w"]).arg(project.beside("state")));
    ran.exits(4).says("CI_ORCH_STATE_DIR");
}

#[test]
fn a_clock_that_jumps_back_does_not_reorder_the_history() {
    let project = commands("tests: {a: 'test ! -e broken', b: 'true'}");
    project.run(&[]).exits(0);
    database(&project).execute("UPDATE runs SET id = '29990101-0', started_ms = 32472144000000", []).unwrap();
    project.write("broken", "");
    let newest = project.run(&[]).exits(1).report()["run"]["id"].as_str().unwrap().to_owned();
    let sql = "SELECT id FROM runs ORDER BY key DESC";
    assert_eq!(database(&project).query_row(sql, [], |row| row.get::<_, String>(0)).unwrap(), newest);
    assert_eq!(project.run(&["--rerun-failed"]).exits(1).tests().len(), 1);
}

#[test]
fn a_full_disk_is_never_green_and_its_results_can_be_had_later() {
    let project =
        commands("tests: {a: 'echo ran >> ../ran', fill: 'cat /dev/zero > ../small/filler; echo filled'}");
    fs::create_dir(project.beside("small")).unwrap();
    let unshare = ["unshare", if is_root() { "-m" } else { "-rm" }];
    if !Command::new(unshare[0]).args([unshare[1], "true"]).status().unwrap().success() {
        return skip("this host allows no mount namespace, in which to make a small disk");
    }
    let script = "mount -t tmpfs -o size=256k none ../small
        \"$0\" run -j1 --out ../small/out; echo \"first: $?\"
        rm ../small/filler; \"$0\" run --resume; echo \"second: $?\"; cat ../small/out/junit.xml";
    let mut command = Command::new(unshare[0]);
    command.args([unshare[1], "sh", "-c", script, BIN]).current_dir(&project.dir);
    for (name, value) in project.command(&[]).get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let ran = Ran::new(command.output().unwrap(), Default::default());
    ran.says("No space left").says("first: 4").says("second: 0").says("name=\"fill\"");
    assert_eq!(fs::read_to_string(project.beside("ran")).unwrap(), "ran\n");
}

#[test]
fn keep_runs_spares_named_folders_unfinished_runs_and_evidence() {
    let project = commands("tests: {t: 'touch ../started; while test -e hold; do sleep 0.05; done'}");
    let backends = "backends: {broken: {kind: custom, probe: 'false'}, ";
    let matrix = project.read("matrix.yaml").replace("backends: {", backends);
    project.write("matrix.yaml", &matrix);
    let folders = || -> BTreeSet<_> {
        fs::read_dir(project.beside("state/runs")).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    };
    project.ci(&["run", "--backend", "broken"]).exits(3);
    project.write("hold", "");
    let mut stopped = project
        .command(&["run", "--backend", "b"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("the test to start", || project.beside("started").exists());
    must(Command::new("kill").arg(stopped.id().to_string()));
    stopped.wait().unwrap();
    fs::remove_file(project.path("hold")).unwrap();
    project.ci(&["run", "--out", "../state/runs/mine"]).exits(0);
    let spared = folders();
    project.ci(&["run"]).exits(0);
    assert_eq!((spared.len(), folders().len()), (3, 4));

    project.write("matrix.yaml", matrix + "\ndaemon: {keep_runs: 1}");
    project.ci(&["run"]).exits(0);
    assert!(folders().len() == 4 && folders().is_superset(&spared), "{:?}", folders());
}

#[test]
fn a_test_still_dies_of_a_limit_on_file_sizes() {
    let project = commands("tests: {t: 'ulimit -c 0; ulimit -f 1; exec head -c 100000 /dev/zero > big'}");
    project.run(&[]).exits(1).says("SIGXFSZ");
}
