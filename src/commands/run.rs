//! One run: admit, install, probe, list, execute, and conclude.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::conclude;
use super::resume::Session;
pub use crate::config::options::Options;
use crate::config::slurm::ExecutorKind;
use crate::exec::launch::ExecContext;
use crate::forge::actions;
use crate::model::event::{Event, Observer};
use crate::model::report::{Report, RunInfo, SCHEMA};
use crate::project::Project;
use crate::quarantine::QuarantineService;
use crate::runner::backend_plan::BackendPlan;
use crate::runner::gather::{Record, Task};
use crate::runner::slurm;
use crate::runner::{backend_plan, gather};
use crate::sandbox::release_memory;
use crate::store::Store;
use crate::sys::Cancel;

pub struct Ran {
    pub report: Report,
    /// The folder of its reports.
    pub out: PathBuf,
}

/// Writes the reports, the state and the issues. An error means that no test ran.
pub fn run(project: &Project, asked: &Options, observer: &dyn Observer, cancel: &Cancel) -> Result<Ran> {
    let clock = Instant::now();
    backend_plan::check(project, asked)?;
    let store = project.store()?;
    let session = Session::open(project, asked)?;
    let (head, options) = (&session.head, &session.head.options);
    let out = head.out.clone();
    observer.event(Event::Started { run: &head.id });
    match (asked.resume, session.resumed) {
        (true, true) => observer.event(Event::Step(&format!("resuming run {}", head.id))),
        (true, false) => {
            observer.event(Event::Warning("there is no unfinished run to resume, so this is a new one"))
        }
        (false, _) => {}
    }

    let read_only = project.is_read_only(options);
    let gathered = clear_folder(&out).and_then(|()| {
        let context = ExecContext::new(project, &out, options.keep_temp, cancel)?;
        let mut quarantine = QuarantineService::open_with_cancel(project, read_only, observer, cancel)?;
        let task = Task { context: &context, options, observer, in_job: false };
        let record = execute(&task, &store, &mut quarantine, &session)?;
        Ok((record, quarantine, context.mode.as_str()))
    });
    let (mut record, mut quarantine, sandbox) = match gathered {
        Ok(gathered) => gathered,
        Err(error) => {
            session.abandon();
            return Err(store.explain(error));
        }
    };

    // The listings are gone, and the reports are written on another thread.
    release_memory();
    record.report.schema = SCHEMA;
    record.report.run = RunInfo {
        id: head.id.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started: head.started,
        duration_ms: u64::try_from(clock.elapsed().as_millis()).unwrap_or(u64::MAX),
        host: project.host.clone(),
        matrix: project.matrix_flag(),
        commit: project.git().commit.clone(),
        branch: actions::branch(&project.env).or_else(|| project.git().branch.clone()),
        url: actions::run_url(&project.env),
        sandbox: sandbox.to_owned(),
        read_only,
        strict: options.strict,
        named_backends: options.backends.clone(),
        selection: options.selection(),
        shard: options.shard,
        interrupted: cancel.signal(),
    };
    let (report, written) = conclude::conclude(project, &store, &mut quarantine, record, &out);
    if written && report.run.interrupted.is_none() {
        session.close(project);
    }
    Ok(Ran { report, out })
}

fn execute(
    task: &Task<'_>,
    store: &Store,
    quarantine: &mut QuarantineService<'_>,
    session: &Session,
) -> Result<Record> {
    let (project, options) = (task.context.project, task.options);
    let remote = options.executor == ExecutorKind::Slurm;
    let mut news = Report::default();
    let mut all = Vec::new();
    for backend in backend_plan::backends(project, options)? {
        let mut orders = BackendPlan::recall(store, project, options, backend)?;
        if !options.ignore_quarantine && backend.disabled.is_none() {
            if remote {
                slurm::recheck(task, quarantine, backend, &mut news)?;
            }
            let standing = quarantine.admit(task.context, backend, remote)?;
            (orders.whole, orders.fallback) = (standing.whole, standing.fallback);
            (orders.devices, orders.tests) = (standing.devices, standing.tests);
            news.quarantine.extend(standing.news);
        }
        all.push(orders);
    }
    if let Some(file) = &options.timings {
        backend_plan::add_timings(&mut all, file)?;
    }
    let mut record = match remote {
        true => slurm::gather(task, &session.head.id, all)?,
        false => gather::gather(task, &session.journal, all)?,
    };
    record.report.quarantine.append(&mut news.quarantine);
    record.report.warnings.append(&mut news.warnings);
    Ok(record)
}

/// A run that is killed must not leave an earlier run's reports standing for its own.
pub(super) fn clear_folder(out: &Path) -> Result<()> {
    fs::create_dir_all(out).with_context(|| format!("cannot make the report folder {}", out.display()))?;
    for name in ["report.json", "junit.xml", "summary.md", "report.html"] {
        let _ = fs::remove_file(out.join(name));
    }
    Ok(())
}
