//! Runs each backend's shards as a Slurm job array. Jobs talk through files, and touch no state.

mod array;
mod client;
mod collect;
pub mod job;
mod recheck;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::array::Array;
use self::client::Client;
use self::job::JobSpec;
pub use self::recheck::recheck;
use super::backend_plan::{BackendPlan, suites_for};
use super::course::shared_folder;
use super::gather::{Record, Task};
use super::lane;
use crate::config::backend::Backend;
use crate::exec::build::Builds;
use crate::model::event::Event;
use crate::model::report::{BackendReport, BackendStatus};
use crate::model::text::{file_stem, shell_line};
use crate::policy::cluster::JobState;
use crate::store::runs::LastRun;

const MAX_DEFAULT_SHARDS: usize = 16;
const TICK: Duration = Duration::from_millis(200);
/// A controller is asked less often as a run gets longer.
const POLLS: std::ops::RangeInclusive<Duration> = Duration::from_millis(400)..=Duration::from_secs(15);
/// A controller that restarts keeps its jobs.
const OUTAGE: Duration = Duration::from_secs(300);
const CANCELLING: Duration = Duration::from_secs(20);

fn script_in(folder: &Path) -> String {
    folder.join("job.sh").display().to_string()
}

struct Planned<'a> {
    array: Array<'a>,
    standing: BackendReport,
    /// Build folders that only one backend at a time may work in.
    folders: Vec<String>,
}

struct Submitter<'a> {
    task: &'a Task<'a>,
    client: Client<'a>,
    builds: Builds,
    record: Record,
    planned: Vec<Planned<'a>>,
}

pub fn gather<'a>(task: &'a Task<'a>, run: &str, all: Vec<BackendPlan>) -> Result<Record> {
    let client = Client::new(task.context.project, run);
    // A run that is resumed may have left jobs.
    stop_jobs(&client)?;
    let order: Vec<String> = all.iter().map(|orders| orders.backend.clone()).collect();
    let (record, builds) = (Record::default(), Builds::default());
    let mut submitter = Submitter { task, client, builds, record, planned: Vec::new() };
    for orders in all {
        let backend = task.context.project.backend(&orders.backend)?;
        let folder = task.context.out.join("slurm").join(run).join(file_stem(&[&backend.name]));
        let mut standing = lane::standing(task, backend, &orders);
        if standing.status == BackendStatus::Ok || standing.fallback {
            match submitter.plan(backend, orders, folder, &mut standing) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => {
                    let reason = task.context.project.secrets.mask(&format!("{error:#}")).into_owned();
                    (standing.status, standing.reason, standing.fallback) =
                        (BackendStatus::Unavailable, Some(reason), false);
                }
            }
        }
        task.observer.event(Event::Backend(&standing));
        submitter.record.report.backends.push(standing);
    }

    let waited = submitter.wait();
    let Submitter { client, mut record, planned, .. } = submitter;
    if waited.is_err() || task.context.cancel.signal().is_some() {
        let stopped = stop_jobs(&client).context("cannot cancel this run's jobs");
        record
            .report
            .errors
            .extend([waited.err(), stopped.err()].iter().flatten().map(|error| format!("{error:#}")));
    }
    for Planned { array, standing, .. } in planned {
        collect::collect(task, &client, array, standing, &mut record);
    }
    record.report.backends.sort_by_key(|backend| order.iter().position(|name| *name == backend.name));
    Ok(record)
}

fn stop_jobs(client: &Client<'_>) -> Result<()> {
    let began = Instant::now();
    while !client.jobs()?.is_empty() && began.elapsed() < CANCELLING {
        client.cancel_all()?;
        std::thread::sleep(*POLLS.start());
    }
    Ok(())
}

impl<'a> Submitter<'a> {
    /// Installs, builds and writes the jobs' brief. False where the quarantine leaves no node.
    fn plan(
        &mut self,
        backend: &'a Backend,
        mut orders: BackendPlan,
        folder: PathBuf,
        standing: &mut BackendReport,
    ) -> Result<bool> {
        let (task, project) = (self.task, self.task.context.project);
        let installed = lane::install(task, backend, &orders)?;
        let (mut folders, mut options) = (Vec::new(), task.options.clone());
        let mut built = Vec::new();
        for suite in suites_for(project, task.options, backend) {
            let suite = installed.suite(project, suite)?;
            match self.builds.ensure(task.context, &suite, task.observer) {
                Ok(()) => built.push(suite.name.clone()),
                Err(error) => self.record.report.errors.push(format!("{error:#}")),
            }
            folders.extend(shared_folder(&suite));
        }
        if built.is_empty() && suites_for(project, task.options, backend).next().is_some() {
            anyhow::bail!("none of its suites could be built");
        }
        options.suites = built;

        let fitting = self.client.nodes(&backend.slurm)?;
        let whole_nodes = orders.devices.iter().filter(|entry| entry.device.is_none());
        let is_node = |host: &String| fitting.iter().any(|node| node.name == *host);
        let set_aside: Vec<String> =
            whole_nodes.filter_map(|entry| entry.host.clone()).filter(is_node).collect();
        let nodes: Vec<String> =
            fitting.iter().filter(|node| node.is_up).map(|node| node.name.clone()).collect();
        let usable = nodes.iter().filter(|node| !set_aside.contains(node)).count();
        let shards =
            backend.slurm.shards.map_or(usable.clamp(1, MAX_DEFAULT_SHARDS) as u32, |shards| shards.get());
        if task.options.timings.is_none() {
            let times = |tests: &HashMap<String, LastRun>| {
                tests.iter().filter_map(|(name, last)| Some((name.clone(), last.duration_ms?))).collect()
            };
            orders.timings =
                orders.history.iter().map(|(suite, tests)| (suite.clone(), times(tests))).collect();
        }
        let shards = write_spec(&folder, JobSpec::new(project, options, shards, orders))?;

        if usable == 0 && !set_aside.is_empty() {
            let reason = format!("every node that could run it is set aside: {}", set_aside.join(", "));
            (standing.status, standing.reason, standing.fallback) =
                (BackendStatus::Quarantined, Some(reason), false);
            return Ok(false);
        }
        let array = Array::new(backend, folder, shards, nodes, set_aside);
        self.planned.push(Planned { array, standing: standing.clone(), folders });
        Ok(true)
    }

    fn wait(&mut self) -> Result<()> {
        let task = self.task;
        let mut poller = Poller { began: Instant::now(), last_answer: Instant::now() };
        while task.context.cancel.signal().is_none() {
            for index in 0..self.planned.len() {
                let (earlier, rest) = self.planned.split_at_mut(index);
                let is_in_the_way = |other: &Planned<'_>| {
                    !other.array.is_done()
                        && other.folders.iter().any(|folder| rest[0].folders.contains(folder))
                };
                if !earlier.iter().any(is_in_the_way) {
                    rest[0].array.submit(task, &self.client);
                }
            }
            if self.planned.iter().all(|planned| planned.array.is_done()) {
                break;
            }
            let relay = || self.planned.iter_mut().for_each(|planned| planned.array.relay(task));
            if let Some(jobs) = poller.poll(task, &self.client, relay)? {
                self.planned.iter_mut().for_each(|planned| planned.array.follow(task, &self.client, &jobs));
            }
        }
        self.planned.iter_mut().for_each(|planned| planned.array.relay(task));
        Ok(())
    }
}

struct Poller {
    began: Instant,
    last_answer: Instant,
}

impl Poller {
    /// The live jobs, after a pause in which `tick` is called. `None` once the run is cancelled.
    fn poll(
        &mut self,
        task: &Task<'_>,
        client: &Client<'_>,
        mut tick: impl FnMut(),
    ) -> Result<Option<HashMap<String, JobState>>> {
        loop {
            let next = Instant::now() + (self.began.elapsed() / 20).clamp(*POLLS.start(), *POLLS.end());
            while Instant::now() < next {
                if task.context.cancel.signal().is_some() {
                    return Ok(None);
                }
                std::thread::sleep(TICK);
                tick();
            }
            match client.jobs() {
                Ok(jobs) => {
                    self.last_answer = Instant::now();
                    return Ok(Some(jobs));
                }
                Err(error) if self.last_answer.elapsed() > OUTAGE => {
                    return Err(error.context("Slurm does not answer"));
                }
                Err(_) => {}
            }
        }
    }
}

/// Gives the number of shards. A run that is resumed keeps its brief, so that its tests keep their shards.
fn write_spec(folder: &Path, spec: JobSpec) -> Result<u32> {
    let program = std::env::current_exe().context("cannot find ci-orch's own file")?;
    let command = shell_line(&[&*program.to_string_lossy(), "slurm-job", &folder.to_string_lossy()]);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(script_in(folder), format!("#!/bin/sh\nexec {command}\n")))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    let file = folder.join(job::SPEC);
    job::read::<JobSpec>(&file)
        .map(|earlier| earlier.shards)
        .or_else(|_| job::write(&file, &spec).map(|()| spec.shards))
}
