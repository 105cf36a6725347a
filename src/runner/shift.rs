//! One worker's turn in a slot: a test or a batch, and whatever its failures call for.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};

use super::course::Course;
use super::dispatch::Dispatcher;
use super::lane::{Lane, Seat};
use super::result;
use super::slurm::job::SIGNAL_SKEW;
use super::watch::{Alarm, Watch};
use crate::config::suite::KernelCache;
use crate::exec::adapters::{Progress, Work};
use crate::exec::launch::Worker;
use crate::exec::slot::Slot;
use crate::exec::trial::run_one;
use crate::exec::{adapters, diagnose};
use crate::model::attempt::{Attempt, Loaded, Outcome, Status};
use crate::model::case::Wrapper;
use crate::model::code::{CodeFingerprint, Provenance};
use crate::model::event::Event;
use crate::model::lock::lock;
use crate::model::report::TestResult;
use crate::policy::schedule::Assignment;
use crate::policy::tries::{Persistence, Tries};
use crate::policy::verdict;
use crate::store::journal::Note;

/// A run under a checker is slow, and a bug that fails hundreds of tests shows in the first of them.
const MOST_EXPLAINED: usize = 25;

/// The last loadout that a worker met, with its lane and index. The next test mostly has the same.
#[derive(Default)]
pub struct Memo(Option<(Arc<Loaded>, usize, u32)>);

pub struct Shift<'a> {
    dispatcher: &'a Dispatcher<'a>,
    assignment: &'a Assignment,
    lane: &'a Lane,
    course: &'a Course,
    seat: &'a Seat,
    memo: &'a mut Memo,
    persistence: Persistence,
    /// The test that the journal has as running. In a batch, results come only once the process has ended.
    running: Option<u32>,
    ended: HashSet<u32>,
}

impl<'a> Shift<'a> {
    pub fn new(dispatcher: &'a Dispatcher<'a>, assignment: &'a Assignment, memo: &'a mut Memo) -> Self {
        let lane = &dispatcher.lanes[assignment.lane];
        let course = &lane.courses[assignment.queue];
        let repeat = dispatcher.task.options.repeat.map(|runs| Persistence::Repeat(runs.get()));
        Self {
            dispatcher,
            assignment,
            lane,
            course,
            seat: &lane.seats[assignment.seat],
            memo,
            persistence: repeat.unwrap_or(Persistence::Retries(course.suite.retries)),
            running: None,
            ended: HashSet::new(),
        }
    }

    pub fn serve(&mut self, worker: &mut Worker<'_>) -> Result<()> {
        let context = self.dispatcher.task.context;
        let slot = Slot::new(
            context.project,
            &self.lane.installed,
            self.seat.device.as_ref(),
            self.assignment.is_exclusive(),
        );
        if !slot.take(&context.cancel)? {
            return Ok(());
        }
        let watch = Watch { dispatcher: self.dispatcher, assignment: self.assignment, slot: &slot };
        let cases: Vec<usize> = self.assignment.items.iter().map(|item| item.case as usize).collect();
        let leave = || slot.leave();
        let work = Work { leave_device: Some(&leave), ..self.work(&cases) };
        let mut troubled = Vec::new();
        let ran = adapters::run(worker, &work, &mut |progress| match progress {
            Progress::Started(case) => self.start(case as u32),
            Progress::Finished(case, attempt) => {
                let judged = self.course.judge(case as u32, &attempt);
                let alarm = watch.alarm(&attempt, judged);
                let tries = Tries::first(attempt, judged);
                if alarm.is_some() || tries.wants_more(self.persistence) {
                    troubled.push((case as u32, tries, alarm));
                } else {
                    self.record(case as u32, tries, false);
                }
            }
        });
        for (case, mut tries, alarm) in troubled {
            if self.died_with_the_job(&tries.telling) {
                continue;
            }
            let well = self.follow_up(worker, &watch, case, &mut tries, alarm).unwrap_or_else(|error| {
                self.dispatcher.ledger.error(format!("{}: {error:#}", self.lane.name));
                true
            });
            // Runs of --repeat that were cut short prove too little.
            if tries.failures > 0 || !tries.wants_more(self.persistence) || !well {
                self.record(case, tries, !well);
            }
        }
        ran?;
        if self.ended.is_empty() && context.cancel.signal().is_none() {
            bail!("its framework gave no result");
        }
        Ok(())
    }

    /// Whether the signal that ends a Slurm job reached this test first.
    fn died_with_the_job(&self, attempt: &Attempt) -> bool {
        let task = self.dispatcher.task;
        if !task.in_job || attempt.crash.as_ref().is_some_and(|crash| crash.backtrace.is_some()) {
            return false;
        }
        let message = attempt.message.as_deref().unwrap_or_default();
        if task.context.cancel.signal().is_none()
            && ["SIGTERM", "SIGKILL", "137", "143"].iter().any(|sign| message.contains(sign))
        {
            std::thread::sleep(SIGNAL_SKEW);
        }
        task.context.cancel.signal().is_some()
    }

    fn work<'w>(&self, cases: &'w [usize]) -> Work<'w>
    where
        'a: 'w,
    {
        Work {
            installed: &self.lane.installed,
            suite: &self.course.suite,
            device: self.seat.device.as_ref(),
            listing: &self.course.listing,
            cases,
            cold: false,
            wrapper: None,
            leave_device: None,
        }
    }

    fn start(&mut self, case: u32) {
        if self.running == Some(case) {
            return;
        }
        let ledger = self.dispatcher.ledger;
        let is_first = self.running.is_none() && self.ended.is_empty();
        self.abandon();
        self.running = Some(case);
        let (backend, suite, name) = (&*self.lane.name, &*self.course.name, &*self.course.case(case).name);
        ledger.note(&Note::Started(backend, suite, name));
        // It is hardware that takes a host down.
        if is_first && self.seat.device.is_some() {
            ledger.journal.sync();
        }
        ledger.observer.event(Event::TestStarted { backend, suite, name });
    }

    fn abandon(&mut self) {
        if let Some(case) = self.running.take() {
            let (backend, suite, name) =
                (&*self.lane.name, &*self.course.name, &*self.course.case(case).name);
            self.dispatcher.ledger.note(&Note::Abandoned(backend, suite, name));
        }
    }

    /// Probes, tries again and gathers evidence, as far as is called for. False where the device is sick.
    fn follow_up(
        &mut self,
        worker: &mut Worker<'_>,
        watch: &Watch<'_>,
        case: u32,
        tries: &mut Tries,
        mut alarm: Option<Alarm>,
    ) -> Result<bool> {
        loop {
            if let Some(alarm) = alarm
                && !watch.check(worker, case, alarm)?
            {
                return Ok(false);
            }
            if !tries.wants_more(self.persistence) {
                break;
            }
            self.start(case);
            let Some(attempt) = self.rerun(worker, watch.slot, case, false, None)? else { return Ok(true) };
            let judged = self.course.judge(case, &attempt);
            alarm = watch.alarm(&attempt, judged);
            tries.add(attempt, judged);
        }
        if matches!(tries.outcome(self.persistence), Outcome::Fail | Outcome::Crash | Outcome::Timeout) {
            self.try_cold(worker, watch.slot, case, &mut tries.telling)?;
            self.explain(worker, watch.slot, case, &mut tries.telling);
        }
        Ok(true)
    }

    fn rerun(
        &self,
        worker: &mut Worker<'_>,
        slot: &Slot,
        case: u32,
        cold: bool,
        wrapper: Option<&Wrapper>,
    ) -> Result<Option<Attempt>> {
        if !slot.take(&self.dispatcher.task.context.cancel)? {
            return Ok(None);
        }
        run_one(
            worker,
            &Work { cold, wrapper, leave_device: Some(&|| slot.leave()), ..self.work(&[case as usize]) },
        )
    }

    fn try_cold(&self, worker: &mut Worker<'_>, slot: &Slot, case: u32, failed: &mut Attempt) -> Result<()> {
        let suite = &self.course.suite;
        if suite.retry_cold
            && suite.kernel_cache == KernelCache::Warm
            && let Some(cold) = self.rerun(worker, slot, case, true, None)?
        {
            failed.notes.push(match (cold.status, cold.crash.and_then(|crash| crash.backtrace)) {
                (Status::Pass, _) => {
                    "it passes with a cold kernel cache, so the warm cache is the suspect".into()
                }
                (_, Some(backtrace)) => format!("it crashes with a cold kernel cache too; see {backtrace}"),
                (_, None) => "it does not pass with a cold kernel cache either".into(),
            });
        }
        Ok(())
    }

    /// Adds what a second run under a device checker finds. That run changes no verdict.
    fn explain(&self, worker: &mut Worker<'_>, slot: &Slot, case: u32, failed: &mut Attempt) {
        if self.lane.explained.load(Ordering::Relaxed) >= MOST_EXPLAINED {
            return;
        }
        let mut rerun = |worker: &mut Worker<'_>, wrapper: &Wrapper| match self.rerun(
            worker,
            slot,
            case,
            false,
            Some(wrapper),
        )? {
            Some(attempt) => Ok(attempt),
            None => bail!("stopped by a signal"),
        };
        if let Some(evidence) = diagnose::explain(worker, &self.lane.installed, failed, &mut rerun) {
            self.lane.explained.fetch_add(usize::from(!evidence.text.is_empty()), Ordering::Relaxed);
            // Before the test's own output, since summaries quote the end of a log.
            if !evidence.text.is_empty() {
                let (note, text) = (&evidence.note, evidence.text.trim_end());
                failed.output.splice(
                    ..0,
                    format!("[ci-orch: {note}]\n{text}\n[ci-orch: the test's own output follows]\n")
                        .into_bytes(),
                );
            }
            failed.notes.push(evidence.note);
        }
    }

    fn loadout(&mut self, loaded: &Arc<Loaded>) -> u32 {
        match &self.memo.0 {
            Some((last, lane, index))
                if *lane == self.assignment.lane && (Arc::ptr_eq(last, loaded) || last == loaded) =>
            {
                *index
            }
            _ => {
                let loadout = CodeFingerprint::of(&loaded.own, &loaded.backend, self.lane.side);
                lock(&self.lane.condition).add_files(&loaded.backend, &loadout.own);
                let index = self.dispatcher.ledger.loadout(loadout);
                self.memo.0 = Some((loaded.clone(), self.assignment.lane, index));
                index
            }
        }
    }

    fn record(&mut self, case: u32, tries: Tries, on_sick_device: bool) {
        let (dispatcher, course) = (self.dispatcher, self.course);
        let provenance = Provenance {
            loadout: self.loadout(&tries.telling.loaded),
            command: course.command_key(case, &self.lane.installed.runtime.prefix.to_string_lossy()),
        };
        let earlier = lock(&course.results)[case as usize].take();
        let mut test = result::named(
            &self.lane.name,
            &course.name,
            &course.case(case).name,
            tries.outcome(self.persistence),
        );
        test.device.clone_from(&self.seat.id);
        let mut test = result::complete(
            dispatcher.task.context.project,
            dispatcher.ledger,
            test,
            tries,
            earlier.is_some(),
        );
        if test.crash.is_some() {
            test.detail_mut().family = course.case(case).family().map(str::to_owned);
        }
        if let Some(earlier) = &earlier {
            test.detail_mut().notes.push(moved_note(&earlier.0));
        }
        let is_suspect = on_sick_device && test.outcome.is_failure();
        if is_suspect {
            test.detail_mut().on_sick_device = true;
        } else if test.outcome.is_failure() {
            let id = Some(test.id());
            test.quarantined =
                self.lane.entries.iter().any(|entry| entry.test == id && verdict::forgives(entry, &test));
        }

        if !is_suspect && test.crash.is_some() {
            dispatcher.count_crash(self.assignment.lane, &test);
        }
        if dispatcher.task.options.fail_fast && test.outcome.is_failure() && !test.quarantined && !is_suspect
        {
            dispatcher.board().stop();
        }
        // A test is moved once: it may be what breaks devices.
        let item = (is_suspect && earlier.is_none()).then(|| self.assignment.item(case)).flatten();
        if item.is_none() {
            dispatcher.board().ended(
                self.assignment.lane,
                self.assignment.queue,
                case,
                test.serves_as_fixture(),
            );
        }
        self.keep(case, test, Some(provenance));
        if let Some(item) = item {
            dispatcher.move_elsewhere(self.assignment.lane, self.assignment.queue, item.clone());
        }
    }

    fn keep(&mut self, case: u32, test: TestResult, provenance: Option<Provenance>) {
        let ledger = self.dispatcher.ledger;
        if test.outcome == Outcome::NotRun {
            ledger.note(&Note::Abandoned(&test.backend, &test.suite, &test.name));
        } else {
            ledger.note(&Note::Finished(&test, provenance));
        }
        ledger.observer.event(Event::TestFinished(&test));
        lock(&self.course.results)[case as usize] = Some(Box::new((test, provenance)));
        self.running.take_if(|running| *running == case);
        self.ended.insert(case);
    }

    /// After an error of ci-orch's own. The first test in line is left out, so that the run gets on.
    pub fn give_up(&mut self, error: &anyhow::Error) {
        let why = self.dispatcher.task.context.project.secrets.mask(&format!("{error:#}")).into_owned();
        self.dispatcher
            .ledger
            .error(format!("cannot run suite {} on {}: {why}", self.course.name, self.lane.name));
        let Some(item) = self.assignment.items.iter().find(|item| !self.ended.contains(&item.case)) else {
            return;
        };
        self.dispatcher.board().ended(self.assignment.lane, self.assignment.queue, item.case, false);
        if lock(&self.course.results)[item.case as usize].is_none() {
            self.keep(item.case, result::not_run(self.lane, self.course, item.case, Some(why)), None);
        }
        self.ended.insert(item.case);
    }

    /// The tests that need not be queued again.
    pub fn end(mut self) -> HashSet<u32> {
        self.abandon();
        self.ended
    }
}

fn moved_note(first: &TestResult) -> String {
    let place =
        first.device.as_ref().map_or_else(|| "a host".to_owned(), |device| format!("device {device}"));
    let backtrace = first.crash.as_ref().and_then(|crash| crash.backtrace.as_deref());
    let files: Vec<&str> = first.log.as_deref().into_iter().chain(backtrace).collect();
    format!(
        "it first gave `{}` on {place}, which then failed its probe; see {}",
        first.outcome,
        files.join(" and ")
    )
}
