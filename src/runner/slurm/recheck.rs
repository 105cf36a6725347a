//! Rechecks as jobs: on the node that was set aside, or on any node for an entry that binds to none.

use std::path::PathBuf;

use anyhow::Result;

use super::array::{JobEnd, Submitted};
use super::client::Client;
use super::job::{self, script_in, write_spec};
use super::job::{JobOutcome, JobSpec};
use super::poll::{Poller, stop_jobs};
use crate::config::backend::Backend;
use crate::model::event::Event;
use crate::model::quarantine::ListedEntry;
use crate::model::report::OtherAttempt;
use crate::model::report::Report;
use crate::policy::merge::rebase;
use crate::policy::quarantine::RecheckResult;
use crate::quarantine::QuarantineService;
use crate::runner::backend_plan::BackendPlan;
use crate::runner::task::RunTask;
use crate::store::runs::new_id;

/// Runs those that are due, and adds what came of them to `report`.
pub fn recheck(
    task: &RunTask<'_>,
    quarantine: &mut QuarantineService<'_>,
    backend: &Backend,
    report: &mut Report,
) -> Result<()> {
    let due = quarantine.due_on_nodes(backend)?;
    if due.is_empty() {
        return Ok(());
    }
    let (project, id) = (task.context.project, new_id());
    let client = Client::new(project, &id);
    let nodes = client.nodes(&backend.slurm)?;
    let mut could_not = |entry: &ListedEntry, why: String| {
        report.warnings.push(format!("the recheck of {} could not run: {why}", entry.subject()));
    };
    let mut waiting: Vec<(ListedEntry, PathBuf, Submitted)> = Vec::new();
    for (number, (entry, recheck)) in due.into_iter().enumerate() {
        match entry.host.as_ref().map(|host| nodes.iter().find(|node| node.name == *host)) {
            // It is a runner of another kind, which rechecks for itself.
            Some(None) => continue,
            Some(Some(node)) if !node.is_up => {
                could_not(&entry, "the node is down or drained".into());
                continue;
            }
            _ => {}
        }
        let folder = task.context.evidence.out.join("slurm").join(format!("recheck-{id}-{number}"));
        let plan = BackendPlan { backend: backend.name.clone(), ..BackendPlan::default() };
        let recheck = Some(recheck);
        write_spec(&folder, JobSpec { recheck, ..JobSpec::new(project, task.options.clone(), 1, plan) })?;
        let node = entry.host.iter().map(|host| format!("--nodelist={host}"));
        let options = node.chain(["--array=1".into(), job::OUTPUT.into()]).collect();
        task.observer.event(Event::Step(&format!("rechecking {}", entry.subject())));
        match client.submit(&backend.slurm, &folder, options, &script_in(&folder)) {
            Ok(id) => waiting.push((entry, folder, Submitted::new(format!("{id}_1")))),
            Err(error) => could_not(&entry, format!("{error:#}")),
        }
    }

    let mut poller = Poller::new();
    let mut results = Vec::new();
    while !waiting.is_empty()
        && let Ok(Some(jobs)) = poller.poll(task, &client, || {})
    {
        waiting.retain_mut(|(entry, folder, job)| {
            match job.end(folder, &jobs, project.matrix.slurm.patience.0) {
                None => return true,
                Some(JobEnd::Ended(JobOutcome::Rechecked(result))) => {
                    results.push((entry.clone(), folder.clone(), result))
                }
                Some(JobEnd::Ended(JobOutcome::Failed(why)) | JobEnd::NeverStarts(why)) => {
                    could_not(entry, why)
                }
                Some(JobEnd::Lost | JobEnd::Ended(JobOutcome::Tested { .. })) => {
                    could_not(entry, "its job was lost".into())
                }
            }
            false
        });
    }
    for (entry, folder, result) in results {
        if let RecheckResult::Broke { subject, attempt, .. } = &result {
            let other =
                OtherAttempt::new(&backend.name, format!("recheck of {subject}"), (**attempt).clone());
            let mut part = Report { other_attempts: vec![other], ..Report::default() };
            rebase(
                &mut part,
                &folder.strip_prefix(&task.context.evidence.out).unwrap_or(&folder).to_string_lossy(),
            );
            report.other_attempts.append(&mut part.other_attempts);
        }
        quarantine
            .rechecked_on_node(&entry, result)?
            .into_iter()
            .for_each(|rechecked| rechecked.add_to(report));
    }
    stop_jobs(&client)
}
