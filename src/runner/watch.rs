//! Probes a device again when its tests give cause, and moves them off it when it is sick.

use std::time::Instant;

use anyhow::Result;

use super::dispatch::Dispatcher;
use super::lane::{Lane, Seat};
use crate::backend::support_for;
use crate::exec::launch::Worker;
use crate::exec::probe;
use crate::exec::probe::Health;
use crate::exec::slot::Slot;
use crate::model::attempt::{Attempt, Outcome};
use crate::model::event::Event;
use crate::model::lock::lock;
use crate::model::report::BackendStatus;
use crate::policy::schedule::{Assignment, Item};
use crate::store::journal::Note;

const FAILURES_IN_A_ROW: usize = 3;
/// A device can die with no crash and no known message, so each of its first failures gets a probe.
const PROBED_FAILURES: usize = 10;

/// A test's reason to doubt its device.
#[derive(Clone, Copy)]
pub struct Alarm {
    /// A crash, a hang or a message of a lost device, rather than a plain failure.
    urgent: bool,
    stuck: bool,
    raised: Instant,
}

pub struct Watch<'a> {
    pub dispatcher: &'a Dispatcher<'a>,
    pub assignment: &'a Assignment,
    pub slot: &'a Slot,
}

impl Watch<'_> {
    fn lane(&self) -> &Lane {
        &self.dispatcher.lanes[self.assignment.lane]
    }

    fn seat(&self) -> &Seat {
        &self.lane().seats[self.assignment.seat]
    }

    /// Also takes down the health signals that came with the attempt.
    pub fn alarm(&self, attempt: &Attempt, judged: Outcome) -> Option<Alarm> {
        let lane = self.lane();
        let mut signals =
            if attempt.output.is_empty() { Vec::new() } else { lane.signals.in_output(&attempt.output) };
        if judged.is_failure() {
            signals.extend(lane.signals.in_kernel_log());
        }
        let urgent = attempt.crash.is_some() || attempt.stuck || signals.iter().any(|signal| signal.probe);
        signals.into_iter().for_each(|signal| lock(&lane.condition).hear_signal(signal.line));
        if judged == Outcome::Pass {
            lock(&self.seat().streak).suspects.clear();
        }
        (urgent || judged.is_failure()).then(|| Alarm {
            urgent,
            stuck: attempt.stuck,
            raised: Instant::now(),
        })
    }

    /// Whether the device may be trusted after `case` raised `alarm`.
    pub fn check(&self, worker: &mut Worker<'_>, case: u32, alarm: Alarm) -> Result<bool> {
        let (lane, seat) = (self.assignment.lane, self.assignment.seat);
        if !alarm.urgent && !self.calls_for_probe(case) {
            return Ok(lock(&self.seat().well_at).is_some());
        }
        self.dispatcher.board().doubt(lane, seat);
        let well = self.probe(worker, case, alarm);
        self.dispatcher.change(|board| board.trust(lane, seat));
        well
    }

    fn calls_for_probe(&self, case: u32) -> bool {
        let mut streak = lock(&self.seat().streak);
        let item = self.assignment.item(case);
        streak.suspects.extend(item.map(|item| (self.assignment.queue, item.clone())));
        streak.failures_in_all += 1;
        let may_be_hardware =
            self.seat().device.is_some() || support_for(self.lane().installed.backend.kind).may_be_hardware();
        streak.suspects.len() >= FAILURES_IN_A_ROW
            || (may_be_hardware && streak.failures_in_all <= PROBED_FAILURES)
    }

    fn probe(&self, worker: &mut Worker<'_>, case: u32, alarm: Alarm) -> Result<bool> {
        let (lane, seat, ledger) = (self.lane(), self.seat(), self.dispatcher.ledger);
        let cancel = &self.dispatcher.task.context.cancel;
        let mut well_at = lock(&seat.well_at);
        let Some(last_well) = *well_at else { return Ok(false) };
        // One probe answers all the alarms that were raised before it began.
        if (last_well > alarm.raised && !alarm.stuck) || !self.slot.take(cancel)? {
            return Ok(true);
        }
        let began = Instant::now();
        let (health, lone_crash) = probe::again(worker, &lane.installed, seat.device.as_ref())?;
        if cancel.signal().is_some() {
            return Ok(true);
        }
        let suspects = std::mem::take(&mut lock(&seat.streak).suspects);
        let is_project_crash = matches!(health, Health::ProjectCrash(_));

        let mut condition = lock(&lane.condition);
        lone_crash.iter().for_each(|attempt| condition.hear_lone_crash(ledger, attempt));
        let well = condition.hear(ledger, seat.device.as_ref(), health);
        match seat.device.as_ref().filter(|_| alarm.stuck) {
            Some(device) if well => {
                const WHY: &str = "a process that ran on it outlived SIGKILL";
                if condition.set_aside(ledger, &device.id, WHY.into(), false) {
                    condition.stop(BackendStatus::Broken, format!("no device is left: {WHY}"));
                }
            }
            None if well => {
                *well_at = Some(began);
                return Ok(true);
            }
            _ => {}
        }
        *well_at = None;
        ledger.observer.event(Event::Backend(&condition.report));
        drop(condition);
        self.dispatcher.change(|board| match is_project_crash {
            true => board.retire_lane(self.assignment.lane),
            false => board.retire(self.assignment.lane, self.assignment.seat),
        });
        let others =
            suspects.into_iter().filter(|(queue, item)| (*queue, item.case) != (self.assignment.queue, case));
        others.filter(|_| !well).for_each(|(queue, item)| self.excuse(queue, item));
        Ok(well)
    }

    /// Takes back a failure that came just before the device was found sick.
    fn excuse(&self, queue: usize, item: Item) {
        let mut results = lock(&self.lane().courses[queue].results);
        let Some(done) = results[item.case as usize].as_deref_mut() else { return };
        if done.0.outcome.is_failure() && !done.0.failed_on_sick_device() {
            done.0.detail_mut().on_sick_device = true;
            self.dispatcher.ledger.note(&Note::Finished(&done.0, done.1));
            drop(results);
            self.dispatcher.move_elsewhere(self.assignment.lane, queue, item);
        }
    }
}

impl Dispatcher<'_> {
    /// Gives a test that failed on a sick device to that device's siblings, if it has any.
    pub fn move_elsewhere(&self, lane: usize, queue: usize, item: Item) {
        if self.board().is_live(lane) {
            self.ledger.planned(1);
            self.change(|board| board.requeue(lane, queue, item));
        }
    }
}
