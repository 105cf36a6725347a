//! Runs tests in one process of a framework that marks where each starts and ends.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::files;
use super::work::{Work, patience};
use crate::exec::executor::{ExecError, Output, ProcessEvent};
use crate::exec::process::{Fault, Launch, Launched, Worker};
use crate::framework::transcript::{Segment, Transcript};
use crate::framework::{BatchCommand, BatchFiles, BatchFramework, ReportedStatus, WantedCases};
use crate::model::attempt::{Attempt, Experiment, Failure, Purpose};
use crate::model::outcome::Status;
use crate::model::text::count;
use crate::sandbox::{AfterOutput, End, Snapshot};

/// How long a process may take to exit, once one like it is known to hang there.
const EXIT_WHILE_SEARCHING: Duration = Duration::from_secs(30);
/// In a larger suite, a pass that printed nothing gets no file of its own: 200,000 would take 800 MB.
const MOST_BARE_LOGS: usize = 10_000;
const MOST_NAMED_IN_A_LOG: usize = 200;

pub fn run(
    worker: &mut Worker,
    work: &Work,
    framework: &dyn BatchFramework,
    sink: &mut dyn FnMut(ProcessEvent),
) -> Result<Output, ExecError> {
    let mut process = BatchProcess::run(worker, work, framework, sink)?;
    let (was_cancelled, is_unmarked) = (process.whole.end == End::Cancelled, process.unmarked.is_some());
    let cut_short = process.open.take().map(|open| process.cut_short(open));
    let (outside, rest) = if cut_short.is_some() { (None, None) } else { process.exit() };
    let reported = process.outside_failure.take().filter(|_| process.whole.end != End::Exited(0));
    if let Some(outside) = process.with_reported(outside, reported) {
        sink(ProcessEvent::Outside(outside));
    }
    let mut give = |(case, attempt): (u32, Attempt)| {
        if !was_cancelled || attempt.has_failed() {
            sink(ProcessEvent::Ended(case, attempt))
        }
    };
    let sole = process.give_ended(rest, &mut give);
    cut_short.or(sole).into_iter().for_each(give);
    match (was_cancelled, is_unmarked) {
        (true, _) => Err(ExecError::Cancelled),
        (_, true) => Ok(Output::Unmarked),
        _ => Ok(Output::Marked),
    }
}

struct BatchProcess<'a> {
    work: &'a Work<'a>,
    framework: &'a dyn BatchFramework,
    /// Its output is what was printed after the last test that ended.
    whole: Launched,
    /// The tests that ended, each with the faults that came while it ran.
    ended: Vec<(Segment, Vec<Fault>, Vec<Snapshot>)>,
    /// The test that started and did not end.
    open: Option<Segment>,
    /// What the framework's report file says, where no test printed a mark.
    unmarked: Option<ReportedStatus>,
    /// A failure that the framework reported for no one test, such as in a global tear-down.
    outside_failure: Option<String>,
    has_marks: bool,
}

impl<'a> BatchProcess<'a> {
    fn run(
        worker: &mut Worker,
        work: &'a Work<'a>,
        framework: &'a dyn BatchFramework,
        sink: &mut dyn FnMut(ProcessEvent),
    ) -> Result<Self> {
        let (tests, cases) = (work.spec.tests, work.spec.cases);
        let places: Vec<usize> = cases.iter().map(|&case| case as usize).collect();
        let wanted = WantedCases { listed: &tests.cases, places: &places };
        let files = BatchFiles {
            request: worker.scratch_file("request"),
            report: worker.scratch_file("report.json"),
        };
        let BatchCommand { command, request } =
            framework.batch_command(work.suite, wanted, &files, &work.host())?;
        fs::write(&files.request, request)
            .with_context(|| format!("cannot write {}", files.request.display()))?;
        let _ = fs::remove_file(&files.report);

        let command = work.wrap(command);
        let sources: BTreeSet<&PathBuf> =
            cases.iter().flat_map(|&case| &work.case(case).plan().sources).collect();
        let sources: Vec<PathBuf> = sources.into_iter().cloned().collect();
        let name = if let [case] = *cases {
            tests.name(case).to_owned()
        } else {
            format!("(batch of {})", cases.len())
        };
        let mut limit = patience(work.suite).max(work.timeout(cases[0]));
        let (running, sink) = (Cell::new(None), RefCell::new(sink));
        let running_name = || running.get().map(|case| tests.name(case).to_owned());
        let launch = Launch {
            name: &name,
            sources: &sources,
            timeout: limit,
            running: Some(&running_name),
            ..work.launch(cases[0], &command)
        };
        let (mut transcript, start) = (Transcript::new(framework.reader(wanted)), Instant::now());
        let is_searching = work.spec.purpose == Purpose::Experiment(Experiment::PartOfBatch);
        let mut read = |bytes: &[u8]| {
            if !transcript.feed(bytes, start.elapsed()) {
                return AfterOutput::Continue;
            }
            let now = transcript.running().map(|case| case as u32);
            limit = match (running.replace(now), now) {
                (before, Some(case)) => {
                    if before != now {
                        sink.borrow_mut()(ProcessEvent::Started(case));
                    }
                    work.timeout(case)
                }
                _ if is_searching && transcript.segments().len() == cases.len() => {
                    patience(work.suite).min(EXIT_WHILE_SEARCHING)
                }
                _ => patience(work.suite),
            };
            AfterOutput::RestartTimeout(limit)
        };
        let mut on_crash =
            |crash| sink.borrow_mut()(ProcessEvent::Crashed(running.get(), work.crashed(crash)));
        let mut whole = worker.watch(&launch, Some(&mut read), &mut on_crash)?;

        let outside_failure = transcript.outside_failure().map(str::to_owned);
        let has_marks = transcript.has_marks();
        let (mut segments, rest) = transcript.finish(whole.duration);
        (whole.timeout, whole.output) = (limit, rest);
        let report = segments.is_empty().then(|| files::read_listing(&files.report).ok()).flatten();
        let unmarked = report.and_then(|report| framework.read_report(&report));
        let open = segments.pop_if(|segment| segment.status.is_none());
        let mut ended: Vec<_> =
            segments.into_iter().map(|segment| (segment, Vec::new(), Vec::new())).collect();
        let owner = |ended: &[(Segment, _, _)], lit_test: &Option<String>, offset: u64| {
            ended.iter().position(|(segment, ..)| match lit_test {
                Some(name) if framework.names_test_in_processes() => *name == tests.cases[segment.case].name,
                _ => segment.offsets.contains(&offset),
            })
        };
        for fault in std::mem::take(&mut whole.faults) {
            match owner(&ended, &fault.lit_test, fault.output_offset).filter(|_| !fault.is_root) {
                Some(at) => ended[at].1.push(fault),
                None => whole.faults.push(fault),
            }
        }
        for caught in std::mem::take(&mut whole.caught) {
            match owner(&ended, &caught.lit_test, caught.output_offset) {
                Some(at) => ended[at].2.push(caught),
                None => whole.caught.push(caught),
            }
        }
        if cases.len() > 1 {
            work.context.strays.add(
                work.spec.backend,
                &work.suite.name,
                std::mem::take(&mut whole.stray_files),
            );
        }
        Ok(Self { work, framework, whole, ended, open, unmarked, outside_failure, has_marks })
    }

    /// Takes all that belongs to the process as a whole.
    fn take_whole(&mut self) -> Launched {
        let left = Launched { end: self.whole.end.clone(), ..self.whole.part() };
        std::mem::replace(&mut self.whole, left)
    }

    fn finish(&self, case: u32, mut attempt: Attempt, launched: Launched) -> Attempt {
        let line = || self.framework.plain_line(self.work.suite, self.work.case(case));
        attempt.command = attempt.has_failed().then(line);
        self.work.finish(case, attempt, launched)
    }

    /// The start of a log, which names the tests that the process had run.
    fn earlier_tests(&self) -> Vec<u8> {
        if self.ended.is_empty() || self.work.spec.cases.len() == 1 {
            return Vec::new();
        }
        let named = &self.ended[self.ended.len().saturating_sub(MOST_NAMED_IN_A_LOG)..];
        let which = if named.len() < self.ended.len() {
            format!(", the last {} being", named.len())
        } else {
            String::new()
        };
        let names = named
            .iter()
            .flat_map(|(segment, ..)| ["  ", self.work.spec.tests.name(segment.case as u32), "\n"]);
        format!(
            "[ci-orch: this process had run {}{which}:\n{}]\n",
            count(self.ended.len(), "test"),
            String::from_iter(names)
        )
        .into()
    }

    /// The attempt of the test in which the process ended.
    fn cut_short(&mut self, open: Segment) -> (u32, Attempt) {
        let output = [self.earlier_tests(), open.output].concat();
        let mut launched = Launched { output, duration: open.duration, ..self.take_whole() };
        let attempt = launched
            .attempt(|code, _| ReportedStatus::fail(format!("it ended its process, with exit code {code}")));
        (open.case as u32, self.finish(open.case as u32, attempt, launched))
    }

    /// How the process ended, apart from its tests: a failure, or else what it leaves to its last test.
    fn exit(&mut self) -> (Option<Attempt>, Option<(Attempt, Launched)>) {
        let mut launched = self.take_whole();
        // A test that failed is not failed again for the files that it left.
        launched.strays_fail &=
            self.ended.iter().all(|(it, ..)| it.status.as_ref().is_some_and(|it| !it.is_failure()));
        let last = self.ended.last().map(|(segment, ..)| segment);
        let has_failed =
            last.is_some_and(|last| last.status.as_ref().is_some_and(ReportedStatus::is_failure));
        let is_alone = self.work.spec.cases.len() == 1;
        // A leak has the exit code of a failed test, and may be another test's.
        let has_leak = String::from_utf8_lossy(&launched.output).contains("ERROR: LeakSanitizer");
        let own = self.unmarked.clone().filter(|reported| is_alone && reported.is_failure());
        let mut attempt = launched.attempt(|code, _| match (code, &self.outside_failure) {
            (0, _) => Status::Pass.into(),
            _ if has_leak => ReportedStatus::fail("LeakSanitizer found a leak when the process ended"),
            (_, Some(why)) => ReportedStatus::fail(why),
            _ if own.is_some() || (code == 1 && has_failed) => Status::Pass.into(),
            _ if last.is_none() => ReportedStatus::fail(format!("exit code {code} outside the test")),
            _ => ReportedStatus::fail(format!("exit code {code} after the test had ended")),
        });
        if !attempt.has_failed() {
            return (None, Some((attempt, launched)));
        }
        // After a test, a crash, a hang, a leak or a stray file can be its doing. All else is the process's.
        let came_before_tests = last.is_none() && self.has_marks;
        let is_own = has_leak || matches!(launched.end, End::Exited(0) | End::OutOfMemory);
        attempt
            .failures
            .iter_mut()
            .for_each(|it| it.of_process = came_before_tests || (it.crash.is_none() && !is_own));
        let before =
            [self.earlier_tests(), last.map(|last| last.output.clone()).unwrap_or_default()].concat();
        launched.output.splice(..0, before);
        (Some(self.finish(self.last_case(), attempt, launched)), None)
    }

    fn last_case(&self) -> u32 {
        self.ended.last().map_or(self.work.spec.cases[0], |(segment, ..)| segment.case as u32)
    }

    /// Adds the failure that the framework reported outside its tests, which a crash must not replace.
    fn with_reported(&self, outside: Option<Attempt>, reported: Option<String>) -> Option<Attempt> {
        let is_new = |_: &String| outside.iter().flat_map(|it| &it.failures).all(|it| !it.of_process);
        let Some(why) = reported.filter(is_new) else { return outside };
        let failure = Failure { of_process: true, ..Failure::new(Status::Fail, why) };
        let mut outside = outside
            .unwrap_or_else(|| self.work.finish(self.last_case(), Attempt::default(), self.whole.part()));
        outside.add_failure(failure);
        Some(outside)
    }

    /// Gives the tests that ended. Returns the attempt of a lone test that printed no mark.
    fn give_ended(
        &mut self,
        mut rest: Option<(Attempt, Launched)>,
        give: &mut dyn FnMut((u32, Attempt)),
    ) -> Option<(u32, Attempt)> {
        let total = self.ended.len();
        for (number, (segment, faults, caught)) in (1..).zip(std::mem::take(&mut self.ended)) {
            let Segment { case, status, mut output, duration, .. } = segment;
            let reported = self.framework.with_reason(status.unwrap_or_else(|| Status::Fail.into()), &output);
            if reported.status == Status::Pass
                && self.work.spec.tests.cases.len() > MOST_BARE_LOGS
                && self.framework.printed_nothing(&output)
            {
                output = Vec::new();
            }
            let mut part = Launched { output, duration, faults, caught, ..self.whole.part() };
            let mut attempt = part.attempt(|_, _| reported);
            if let Some((mut rest, _)) = rest.take_if(|_| number == total) {
                if rest.leaked_processes > 0 && total > 1 {
                    rest.notes.push(format!(
                        "any of the {} in its batch may have left the processes",
                        count(total, "test")
                    ));
                }
                attempt.absorb(rest);
            }
            give((case as u32, self.finish(case as u32, attempt, part)));
        }
        let (&[case], Some((rest, launched))) = (self.work.spec.cases, rest) else { return None };
        if launched.end == End::Cancelled {
            return None;
        }
        let unrun = || ReportedStatus::fail("it was listed, but its process exited 0 without running it");
        let mut part = Launched {
            output: launched.output,
            duration: launched.duration,
            caught: launched.caught,
            ..self.whole.part()
        };
        let mut attempt = part.attempt(|_, _| self.unmarked.take().unwrap_or_else(unrun));
        attempt.absorb(rest);
        Some((case, self.finish(case, attempt, part)))
    }
}
