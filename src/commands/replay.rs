//! Runs one test again, as a run would, or under gdb.

mod gdb;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};

use crate::crash::blame;
use crate::exec::adapters;
use crate::exec::adapters::Work;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::{ExecContext, Launch};
use crate::exec::trial::{Located, Trial};
use crate::model::attempt::Attempt;
use crate::model::crash::Crash;
use crate::model::event::{Event, Observer};
use crate::model::exit::UsageError;
use crate::model::text::unknown_name;
use crate::project::Project;
use crate::sys::Cancel;

/// The folders of this many replays are kept.
const KEPT: usize = 10;

pub struct Request<'a> {
    pub backend: &'a str,
    pub device: Option<&'a str>,
    /// `SUITE/NAME`.
    pub test: &'a str,
    pub keep_temp: bool,
    pub who_wrote: Option<&'a Path>,
}

pub struct Replayed {
    pub attempt: Attempt,
    /// The folder that its backtraces are relative to.
    pub out: PathBuf,
    /// The distinct stacks that wrote the file that was asked about.
    pub writers: Vec<Crash>,
}

pub fn replay(
    project: &Project,
    request: &Request,
    observer: &dyn Observer,
    cancel: &Cancel,
) -> Result<Replayed> {
    let (installed, context) = prepare(project, request, observer, cancel)?;
    let mut trial = Trial::new(&context, &installed, request.device)?;
    observer.event(Event::Step(&format!("running {}", request.test)));
    let Some(mut attempt) = trial.test(request.test)? else { return Err(missing(&trial, request.test)) };
    if let Some(crash) = &mut attempt.crash {
        blame::alone(crash, &project.matrix.quarantine);
    }
    let mut writers: Vec<Crash> = Vec::new();
    for writer in context.writers().drain(..) {
        if writers.iter().all(|known| known.stack != writer.stack) {
            writers.push(writer);
        }
    }
    Ok(Replayed { attempt, out: context.out.clone(), writers })
}

/// Runs the test in gdb on this terminal, until the user leaves gdb. `ready` is called just before.
pub fn debug(
    project: &Project,
    request: &Request,
    observer: &dyn Observer,
    cancel: &Cancel,
    ready: impl FnOnce(),
) -> Result<()> {
    let (installed, context) = prepare(project, request, observer, cancel)?;
    let mut trial = Trial::new(&context, &installed, request.device)?;
    let (listed, index) = match trial.locate(request.test)? {
        Located::Test(listed, index) => (listed, index),
        Located::Missing => return Err(missing(&trial, request.test)),
        Located::Broke(attempt) => {
            let (why, command) = (attempt.message.unwrap_or_default(), attempt.command.unwrap_or_default());
            let tool = format!("ci-orch exec --backend {} -- gdb --args", installed.backend.name);
            bail!("the suite broke while it listed its tests ({why}); debug that with: {tool} {command}")
        }
    };
    let device = trial.device();
    let (installed, suite, device) = (&installed, &listed.suite, device.as_ref());
    let (listing, cases) = (&listed.listing, &[index]);
    let work =
        Work { installed, suite, device, listing, cases, cold: false, wrapper: None, leave_device: None };
    let job = trial.worker.job(&Launch {
        installed,
        device,
        suite: Some(suite),
        name: &listing.cases[index].name,
        command: &adapters::command(project, &work)?,
        timeout: suite.timeout.0,
        sources: &[],
        cold: false,
        leave_device: None,
    })?;
    let _slot = trial.take_slot(device)?;
    ready();
    gdb::open(&job, &trial.worker.scratch_file("replay.gdb"), &project.caller)
}

fn prepare<'p>(
    project: &'p Project,
    request: &Request,
    observer: &dyn Observer,
    cancel: &Cancel,
) -> Result<(InstalledBackend, ExecContext<'p>)> {
    let backend = project.backend(request.backend)?;
    let installed = InstalledBackend::prepare(project, backend, &project.pins_of(backend), observer, cancel)?;
    let mut context = ExecContext::new(project, &new_folder(project)?, request.keep_temp, cancel)?;
    context.watch_file =
        request.who_wrote.map(|file| file.components().filter(|it| *it != Component::CurDir).collect());
    Ok((installed, context))
}

/// Where this replay's files go, if it has any. The oldest replays' make room.
fn new_folder(project: &Project) -> Result<PathBuf> {
    // Opening the store makes the state folder, and keeps it out of git.
    project.store()?;
    let parent = project.state_dir.join("replays");
    let mut earlier: Vec<PathBuf> =
        fs::read_dir(&parent).into_iter().flatten().flatten().map(|it| it.path()).collect();
    earlier.sort();
    for old in earlier.iter().rev().skip(KEPT - 1) {
        let _ = fs::remove_dir_all(old);
    }
    Ok(parent.join(format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), std::process::id())))
}

fn missing(trial: &Trial, id: &str) -> anyhow::Error {
    let backend = &trial.installed.backend.name;
    let suites = trial.installed.suites(trial.worker.context.project).unwrap_or_default();
    let message = match id.split_once('/') {
        None => format!("name the test as SUITE/NAME; `ci-orch list --backend {backend}` shows them"),
        Some((suite, _)) if suites.iter().any(|known| known.name == suite) => {
            unknown_name("test", id, trial.names(suite).iter().map(|name| format!("{suite}/{name}")))
        }
        Some((suite, _)) => {
            format!(
                "on backend {backend}: {}",
                unknown_name("suite", suite, suites.iter().map(|it| &it.name))
            )
        }
    };
    UsageError(message).into()
}
