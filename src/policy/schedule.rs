//! Which test starts next, and where: longest first, fair across backends, within slots and locks.

mod queue;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashSet;

pub use queue::{Item, Queue, Rules};

/// Where a backend's tests run: one of its devices or, with no devices, the host.
#[derive(Clone, Debug, Default)]
pub struct Seat {
    slots: usize,
    busy: usize,
    exclusive: bool,
    /// How many workers want it probed before more tests start.
    doubts: usize,
    retired: bool,
}

/// One backend's seats and suites.
#[derive(Debug, Default)]
pub struct Lane {
    seats: Vec<Seat>,
    queues: Vec<Queue>,
    /// Its tests run on the host's own processors, so an exclusive test takes the whole host.
    on_host: bool,
    last_turn: u64,
}

impl Lane {
    pub fn new(seats: usize, slots: usize, on_host: bool, queues: Vec<Queue>) -> Self {
        Self { seats: vec![Seat { slots, ..Seat::default() }; seats], queues, on_host, last_turn: 0 }
    }

    fn live_seats(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| !seat.retired)
    }

    fn is_live(&self) -> bool {
        self.live_seats().next().is_some()
    }

    fn free_seat(&self) -> Option<usize> {
        let is_free =
            |seat: &Seat| !seat.retired && !seat.exclusive && seat.doubts == 0 && seat.busy < seat.slots;
        (0..self.seats.len()).filter(|&n| is_free(&self.seats[n])).min_by_key(|&n| self.seats[n].busy)
    }
}

/// Tests that one worker runs in one slot.
#[derive(Debug)]
pub struct Assignment {
    pub lane: usize,
    pub seat: usize,
    pub queue: usize,
    pub items: Vec<Item>,
}

impl Assignment {
    fn rules(&self) -> Option<&Rules> {
        self.items.first()?.rules.as_deref()
    }

    pub fn item(&self, case: u32) -> Option<&Item> {
        self.items.iter().find(|item| item.case == case)
    }

    pub fn is_exclusive(&self) -> bool {
        self.rules().is_some_and(|rules| rules.exclusive)
    }
}

#[derive(Debug)]
pub enum Next {
    Run(Assignment),
    /// Nothing can start until something ends.
    Wait,
    Done,
}

#[derive(Debug)]
pub struct Scheduler {
    lanes: Vec<Lane>,
    workers: usize,
    locks: HashSet<String>,
    running: usize,
    host_taken: bool,
    stopped: bool,
    turn: u64,
}

impl Scheduler {
    pub fn new(lanes: Vec<Lane>, workers: usize) -> Self {
        Self { lanes, workers, locks: HashSet::new(), running: 0, host_taken: false, stopped: false, turn: 0 }
    }

    pub fn next(&mut self) -> Next {
        let mut order: Vec<usize> = (0..self.lanes.len()).collect();
        order.sort_by_key(|&n| {
            let lane = &self.lanes[n];
            (lane.seats.iter().map(|seat| seat.busy).sum::<usize>(), lane.last_turn)
        });
        let open = !self.stopped && !self.host_taken;
        match order.into_iter().filter(|_| open).find_map(|lane| self.assign(lane)) {
            Some(assignment) => Next::Run(assignment),
            None if self.running > 0 => Next::Wait,
            None => Next::Done,
        }
    }

    fn assign(&mut self, lane_index: usize) -> Option<Assignment> {
        let lane = &self.lanes[lane_index];
        let seat = lane.free_seat()?;
        let alone = if lane.on_host { self.running == 0 } else { lane.seats[seat].busy == 0 };
        let allows = |rules: &Rules| {
            (alone || !rules.exclusive) && !rules.locks.iter().any(|l| self.locks.contains(l))
        };
        let candidates = lane.queues.iter().enumerate().filter_map(|(index, queue)| {
            let (position, item) = queue.first_ready(allows, self.running == 0)?;
            (!self.folder_is_taken(lane_index, index)).then_some((item.rank(), index, position))
        });
        let (_, queue, position) = candidates.max_by_key(|&(rank, index, _)| (rank, Reverse(index)))?;

        let parallel = lane.live_seats().map(|seat| seat.slots).sum::<usize>().min(self.workers);
        let lane = &mut self.lanes[lane_index];
        let items = lane.queues[queue].take(position, parallel);
        let assignment = Assignment { lane: lane_index, seat, queue, items };
        self.turn += 1;
        self.running += 1;
        lane.last_turn = self.turn;
        lane.seats[seat].busy += 1;
        lane.seats[seat].exclusive = assignment.is_exclusive();
        self.host_taken = lane.on_host && assignment.is_exclusive();
        self.locks.extend(assignment.rules().into_iter().flat_map(|rules| rules.locks.clone()));
        Some(assignment)
    }

    /// Whether another queue is partway through the build folder that this one would write to.
    fn folder_is_taken(&self, lane: usize, queue: usize) -> bool {
        let mine = &self.lanes[lane].queues[queue];
        let uses_it = |lane: &Lane, other: &Queue| {
            !std::ptr::eq(mine, other)
                && other.folder == mine.folder
                && (other.running > 0 || (other.started && other.has_work() && lane.is_live()))
        };
        // Two started queues can both have work, after tests were moved off a sick device.
        let blocks =
            |lane: &Lane, other: &Queue| uses_it(lane, other) && (!mine.started || other.running > 0);
        mine.folder.is_some()
            && self.lanes.iter().any(|lane| lane.queues.iter().any(|other| blocks(lane, other)))
    }

    /// Lets the tests that wait for this one go on. Where it is not `usable`, those that need it never run.
    pub fn ended(&mut self, lane: usize, queue: usize, case: u32, usable: bool) {
        self.lanes[lane].queues[queue].ended(case, usable);
    }

    /// Frees the slot, and queues again the tests that `keep`.
    pub fn finish(&mut self, assignment: Assignment, keep: impl Fn(&Item) -> bool) {
        for lock in assignment.rules().into_iter().flat_map(|rules| &rules.locks) {
            self.locks.remove(lock);
        }
        let lane = &mut self.lanes[assignment.lane];
        lane.seats[assignment.seat].busy -= 1;
        lane.seats[assignment.seat].exclusive = false;
        self.running -= 1;
        self.host_taken = false;
        let queue = &mut lane.queues[assignment.queue];
        queue.running -= 1;
        queue.put_back(assignment.items.into_iter().filter(keep));
    }

    /// Queues again a test whose result does not count.
    pub fn requeue(&mut self, lane: usize, queue: usize, item: Item) {
        self.lanes[lane].queues[queue].put_back([item].into_iter());
    }

    /// No test starts on this seat until as many calls of [`Self::trust`] have followed.
    pub fn doubt(&mut self, lane: usize, seat: usize) {
        self.lanes[lane].seats[seat].doubts += 1;
    }

    pub fn trust(&mut self, lane: usize, seat: usize) {
        self.lanes[lane].seats[seat].doubts -= 1;
    }

    pub fn retire(&mut self, lane: usize, seat: usize) {
        self.lanes[lane].seats[seat].retired = true;
    }

    pub fn retire_lane(&mut self, lane: usize) {
        self.lanes[lane].seats.iter_mut().for_each(|seat| seat.retired = true);
    }

    pub fn is_live(&self, lane: usize) -> bool {
        self.lanes[lane].is_live()
    }

    pub fn stop(&mut self) {
        self.stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// The test that `case` needed and that did not pass.
    pub fn missing_need(&self, lane: usize, queue: usize, case: u32) -> Option<u32> {
        self.lanes[lane].queues[queue].blocked.get(&case).copied()
    }
}
