//! Runs many tests in one process, and pins whatever goes wrong on the one that caused it.

mod round;

use std::sync::atomic::Ordering;

use anyhow::Result;

use self::round::{Ending, Round};
use super::{MOST_IN_A_BATCH, Progress, Work};
use crate::exec::launch::Worker;
use crate::framework::{BatchFramework, ReportedStatus};
use crate::model::attempt::{Attempt, Status};
use crate::model::text::count;

/// A failure says little about the tests after it, so it never shrinks a batch below this.
const STRIDE_AFTER_A_FAILURE: usize = 1024;
const MOST_NAMED_IN_A_LOG: usize = 200;

pub fn run(
    worker: &mut Worker,
    work: &Work,
    framework: &'static dyn BatchFramework,
    mut cases: Vec<usize>,
    progress: &mut dyn FnMut(Progress),
) -> Result<()> {
    let stride = work.listing.stride.load(Ordering::Relaxed);
    cases.truncate(if work.listing.silent.load(Ordering::Relaxed) { 1 } else { stride });
    // Frameworks run tests in the order that they list them.
    cases.sort_unstable();
    let mut batch = Batch { worker, work, framework, progress, next_stride: None };
    batch.run(&cases)?;
    let grown = (cases.len() == stride).then_some(stride * 4);
    if let Some(next) = batch.next_stride.or(grown) {
        work.listing.stride.store(next.clamp(1, MOST_IN_A_BATCH), Ordering::Relaxed);
    }
    Ok(())
}

struct Batch<'a, 'l> {
    worker: &'a mut Worker<'l>,
    work: &'a Work<'a>,
    framework: &'static dyn BatchFramework,
    progress: &'a mut dyn FnMut(Progress),
    next_stride: Option<usize>,
}

impl Batch<'_, '_> {
    fn round(&mut self, cases: &[usize], searching: bool) -> Result<Round> {
        Round::run(self.worker, self.work, self.framework, cases, searching, &mut |case| {
            (self.progress)(Progress::Started(case))
        })
    }

    /// `None` where it was cancelled.
    fn alone(&mut self, case: usize) -> Result<Option<Attempt>> {
        let round = self.round(&[case], false)?;
        self.work.listing.silent.fetch_or(round.is_silent(), Ordering::Relaxed);
        Ok(round.sole_attempt(self.worker, self.work, case))
    }

    fn finish(&mut self, case: usize, mut attempt: Attempt) {
        if let Some(crash) = &mut attempt.crash {
            crash.belongs_to(&format!("{}/{}", self.work.suite.name, self.work.case(case).name));
        }
        (self.progress)(Progress::Finished(case, attempt));
    }

    /// Gives the results of those tests that ended, and that failed or are `cleared`.
    fn finish_ended(&mut self, round: Round, culprit: Option<usize>, cleared: impl Fn(usize) -> bool) {
        let ended = round.ended_attempts(self.worker.context, self.work);
        for (case, attempt) in ended.filter(|(case, _)| Some(*case) != culprit) {
            if cleared(case) || ReportedStatus::from(attempt.status).is_failure() {
                self.finish(case, attempt);
            }
        }
    }

    fn run(&mut self, cases: &[usize]) -> Result<()> {
        if let [case] = *cases {
            self.alone(case)?.into_iter().for_each(|attempt| self.finish(case, attempt));
            return Ok(());
        }
        let mut round = self.round(cases, false)?;
        let ended = round.ended();
        if ended.len() < cases.len() {
            self.next_stride = Some(STRIDE_AFTER_A_FAILURE.max(4 * ended.len()));
        }
        match round.ending(self.worker, self.work) {
            Ending::Clean if ended.is_empty() => {
                // Tests that print no marks, or that are gone, can only be judged one at a time.
                self.next_stride = Some(1);
                self.run(&cases[..1])?;
            }
            Ending::Clean | Ending::Cancelled => self.finish_ended(round, None, |_| true),
            Ending::InTest(case, attempt) => {
                self.finish_ended(round, None, |_| true);
                let attempt = self.confirm(case, attempt, &ended)?;
                self.finish(case, attempt);
            }
            Ending::Outside(evidence) => self.search(cases, round, evidence)?,
        }
        Ok(())
    }

    /// Runs a test that ended its batch again, alone. What it did in the batch counts either way.
    fn confirm(&mut self, case: usize, mut attempt: Attempt, before: &[usize]) -> Result<Attempt> {
        if before.is_empty() {
            return Ok(attempt);
        }
        // A hang would cost its whole time limit again.
        let again = attempt.status != Status::Timeout && !attempt.stuck;
        let alone = if again { self.alone(case)? } else { None };
        let after =
            format!("after {} in the same process, which its log names", count(before.len(), "other test"));
        match alone {
            Some(alone) if alone.status == attempt.status => return Ok(confirmed(alone, &attempt)),
            Some(alone) if alone.status == Status::Pass => {
                attempt.notes.push(format!("it passes alone; this came {after}"))
            }
            Some(alone) if alone.status == Status::Crash => return Ok(confirmed(alone, &attempt)),
            _ => attempt.notes.push(format!("this came {after}")),
        }
        attempt.output.splice(..0, self.roll_call(before));
        Ok(attempt)
    }

    /// Finds the test behind trouble that came before, between or after tests, by running halves of the batch.
    fn search(&mut self, cases: &[usize], round: Round, mut evidence: Attempt) -> Result<()> {
        let ended = round.ended();
        let unstarted = cases.iter().find(|case| !ended.contains(case)).filter(|_| !round.has_failed());
        let mut suspects = if ended.is_empty() { cases } else { &ended };
        let (mut cleared, mut found) = (Vec::new(), None);
        // The next test's fixture is the likeliest cause.
        if let Some(next) = unstarted.filter(|_| !evidence.stuck) {
            let mut alone = self.round(&[*next], true)?;
            let is_silent = alone.is_silent();
            if is_silent && evidence.status != Status::Crash {
                // That was only some test's failure, or the time of them all.
                return self.run(&[*next]);
            }
            match alone.ending(self.worker, self.work) {
                Ending::Outside(again) if again.status == evidence.status => {
                    (suspects, found) = (std::slice::from_ref(next), Some(again));
                }
                Ending::Outside(other) | Ending::InTest(_, other) => evidence.notes.extend(also_seen(&other)),
                Ending::Clean | Ending::Cancelled => {}
            }
        }
        'halving: while found.is_none() && !evidence.stuck {
            let (first, second) = suspects.split_at(suspects.len().div_ceil(2));
            for half in [first, second].into_iter().filter(|half| !half.is_empty()) {
                let mut round = self.round(half, true)?;
                match round.ending(self.worker, self.work) {
                    Ending::Cancelled => break 'halving,
                    Ending::Outside(again) if again.status == evidence.status => {
                        suspects = half;
                        found = Some(again).filter(|_| half.len() == 1);
                        continue 'halving;
                    }
                    Ending::Clean => cleared.extend_from_slice(half),
                    Ending::Outside(other) | Ending::InTest(_, other) => {
                        evidence.notes.extend(also_seen(&other))
                    }
                }
            }
            break;
        }

        let Some(&culprit) = suspects.last() else { return Ok(()) };
        let mut attempt = match found {
            Some(alone) => confirmed(alone, &evidence),
            None => {
                evidence.notes.push(format!(
                    "this came outside any test, in a process that ran {}, and no one of them causes it alone; \
                     it is counted for the last",
                    count(ended.len(), "test")
                ));
                evidence.output.splice(..0, self.roll_call(&ended));
                evidence
            }
        };
        attempt.command =
            Some(round::plain_line(self.worker.context.project, self.work, self.framework, culprit));
        // Where every test has this trouble, as with a driver that crashes at exit, batches only waste time.
        self.next_stride = Some(4 * cleared.len());
        cleared.sort_unstable();
        self.finish_ended(round, Some(culprit), |case| cleared.binary_search(&case).is_ok());
        self.finish(culprit, attempt);
        Ok(())
    }

    fn roll_call(&self, cases: &[usize]) -> Vec<u8> {
        let named = &cases[cases.len().saturating_sub(MOST_NAMED_IN_A_LOG)..];
        let which = if named.len() < cases.len() {
            format!(", the last {} being", named.len())
        } else {
            String::new()
        };
        let mut text = format!("[ci-orch: this process had run {}{which}:\n", count(cases.len(), "test"));
        text.extend(named.iter().flat_map(|&case| ["  ", &self.work.case(case).name, "\n"]));
        self.worker.context.project.secrets.mask_bytes((text + "]\n").into_bytes())
    }
}

/// The test's run alone, which has its own name and files, with a pointer to the first evidence.
fn confirmed(mut alone: Attempt, first: &Attempt) -> Attempt {
    let signature = |attempt: &Attempt| attempt.crash.as_ref().map(|crash| crash.signature.clone());
    if signature(&alone) != signature(first) {
        alone.notes.extend(also_seen(first));
    }
    alone
}

fn also_seen(attempt: &Attempt) -> Option<String> {
    let crash = attempt.crash.as_ref()?;
    let file = crash.backtrace.as_ref().map(|file| format!("; see {file}")).unwrap_or_default();
    Some(format!("its batch also had a {}{file}", crash.headline()))
}
