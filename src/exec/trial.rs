//! The probe and named tests of one backend, outside a run. It touches no state.

mod rounds;

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, bail};

pub use self::rounds::Rounds;
use super::adapters::{ListOutcome, Progress, TestList, Work};
use super::build::Builds;
use super::installed_backend::InstalledBackend;
use super::launch::{ExecContext, Worker};
use super::probe::Health;
use super::slot::Slot;
use super::{adapters, probe};
use crate::backend::Device;
use crate::config::resolve;
use crate::config::suite::Suite;
use crate::model::attempt::{Attempt, Status};
use crate::model::event::Silent;
use crate::model::report::LISTING;
use crate::store::logs;

pub struct Trial<'a> {
    pub worker: Worker<'a>,
    pub installed: &'a InstalledBackend,
    /// The device that was asked for.
    device: Option<Device>,
    builds: Builds,
    suites: HashMap<String, Rc<ListedSuite>>,
}

pub struct ListedSuite {
    pub suite: Suite,
    pub listing: TestList,
}

pub enum Located {
    /// With its index in the listing.
    Test(Rc<ListedSuite>, usize),
    /// Its suite crashed or hung while it listed its tests.
    Broke(Box<Attempt>),
    Missing,
}

impl<'a> Trial<'a> {
    pub fn new(
        context: &'a ExecContext<'a>,
        installed: &'a InstalledBackend,
        device: Option<&str>,
    ) -> Result<Self> {
        let device = device.map(|id| Device { id: id.to_owned(), name: None });
        Ok(Self {
            worker: context.worker()?,
            installed,
            device,
            builds: Builds::default(),
            suites: HashMap::new(),
        })
    }

    /// Where tests run: the device that was asked for, or else the first that the matrix lists.
    pub fn device(&self) -> Option<Device> {
        self.device.clone().or_else(|| first_device(self.installed))
    }

    /// One try.
    pub fn probe(&mut self) -> Result<Health> {
        let _slot = self.take_slot(self.device.as_ref())?;
        let health = probe::once(&mut self.worker, self.installed, self.device.as_ref())?;
        self.unless_cancelled(health)
    }

    /// Finds `SUITE/NAME`. Each suite is built and listed once.
    pub fn locate(&mut self, id: &str) -> Result<Located> {
        let context = self.worker.context;
        let (suite_name, name) = id.split_once('/').unwrap_or((id, ""));
        if !self.suites.contains_key(suite_name) {
            let suite = context.project.matrix.suites.get(suite_name);
            let Some(suite) = suite.filter(|suite| resolve::runs_on(suite, &self.installed.backend)) else {
                return Ok(Located::Missing);
            };
            let suite = self.installed.suite(context.project, suite)?;
            self.builds.ensure(context, &suite, &Silent)?;
            let device = self.device();
            let listed = adapters::list(&mut self.worker, self.installed, &suite, device.as_ref())?;
            match self.unless_cancelled(listed)? {
                ListOutcome::Tests(listing) => {
                    self.suites.insert(suite_name.into(), Rc::new(ListedSuite { suite, listing }))
                }
                ListOutcome::Broke(attempt) if attempt.crash.is_some() => return Ok(Located::Broke(attempt)),
                ListOutcome::Broke(attempt) => bail!("{}", unlistable(&suite, &attempt, None)),
            };
        }
        let listed = &self.suites[suite_name];
        let index = listed.listing.cases.iter().position(|case| case.name == name);
        Ok(index.map_or(Located::Missing, |index| Located::Test(listed.clone(), index)))
    }

    /// The tests of a suite that [`Self::locate`] has listed.
    pub fn names(&self, suite: &str) -> Vec<String> {
        let cases = self.suites.get(suite).into_iter().flat_map(|listed| &listed.listing.cases);
        cases.map(|case| case.name.clone()).collect()
    }

    /// Runs `SUITE/NAME` once, between its fixtures. `None` where there is no such test.
    pub fn test(&mut self, id: &str) -> Result<Option<Attempt>> {
        let (listed, index) = match self.locate(id)? {
            Located::Test(listed, index) => (listed, index),
            Located::Broke(attempt) => return Ok(Some(*attempt)),
            Located::Missing => {
                let is_listing = |(suite, name)| name == LISTING && self.suites.contains_key(suite);
                let passed = Attempt { status: Status::Pass, ..Attempt::default() };
                return Ok(id.split_once('/').is_some_and(is_listing).then_some(passed));
            }
        };
        let mut done = Vec::new();
        self.set_up(&listed, index, &mut done)?;
        let attempt = self.attempt(&listed, index)?;
        for cleanup in named(&listed, &listed.listing.cases[index].constraints().cleanups) {
            self.attempt(&listed, cleanup)?;
        }
        Ok(Some(attempt))
    }

    fn set_up(&mut self, listed: &ListedSuite, index: usize, done: &mut Vec<usize>) -> Result<()> {
        done.push(index);
        for need in named(listed, &listed.listing.cases[index].constraints().needs) {
            if !done.contains(&need) {
                self.set_up(listed, need, done)?;
                self.attempt(listed, need)?;
            }
        }
        Ok(())
    }

    fn attempt(&mut self, listed: &ListedSuite, index: usize) -> Result<Attempt> {
        let device = self.device();
        let _slot = self.take_slot(device.as_ref())?;
        self.worker.context.watch_strays(self.installed, &listed.suite);
        let work = Work {
            installed: self.installed,
            suite: &listed.suite,
            device: device.as_ref(),
            listing: &listed.listing,
            cases: &[index],
            cold: false,
            wrapper: None,
            leave_device: None,
        };
        match run_one(&mut self.worker, &work)? {
            Some(attempt) => Ok(attempt),
            None => bail!("stopped by a signal"),
        }
    }

    pub fn take_slot(&self, device: Option<&Device>) -> Result<Slot> {
        let slot = Slot::new(self.worker.context.project, self.installed, device, false);
        slot.take(&self.worker.cancel)?;
        self.unless_cancelled(slot)
    }

    /// What a cancelled job gave proves nothing.
    fn unless_cancelled<T>(&self, value: T) -> Result<T> {
        match self.worker.cancel.signal() {
            Some(_) => bail!("stopped by a signal"),
            None => Ok(value),
        }
    }
}

/// The first of the devices that the matrix lists, within the masks that ci-orch inherited.
pub fn first_device(installed: &InstalledBackend) -> Option<Device> {
    let mut listed = installed.backend.devices.iter().map(|id| Device { id: id.clone(), name: None });
    listed.find(|device| installed.environment.allows(device))
}

fn named(listed: &ListedSuite, names: &[String]) -> Vec<usize> {
    names.iter().filter_map(|name| listed.listing.cases.iter().position(|case| case.name == *name)).collect()
}

/// The attempt of the one test in `work`; `None` if it was cancelled.
pub fn run_one(worker: &mut Worker<'_>, work: &Work<'_>) -> Result<Option<Attempt>> {
    let mut result = None;
    adapters::run(worker, work, &mut |progress| {
        if let Progress::Finished(_, attempt) = progress {
            result = Some(attempt);
        }
    })?;
    Ok(result)
}

/// Why a listing that ended by itself gave no tests.
pub fn unlistable(suite: &Suite, attempt: &Attempt, log: Option<&str>) -> String {
    let why = attempt.message.as_deref().unwrap_or("it failed");
    format!("cannot list the tests of suite {}: {why}{}", suite.name, logs::quote(&attempt.output, log))
}
