//! Starts one process tree on a backend, and keeps the evidence of whatever befalls it.

mod evidence;
mod folders;
mod launched;
mod loaded;
mod strays;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;

pub use self::launched::{Fault, Launched};
pub use self::loaded::file_id;

use self::folders::{Folders, TempRoot};
use super::installed_backend::InstalledBackend;
use crate::backend;
use crate::backend::Device;
use crate::config::suite::{ChildCrashes, KernelCache, StrayFiles, Suite};
use crate::model::case::Command;
use crate::model::crash::Crash;
use crate::model::lock::lock;
use crate::model::text::{file_stem, shell_line, shell_word};
use crate::project::Project;
use crate::sandbox::{AfterOutput, Debugger, End, Job, Mode, Sandbox};
use crate::sys::Cancel;

/// Reads a job's output as it comes.
pub type Reader<'a> = Option<&'a mut dyn FnMut(&[u8]) -> AfterOutput>;

/// What the workers of one run share.
pub struct ExecContext<'p> {
    pub project: &'p Project,
    pub mode: Mode,
    /// The report's folder.
    pub out: PathBuf,
    pub keep_temp: bool,
    pub cancel: Cancel,
    /// Take the stack of whoever writes this file; a relative path stands for any that ends so.
    pub watch_file: Option<PathBuf>,
    writers: Mutex<Vec<Crash>>,
    debugger: Debugger,
    temp: TempRoot,
    strays: strays::Tracker,
    identities: loaded::Identities,
    serial: AtomicU64,
}

impl<'p> ExecContext<'p> {
    /// `CI_ORCH_KEEP_TEMP` also sets `keep_temp`.
    pub fn new(project: &'p Project, out: &Path, keep_temp: bool, cancel: &Cancel) -> Result<Self> {
        let asked = project.env.get("CI_ORCH_KEEP_TEMP").is_some_and(|v| !["", "0", "false"].contains(&&**v));
        let out = std::path::absolute(out)?;
        let temp = TempRoot::new()?;
        let ours = [&out, &project.state_dir, &project.cache_dir, temp.path()];
        Ok(Self {
            project,
            mode: Mode::choose(project.matrix.sandbox)?,
            keep_temp: keep_temp || asked,
            cancel: cancel.clone(),
            watch_file: None,
            writers: Mutex::default(),
            debugger: Debugger::new().cancelled_by(cancel),
            strays: strays::Tracker::new(&ours),
            identities: loaded::Identities::default(),
            serial: AtomicU64::new(0),
            temp,
            out,
        })
    }

    pub fn worker(&self) -> Result<Worker<'_>> {
        Ok(Worker {
            context: self,
            cancel: self.cancel.clone(),
            sandbox: Sandbox::start(self.mode)?,
            folders: Folders::new(self.temp.path().join(self.next_serial().to_string()))?,
            last_loaded: loaded::Last::default(),
        })
    }

    /// From now on, new files in this suite's working folders are strays. Call it after the build.
    pub fn watch_strays(&self, installed: &InstalledBackend, suite: &Suite) {
        if suite.stray_files != StrayFiles::Ignore {
            self.strays.watch(&installed.backend.name, &suite.name);
        }
    }

    /// Reports the strays of a batch for its suite.
    pub fn add_strays(&self, installed: &InstalledBackend, suite: &Suite, files: Vec<String>) {
        self.strays.add(&installed.backend.name, &suite.name, files);
    }

    /// The strays of a suite for which no one test can be named.
    pub fn take_strays(&self, installed: &InstalledBackend, suite: &Suite) -> Vec<String> {
        self.masked(self.strays.take(&installed.backend.name, &suite.name))
    }

    /// The stacks that have written `watch_file`.
    pub fn writers(&self) -> MutexGuard<'_, Vec<Crash>> {
        lock(&self.writers)
    }

    fn masked(&self, texts: Vec<String>) -> Vec<String> {
        texts.iter().map(|text| self.project.secrets.mask(text).into_owned()).collect()
    }

    fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    fn warm_caches(&self) -> PathBuf {
        self.project.cache_dir.join("kernels")
    }
}

/// One process tree to start.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub installed: &'a InstalledBackend,
    pub device: Option<&'a Device>,
    /// `None` for a probe, which starts in an empty folder unless its command names one.
    pub suite: Option<&'a Suite>,
    /// The test's name within its suite.
    pub name: &'a str,
    pub command: &'a Command,
    pub timeout: Duration,
    /// Files that define the test, beside the programs that it runs.
    pub sources: &'a [PathBuf],
    /// Forces an empty kernel cache.
    pub cold: bool,
    /// Called once the tree has ended, before gdb runs.
    pub leave_device: Option<&'a dyn Fn()>,
}

impl Launch<'_> {
    /// `SUITE/NAME`, or a probe's name.
    fn id(&self) -> String {
        self.suite.map_or_else(|| self.name.to_owned(), |suite| format!("{}/{}", suite.name, self.name))
    }

    fn file_stem(&self) -> String {
        file_stem(&[&self.installed.backend.name, &self.id()])
    }

    /// The folder that it shares with others; `None` where it gets an empty one.
    fn shared_folder(&self, project: &Project) -> Option<PathBuf> {
        let of_suite = || {
            let suite = self.suite.filter(|suite| !suite.scratch)?;
            Some(suite.cwd.as_deref().map_or(project.dir.as_path(), Path::new))
        };
        let folder = self.command.cwd.as_deref().or_else(of_suite)?;
        Some(folder.to_str().map_or_else(|| folder.to_owned(), |text| self.on_device(text).into()))
    }

    fn on_device(&self, text: &str) -> String {
        text.replace("${device.id}", self.device.map_or("", |device| &device.id))
    }
}

/// A sandbox and its private folders. One for each thread.
pub struct Worker<'l> {
    pub context: &'l ExecContext<'l>,
    /// Ends this worker's jobs. The lab's, unless it is replaced.
    pub cancel: Cancel,
    sandbox: Sandbox,
    folders: Folders,
    last_loaded: loaded::Last,
}

impl Worker<'_> {
    /// A path for a framework's flag or result file. It is no stray, and lasts as long as the worker.
    pub fn scratch_file(&self, name: &str) -> PathBuf {
        self.folders.files().join(name)
    }

    pub fn launch(&mut self, launch: &Launch, reader: Reader) -> Result<Launched> {
        let context = self.context;
        let job = self.job(launch)?;
        let visit = launch.shared_folder(context.project).map(|folder| context.strays.enter(&folder, launch));
        let finished = self.sandbox.run(&job, &self.cancel, reader, &mut |_| {});
        let stray_files = match visit {
            Some(visit) => visit.leave(),
            None if context.strays.is_watching(launch) => strays::files_in(&job.cwd),
            None => Vec::new(),
        };
        let finished = finished?;

        let loaded = self.last_loaded.get(context, launch, &finished.mapped);
        let mut notes = finished.notes;
        let unwatched = finished.unwatched.filter(|_| finished.end != End::Exited(0));
        notes.extend(unwatched.map(|why| format!("crashes were not watched for, since {why}")));
        let snapshots = finished.snapshots;
        let mut found = evidence::Found::default();
        // A second run under gdb needs the device, so it comes first.
        let examiner = evidence::Examiner { context, launch, job: &job };
        found.faults.extend(examiner.missed_fault(
            &finished.end,
            &snapshots,
            &mut self.sandbox,
            &self.cancel,
        ));
        if let Some(leave_device) = launch.leave_device {
            leave_device();
        }
        examiner.read(&finished.end, snapshots, &mut found);
        notes.extend(self.folders.finish(finished.stuck));

        Ok(Launched {
            command: context.project.secrets.mask(&command_line(launch, &job)).into_owned(),
            end: finished.end,
            duration: finished.duration,
            output: context.project.secrets.mask_bytes(finished.output),
            faults: found.faults,
            hang: found.hang,
            loaded,
            notes: context.masked(notes),
            stray_files: context.masked(stray_files),
            leaked_processes: finished.leaked_processes,
            stuck: finished.stuck,
            timeout: launch.timeout,
            memory: job.memory,
            child_crashes: launch.suite.map_or(ChildCrashes::Crash, |suite| suite.child_crashes),
            strays_fail: launch.suite.is_some_and(|suite| suite.stray_files == StrayFiles::Fail),
        })
    }

    /// What `launch` would start, with its private folders made.
    pub fn job(&mut self, launch: &Launch) -> Result<Job> {
        let Launch { installed, suite, command, .. } = *launch;
        let context = self.context;
        let shared = launch.shared_folder(context.project);
        let cold = launch.cold || suite.is_some_and(|suite| suite.kernel_cache == KernelCache::Cold);
        let kept = context.keep_temp.then(|| context.out.join("temp").join(launch.file_stem()));
        let warm = (!cold).then(|| self.folders.warm_cache(context, installed)).flatten();
        let private = self.folders.start(kept, shared.is_none(), warm)?;

        let mut env = installed.env(context.project, launch.device);
        let mut ours = backend::cache_variables(&private.cache);
        ours.insert("TMPDIR".to_owned(), private.tmp.display().to_string());
        if context.keep_temp {
            ours.extend(backend::keep_temp_variables(&private.tmp));
        }
        env.extend(ours.into_iter().filter(|(name, _)| !installed.backend.env.contains_key(name)));
        let on_device = |text: &String| launch.on_device(text);
        for (name, value) in suite.iter().flat_map(|suite| &suite.env) {
            env.insert(name.clone(), on_device(value));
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
            let folders = [&private.tmp, &private.work, &private.cache, &self.folders.files()];
            let present = folders.into_iter().filter(|folder| folder.is_dir());
            isolation.writable.extend(present.map(|folder| folder.display().to_string()));
        }
        Ok(Job {
            argv: command.argv.iter().map(on_device).collect(),
            env,
            timeout: launch.timeout,
            memory: suite.and_then(|suite| suite.memory).map(|size| size.0),
            trace: context.watch_file.is_some() || suite.is_none_or(|suite| suite.trace),
            isolation,
            snapshot_dir: self.folders.cores(),
            watch_file: context.watch_file.clone().filter(|_| suite.is_some()),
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
