//! Real programs under a real supervisor, for what a report does not show.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::process::Command;
use std::time::Duration;

use super::job::Finished;
use super::*;
use crate::crash;
use crate::model::crash::Crash;
use crate::sys::Cancel;

/// A sandbox starts its own program as the supervisor, and here that is the test harness.
#[used]
// SAFETY: the C library calls each function in this section before `main`, when there is one thread.
#[unsafe(link_section = ".init_array")]
static SUPERVISE_IF_ASKED: extern "C" fn() = {
    extern "C" fn supervise() {
        if child_main().is_some() {
            std::process::exit(0);
        }
    }
    supervise
};

struct Zoo(tempfile::TempDir);

impl Zoo {
    fn build() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/zoo.c");
        for flags in ["-o zoo -ldl", "-o libzoo.so -shared -fPIC -DZOO_LIB"] {
            let mut cc = Command::new("cc");
            cc.args(["-g", "-pthread", source]).args(flags.split(' ')).current_dir(&dir);
            assert!(cc.status().unwrap().success());
        }
        Self(dir)
    }

    fn job(&self, script: &str) -> Job {
        Job {
            argv: ["/bin/sh", "-c", script].map(String::from).into(),
            cwd: self.0.path().into(),
            timeout: Duration::from_secs(120),
            trace: true,
            snapshot_dir: self.0.path().join("cores"),
            ..Job::default()
        }
    }

    fn run(&self, script: &str) -> Finished {
        run(&self.job(script))
    }
}

fn run(job: &Job) -> Finished {
    Sandbox::start(Mode::Process).unwrap().run(job, &Cancel::new(), None, &mut |_| {}).unwrap()
}

fn named(backtrace: &Backtrace) -> Crash {
    crash::describe_pasted(&backtrace.text, |_| false)
}

/// Each snapshot's cause and function, by the supervisor's own stacks.
fn summary(finished: &Finished) -> Vec<String> {
    let function = |snapshot| named(&Debugger::new().quick_backtrace(snapshot)).function.unwrap_or_default();
    finished.snapshots.iter().map(|s| format!("{:?} {}", s.cause, function(s)).replace('"', "")).collect()
}

#[test]
fn a_crash_is_announced_after_its_output_while_the_job_runs_and_outlasts_a_cancellation() {
    let zoo = Zoo::build();
    let job = Job { terminal: true, ..zoo.job("./zoo jumped-fail; ./zoo buffered-segv; sleep 100") };
    let (cancel, output, mut announced) = (Cancel::new(), RefCell::new(Vec::new()), Vec::new());
    let mut reader = |bytes: &[u8]| {
        output.borrow_mut().extend_from_slice(bytes);
        AfterOutput::Continue
    };
    let mut on_fault = |snapshot: &Snapshot| {
        announced.push((snapshot.output_offset, output.borrow().clone()));
        cancel.cancel(libc::SIGINT as u8);
    };
    let mut sandbox = Sandbox::start(Mode::Process).unwrap();
    let finished = sandbox.run(&job, &cancel, Some(&mut reader), &mut on_fault).unwrap();
    let printed = b"expected 4, got 5\nLAST WORDS\n";
    assert_eq!(announced, [(printed.len() as u64, printed.to_vec())]);
    assert_eq!((&finished.end, &finished.unwatched), (&End::Cancelled, &None));
    assert_eq!(summary(&finished), ["Caught(SIGSEGV) write_null", "Fault(SIGSEGV) write_null"]);
}

#[test]
fn the_quick_backtrace_names_a_crash_as_gdbs_does() {
    let zoo = Zoo::build();
    let animals =
        "segv segv-thread abort stack-overflow wild-call dtor-segv handler-exit handler-abort jumped-unload";
    for animal in animals.split(' ') {
        let (finished, debugger) = (zoo.run(&format!("exec ./zoo {animal}")), Debugger::new());
        let [snapshot] = &finished.snapshots[..] else { panic!("{animal}: {:?}", summary(&finished)) };
        let (quick, full) = (debugger.quick_backtrace(snapshot), debugger.backtrace(snapshot));
        assert_eq!((quick.degraded.is_some(), &full.degraded), (true, &None), "{animal}");
        let [quick, full] =
            [quick, full].map(|it| named(&it)).map(|it| (it.function, it.module, it.signature));
        assert!(quick == full && quick.2.is_some(), "{animal}: {quick:?} {full:?}");
    }
}

#[test]
fn a_fault_is_caught_only_if_its_handler_is_left_without_returning() {
    const CAUGHT: &str = "Caught(SIGSEGV) write_null";
    let zoo = Zoo::build();
    for (animal, expected) in [
        ("jumped-fail", &[CAUGHT][..]),
        ("jumped-unload", &[CAUGHT]),
        ("jumped-signal", &[CAUGHT]),
        ("jumped-abort", &[CAUGHT, "Fault(SIGABRT) do_abort"]),
        ("recovered-fail", &[]),
        ("recovered-slowly", &[]),
        ("recovered-skipping", &[]),
        ("handler-exit", &["Fault(SIGSEGV) write_null"]),
        ("handler-exit-0", &["Fault(SIGSEGV) write_null"]),
        ("handler-abort", &["Fault(SIGSEGV) write_null"]),
        ("handler-reraise", &["Fault(SIGSEGV) write_null"]),
        ("handler-overflow", &["Fault(SIGSEGV) recurse"]),
    ] {
        let finished = zoo.run(&format!("exec ./zoo {animal}"));
        assert_eq!(summary(&finished), expected, "{animal}");
        assert_ne!(finished.end, End::Exited(99), "the fixture broke at {animal}");
    }
    let hung = run(&Job { timeout: Duration::from_secs(2), ..zoo.job("exec ./zoo jumped-hang") });
    assert_eq!(summary(&hung), [CAUGHT, "Hang jumped_hang"]);
}

#[test]
fn each_test_of_a_batch_has_its_own_caught_fault_up_to_the_limit() {
    let zoo = Zoo::build();
    let finished = zoo.run("ZOO_N=600 exec ./zoo jumped-batch");
    let offsets: Vec<u64> = finished.snapshots.iter().map(|snapshot| snapshot.output_offset).collect();
    // Each test prints four bytes before it, and four after.
    assert_eq!(offsets, (0..256).map(|n| 16 * n + 12).collect::<Vec<_>>());
    for snapshot in &finished.snapshots {
        let text = Debugger::new().quick_backtrace(snapshot).text;
        assert!(text.contains(" in log_in (") && text.contains(" in jumped_batch ("), "{text}");
    }
    let cores = std::fs::read_dir(zoo.0.path().join("cores")).unwrap();
    assert!(cores.map(|core| core.unwrap().metadata().unwrap().len()).sum::<u64>() < 5 << 20);
}

#[test]
fn faults_made_on_purpose_do_not_crowd_out_a_real_one() {
    let zoo = Zoo::build();
    assert_eq!(summary(&zoo.run("ZOO_N=5000 exec ./zoo recovered-jumped")), ["Caught(SIGSEGV) poke"]);
    let probes = summary(&zoo.run("ZOO_N=5000 exec ./zoo jumped-often"));
    assert_eq!(probes[..8], ["Caught(SIGSEGV) write_null"; 8]);
    assert_eq!(probes[8..], ["Caught(SIGSEGV) wild_call"]);
}

#[test]
fn a_process_with_an_odd_name_keeps_its_crash_and_its_ancestors() {
    let finished = Zoo::build().run("./zoo odd-name; exit");
    assert_eq!(summary(&finished), ["Fault(SIGSEGV) write_null"]);
    assert_eq!(finished.snapshots[0].ancestors, [["/bin/sh", "-c", "./zoo odd-name; exit"]]);
}

#[test]
fn a_job_that_cannot_be_traced_says_why() {
    const EXPECTED: &str = "EXPECTED_REASON";
    if let Ok(expected) = std::env::var(EXPECTED) {
        let job = Job { argv: vec!["true".into()], timeout: Duration::from_secs(60), ..Job::default() };
        assert_eq!(run(&job).unwatched, None);
        let finished = run(&Job { trace: true, ..job });
        assert_eq!(finished.end, End::Exited(0));
        return assert!(finished.unwatched.unwrap().starts_with(&expected));
    }
    let zoo = Zoo::build();
    for (wrapper, reason) in
        [("./zoo without-ptrace", "ptrace is denied"), ("strace -fo/dev/null", "another program traces")]
    {
        let mut again = Command::new("env");
        again.args(wrapper.split(' ')).arg(std::env::current_exe().unwrap()).arg("cannot_be_traced_says_why");
        let output = again.env(EXPECTED, reason).current_dir(&zoo.0).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
}
