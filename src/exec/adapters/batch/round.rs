//! One process of a batch, and what it says about each of its tests.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::exec::adapters::{Work, files, judge, patience};
use crate::exec::launch::{ExecContext, Fault, Launch, Launched, Worker};
use crate::framework::transcript::{Segment, Transcript};
use crate::framework::{BatchCommand, BatchFiles, BatchFramework, ReportedStatus, WantedCases};
use crate::model::attempt::{Attempt, Status};
use crate::model::text::count;
use crate::project::Project;
use crate::sandbox::{AfterOutput, End};

/// How long a process may take to exit, once one like it is known to hang there.
const EXIT_WHILE_SEARCHING: Duration = Duration::from_secs(30);
/// In a larger suite, a pass that printed nothing gets no file of its own: 200,000 would take 800 MB.
const MOST_BARE_LOGS: usize = 10_000;

pub struct Round {
    framework: &'static dyn BatchFramework,
    launched: Launched,
    /// The tests that ended, each with the crashes that came while it ran.
    ended: Vec<(Segment, Vec<Fault>)>,
    /// The test that started and did not end.
    open: Option<Segment>,
    /// What was printed after the last test that ended.
    rest: Vec<u8>,
    /// What the framework's report file says, where no test printed a mark.
    unmarked: Option<ReportedStatus>,
    /// A failure that the framework reported for no one test, such as in a global tear-down.
    outside_failure: Option<String>,
}

pub enum Ending {
    /// Perhaps early, after a failure.
    Clean,
    Cancelled,
    InTest(usize, Attempt),
    /// A crash, a hang or a bad exit before, between or after tests.
    Outside(Attempt),
}

impl Round {
    pub fn run(
        worker: &mut Worker,
        work: &Work,
        framework: &'static dyn BatchFramework,
        cases: &[usize],
        searching: bool,
        started: &mut dyn FnMut(usize),
    ) -> Result<Self> {
        let wanted = WantedCases { listed: &work.listing.cases, places: cases };
        let files = BatchFiles {
            request: worker.scratch_file("request"),
            report: worker.scratch_file("report.json"),
        };
        let BatchCommand { command, request } =
            framework.batch_command(work.suite, wanted, &files, &work.host(worker.context.project))?;
        fs::write(&files.request, request)
            .with_context(|| format!("cannot write {}", files.request.display()))?;
        let _ = fs::remove_file(&files.report);
        let command = work.wrap(command);
        let sources: BTreeSet<&PathBuf> =
            cases.iter().flat_map(|&case| &work.case(case).plan().sources).collect();
        let sources: Vec<PathBuf> = sources.into_iter().cloned().collect();
        let name = match cases.len() {
            1 => work.case(cases[0]).name.clone(),
            many => format!("(batch of {many})"),
        };
        let mut limit = patience(work.suite).max(work.timeout(cases[0]));
        let launch = Launch {
            name: &name,
            sources: &sources,
            timeout: limit,
            // A batch may need the device again, to find out which test to blame.
            leave_device: work.leave_device.filter(|_| work.cases.len() == 1),
            ..work.launch(cases[0], &command)
        };
        let mut transcript = Transcript::new(framework.reader(wanted));
        let (start, mut announced) = (Instant::now(), None);
        let mut read = |bytes: &[u8]| {
            if !transcript.feed(bytes, start.elapsed()) {
                return AfterOutput::Continue;
            }
            limit = match transcript.running() {
                Some(case) => {
                    if announced.replace(case) != Some(case) {
                        started(case);
                    }
                    work.timeout(case)
                }
                None if searching && transcript.segments().len() == cases.len() => {
                    patience(work.suite).min(EXIT_WHILE_SEARCHING)
                }
                None => patience(work.suite),
            };
            AfterOutput::RestartTimeout(limit)
        };
        let mut launched = worker.launch(&launch, Some(&mut read))?;
        launched.timeout = limit;

        let outside_failure = transcript.outside_failure().map(str::to_owned);
        let (mut segments, rest) = transcript.finish(launched.duration);
        let report = segments.is_empty().then(|| files::read_listing(&files.report).ok()).flatten();
        let unmarked = report.and_then(|report| framework.read_report(&report));
        let open = segments.pop_if(|segment| segment.status.is_none());
        let mut ended: Vec<_> = segments.into_iter().map(|segment| (segment, Vec::new())).collect();
        for fault in std::mem::take(&mut launched.faults) {
            let owns = |segment: &Segment| match &fault.lit_test {
                Some(name) if framework.names_test_in_processes() => *name == work.case(segment.case).name,
                _ => segment.offsets.contains(&fault.output_offset),
            };
            match ended.iter_mut().find(|(segment, _)| !fault.is_root && owns(segment)) {
                Some((_, faults)) => faults.push(fault),
                None => launched.faults.push(fault),
            }
        }
        Ok(Self { framework, launched, ended, open, rest, unmarked, outside_failure })
    }

    pub fn ended(&self) -> Vec<usize> {
        self.ended.iter().map(|(segment, _)| segment.case).collect()
    }

    pub fn has_failed(&self) -> bool {
        self.ended
            .last()
            .is_some_and(|(segment, _)| segment.status.as_ref().is_some_and(ReportedStatus::is_failure))
    }

    /// For a process of one test: whether it reported on the test without printing a mark.
    pub fn is_silent(&self) -> bool {
        self.unmarked.is_some()
    }

    /// How the process ended, apart from the tests that ended in it.
    pub fn ending(&mut self, worker: &Worker, work: &Work) -> Ending {
        let project = worker.context.project;
        if self.launched.end == End::Cancelled {
            return Ending::Cancelled;
        }
        let mut whole = self.launched.clone();
        if let Some(open) = self.open.take() {
            (whole.output, whole.duration) = (project.secrets.mask_bytes(open.output), open.duration);
            let cut_short =
                |code, _: &[u8]| ReportedStatus::fail(format!("it ended its process, with exit code {code}"));
            let mut attempt = judge(project, whole, cut_short);
            attempt.command = Some(plain_line(project, work, self.framework, open.case));
            attempt
                .notes
                .extend(self.outside_failure.iter().map(|why| project.secrets.mask(why).into_owned()));
            return Ending::InTest(open.case, attempt);
        }
        let last = self.ended.last().map_or(&[][..], |(segment, _)| &segment.output);
        whole.output = project.secrets.mask_bytes([last, &self.rest].concat());
        let attempt = judge(project, whole, |code, _| match code {
            0 => Status::Pass.into(),
            // A leak has the exit code of a failed test, and may be another test's.
            _ if String::from_utf8_lossy(&self.rest).contains("ERROR: LeakSanitizer") => {
                ReportedStatus::fail("LeakSanitizer found a leak when the process ended")
            }
            _ if self.ended.is_empty() => (self.unmarked.clone().filter(ReportedStatus::is_failure))
                .or_else(|| self.outside_failure.as_ref().map(ReportedStatus::fail))
                .unwrap_or_else(|| ReportedStatus::fail(format!("exit code {code} outside the test"))),
            _ => match &self.outside_failure {
                Some(why) => ReportedStatus::fail(why),
                None if code == 1 && self.has_failed() => Status::Pass.into(),
                None => ReportedStatus::fail(format!("exit code {code} after the test had ended")),
            },
        });
        if attempt.status == Status::Pass { Ending::Clean } else { Ending::Outside(attempt) }
    }

    /// The result of a process that ran this one test; `None` where it was cancelled.
    pub fn sole_attempt(mut self, worker: &Worker, work: &Work, case: usize) -> Option<Attempt> {
        let project = worker.context.project;
        let mut attempt = match self.ending(worker, work) {
            Ending::Cancelled => return None,
            Ending::InTest(_, attempt) | Ending::Outside(attempt) if self.ended.is_empty() => attempt,
            Ending::InTest(_, mut attempt) | Ending::Outside(mut attempt) => {
                attempt.notes.extend(self.ended.iter().flat_map(|(_, faults)| faults).filter_map(crash_note));
                attempt
            }
            Ending::Clean => match self.ended.pop() {
                Some((segment, faults)) => {
                    let mut whole = self.launched;
                    whole.faults.extend(faults);
                    return Some(ended_attempt(project, work, self.framework, segment, whole));
                }
                None => {
                    let whole = Launched { output: project.secrets.mask_bytes(self.rest), ..self.launched };
                    let unrun =
                        || ReportedStatus::fail("it was listed, but its process exited 0 without running it");
                    judge(project, whole, |_, _| self.unmarked.unwrap_or_else(unrun))
                }
            },
        };
        attempt.command = attempt.command.map(|_| plain_line(project, work, self.framework, case));
        Some(attempt)
    }

    /// The results of the tests that ended. What the process as a whole left behind goes to the last.
    pub fn ended_attempts<'a>(
        self,
        context: &'a ExecContext,
        work: &'a Work,
    ) -> impl Iterator<Item = (usize, Attempt)> + use<'a> {
        let Self { framework, mut launched, ended, .. } = self;
        let (project, total) = (context.project, ended.len());
        context.add_strays(work.installed, work.suite, std::mem::take(&mut launched.stray_files));
        let clean = matches!(launched.end, End::Exited(0 | 1));
        launched.command.clear();
        ended.into_iter().enumerate().map(move |(number, (segment, faults))| {
            let mut part = launched.part(End::Exited(0), Duration::ZERO, Vec::new(), faults);
            if clean && number + 1 == total {
                (part.notes, part.stuck) = (launched.notes.clone(), launched.stuck);
                part.notes.extend(launched.faults.iter().filter_map(crash_note));
                part.leaked_processes = launched.leaked_processes;
                if part.leaked_processes > 0 && total > 1 {
                    part.notes.push(format!(
                        "any of the {} in its batch may have left the processes",
                        count(total, "test")
                    ));
                }
            }
            (segment.case, ended_attempt(project, work, framework, segment, part))
        })
    }
}

/// What a person would type to run this test alone.
pub fn plain_line(project: &Project, work: &Work, framework: &dyn BatchFramework, case: usize) -> String {
    project.secrets.mask(&framework.plain_line(work.suite, work.case(case))).into_owned()
}

fn ended_attempt(
    project: &Project,
    work: &Work,
    framework: &dyn BatchFramework,
    segment: Segment,
    part: Launched,
) -> Attempt {
    let mut output = project.secrets.mask_bytes(segment.output);
    let reported = framework.with_reason(segment.status.unwrap_or_else(|| Status::Fail.into()), &output);
    if reported.status == Status::Pass
        && work.listing.cases.len() > MOST_BARE_LOGS
        && framework.printed_nothing(&output)
    {
        output = Vec::new();
    }
    let part = Launched { end: End::Exited(0), output, duration: segment.duration, ..part };
    let mut attempt = judge(project, part, |_, _| reported);
    attempt.command = attempt.command.map(|_| plain_line(project, work, framework, segment.case));
    attempt
}

fn crash_note(fault: &Fault) -> Option<String> {
    let file = fault.crash.backtrace.as_ref()?;
    Some(format!("{} crashed: {}; see {file}", fault.program, fault.crash.headline()))
}
