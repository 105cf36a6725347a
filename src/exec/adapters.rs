//! Lists and runs a suite's tests through its adapter.

mod batch;
pub mod files;
mod host;
mod listing;
mod single;
mod variables;

use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use anyhow::Result;

pub use self::files::is_program;
use self::host::LocalHost;
pub use self::listing::list;
use super::installed_backend::InstalledBackend;
use super::launch::{Launch, Launched, Worker};
use crate::backend::Device;
use crate::config::suite::{ChildCrashes, KernelCache, StrayFiles, Suite};
use crate::framework::{self, Case, Framework, ReportedStatus};
use crate::model::attempt::{Attempt, Status};
use crate::model::case::{Command, Wrapper};
use crate::model::crash::Site;
use crate::project::Project;
use crate::sandbox::End;

/// Large, since a binary of 200,000 cases takes a second to start.
const MOST_IN_A_BATCH: usize = 50_000;

/// The tests of one suite on one backend.
pub struct TestList {
    pub cases: Vec<Case>,
    /// What the user may have meant as a test, and is left out. Each names the suite.
    pub warnings: Vec<String>,
    /// How many tests the next batch takes at most. It shrinks where long batches keep being cut short.
    stride: AtomicUsize,
    /// Its binary does not say where tests start and end, so each needs a process.
    silent: AtomicBool,
}

pub enum ListOutcome {
    Tests(TestList),
    /// The listing failed, crashed or hung.
    Broke(Box<Attempt>),
}

/// Tests to run on one device.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub installed: &'a InstalledBackend,
    pub suite: &'a Suite,
    pub device: Option<&'a Device>,
    pub listing: &'a TestList,
    /// Places in the listing; several only if all are batchable.
    pub cases: &'a [usize],
    pub cold: bool,
    pub wrapper: Option<&'a Wrapper>,
    pub leave_device: Option<&'a dyn Fn()>,
}

/// News of a test, by its place in the listing.
pub enum Progress {
    /// May come more than once.
    Started(usize),
    Finished(usize, Attempt),
}

/// Gives at least one result unless it is cancelled. What has none must be queued again.
pub fn run(worker: &mut Worker, work: &Work, progress: &mut dyn FnMut(Progress)) -> Result<()> {
    let mut cases = Vec::with_capacity(work.cases.len());
    for &case in work.cases {
        match &work.case(case).plan().settled {
            Some(reported) => progress(Progress::Finished(case, without_running(reported))),
            None => cases.push(case),
        }
    }
    match (work.framework().batches(), cases.first()) {
        (_, None) => Ok(()),
        (Some(framework), _) => batch::run(worker, work, framework, cases, progress),
        (None, Some(&case)) => single::run(worker, work, case, progress),
    }
}

/// The most tests that one process may run. A folder, a cache or strays of a test's own need a process too.
pub fn batch_limit(suite: &Suite) -> usize {
    let can = framework::of(suite.kind).batches().is_some();
    let apart =
        suite.scratch || suite.kernel_cache == KernelCache::Cold || suite.stray_files == StrayFiles::Fail;
    if can && suite.batch && !apart { MOST_IN_A_BATCH } else { 1 }
}

/// The command that runs the first of the work's tests, with no file of a worker's.
pub fn command(project: &Project, work: &Work) -> Result<Command> {
    let test = work.framework().command(work.suite, work.case(work.cases[0]), &work.host(project))?;
    Ok(work.wrap(test.command))
}

impl<'a> Work<'a> {
    fn framework(&self) -> &'static dyn Framework {
        framework::of(self.suite.kind)
    }

    fn host(&self, project: &'a Project) -> LocalHost<'a> {
        let Self { installed, suite, device, wrapper, .. } = *self;
        LocalHost { project, installed, suite, device, wrapper }
    }

    fn case(&self, case: usize) -> &'a Case {
        &self.listing.cases[case]
    }

    fn timeout(&self, case: usize) -> Duration {
        self.case(case).plan().timeout.unwrap_or(self.suite.timeout.0)
    }

    fn wrap(&self, command: Command) -> Command {
        match self.wrapper {
            Some(wrapper) => wrapper.wrap(command),
            None => command,
        }
    }

    fn launch(&self, case: usize, command: &'a Command) -> Launch<'a> {
        Launch {
            installed: self.installed,
            device: self.device,
            suite: Some(self.suite),
            name: &self.case(case).name,
            command,
            timeout: self.timeout(case),
            sources: &self.case(case).plan().sources,
            cold: self.cold,
            leave_device: self.leave_device,
        }
    }
}

/// How long a framework may take to start, list or exit. A short limit for tests must not cut that off.
fn patience(suite: &Suite) -> Duration {
    suite.timeout.0.max(framework::of(suite.kind).startup_time())
}

fn without_running(reported: &ReportedStatus) -> Attempt {
    let output = reported.message.iter().flat_map(|message| [message.as_bytes(), b"\n"].concat()).collect();
    Attempt { status: reported.status, message: reported.message.clone(), output, ..Attempt::default() }
}

/// Joins what the framework says of an exit code with what the sandbox saw.
fn judge(
    project: &Project,
    mut launched: Launched,
    by_exit: impl FnOnce(i32, &[u8]) -> ReportedStatus,
) -> Attempt {
    let End::Exited(code) = launched.end else { return launched.attempt(|_| Status::Fail) };
    let reported = by_exit(code, &launched.output);
    let mut status = reported.status;
    if status == Status::XFail && launched.child_crashes == ChildCrashes::Crash {
        // A failed `assert` is how many tests fail as expected. No other crash is expected.
        for fault in &mut launched.faults {
            let is_abort = fault.crash.signal.as_deref() == Some("SIGABRT");
            fault.deliberate |= is_abort && fault.crash.site != Site::Backend;
        }
        if launched.faults.iter().any(|fault| !fault.deliberate) {
            status = Status::Fail;
        }
    }
    let mut attempt = launched.attempt(|_| status);
    let message = reported.message.map(|message| project.secrets.mask(&message).into_owned());
    match message.filter(|_| attempt.status == reported.status) {
        Some(note) if attempt.status == Status::Pass => attempt.notes.push(note),
        Some(message) => attempt.message = Some(message),
        None => {}
    }
    attempt
}
