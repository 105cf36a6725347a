//! What the daemon does with the quarantine outside a run.

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::context::DaemonContext;
use super::state::{JobCause, JobKind, RunRequest};
use crate::commands::recheck::{self, new_recheck_folder};
use crate::exec::process::ExecContext;
use crate::model::event::{Event, Observer, Silent};
use crate::model::exit::UsageError;
use crate::model::quarantine::ListedEntry;
use crate::project::Project;
use crate::quarantine::{Decision, Manual, QuarantineService, Rechecked, Target, listed, parse_until};
use crate::sys::Cancel;

/// The body of a request to add or release an entry.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuarantineRequest {
    backend: String,
    test: Option<String>,
    host: Option<String>,
    device: Option<String>,
    #[serde(default)]
    reason: String,
    until: Option<String>,
}

impl QuarantineRequest {
    fn manual(self) -> Result<Manual> {
        let Self { backend, test, host, device, reason, until } = self;
        let until = until
            .as_deref()
            .map(parse_until)
            .transpose()
            .map_err(|hint| UsageError(format!("until: {hint}")))?;
        Ok(Manual { target: Target { backend, test, host, device }, reason, until })
    }
}

/// Opens the quarantine for `act`, and passes its warnings on.
fn with_quarantine<T>(
    daemon: &DaemonContext,
    project: &Project,
    observer: &dyn Observer,
    cancel: &Cancel,
    act: impl FnOnce(&mut QuarantineService<'_>) -> Result<T>,
) -> Result<T> {
    let mut quarantine = QuarantineService::open_with_cancel(project, false, observer, cancel)?;
    let result = act(&mut quarantine);
    quarantine.take_warnings().iter().for_each(|warning| daemon.event(Event::Warning(warning)));
    result
}

pub fn add(daemon: &DaemonContext, request: QuarantineRequest) -> Result<ListedEntry> {
    let manual = request.manual()?;
    let entry = with_quarantine(daemon, &daemon.project(), &Silent, &daemon.stop, |quarantine| {
        quarantine.add(&manual)
    })?;
    daemon.announce("quarantined", json!({"subject": entry.subject(), "reason": entry.reason}));
    Ok(entry)
}

pub fn release(daemon: &DaemonContext, request: QuarantineRequest) -> Result<Vec<ListedEntry>> {
    let target = request.manual()?.target;
    let entries = with_quarantine(daemon, &daemon.project(), &Silent, &daemon.stop, |quarantine| {
        quarantine.release(&target)
    })?;
    for entry in &entries {
        daemon.announce("released", json!({"subject": entry.subject(), "reason": entry.reason}));
    }
    Ok(entries)
}

/// Rechecks `backend`, or all. What is released gets a run.
pub fn recheck(
    daemon: &DaemonContext,
    project: &Project,
    backend: Option<String>,
    only_due: bool,
    cancel: &Cancel,
) -> Result<()> {
    let backends = project.backends(backend.as_slice())?;
    let context = ExecContext::new(project, &new_recheck_folder(project), false, cancel)?;
    with_quarantine(daemon, project, daemon, cancel, |quarantine| {
        for backend in backends.into_iter().filter(|backend| backend.disabled.is_none()) {
            for Rechecked { entry, decision, why } in
                recheck::recheck(&context, quarantine, backend, only_due, daemon)?
            {
                let event = match decision {
                    Decision::Released => "released",
                    Decision::Failed(_) => "recheck-failed",
                    Decision::Undecided => "recheck-undecided",
                };
                daemon.announce(event, json!({"subject": entry.subject(), "reason": why}));
                if matches!(decision, Decision::Released) {
                    let work =
                        JobKind::Run(RunRequest { backends: vec![entry.backend], ..RunRequest::default() });
                    daemon.change(|state| state.enqueue(work, JobCause::Release, Timestamp::now()));
                }
            }
        }
        quarantine.flush();
        Ok(())
    })
}

/// The backends with a recheck due on any host.
pub fn due_on_nodes(project: &Project) -> Result<Vec<String>> {
    let is_due = |entry: &ListedEntry| {
        let backend = project.backend(&entry.backend).ok().filter(|backend| backend.disabled.is_none());
        entry.next_recheck.is_some_and(|due| due <= Timestamp::now())
            && backend.is_some_and(|it| {
                entry.pins.as_ref().is_none_or(|pins| *pins == project.pins_of(it).versions())
            })
    };
    Ok(listed(project)?.into_iter().filter(is_due).map(|entry| entry.backend).collect())
}

/// Learns what others did to the issues, and sends the outbox. Gives the warnings.
pub fn sync(project: &Project, cancel: &Cancel) -> Result<Vec<String>> {
    let mut quarantine = QuarantineService::open_with_cancel(project, false, &Silent, cancel)?;
    quarantine.flush();
    Ok(quarantine.take_warnings())
}
