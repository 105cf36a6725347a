//! After a run's tests: investigates each new failure, once for each group of like ones.

use std::collections::HashMap;

use super::state::RunState;
use crate::exec::experiments::{Experimenter, FailedTest, Observation, investigate};
use crate::model::crash::Rule;
use crate::model::investigation::{Conclusion, Investigation};
use crate::model::outcome::{Outcome, Status};
use crate::model::report::BackendStatus;
use crate::model::test_result::TestResult;
use crate::policy::device::TestId;
use crate::policy::investigate::{
    DriverFacts, Program, can_inherit, is_investigated, likeness, needs_experiments,
};

/// With no checker and no control, all that can be found is a culprit, which is not worth the whole budget.
const MOST_WITHOUT_CONTROL: usize = 10;

/// What is kept from one round of tests to the next.
#[derive(Default)]
pub struct Investigator {
    /// The first of each group, by backend and likeness.
    groups: HashMap<(usize, String), Investigation>,
    without_control: usize,
}

fn result<'s>(state: &'s RunState<'_>, backend: usize, test: TestId) -> Option<&'s TestResult> {
    Some(&state.backends[backend].suites[test.suite].record(test.case)?.result)
}

/// The failures that have no investigation yet. Crashes decide quarantines and hangs cost most, hence the order.
pub fn waiting(state: &RunState<'_>) -> Vec<(usize, TestId)> {
    let mut waiting = Vec::new();
    for (at, backend) in state.backends.iter().enumerate() {
        for (suite, run) in backend.suites.iter().enumerate().filter(|(_, run)| run.report.is_some()) {
            for (case, record) in (0..).zip(&run.records) {
                let result = record.as_ref().map(|it| &it.result).filter(|it| it.investigation.is_none());
                let Some((attempt, failure)) = result.and_then(is_investigated) else { continue };
                let order = (
                    failure.kind != Status::Crash,
                    failure.kind == Status::Timeout,
                    attempt.duration_ms / 1000,
                );
                waiting.push((order, (at, TestId { suite, case })));
            }
        }
    }
    waiting.sort_by_key(|(order, _)| *order);
    waiting.into_iter().map(|(_, test)| test).collect()
}

fn program(state: &RunState<'_>, backend: usize, test: TestId) -> Program {
    let suite = &state.backends[backend].suites[test.suite];
    let code = suite.record(test.case).and_then(|it| state.recorder.code(it.provenance?.code));
    let command = suite.tests.program_key(test.case, suite.path.as_deref());
    Program { command, files: code.map(|code| code.own.clone()).unwrap_or_default() }
}

/// What the same test did on the run's other backends, where that was one clear thing.
fn elsewhere(state: &RunState<'_>, own: usize, test: &TestResult) -> Vec<Observation> {
    let on = |at: usize| {
        let backend = Some(&state.backends[at]).filter(|it| it.health.report.status == BackendStatus::Ok)?;
        let suite =
            backend.suites.iter().position(|it| it.report.is_some() && it.tests.suite == test.suite)?;
        let id =
            TestId { suite, case: backend.suites[suite].tests.find(std::slice::from_ref(&test.name)).pop()? };
        let was_idle = backend.suites[suite].report.as_ref()?.used_backend == Some(false);
        let mut result =
            result(state, at, id).filter(|it| it.outcome != Outcome::Flaky && !was_idle)?.clone();
        result.restore_attempts();
        let mut attempt = result.counted_attempts().max_by_key(|attempt| attempt.status)?.clone();
        attempt.failures.retain(|_| attempt.status.is_failure());
        let (driver, program) = (DriverFacts::of(&backend.health.report), program(state, at, id));
        Some(Observation { attempt, driver, program, is_reused: true, ..Observation::default() })
    };
    (0..state.backends.len()).filter(|&at| at != own).filter_map(on).collect()
}

impl Investigator {
    /// `read` gives the text of a log. No outcome changes.
    pub fn run(
        &mut self,
        state: &mut RunState<'_>,
        tests: Vec<(usize, TestId)>,
        experimenter: &mut dyn Experimenter,
        read: &dyn Fn(Option<&str>) -> String,
    ) {
        for (at, id) in tests {
            let Some(test) = result(state, at, id) else { continue };
            let Some((attempt, failure)) = is_investigated(test) else { continue };
            let (backend, suite) = (&state.backends[at], &state.backends[at].suites[id.suite]);
            let without_experiments = |why: &str| {
                let signature = failure.crash.as_ref().and_then(|crash| crash.signature.clone());
                let conclusion = Conclusion {
                    kind: failure.kind,
                    signature,
                    why: why.to_owned(),
                    ..Conclusion::default()
                };
                (Investigation { conclusion, ..Investigation::default() }, Vec::new())
            };
            let elsewhere = elsewhere(state, at, test);
            // Like output can have two causes, which other backends may have told apart already.
            let pattern: Vec<Status> = elsewhere.iter().map(|it| it.attempt.status).collect();
            let output =
                if failure.kind == Status::Fail { read(attempt.log.as_deref()) } else { String::new() };
            let group = likeness(test, failure, suite.tests.case(id.case).family(), &output);
            let group = group.map(|likeness| (at, format!("{pattern:?} {likeness}")));
            let first = group.as_ref().and_then(|group| self.groups.get(group));
            let has_control = experimenter.checker(test).is_some() || !experimenter.controls(test).is_empty();

            let like = first.filter(|it| can_inherit(it, || suite.ran_before(attempt))).map(|first| {
                let signature = failure.crash.as_ref().and_then(|crash| crash.signature.clone());
                Investigation {
                    conclusion: Conclusion { signature, ..first.conclusion.clone() },
                    ..first.clone()
                }
            });
            let (investigation, attempts) = match like {
                _ if !needs_experiments(attempt, failure) => without_experiments(""),
                // A test's own mistake can crash at the same place, and must not be quarantined on another's proof.
                Some(like) if like.conclusion.rule != Some(Rule::OtherVersion) => (like, Vec::new()),
                _ if !backend.can_experiment() => {
                    without_experiments("It was not run again, since its backend broke")
                }
                None if !has_control && self.without_control == MOST_WITHOUT_CONTROL => {
                    let (mut skipped, none) =
                        without_experiments("There are too many failures to run each again");
                    skipped.conclusion.is_unfinished = true;
                    (skipped, none)
                }
                like => {
                    self.without_control += usize::from(!has_control);
                    let (driver, program) = (DriverFacts::of(&backend.health.report), program(state, at, id));
                    let predecessors = suite.ran_before(attempt);
                    let found = investigate(
                        experimenter,
                        FailedTest { test, failure, driver, program, predecessors, elsewhere },
                        like,
                    );
                    if let Some(group) = group {
                        self.groups
                            .entry(group)
                            .or_insert_with(|| Investigation { like: Some(test.id()), ..found.0.clone() });
                    }
                    found
                }
            };
            let backend = &mut state.backends[at];
            let result = &mut backend.suites[id.suite].record_mut(&backend.name, id.case).result;
            result.investigation = Some(Box::new(investigation));
            result.attempts.extend(attempts);
        }
    }
}
