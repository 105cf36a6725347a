//! A sandbox and its private folders. One for each thread.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use libc::{SIGKILL, SIGTERM};

use super::context::ExecContext;
use super::early::StartedJob;
use super::evidence::Examiner;
use super::folders::Folders;
use super::launch::Launch;
use super::launched::Launched;
use super::loaded::LastLoaded;
use super::strays;
use crate::backend;
use crate::config::suite::{ChildCrashes, KernelCache, StrayFiles};
use crate::model::crash::Crash;
use crate::model::text::{file_stem, shell_line, shell_word};
use crate::sandbox::{AfterOutput, Cause, End, Job, Sandbox};

/// Slurm ends a job by signalling each of its processes, so tests can die this much sooner than ci-orch.
pub const SIGNAL_SKEW: Duration = Duration::from_millis(500);

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// Reads a job's output as it comes.
pub type Reader<'a> = Option<&'a mut dyn FnMut(&[u8]) -> AfterOutput>;

pub struct Worker<'c> {
    pub context: &'c ExecContext<'c>,
    /// `None` after an error, so that the next launch gets a new one.
    sandbox: Option<Sandbox>,
    folders: Folders,
    last_loaded: LastLoaded,
    /// The job that is running already, and that the next launch follows in place of its own.
    started: Option<Job>,
}

impl<'c> Worker<'c> {
    pub fn new(context: &'c ExecContext<'c>) -> Result<Self> {
        let (sandbox, folders) = (Some(Sandbox::start(context.mode)?), context.temp.new_folders()?);
        Ok(Self { context, sandbox, folders, last_loaded: LastLoaded::default(), started: None })
    }

    /// A path for a framework's flag or result file. It is no stray, and lasts as long as the worker.
    pub fn scratch_file(&self, name: &str) -> PathBuf {
        self.folders.files().join(name)
    }

    pub fn start_early(mut self, launch: &Launch) -> Result<StartedJob> {
        let (job, mut sandbox) = (self.job(launch)?, Sandbox::start(self.context.mode)?);
        sandbox.start_early(&job)?;
        Ok(StartedJob { sandbox, folders: self.folders, job })
    }

    /// Gives up its own sandbox and folders for the job's.
    pub fn adopt(&mut self, StartedJob { sandbox, folders, job }: StartedJob) {
        (self.sandbox, self.folders, self.started) = (Some(sandbox), folders, Some(job));
    }

    pub fn launch(&mut self, launch: &Launch) -> Result<Launched> {
        self.watch(launch, None, &mut |_| {})
    }

    /// `on_crash` hears at once when the first process crashes, with a stack that is on disk.
    pub fn watch(
        &mut self,
        launch: &Launch,
        reader: Reader,
        on_crash: &mut dyn FnMut(Crash),
    ) -> Result<Launched> {
        let started = self.started.take().map(|job| Job { timeout: launch.timeout, ..job });
        let (context, job) = (self.context, started.map_or_else(|| self.job(launch), Ok)?);
        let command = command_line(launch, &job);
        tracing::debug!("{} {}: {command}", launch.installed.backend.name, launch.id());
        let mut sandbox = self.sandbox.take().map_or_else(|| Sandbox::start(context.mode), Ok)?;
        let suite = launch.suite.map(|suite| (launch.installed.backend.name.clone(), suite.name.clone()));
        let strays_fail = launch.suite.is_some_and(|suite| suite.stray_files == StrayFiles::Fail);
        let is_watched = suite.as_ref().is_some_and(|suite| context.strays.is_watching(suite));
        let visit = launch.shared_folder(context.project).map(|folder| {
            context.strays.enter(&folder, suite.map(|suite| (suite, launch.name)), strays_fail)
        });
        let (examiner, mut saved) = (Examiner { context, launch }, Vec::new());
        let finished = sandbox.run(&job, &context.cancel, reader, &mut |snapshot| {
            let crash = examiner.save_at_once(snapshot);
            crash.iter().filter(|_| snapshot.is_root).for_each(|(_, crash)| on_crash(crash.clone()));
            saved.push(crash);
        });
        let stray_files = match visit {
            Some(visit) => visit.leave(),
            None if is_watched => strays::files_in(&job.cwd),
            None => Vec::new(),
        };
        let mut finished = finished?;
        if context.in_job && matches!(finished.end, End::Signaled(SIGTERM | SIGKILL) | End::Exited(137 | 143))
        {
            let _ = context.cancel.sleep(SIGNAL_SKEW);
        }
        if let Some(why) = finished.unwatched {
            context.unwatched.get_or_init(|| why);
        }
        let loaded = self.last_loaded.get(&examiner.file_owners(), &context.file_ids, &finished.mapped);
        let (installed, suite) = (launch.installed, launch.suite.map(|suite| &*suite.name));
        let used_backend = installed.usage.observe(&installed.environment, suite, &finished.touched);
        let caught = finished.snapshots.extract_if(.., |it| matches!(it.cause, Cause::Caught(_))).collect();

        // A second run under gdb needs the device, so it comes first.
        let missed = examiner.missed_fault(&job, &finished.end, &finished.snapshots, &mut sandbox);
        self.sandbox = Some(sandbox);
        launch.leave_device.inspect(|leave| leave());
        let (mut faults, hang) = examiner.read(&finished.end, finished.snapshots, saved);
        faults.extend(missed);
        Ok(Launched {
            command,
            end: finished.end,
            duration: finished.duration,
            output: finished.output,
            unflushed: finished.unflushed,
            faults,
            caught,
            hang,
            activity: finished.activity,
            loaded,
            used_backend,
            notes: finished.notes,
            stray_files,
            leaked_processes: finished.leaked_processes,
            stuck: finished.stuck,
            kept: self.folders.finish(finished.stuck).map(|(temp, cache)| {
                (temp.strip_prefix(&context.evidence.out).unwrap_or(&temp).display().to_string(), cache)
            }),
            timeout: launch.timeout,
            memory: job.memory,
            child_crashes: launch.suite.map_or(ChildCrashes::Crash, |suite| suite.child_crashes),
            strays_fail,
        })
    }

    /// What `launch` would start, with its private folders made.
    pub fn job(&mut self, launch: &Launch) -> Result<Job> {
        let Launch { installed, suite, command, .. } = *launch;
        let context = self.context;
        let shared = launch.shared_folder(context.project);
        let cold = launch.cold || suite.is_some_and(|suite| suite.kernel_cache == KernelCache::Cold);
        let kept = context.keep_temp.then(|| {
            context.evidence.out.join("temp").join(file_stem(&[&installed.backend.name, &launch.id()]))
        });
        let warm = (!cold).then(|| self.folders.warm_cache(&context.warm_caches(), installed)).flatten();
        let private = self.folders.start(kept, shared.is_none(), warm)?;

        let mut env = installed.env(context.project, launch.device);
        let mut ours = backend::cache_variables(&private.cache);
        ours.insert("TMPDIR".to_owned(), private.tmp.display().to_string());
        ours.extend(installed.environment.temp_variables(&private.tmp));
        if context.keep_temp {
            ours.extend(backend::keep_temp_variables(&private.tmp));
        }
        env.extend(ours.into_iter().filter(|(name, _)| !installed.backend.env.contains_key(name)));
        // Python has a buffer of its own, which cannot be read after a crash.
        env.entry("PYTHONUNBUFFERED".to_owned()).or_insert_with(|| "1".to_owned());
        let on_device = |text: &String| launch.on_device(text);
        for (name, value) in suite.iter().flat_map(|suite| &suite.env) {
            env.insert(name.clone(), on_device(value));
        }
        // Without the backend's folders, the test would load the host's libraries in place of the pinned ones.
        if let Some((own, pinned)) =
            suite.and_then(|suite| suite.env.get(LIBRARY_PATH)).zip(installed.environment.library_path())
        {
            let folders =
                [on_device(own), pinned.to_owned()].into_iter().filter(|folders| !folders.is_empty());
            env.insert(LIBRARY_PATH.to_owned(), folders.collect::<Vec<_>>().join(":"));
        }
        if cold {
            env.extend(backend::cache_variables(&private.cache));
        }
        let cwd = shared.unwrap_or_else(|| private.work.clone());
        env.insert("PWD".to_owned(), cwd.display().to_string());
        for (name, value) in &command.env {
            match value {
                Some(value) => env.insert(name.clone(), on_device(value)),
                None => env.remove(name),
            };
        }

        let mut isolation = suite.map(|suite| suite.isolate.clone()).unwrap_or_default();
        if isolation.files || isolation.tmp {
            let folders =
                [&private.tmp, &private.work, &private.cache, &self.folders.files(), &context.run_folder];
            let present = folders.into_iter().filter(|folder| folder.is_dir());
            isolation.writable.extend(present.map(|folder| folder.display().to_string()));
        }
        Ok(Job {
            argv: command.argv.iter().map(on_device).collect(),
            env,
            timeout: launch.timeout,
            memory: suite.and_then(|suite| suite.memory).map(|size| size.0),
            trace: context.watch_file.is_some() || suite.is_none_or(|suite| suite.trace),
            terminal: suite.is_some_and(|suite| suite.terminal),
            isolation,
            snapshot_dir: self.folders.cores(),
            watch_file: context.watch_file.clone().filter(|_| suite.is_some()),
            watch_use: installed.usage.is_open(&installed.environment, suite.map(|suite| &*suite.name)),
            cwd,
        })
    }
}

/// The command as a shell line, with the variables that its suite and framework set.
fn command_line(launch: &Launch, job: &Job) -> String {
    let of_suite = launch.suite.into_iter().flat_map(|suite| suite.env.keys());
    let names = of_suite.chain(launch.command.env.iter().map(|(name, _)| name));
    let set = names.filter_map(|name| Some(format!("{name}={} ", shell_word(job.env.get(name)?))));
    set.chain([shell_line(&job.argv)]).collect()
}
