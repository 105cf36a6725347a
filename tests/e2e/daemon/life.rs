//! Starting, stopping, dying, and living long.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{Daemon, matrix, with_zoo};
use crate::support::{Project, must, wait_for};

/// `first` leaves a mark each time it runs. `second` holds a lock from a process of its own until `go` exists.
fn project_that_waits() -> Project {
    let tests = "{first: 'echo >> marks', second: 'test -e go || { setsid flock held sh -c \"touch began; sleep 600\" & wait; }'}";
    Project::new(&matrix(tests, "daemon: {jobs: 1}"))
}

/// Starts a run that waits in its second test, and queues another.
fn busy_daemon(project: &Project) -> Daemon {
    let daemon = Daemon::start(project);
    daemon.post("runs", json!({})).is(202);
    wait_for("the second test", || project.path("began").exists());
    daemon.post("runs", json!({"filter": "second"})).is(202);
    daemon
}

fn nothing_is_left(project: &Project) -> bool {
    File::open(project.path("held")).unwrap().try_lock().is_ok()
}

#[test]
fn a_second_daemon_on_one_state_folder_is_refused() {
    let project = project_that_waits();
    let daemon = Daemon::start(&project);
    project.ci(&["daemon", "--listen", "0"]).exits(2).says("already running").says(&daemon.address);
    project_that_waits().ci(&["daemon", "--listen", &daemon.address]).exits(2).says("--listen");
}

#[test]
fn sigterm_ends_it_cleanly_and_the_next_daemon_goes_on() {
    let project = project_that_waits();
    assert_eq!(busy_daemon(&project).stop(Signal::SIGTERM), Some(0));
    assert!(nothing_is_left(&project));
    assert_eq!(project.ci(&["status", "--json"]).json()["runs"][0]["exit_code"], 143);

    project.write("go", "");
    let runs = Daemon::start(&project).runs(2);
    assert_eq!(
        runs.iter().map(|run| &run["counts"]).collect::<Vec<_>>(),
        [&json!({"pass": 1}), &json!({"pass": 2})]
    );
    assert_eq!(project.read("marks"), "\n");
}

#[test]
fn after_sigkill_no_process_is_left_and_nothing_is_lost() {
    let project = project_that_waits();
    project.ci(&["quarantine", "add", "acme", "--host", "elsewhere", "--reason", "kept"]).exits(0);
    busy_daemon(&project).stop(Signal::SIGKILL);
    wait_for("the test's processes to end", || nothing_is_left(&project));

    project.write("go", "");
    let daemon = Daemon::start(&project);
    let runs = daemon.runs(2);
    let tests = |run: usize| {
        runs[run]["counts"].as_object().unwrap().values().filter_map(|n| n.as_u64()).sum::<u64>()
    };
    assert_eq!((runs.len(), tests(0), tests(1)), (2, 1, 2));
    assert_eq!(project.read("marks"), "\n", "a test that had its result ran again");
    assert_eq!(daemon.list("quarantine")[0]["reason"], "kept");
}

#[test]
fn its_state_file_is_set_aside_when_damaged_and_left_alone_when_newer() {
    let project = Project::new(&matrix("{a: 'true'}", ""));
    project.ci(&["status"]).exits(0);
    let file = project.beside("state/daemon.json");
    fs::write(&file, r#"{"version": 99}"#).unwrap();
    project.ci(&["daemon", "--listen", "0"]).exits(4).says("later ci-orch");
    fs::write(&file, "{\"queue\": [").unwrap();
    let aside = Daemon::start(&project).logged("state-damaged")[0]["kept_as"].take();
    assert_eq!(fs::read_to_string(aside.as_str().unwrap()).unwrap(), "{\"queue\": [");
}

pub fn bytes_in(folder: &Path) -> u64 {
    // SQLite's log comes and goes with its connections, which would make `du` fail.
    let output = Command::new("du").args(["-sB1", "--exclude=state.db-*"]).arg(folder).output().unwrap();
    String::from_utf8(output.stdout).unwrap().split('\t').next().unwrap().parse().unwrap()
}

#[derive(Debug)]
struct Usage {
    memory_kib: u64,
    descriptors: usize,
    threads: u64,
    disk: u64,
}

fn usage(daemon: &Daemon, project: &Project) -> Usage {
    let process = Path::new("/proc").join(daemon.child.id().to_string());
    let status = fs::read_to_string(process.join("status")).unwrap();
    let field = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    Usage {
        memory_kib: field("RssAnon:"),
        descriptors: (0..5).map(|_| fs::read_dir(process.join("fd")).unwrap().count()).min().unwrap(),
        threads: field("Threads:"),
        disk: ["state", "cache", "tmp"]
            .iter()
            .map(|name| project.beside(name))
            .filter(|it| it.exists())
            .map(|it| bytes_in(&it))
            .sum(),
    }
}

/// gdb takes most of a run's time, so the full 500 runs are made only with `scripts/test --all`.
#[test]
fn a_soak_with_crashes_keeps_memory_descriptors_and_disk_flat() {
    // Caches, such as those of regular expressions, take some hundred runs to fill.
    let (runs, slack_kib) =
        if std::env::var_os("CI_ORCH_TEST_ALL").is_some() { (500, 4 << 10) } else { (30, 20 << 10) };
    let tests = "{good: [./zoo, pass], bad: [./zoo, fail], crashes: [./zoo, segv-thread]}";
    let project = with_zoo(&matrix(tests, "daemon: {keep_runs: 5}"));
    let tmp = project.beside("tmp");
    fs::create_dir(&tmp).unwrap();
    let project = project.with_env("TMPDIR", tmp);
    let daemon = Daemon::start(&project);
    let soak = |runs| {
        for n in 0..runs {
            let job = daemon.run();
            assert_eq!(job["exit_code"], 1);
            let run = format!("/runs/{}", job["run"].as_str().unwrap());
            daemon.get(["/", &run, "/crashes", "/tests", "/metrics"][n % 5]);
        }
        usage(&daemon, &project)
    };
    let (warm, end) = (soak(runs / 3), soak(runs - runs / 3));
    println!("after {} runs: {warm:?}\nafter {runs} runs: {end:?}", runs / 3);
    assert_eq!(daemon.list("runs")[0]["counts"], json!({"pass": 1, "fail": 1, "crash": 1}));
    assert!(end.memory_kib <= warm.memory_kib + slack_kib, "{warm:?} {end:?}");
    assert!(end.descriptors <= warm.descriptors + 4 && end.threads <= warm.threads + 4, "{warm:?} {end:?}");
    assert!(end.disk <= warm.disk + (64 << 10), "{warm:?} {end:?}");
    let children =
        must(Command::new("sh").arg("-c").arg(format!("cat /proc/{}/task/*/children", daemon.child.id())));
    assert_eq!(children, "");
}
