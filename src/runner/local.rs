//! Everything that a run does on one host.

use anyhow::Result;

use super::backend_plan::BackendPlan;
use super::prepare::Preparer;
use super::record::RunRecord;
use super::recorder::RunRecorder;
use super::restore::{Surroundings, restore, tried_recoveries};
use super::state::RunState;
use super::task::RunTask;
use super::workers::Workers;
use crate::config::suite::StrayFiles;
use crate::exec::build::Builds;
use crate::exec::local::{LocalExecutor, ReadyBackend};
use crate::exec::process::{ExecContext, Worker, file_id};
use crate::model::attempt::{Attempt, Failure};
use crate::model::journal::TestKey;
use crate::model::lock::lock;
use crate::model::outcome::Status;
use crate::model::test_result::STRAYS;
use crate::runtime;
use crate::store::journal::JournalFile;

pub fn run(task: &RunTask<'_>, journal: &JournalFile, plans: Vec<BackendPlan>) -> Result<RunRecord> {
    let (context, project) = (task.context, task.context.project);
    let mut state =
        RunState::new(RunRecorder::new(journal, task.observer), task.options, &project.matrix.quarantine);
    // A host that restarts may lose what its lock folder knew. A job may go on with another host's devices.
    if !context.in_job && project.matrix.backends().any(|backend| backend.recover.is_some()) {
        *lock(&context.tried_recoveries) = tried_recoveries(journal.earlier_entries()?);
    }
    let (mut worker, mut backends) = (Worker::new(context)?, Vec::new());
    let mut preparer = Preparer { task, state: &mut state, worker: &mut worker, builds: Builds::default() };
    for (left, plan) in (0..plans.len()).rev().zip(plans) {
        backends.extend(preparer.prepare(plan, left == 0)?);
    }
    let surroundings = Surroundings {
        file_id: &|path| file_id(&project.dir.join(path)),
        write_log: &|TestKey(backend, suite, name), text| {
            context.evidence.write_log(&[backend, suite, name], text.into())
        },
        in_job: context.in_job,
    };
    restore(&mut state, journal.earlier_entries()?, &surroundings);
    for ready in &backends {
        ready.suites.iter().for_each(|suite| context.watch_strays(&ready.installed.backend.name, suite));
    }

    let count = state.start(std::thread::available_parallelism().map_or(1, usize::from));
    let workers = Workers::new(state, &context.cancel);
    std::thread::scope(|scope| {
        let (workers, backends) = (&workers, &backends[..]);
        let warn = |why: String| {
            workers.state().recorder.warn(format!("fewer tests run at once than were asked for: {why}"))
        };
        for number in 1..count as u32 {
            let work = move || match Worker::new(context) {
                Ok(mut worker) => workers.work(number, &mut LocalExecutor { worker: &mut worker, backends }),
                Err(error) => warn(format!("{error:#}")),
            };
            if let Err(error) = std::thread::Builder::new().spawn_scoped(scope, work) {
                warn(error.to_string());
                break;
            }
        }
        workers.work(0, &mut LocalExecutor { worker: &mut worker, backends });
    });

    context.early.keep_only(None);
    let mut state = workers.into_state();
    backends.into_iter().for_each(|ready| inspect_afterwards(context, &mut state, &ready));
    state.recorder.report.warnings.extend(journal.error());
    let mut record = state.into_record(context.cancel.signal().is_some());
    context.complete(&mut record.report);
    Ok(record)
}

/// Looks at what the tests of a backend left behind: files, lines in the kernel's log, and its runtime.
fn inspect_afterwards(context: &ExecContext<'_>, state: &mut RunState<'_>, ready: &ReadyBackend) {
    let Some(run) = state.backends.iter_mut().find(|run| *run.name == ready.installed.backend.name) else {
        return;
    };
    for suite in &ready.suites {
        let files = context.strays.take(&run.name, &suite.name);
        if !files.is_empty() && suite.stray_files == StrayFiles::Fail {
            let why = format!(
                "tests that ran at once left files behind: {}; with -j1 each is named",
                files.join(", ")
            );
            let test = run.add_unlisted(&suite.name.as_str().into(), STRAYS);
            let failure = Failure { of_process: true, ..Failure::new(Status::Fail, why) };
            run.add_attempt(test, Attempt::with_failure(failure), None);
        }
        if let Some(report) =
            run.suites.iter_mut().flat_map(|run| &mut run.report).find(|it| it.name == suite.name)
        {
            report.stray_files = files;
        }
    }
    ready.signals.in_kernel_log().iter().for_each(|signal| run.health.add_health_line(&signal.line));
    // The whole prefix is read before its vendor is blamed for anything. The next run repairs a damaged one.
    if (!run.health.findings.is_empty() || run.health.crashes.has_crash_in_backend())
        && let Some(damage) = runtime::damage(&ready.installed.runtime)
    {
        run.health.record_damage(damage);
    }
}
