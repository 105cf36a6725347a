//! Attempts, and the lack of them, as the results that a report holds.

use std::sync::Arc;

use super::course::Course;
use super::lane::Lane;
use super::ledger::Ledger;
use crate::config::suite::Suite;
use crate::model::attempt::{Attempt, Outcome};
use crate::model::crash::Crash;
use crate::model::report::{Detail, LISTING, STRAYS, TestResult};
use crate::model::text::shell_line;
use crate::policy::tries::Tries;
use crate::project::Project;
use crate::store::journal::TestKey;

fn replay_command(project: &Project, test: &TestResult) -> String {
    let (matrix, id) = (project.matrix_flag(), test.id());
    let mut words = vec!["ci-orch", "replay"];
    words.extend(matrix.iter().flat_map(|file| ["--matrix", file]));
    words.extend(["--backend", &test.backend]);
    words.extend(test.device.iter().flat_map(|device| ["--device", device]));
    words.push(&id);
    shell_line(&words)
}

/// Fills in `test`, which has its names, its device and its outcome. `again` says that it has a log already.
pub fn complete(
    project: &Project,
    ledger: &Ledger<'_>,
    mut test: TestResult,
    tries: Tries,
    again: bool,
) -> TestResult {
    let Tries { telling: attempt, attempts, failures, crashes, duration, .. } = tries;
    let name = [&test.backend, &test.suite, test.name.as_str(), "again"];
    test.log = ledger.log(&name[..3 + usize::from(again)], &attempt.output);
    test.duration_ms = u64::try_from((duration / attempts).as_millis()).unwrap_or(u64::MAX);
    test.crash = attempt.crash;
    test.stray_files = attempt.stray_files;
    test.leaked_processes = attempt.leaked_processes;

    let actual = Outcome::from(attempt.status);
    let went_wrong = failures > 0 || test.crash.is_some();
    if went_wrong
        || attempts > 1
        || actual != test.outcome
        || attempt.message.is_some()
        || !attempt.notes.is_empty()
    {
        test.detail = Some(Box::new(Detail {
            message: attempt.message,
            notes: attempt.notes,
            command: attempt.command.filter(|_| went_wrong),
            replay: went_wrong.then(|| replay_command(project, &test)),
            attempts,
            failures,
            crashes,
            actual: Some(actual).filter(|&actual| actual != test.outcome && test.outcome != Outcome::Flaky),
            ..Detail::default()
        }));
    }
    test
}

pub fn named(backend: &Arc<str>, suite: &Arc<str>, name: &str, outcome: Outcome) -> TestResult {
    TestResult {
        backend: backend.clone(),
        suite: suite.clone(),
        name: name.to_owned(),
        outcome,
        ..TestResult::default()
    }
}

fn saying(mut test: TestResult, message: String) -> TestResult {
    test.detail_mut().message = Some(message);
    test
}

pub fn not_run(lane: &Lane, course: &Course, case: u32, why: Option<String>) -> TestResult {
    let test = named(&lane.name, &course.name, &course.case(case).name, Outcome::NotRun);
    why.into_iter().fold(test, saying)
}

/// A suite that crashed or hung while it listed its tests.
pub fn of_listing(
    project: &Project,
    ledger: &Ledger<'_>,
    lane: &Lane,
    suite: &Suite,
    attempt: Attempt,
) -> TestResult {
    let outcome = attempt.status.into();
    let test = named(&lane.name, &suite.name.as_str().into(), LISTING, outcome);
    complete(project, ledger, test, Tries::first(attempt, outcome), false)
}

/// Stray files that fail a suite, where no one test can be named for them.
pub fn of_strays(backend: &Arc<str>, course: &Course) -> TestResult {
    let files = course.report.stray_files.join(", ");
    let message = format!("tests that ran at once left files behind: {files}; with -j1 each is named");
    saying(named(backend, &course.name, STRAYS, Outcome::Fail), message)
}

/// A test that was running when its run died.
pub fn suspect(project: &Project, ledger: &Ledger<'_>, (backend, suite, name): &TestKey) -> TestResult {
    const WHY: &str =
        "it was running when ci-orch or the host died, so it is a suspect and was not run again";
    let mut test =
        saying(named(&backend.as_str().into(), &suite.as_str().into(), name, Outcome::Crash), WHY.into());
    test.log = ledger.log(&[backend, suite, name, "suspect"], format!("[ci-orch: {WHY}]\n").as_bytes());
    test.crash = Some(Box::new(Crash { run_died: true, ..Crash::default() }));
    test.detail_mut().replay = Some(replay_command(project, &test));
    test
}
