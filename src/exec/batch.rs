//! Runs tests in one process, and pins whatever goes wrong outside them on the one that caused it.

use anyhow::Context;

use super::executor::{ExecError, Executor, Output, ProcessEvent, RunSpec};
use crate::model::attempt::{Attempt, Experiment, Purpose};
use crate::model::outcome::Status;
use crate::policy::schedule::BatchSize;

/// A failure says little about the tests after it, so it never shrinks a batch below this.
const SIZE_AFTER_A_FAILURE: usize = 1024;

pub enum BatchEvent {
    Started(u32),
    /// A failure that will be among the batch's attempts, in a fuller form and perhaps for another test.
    Seen(u32, Attempt),
    /// A test of several that did not fail, in a process that did not.
    Passed(u32, Attempt),
}

pub struct BatchResult {
    /// All that were not given as `Passed`. A test with no attempt must run again.
    pub attempts: Vec<(u32, Attempt)>,
    /// The size for the suite's next batch.
    pub size: BatchSize,
    pub error: Option<ExecError>,
}

/// Gives at least one attempt, unless there is an error.
pub fn run(
    executor: &mut dyn Executor,
    spec: &RunSpec<'_>,
    size: BatchSize,
    sink: &mut dyn FnMut(BatchEvent),
) -> BatchResult {
    let result = BatchResult { attempts: Vec::new(), size, error: None };
    let mut batch = Batch { executor, spec, sink, result };
    let (settled, runnable): (Vec<u32>, Vec<u32>) =
        spec.cases.iter().partition(|&&case| spec.tests.case(case).plan().settled.is_some());
    settled.into_iter().for_each(|case| batch.run_alone(case, spec.purpose));
    match runnable[..] {
        [] => {}
        [case] => batch.run_alone(case, spec.purpose),
        _ => batch.run_together(&runnable),
    }
    if spec.cases.len() == size.now
        && batch.result.size == size
        && batch.result.attempts.iter().all(|it| !it.1.has_failed())
    {
        batch.result.size.set(size.now * 4);
    }
    for (case, attempt) in &mut batch.result.attempts {
        attempt.all_crashes_mut().for_each(|crash| crash.belongs_to(&spec.tests.id(*case)));
    }
    batch.result
}

struct Batch<'a> {
    executor: &'a mut dyn Executor,
    spec: &'a RunSpec<'a>,
    sink: &'a mut dyn FnMut(BatchEvent),
    result: BatchResult,
}

/// What one process gave.
#[derive(Default)]
struct ProcessResult {
    ended: Vec<u32>,
    /// The attempts that were not handed on as `Passed`.
    attempts: Vec<(u32, Attempt)>,
    outside: Option<Attempt>,
}

impl ProcessResult {
    fn take(&mut self, case: u32) -> Option<Attempt> {
        let at = self.attempts.iter().position(|(other, _)| *other == case)?;
        Some(self.attempts.remove(at).1)
    }

    /// The attempt of `case`, with what went wrong outside it.
    fn take_whole(&mut self, case: u32) -> Option<Attempt> {
        match (self.take(case), self.outside.take()) {
            (Some(mut own), Some(outside)) => {
                own.absorb(outside);
                Some(own)
            }
            (own, outside) => own.or(outside),
        }
    }
}

fn of_process(mut attempt: Attempt) -> Attempt {
    attempt.failures.iter_mut().for_each(|failure| failure.of_process = true);
    attempt
}

/// A corrupted heap is noticed in any place, so its stacks need not match.
fn is_same_crash(one: &Attempt, other: &Attempt) -> bool {
    let name = |it: &Attempt| {
        it.crash().filter(|it| it.signal.is_some() && !it.corrupt_heap).map(|it| it.signature.clone())
    };
    name(one) == name(other)
}

impl Batch<'_> {
    fn execute(&mut self, cases: &[u32], purpose: Purpose) -> ProcessResult {
        let mut process = ProcessResult::default();
        if self.result.error.is_some() {
            return process;
        }
        let (counts, is_batch) = (!purpose.is_experiment(), cases.len() > 1);
        let (tests, sink) = (self.spec.tests, &mut *self.sink);
        let names = |cases: &[u32]| tests.as_predecessors(cases);
        let mut last_started = cases[0];
        let output =
            self.executor.execute(
                &RunSpec { cases, purpose, ..*self.spec },
                &mut |progress| match progress {
                    ProcessEvent::Started(case) if counts => {
                        last_started = case;
                        sink(BatchEvent::Started(case));
                    }
                    ProcessEvent::Crashed(Some(case), mut attempt) if counts => {
                        attempt.conditions.preceded_by =
                            names(&cases[..cases.partition_point(|&other| other < case)]);
                        sink(BatchEvent::Seen(case, attempt));
                    }
                    ProcessEvent::Crashed(None, attempt) if counts => {
                        sink(BatchEvent::Seen(last_started, of_process(attempt)));
                    }
                    ProcessEvent::Started(_) | ProcessEvent::Crashed(..) => {}
                    ProcessEvent::Outside(attempt) => {
                        if counts && is_batch {
                            sink(BatchEvent::Seen(last_started, of_process(attempt.clone())));
                        }
                        process.outside = Some(attempt);
                    }
                    ProcessEvent::Ended(case, mut attempt) => {
                        if counts && is_batch && attempt.has_failed() {
                            attempt.conditions.preceded_by = names(&process.ended);
                            sink(BatchEvent::Seen(case, attempt.clone()));
                        }
                        process.ended.push(case);
                        match counts && is_batch && !attempt.has_failed() && process.outside.is_none() {
                            true => sink(BatchEvent::Passed(case, attempt)),
                            false => process.attempts.push((case, attempt)),
                        }
                    }
                },
            );
        match output {
            Ok(Output::Marked) => {}
            Ok(Output::Unmarked) => self.result.size = BatchSize { now: 1, limit: 1 },
            Err(error) => self.result.error = Some(error),
        }
        process
    }

    fn run_alone(&mut self, case: u32, purpose: Purpose) {
        let attempt = self.execute(&[case], purpose).take_whole(case);
        if let Some(attempt) = attempt.as_ref().filter(|it| it.has_failed() && self.spec.cases.len() > 1) {
            (self.sink)(BatchEvent::Seen(case, attempt.clone()));
        }
        self.result.attempts.extend(attempt.map(|attempt| (case, attempt)));
    }

    fn run_together(&mut self, cases: &[u32]) {
        let mut process = self.execute(cases, self.spec.purpose);
        if process.ended.len() < cases.len() {
            self.result.size.set(SIZE_AFTER_A_FAILURE.max(4 * process.ended.len()));
        }
        match process.outside.take() {
            Some(outside) => self.find_cause(cases, process, outside),
            // Tests that print no marks, or that are gone, can only be judged one at a time.
            None if process.ended.is_empty() => {
                self.result.size.set(1);
                self.run_alone(cases[0], self.spec.purpose);
            }
            None => self.result.attempts.append(&mut process.attempts),
        }
    }

    /// Runs a part of the batch, and says whether it fails outside its tests as `outside` did.
    fn try_part(&mut self, part: &[u32], outside: &Attempt, search: &mut CauseSearch) -> bool {
        let mut process = self.execute(part, Purpose::Experiment(Experiment::PartOfBatch));
        let same = process.outside.as_ref().filter(|again| again.status == outside.status);
        let is_same = same.is_some();
        search.is_pinned = part.len() == 1 && same.is_some_and(|again| is_same_crash(again, outside));
        search.is_of_process =
            same.is_some_and(|again| again.failures.iter().any(|failure| failure.of_process));
        // A process that a test ended never came to its exit.
        let was_cut_short = process.attempts.iter().any(|(_, attempt)| attempt.crash().is_some());
        if process.outside.is_none() && !was_cut_short && self.result.error.is_none() {
            search.cleared.extend(&process.ended);
        }
        let failed = process.attempts.iter().rfind(|(_, attempt)| attempt.has_failed());
        let shown = failed.or(process.attempts.last()).map_or(part[0], |(case, _)| *case);
        let notes = vec![format!("a batch of {}, from {}", part.len(), self.spec.tests.name(part[0]))];
        search.experiments.extend(process.take_whole(shown).map(|attempt| Attempt { notes, ..attempt }));
        is_same
    }

    /// Finds the test behind a failure that came before, between or after tests, by running halves of the batch.
    fn find_cause(&mut self, cases: &[u32], mut process: ProcessResult, mut outside: Attempt) {
        let ended = std::mem::take(&mut process.ended);
        let mut suspects = if ended.is_empty() { cases } else { &ended };
        let mut search = CauseSearch::default();
        // The next test's fixture is the likeliest cause.
        let stopped_early = process.attempts.last().is_some_and(|(_, attempt)| attempt.has_failed());
        let next =
            cases.get(ended.len()).filter(|next| !stopped_early && !ended.contains(next) && !outside.stuck);
        let mut is_found = next.is_some_and(|&next| self.try_part(&[next], &outside, &mut search));
        if is_found {
            suspects = &cases[ended.len()..=ended.len()];
        } else if self.result.size.limit == 1 && outside.status != Status::Crash {
            return self.run_unmarked(cases, outside);
        }
        while !is_found && !outside.stuck {
            let (first, second) = suspects.split_at(suspects.len().div_ceil(2));
            let mut halves = [first, second].into_iter().filter(|half| !half.is_empty());
            let Some(half) = halves.find(|half| self.try_part(half, &outside, &mut search)) else { break };
            (suspects, is_found) = (half, half.len() == 1);
        }
        let Some((&culprit, before)) = suspects.split_last() else { return };

        if search.is_of_process || !search.is_pinned {
            outside = of_process(outside);
        }
        if !search.is_pinned {
            outside.notes.push(
                "this came outside any test, and no one test of its batch causes it alone; it is counted for the last".into(),
            );
        }
        process.outside = Some(outside);
        let Some(mut attempt) = process.take_whole(culprit) else { return };
        if search.is_pinned {
            attempt.command = search.experiments.last().and_then(|alone| alone.command.clone());
        } else if attempt.conditions.preceded_by.is_empty() {
            attempt.conditions.preceded_by = self.spec.tests.as_predecessors(before);
        }
        // Where every test has this trouble, as with a driver that crashes at exit, batches only waste time.
        self.result.size.set(4 * search.cleared.len());
        search.cleared.sort_unstable();
        let mut unsure = Vec::new();
        for (case, attempt) in process.attempts {
            let is_cleared = search.cleared.binary_search(&case).is_ok();
            unsure.extend((attempt.has_failed() && !is_cleared).then_some(case));
            if is_cleared || attempt.has_failed() {
                self.result.attempts.push((case, attempt));
            }
        }
        let of_culprit = std::iter::once(attempt).chain(search.experiments);
        self.result.attempts.extend(of_culprit.map(|attempt| (culprit, attempt)));
        // A test that passed runs again with no more ado. One that failed might hide a second cause.
        unsure.into_iter().for_each(|case| self.run_alone(case, Purpose::Repeat));
    }

    /// The batch failed with no word of which test did, or took the time of them all.
    fn run_unmarked(&mut self, cases: &[u32], outside: Attempt) {
        if outside.status == Status::Timeout {
            return self.run_alone(cases[0], self.spec.purpose);
        }
        for &case in cases {
            self.run_alone(case, self.spec.purpose);
        }
        if self.result.attempts.iter().any(|(_, attempt)| attempt.has_failed()) {
            return;
        }
        let notes =
            vec!["its batch failed, and no test of it fails alone; it is counted for the first".into()];
        self.result.attempts.push((cases[0], Attempt { notes, ..of_process(outside) }));
    }
}

/// What the parts of a batch have shown.
#[derive(Default)]
struct CauseSearch {
    /// The last part was one test, and failed as the batch did.
    is_pinned: bool,
    /// Even then the failure was not the test's own.
    is_of_process: bool,
    /// The tests that ran in a process which ended well.
    cleared: Vec<u32>,
    experiments: Vec<Attempt>,
}

/// The attempt of the one test in `spec`.
pub fn run_one(executor: &mut dyn Executor, spec: &RunSpec<'_>) -> Result<Attempt, ExecError> {
    let mut result = run(executor, spec, BatchSize::default(), &mut |_| {});
    let attempt = result.attempts.pop().map(|(_, attempt)| attempt);
    result.error.map_or_else(|| Ok(attempt.context("its framework gave no result")?), Err)
}
