//! Nothing outlives its test, and no test takes more than its share.

use std::fs::{self, File};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{animal, assert_has, backtrace, in_each_mode, log, outcome, project, sh};
use crate::support::{Project, Ran, is_root, skip, wait_for};

/// Leaves a daemon in a session of its own, which ignores SIGTERM and holds the file `lock`.
const DAEMON: &str = "(trap '' TERM; setsid flock lock sh -c 'touch held; sleep 300' &); \
    until [ -e held ]; do sleep 0.05; done";

fn is_locked(project: &Project) -> bool {
    File::open(project.path("lock")).unwrap().try_lock().is_err()
}

fn start(project: &Project) -> Child {
    let mut command = project.command(&["run", "-j1", "--out"]);
    command.arg(project.beside("out")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn signal(run: &Child, signal: Signal) {
    kill(Pid::from_raw(run.id() as i32), signal).unwrap();
}

#[test]
fn a_test_that_ignores_sigterm_and_spins_is_killed_and_the_queue_moves_on() {
    let ran = project("auto", "timeout: 2s,", &[animal("spin"), animal("pass")]).run_once(&["-j1"], 1);
    assert_eq!([outcome(&ran, "spin"), outcome(&ran, "pass")], ["timeout", "pass"]);
    assert_eq!(ran.test("spin")["crash"]["function"], "spin");
}

#[test]
fn a_test_that_runs_out_of_time_may_clean_up_but_cannot_pass() {
    let script = sh("trap 'touch tidied; exit 0' TERM; sleep 300 & wait");
    let project = project("auto", "timeout: 2s,", &[("slow", script)]);
    let ran = project.run(&[]).exits(1);
    assert_eq!(outcome(&ran, "slow"), "timeout");
    assert_has(&backtrace(&ran, "slow"), &["sleep 300", "nanosleep"]);
    assert!(project.path("tidied").exists());
}

#[test]
fn sigterm_leaves_no_descendant_and_a_partial_report() {
    in_each_mode(|mode| {
        let tests = [("a-first", sh("exit 0")), ("b-daemon", sh(&format!("{DAEMON}; sleep 300")))];
        let project = project(mode, "", &tests);
        let run = start(&project);
        wait_for("the daemon", || project.path("held").exists());
        assert!(is_locked(&project));
        signal(&run, Signal::SIGTERM);
        let ran = Ran::new(run.wait_with_output().unwrap(), project.beside("out")).exits(143);
        assert!(!is_locked(&project));
        assert_eq!([outcome(&ran, "a-first"), outcome(&ran, "b-daemon")], ["pass", "not-run"]);
    });
}

#[test]
fn sigkill_leaves_no_descendant() {
    in_each_mode(|mode| {
        for keys in ["trace: true,", "trace: false,"] {
            let project = project(mode, keys, &[("daemon", sh(&format!("{DAEMON}; sleep 300")))]);
            let mut run = start(&project);
            wait_for("the daemon", || project.path("held").exists());
            assert!(is_locked(&project));
            signal(&run, Signal::SIGKILL);
            run.wait().unwrap();
            wait_for("the daemon's end", || !is_locked(&project));
        }
    });
}

#[test]
fn a_child_that_holds_a_lock_is_reaped_before_the_next_test() {
    in_each_mode(|mode| {
        let tests = [("a-leaks", sh(DAEMON)), ("b-needs", sh("test -e held && flock -n lock true"))];
        let ran = project(mode, "", &tests).run_once(&["-j1"], 0);
        assert!(ran.test("a-leaks")["leaked_processes"].as_u64().unwrap() >= 2);
        assert_eq!(ran.test("b-needs")["leaked_processes"], 0);
    });
}

#[test]
fn a_test_that_signals_its_group_or_its_parent_harms_no_other() {
    in_each_mode(|mode| {
        let tests = [
            ("a-neighbour", sh("until [ -e finished ]; do sleep 0.05; done")),
            ("b-group", sh("kill -s KILL 0")),
            ("c-term", sh("kill -s TERM $PPID")),
            ("d-kill", sh("kill -s KILL $PPID; sleep 1; exit 1")),
            ("e-last", sh("touch finished")),
        ];
        let ran = project(mode, "", &tests).run_once(&["-j2"], 1);
        let killer = if mode == "process" { "crash" } else { "fail" };
        assert_eq!(tests.map(|(name, _)| outcome(&ran, name)), ["pass", "crash", "pass", killer, "pass"]);
    });
}

#[test]
fn memory_is_limited_for_the_whole_tree_and_reservations_are_free() {
    in_each_mode(|mode| {
        let tests = [
            ("small", sh("ZOO_N=16 ./zoo memhog")),
            ("together", sh("for n in 1 2 3; do while ZOO_N=40 ./zoo memhog; do :; done & done; wait")),
            ("reserves", sh("./zoo reserve-va && sleep 0.2")),
        ];
        let ran = project(mode, "memory: 64MiB, timeout: 1m,", &tests).run_once(&["-j3"], 1);
        assert_eq!(tests.map(|(name, _)| outcome(&ran, name)), ["pass", "fail", "pass"]);
        assert_has(&ran.text(), &["memory limit of 64 MiB"]);
    });
}

#[test]
fn a_gibibyte_of_output_keeps_its_head_and_its_tail() {
    let project = project("auto", "", &[("flood", sh("echo FIRST LINE; ./zoo flood"))]);
    let ran = project.run(&[]).exits(1);
    let log = log(&ran, "flood");
    assert!(log.len() < 3 << 20, "{} bytes", log.len());
    assert!(log.contains("FIRST LINE\nxxx") && log.contains("xxx\nLAST LINE\n"));
    assert!(log.contains("xxx\n[ci-orch left out 1071"));
}

#[test]
fn a_test_starts_as_it_would_in_a_shell_whatever_the_last_one_did() {
    let tests = [
        ("a-spoils", sh("stty opost onlcr <&1")),
        ("b-prints", sh("echo one; echo two >&2; echo three >/dev/stdout; exit 1")),
        ("c-signals", sh("test $(grep -c '^Sig\\(Blk\\|Ign\\):.0*$' /proc/self/status) = 2")),
        ("d-files", sh("test $(ls /proc/self/fd | wc -l) = 4")),
        ("e-pid", sh("test $$ != 1")),
        ("f-script", "[./no-shebang]".to_owned()),
        (
            "g-stops",
            sh("sleep 300 & kill -STOP $!; until grep -q '^State:.[tT]' /proc/$!/status; do :; done; \
            kill -CONT $!; until grep -q '^State:.S' /proc/$!/status; do :; done; kill $!"),
        ),
    ];
    let project = project("auto", "timeout: 1m, terminal: true,", &tests);
    project.script("no-shebang", "").write("no-shebang", "exit 0\n");
    let ran = project.run(&["-j1"]).exits(1);
    assert_has(&log(&ran, "b-prints"), &["one\ntwo\nthree\n"]);
    for (name, _) in tests.iter().filter(|(name, _)| *name != "b-prints") {
        assert_eq!(outcome(&ran, name), "pass", "{name}\n{}", ran.text());
    }
}

#[test]
fn a_test_that_changes_its_user_can_use_its_temporary_folder() {
    if !is_root() {
        return skip("only root can change its user");
    }
    let script =
        sh("setpriv --reuid 65534 touch $TMPDIR/new && ! setpriv --reuid 65534 ls $TMPDIR/../../own");
    project("process", "", &[("a", script.clone()), ("b", script)]).run(&["-j1"]).exits(0);
}

#[test]
fn a_program_that_cannot_start_fails_with_the_reason() {
    let tests =
        [("a", "[no-such-program]"), ("b", "[./matrix.yaml]"), ("c", "[./orphan]"), ("d", "exit 127")];
    let project = project("auto", "", &tests);
    project.script("orphan", "");
    fs::write(project.path("orphan"), "#!/no/such/shell\n").unwrap();
    let text = project.run(&["-j1"]).exits(1).text();
    assert_has(
        &text,
        &["it is not on PATH", "Permission denied", "its interpreter or loader", "exit code 127"],
    );
}
