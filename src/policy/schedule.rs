//! Which test starts next, and where: longest first, fair across backends, within slots and locks.

mod queue;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashSet;

pub use queue::{BatchSize, Item, Queue, Rules};

/// Where a backend's tests run: one of its devices or, with no devices, the host.
#[derive(Clone, Debug, Default)]
pub struct DeviceSlots {
    slots: usize,
    busy: usize,
    exclusive: bool,
    state: Availability,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Availability {
    #[default]
    Open,
    /// No test starts until its probe has answered.
    Paused,
    Retired,
}

/// One backend's devices and suites.
#[derive(Debug, Default)]
pub struct BackendQueues {
    devices: Vec<DeviceSlots>,
    queues: Vec<Queue>,
    /// Its tests run on the host's own processors, so an exclusive test takes the whole host.
    on_host: bool,
    last_turn: u64,
}

impl BackendQueues {
    pub fn new(devices: usize, slots: usize, on_host: bool, queues: Vec<Queue>) -> Self {
        Self {
            devices: vec![DeviceSlots { slots, ..DeviceSlots::default() }; devices],
            queues,
            on_host,
            last_turn: 0,
        }
    }

    fn live_devices(&self) -> impl Iterator<Item = &DeviceSlots> {
        self.devices.iter().filter(|device| device.state != Availability::Retired)
    }

    fn is_live(&self) -> bool {
        self.live_devices().next().is_some()
    }

    fn free_device(&self) -> Option<usize> {
        let is_free = |device: &DeviceSlots| {
            device.state == Availability::Open && !device.exclusive && device.busy < device.slots
        };
        (0..self.devices.len()).filter(|&n| is_free(&self.devices[n])).min_by_key(|&n| self.devices[n].busy)
    }
}

/// Tests that one worker runs in one slot.
#[derive(Debug)]
pub struct Assignment {
    pub backend: usize,
    pub device: usize,
    pub queue: usize,
    pub items: Vec<Item>,
}

impl Assignment {
    fn rules(&self) -> Option<&Rules> {
        self.items.first()?.rules.as_deref()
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

#[derive(Debug, Default)]
pub struct Scheduler {
    backends: Vec<BackendQueues>,
    workers: usize,
    locks: HashSet<String>,
    running: usize,
    /// The jobs that running tests take beyond one each.
    extra_jobs: usize,
    host_taken: bool,
    stopped: bool,
    turn: u64,
}

impl Scheduler {
    pub fn new(backends: Vec<BackendQueues>, workers: usize) -> Self {
        Self {
            backends,
            workers,
            locks: HashSet::new(),
            running: 0,
            extra_jobs: 0,
            host_taken: false,
            stopped: false,
            turn: 0,
        }
    }

    pub fn next(&mut self) -> Next {
        let mut order: Vec<usize> = (0..self.backends.len()).collect();
        order.sort_by_key(|&n| {
            let backend = &self.backends[n];
            (backend.devices.iter().map(|device| device.busy).sum::<usize>(), backend.last_turn)
        });
        let open = !self.stopped && !self.host_taken && (self.extra_jobs == 0 || self.free_jobs() > 0);
        match order.into_iter().filter(|_| open).find_map(|backend| self.assign(backend)) {
            Some(assignment) => Next::Run(assignment),
            None if self.running > 0 => Next::Wait,
            None => Next::Done,
        }
    }

    fn free_jobs(&self) -> usize {
        self.workers.saturating_sub(self.running + self.extra_jobs)
    }

    /// A test that asks for more jobs than there are takes them all.
    fn extra_jobs_of(&self, rules: &Rules) -> usize {
        rules.extra_jobs.min(self.workers.saturating_sub(1))
    }

    fn assign(&mut self, backend_index: usize) -> Option<Assignment> {
        let backend = &self.backends[backend_index];
        let device = backend.free_device()?;
        let alone = if backend.on_host { self.running == 0 } else { backend.devices[device].busy == 0 };
        let allows = |rules: &Rules| {
            (alone || !rules.exclusive)
                && !rules.locks.iter().any(|l| self.locks.contains(l))
                && self.extra_jobs_of(rules) < self.free_jobs().max(1)
                && !rules.resources.as_ref().is_some_and(|claim| claim.must_wait(device))
        };
        let candidates = backend.queues.iter().enumerate().filter_map(|(index, queue)| {
            let (position, item) = queue.first_ready(allows, self.running == 0)?;
            (!self.folder_is_taken(backend_index, index)).then_some((item.rank(), index, position))
        });
        let (_, queue, position) = candidates.max_by_key(|&(rank, index, _)| (rank, Reverse(index)))?;

        let parallel = backend.live_devices().map(|device| device.slots).sum::<usize>().min(self.workers);
        let backend = &mut self.backends[backend_index];
        let items = backend.queues[queue].take(position, parallel);
        let assignment = Assignment { backend: backend_index, device, queue, items };
        self.turn += 1;
        self.running += 1;
        backend.last_turn = self.turn;
        backend.devices[device].busy += 1;
        backend.devices[device].exclusive = assignment.is_exclusive();
        self.host_taken = backend.on_host && assignment.is_exclusive();
        if let Some(rules) = assignment.rules() {
            self.locks.extend(rules.locks.clone());
            self.extra_jobs += self.extra_jobs_of(rules);
            rules.resources.iter().for_each(|claim| claim.take(device));
        }
        Some(assignment)
    }

    /// Whether another queue is partway through the build folder that this one would write to.
    fn folder_is_taken(&self, backend: usize, queue: usize) -> bool {
        let mine = &self.backends[backend].queues[queue];
        let uses_it = |backend: &BackendQueues, other: &Queue| {
            !std::ptr::eq(mine, other)
                && other.folder == mine.folder
                && (other.running > 0 || (other.started && other.has_work() && backend.is_live()))
        };
        // Two started queues can both have work, after tests were moved off an unhealthy device.
        let blocks = |backend: &BackendQueues, other: &Queue| {
            uses_it(backend, other) && (!mine.started || other.running > 0)
        };
        mine.folder.is_some()
            && self.backends.iter().any(|backend| backend.queues.iter().any(|other| blocks(backend, other)))
    }

    /// Lets the tests that wait for this one go on. Where it is not `usable`, those that need it never run.
    pub fn ended(&mut self, backend: usize, queue: usize, case: u32, usable: bool) {
        self.backends[backend].queues[queue].ended(case, usable);
    }

    /// Frees the slot, and queues again the tests that `keep`.
    pub fn finish(&mut self, assignment: Assignment, keep: impl Fn(&Item) -> bool) {
        if let Some(rules) = assignment.rules() {
            rules.locks.iter().for_each(|lock| _ = self.locks.remove(lock));
            self.extra_jobs -= self.extra_jobs_of(rules);
            rules.resources.iter().for_each(|claim| claim.release());
        }
        let backend = &mut self.backends[assignment.backend];
        backend.devices[assignment.device].busy -= 1;
        backend.devices[assignment.device].exclusive = false;
        self.running -= 1;
        self.host_taken = false;
        let queue = &mut backend.queues[assignment.queue];
        queue.running -= 1;
        queue.put_back(assignment.items.into_iter().filter(keep));
    }

    /// Queues again a test whose result does not count.
    pub fn requeue(&mut self, backend: usize, queue: usize, item: Item) {
        self.backends[backend].queues[queue].put_back([item].into_iter());
    }

    /// Does nothing before the run has started.
    pub fn set_availability(&mut self, backend: usize, of: impl Fn(usize) -> Availability) {
        let devices = self.backends.get_mut(backend).into_iter().flat_map(|backend| &mut backend.devices);
        devices.enumerate().for_each(|(at, device)| device.state = of(at));
    }

    pub fn waiting(&self) -> usize {
        self.backends.iter().flat_map(|backend| &backend.queues).map(Queue::len).sum()
    }

    /// The most tests that the suite's next batches take.
    pub fn batch_size(&mut self, backend: usize, queue: usize) -> &mut BatchSize {
        &mut self.backends[backend].queues[queue].batch_size
    }

    pub fn is_live(&self, backend: usize) -> bool {
        self.backends[backend].is_live()
    }

    pub fn stop(&mut self) {
        self.stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// The test that `case` needed and that did not pass.
    pub fn missing_need(&self, backend: usize, queue: usize, case: u32) -> Option<u32> {
        self.backends[backend].queues[queue].blocked.get(&case).copied()
    }
}
