//! Workers that take tests from the board until none is left.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::anyhow;

use super::course::{Course, Done};
use super::gather::Task;
use super::lane::Lane;
use super::ledger::Ledger;
use super::result;
use super::shift::{Memo, Shift};
use crate::exec::launch::Worker;
use crate::exec::slot::slots_per_device;
use crate::model::event::Event;
use crate::model::lock::lock;
use crate::model::report::{BackendStatus, TestResult};
use crate::policy::schedule;
use crate::policy::schedule::{Assignment, Next, Scheduler};

pub struct Dispatcher<'a> {
    pub task: &'a Task<'a>,
    pub ledger: &'a Ledger<'a>,
    pub lanes: &'a [Lane],
    workers: usize,
    board: Mutex<Scheduler>,
    changed: Condvar,
}

impl<'a> Dispatcher<'a> {
    pub fn new(task: &'a Task<'a>, ledger: &'a Ledger<'a>, lanes: &'a [Lane]) -> Self {
        let on_host = |lane: &Lane| lane.seats.iter().all(|seat| seat.device.is_none());
        let given = task.options.jobs.map(|jobs| jobs.get() as usize);
        let jobs = given.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let limit = |lane: &Lane| slots_per_device(&lane.installed, lane.seats.first()?.device.as_ref());
        let slots = |lane: &Lane| limit(lane).unwrap_or(jobs);
        // Unless -j says otherwise, no slot of a device idles for want of a processor.
        let on_devices = lanes
            .iter()
            .filter(|lane| !on_host(lane))
            .map(|lane| lane.seats.len() * limit(lane).unwrap_or(1))
            .sum();
        let workers = given.unwrap_or(jobs.max(on_devices));
        let scheduled = |lane: &Lane| {
            let queues = lane.courses.iter().map(|course| course.queue()).collect();
            schedule::Lane::new(lane.seats.len(), slots(lane), on_host(lane), queues)
        };
        let mut board = Scheduler::new(lanes.iter().map(scheduled).collect(), workers);
        for (index, lane) in lanes.iter().enumerate() {
            let sick = (0..lane.seats.len()).filter(|&seat| lock(&lane.seats[seat].well_at).is_none());
            sick.for_each(|seat| board.retire(index, seat));
        }
        Self { task, ledger, lanes, workers, board: Mutex::new(board), changed: Condvar::new() }
    }

    pub fn run(&self, first: Worker<'_>) {
        let mut waiting = 0;
        for (index, lane) in self.lanes.iter().enumerate() {
            for course in &lane.courses {
                let results = lock(&course.results);
                let earlier = || {
                    results.iter().flatten().map(|done| &done.0).filter(|test| !test.failed_on_sick_device())
                };
                earlier().filter(|test| test.crash.is_some()).for_each(|test| self.count_crash(index, test));
                waiting += course.items.len() - earlier().count();
            }
        }
        self.ledger.planned(waiting);
        std::thread::scope(|scope| {
            for _ in 1..self.workers.min(waiting) {
                if let Err(error) = std::thread::Builder::new().spawn_scoped(scope, || self.work(None)) {
                    self.ledger.warn(format!("fewer tests run at once than were asked for: {error}"));
                    break;
                }
            }
            self.work(Some(first));
        });
    }

    /// Changes the board, and lets idle workers look at it again.
    pub fn change<T>(&self, change: impl FnOnce(&mut Scheduler) -> T) -> T {
        let value = change(&mut self.board());
        self.changed.notify_all();
        value
    }

    pub fn board(&self) -> MutexGuard<'_, Scheduler> {
        lock(&self.board)
    }

    /// Stops a lane once its crashes are the backend's fault.
    pub fn count_crash(&self, index: usize, test: &TestResult) {
        let mut condition = lock(&self.lanes[index].condition);
        if condition.report.status == BackendStatus::Ok
            && condition.condemns(&self.task.context.project.matrix.quarantine, test)
        {
            self.change(|board| board.retire_lane(index));
            self.task
                .observer
                .event(Event::Step(&format!("{} keeps crashing; its other tests do not run", test.backend)));
        }
    }

    fn next(&self) -> Option<Assignment> {
        let mut board = self.board();
        while self.task.context.cancel.signal().is_none() {
            match board.next() {
                Next::Run(assignment) => return Some(assignment),
                Next::Wait => board = self.changed.wait(board).unwrap_or_else(PoisonError::into_inner),
                Next::Done => break,
            }
        }
        None
    }

    fn work<'w>(&self, mut spare: Option<Worker<'w>>)
    where
        'a: 'w,
    {
        let mut memo = Memo::default();
        while let Some(assignment) = self.next() {
            let mut shift = Shift::new(self, &assignment, &mut memo);
            let served =
                spare.take().map_or_else(|| self.task.context.worker(), Ok).and_then(|mut worker| {
                    // The other workers would wait for this one's slot for ever.
                    let served = catch_unwind(AssertUnwindSafe(|| shift.serve(&mut worker)));
                    served.unwrap_or_else(|_| Err(anyhow!("ci-orch panicked, which is a bug in ci-orch")))?;
                    Ok(worker)
                });
            // After an error the next test gets a new sandbox.
            spare = served.map_err(|error| shift.give_up(&error)).ok();
            let ended = shift.end();
            self.change(|board| board.finish(assignment, |item| !ended.contains(&item.case)));
        }
    }

    /// The tests that have no result, by lane and course.
    pub fn unfinished(self) -> Vec<Vec<Vec<(u32, Done)>>> {
        let board = self.board();
        let of_lane = |(index, lane): (usize, &Lane)| {
            let ran_out =
                board.is_live(index) && !board.is_stopped() && self.task.context.cancel.signal().is_none();
            let of_course = |(queue, course): (usize, &Course)| {
                let results = lock(&course.results);
                let missing = course.items.iter().filter(|item| results[item.case as usize].is_none());
                let not_run = |item: &schedule::Item| {
                    let why = match board.missing_need(index, queue, item.case) {
                        Some(need) => {
                            Some(format!("it needs {}, which did not pass", course.case(need).name))
                        }
                        None => ran_out.then(|| "it waits for tests that wait for each other".to_owned()),
                    };
                    (item.case, (result::not_run(lane, course, item.case, why), None))
                };
                missing.map(not_run).collect()
            };
            lane.courses.iter().enumerate().map(of_course).collect()
        };
        self.lanes.iter().enumerate().map(of_lane).collect()
    }
}
