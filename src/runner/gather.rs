//! Everything that a run does on one host, up to a record on which no verdict is given yet.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::backend_plan::{BackendPlan, suites_for};
use super::course::{Course, Done};
use super::dispatch::Dispatcher;
use super::lane::{Admitted, Lane};
use super::ledger::Ledger;
use super::{lane, result};
use crate::config::options::Options;
use crate::config::suite::{StrayFiles, Suite};
use crate::exec::adapters::ListOutcome;
use crate::exec::build::Builds;
use crate::exec::launch::{ExecContext, Worker};
use crate::exec::trial::unlistable;
use crate::exec::{adapters, probe};
use crate::model::attempt::Outcome;
use crate::model::code::{CodeFingerprint, Provenance};
use crate::model::event::{Event, Observer};
use crate::model::lock::lock;
use crate::model::report::{Report, SuiteReport};
use crate::policy::baseline::skips_jumped;
use crate::policy::select::ShardAssigner;
use crate::project::shown;
use crate::store::journal::{Journal, Note, Restored, TestKey};

pub struct Task<'a> {
    pub context: &'a ExecContext<'a>,
    pub options: &'a Options,
    pub observer: &'a dyn Observer,
    /// This is a Slurm job, whose submitter has run the builds, and which may be ended for no fault of its own.
    pub in_job: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub report: Report,
    /// An item for each of the report's tests, or none at all.
    pub provenance: Vec<Option<Provenance>>,
    pub loadouts: Vec<CodeFingerprint>,
}

impl Record {
    pub fn push(&mut self, (result, provenance): Done) {
        self.report.tests.push(result);
        self.provenance.push(provenance);
    }
}

pub fn gather(task: &Task<'_>, journal: &Journal, orders: Vec<BackendPlan>) -> Result<Record> {
    let mut restored = journal.restore()?;
    let ledger = Ledger::new(task, journal, std::mem::take(&mut restored.loadouts));
    suspect(task, &ledger, &mut restored);

    let mut record = Record::default();
    let (mut lanes, mut builds) = (Vec::new(), Builds::default());
    let mut worker = task.context.worker()?;
    let order: Vec<String> = orders.iter().map(|orders| orders.backend.clone()).collect();
    for mut orders in orders {
        let backend = task.context.project.backend(&orders.backend)?;
        let mut lane = match lane::admit(task, &ledger, &mut worker, backend, &mut orders) {
            Admitted::Ready(lane) => lane,
            Admitted::LeftOut(mut condition) => {
                condition.compare();
                task.observer.event(Event::Backend(&condition.report));
                record.report.backends.push(condition.report);
                record.report.findings.extend(condition.findings);
                continue;
            }
        };
        task.observer.event(Event::Backend(&lock(&lane.condition).report));
        let mut assigner = task.options.shard.map(ShardAssigner::new);
        for suite in suites_for(task.context.project, task.options, backend) {
            let mut planner = Planner {
                task,
                ledger: &ledger,
                worker: &mut worker,
                builds: &mut builds,
                record: &mut record,
            };
            match planner.plan(&lane, &mut orders, assigner.as_mut(), suite) {
                _ if task.context.cancel.signal().is_some() => break,
                Ok(course) => lane.courses.extend(course),
                Err(error) => {
                    ledger.error(task.context.project.secrets.mask(&format!("{error:#}")).into_owned())
                }
            }
        }
        lanes.push(*lane);
    }

    for test in &record.report.tests {
        restored.finished.remove(&crate::store::journal::key_of(test));
    }
    lanes.iter().for_each(|lane| restore(task, lane, &mut restored));
    let dispatcher = Dispatcher::new(task, &ledger, &lanes);
    dispatcher.run(worker);
    let unfinished = dispatcher.unfinished();
    for (lane, unfinished) in lanes.into_iter().zip(unfinished) {
        collect(task, &ledger, lane, unfinished, &mut record);
    }
    // Their backend or suite could not run this time.
    restored.finished.into_values().for_each(|done| record.push(done));

    let report = &mut record.report;
    report.backends.sort_by_key(|backend| order.iter().position(|name| *name == backend.name));
    (report.warnings, report.errors, record.loadouts) = ledger.close();
    Ok(record)
}

/// Deals with the tests that were running when the journal ended.
fn suspect(task: &Task<'_>, ledger: &Ledger<'_>, restored: &mut Restored) {
    for (key, deaths) in std::mem::take(&mut restored.running) {
        if task.in_job && deaths == 1 {
            continue;
        }
        let suspect = result::suspect(task.context.project, ledger, &key);
        ledger.note(&Note::Finished(&suspect, None));
        restored.finished.insert(key, (suspect, None));
    }
}

struct Planner<'a, 'w> {
    task: &'a Task<'a>,
    ledger: &'a Ledger<'a>,
    worker: &'a mut Worker<'w>,
    builds: &'a mut Builds,
    record: &'a mut Record,
}

impl Planner<'_, '_> {
    /// Builds and lists a suite. `None` where the listing crashed, or no device is left to list on.
    fn plan(
        &mut self,
        lane: &Lane,
        orders: &mut BackendPlan,
        assigner: Option<&mut ShardAssigner>,
        suite: &Suite,
    ) -> Result<Option<Course>> {
        let (task, ledger) = (self.task, self.ledger);
        let Some(seat) = lane.seats.iter().find(|seat| lock(&seat.well_at).is_some()) else {
            return Ok(None);
        };
        let suite = lane.installed.suite(task.context.project, suite)?;
        if !task.in_job {
            self.builds.ensure(task.context, &suite, task.observer)?;
        }
        if let Some(file) = suite.baseline.as_deref().map(std::path::Path::new).filter(|file| !file.exists())
        {
            ledger.warn(format!(
                "the baseline {} does not exist; `ci-orch baseline update` writes it",
                shown(file)
            ));
        }
        let attempt = match adapters::list(self.worker, &lane.installed, &suite, seat.device.as_ref())? {
            ListOutcome::Tests(listing) => {
                listing.warnings.iter().for_each(|warning| ledger.warn(warning.clone()));
                return Course::plan(task, lane, orders, assigner, suite, listing).map(Some);
            }
            ListOutcome::Broke(attempt) => attempt,
        };
        if attempt.crash.is_none() {
            let log = ledger.log(&[&lane.name, &suite.name, "listing"], &attempt.output);
            bail!("{}: {}", lane.name, unlistable(&suite, &attempt, log.as_deref()));
        }

        let mut crashed = result::of_listing(task.context.project, ledger, lane, &suite, *attempt);
        let probed = probe::again(self.worker, &lane.installed, seat.device.as_ref());
        let is_sick = |(health, _)| !lock(&lane.condition).hear(ledger, seat.device.as_ref(), health);
        if task.context.cancel.signal().is_none() && probed.is_ok_and(is_sick) {
            *lock(&seat.well_at) = None;
            crashed.detail_mut().on_sick_device = lane.seats.len() == 1;
        }
        ledger.planned(1);
        ledger.note(&Note::Finished(&crashed, None));
        task.observer.event(Event::TestFinished(&crashed));
        self.record.push((crashed, None));
        self.record.report.suites.push(SuiteReport {
            backend: lane.name.to_string(),
            name: suite.name,
            ..SuiteReport::default()
        });
        Ok(None)
    }
}

/// Gives a lane's tests the results that the journal has for them.
fn restore(task: &Task<'_>, lane: &Lane, restored: &mut Restored) {
    for course in &lane.courses {
        task.context.watch_strays(&lane.installed, &course.suite);
        let mut results = lock(&course.results);
        for item in &course.items {
            if restored.finished.is_empty() {
                break;
            }
            let key: TestKey =
                (lane.name.to_string(), course.name.to_string(), course.case(item.case).name.clone());
            results[item.case as usize] = restored.finished.remove(&key).map(Box::new);
        }
    }
}

/// `unfinished` are the lane's tests with no result, by course.
fn collect(
    task: &Task<'_>,
    ledger: &Ledger<'_>,
    lane: Lane,
    unfinished: Vec<Vec<(u32, Done)>>,
    record: &mut Record,
) {
    for (mut course, unfinished) in lane.courses.into_iter().zip(unfinished) {
        let mut results = std::mem::take(&mut *lock(&course.results));
        unfinished.into_iter().for_each(|(case, done)| results[case as usize] = Some(Box::new(done)));
        let skips = results.iter().flatten().filter(|done| done.0.outcome == Outcome::Skip).count();
        if let Some(before) =
            course.skips_before.filter(|&before| skips_jumped(before, skips, course.items.len()))
        {
            ledger.warn(format!(
                "{skips} tests of suite {} skipped on {}, against {before} when they last ran; is a feature or device missing?",
                course.name, lane.name
            ));
        }
        course.report.stray_files = task.context.take_strays(&lane.installed, &course.suite);
        if !course.report.stray_files.is_empty() && course.suite.stray_files == StrayFiles::Fail {
            record.push((result::of_strays(&lane.name, &course), None));
        }
        record.report.suites.push(course.report);
        drop(course.listing);
        record.report.tests.reserve_exact(course.items.len());
        results.into_iter().flatten().for_each(|done| record.push(*done));
    }
    let mut condition = lock(&lane.condition);
    lane.signals.in_kernel_log().into_iter().for_each(|signal| condition.hear_signal(signal.line));
    condition.clear_if_damaged(&lane.installed);
    condition.compare();
    record.report.backends.push(std::mem::take(&mut condition.report));
    record.report.findings.append(&mut condition.findings);
}
