//! Rechecks as jobs: on the node that was set aside, or on any node for an entry that binds to none.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use super::array::{Fate, Submitted};
use super::client::Client;
use super::job::{JobSpec, Outcome};
use super::{Poller, job, script_in, stop_jobs, write_spec};
use crate::config::backend::Backend;
use crate::exec::trial::Rounds;
use crate::model::event::Event;
use crate::model::quarantine::Listed;
use crate::model::report::Report;
use crate::project::shown;
use crate::quarantine::QuarantineService;
use crate::runner::backend_plan::BackendPlan;
use crate::runner::gather::Task;
use crate::store::runs::new_id;

/// Runs those that are due, and adds what came of them to `report`.
pub fn recheck(
    task: &Task<'_>,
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
    let mut could_not = |entry: &Listed, why: String| {
        report.warnings.push(format!("the recheck of {} could not run: {why}", entry.subject()));
    };
    let mut waiting: Vec<(Listed, PathBuf, Submitted)> = Vec::new();
    for (number, (entry, rounds, tests)) in due.into_iter().enumerate() {
        match entry.host.as_ref().map(|host| nodes.iter().find(|node| node.name == *host)) {
            // It is a runner of another kind, which rechecks for itself.
            Some(None) => continue,
            Some(Some(node)) if !node.is_up => {
                could_not(&entry, "the node is down or drained".into());
                continue;
            }
            _ => {}
        }
        let folder = task.context.out.join("slurm").join(format!("recheck-{id}-{number}"));
        let orders = BackendPlan { backend: backend.name.clone(), ..BackendPlan::default() };
        let recheck = Some(job::Recheck { rounds, device: entry.device.clone(), tests });
        write_spec(&folder, JobSpec { recheck, ..JobSpec::new(project, task.options.clone(), 1, orders) })?;
        let node = entry.host.iter().map(|host| format!("--nodelist={host}"));
        let options = node.chain(["--array=1".into(), job::OUTPUT.into()]).collect();
        task.observer.event(Event::Step(&format!("rechecking {}", entry.subject())));
        match client.submit(&backend.slurm, &folder, options, &script_in(&folder)) {
            Ok(id) => waiting.push((entry, folder, Submitted::new(format!("{id}_1")))),
            Err(error) => could_not(&entry, format!("{error:#}")),
        }
    }

    let mut poller = Poller { began: Instant::now(), last_answer: Instant::now() };
    let mut results = Vec::new();
    while !waiting.is_empty()
        && let Ok(Some(jobs)) = poller.poll(task, &client, || {})
    {
        waiting.retain_mut(|(entry, folder, job)| {
            match job.fate(folder, &jobs, project.matrix.slurm.patience.0) {
                None => return true,
                Some(Fate::Ended(Outcome::Rechecked(Rounds::Clean { .. }))) => {
                    results.push((entry.clone(), Ok(())))
                }
                Some(Fate::Ended(Outcome::Rechecked(Rounds::Broke { round, why, backtrace, .. }))) => {
                    let see = backtrace
                        .map(|path| format!("; see {}", shown(&folder.join(path))))
                        .unwrap_or_default();
                    results.push((entry.clone(), Err((round, why + &see))));
                }
                Some(Fate::Ended(Outcome::Failed(why)) | Fate::NeverStarts(why)) => could_not(entry, why),
                Some(Fate::Lost | Fate::Ended(Outcome::Tested { .. })) => {
                    could_not(entry, "its job was lost".into())
                }
            }
            false
        });
    }
    for (entry, result) in results {
        report.quarantine.extend(quarantine.rechecked_on_node(&entry, result)?);
    }
    stop_jobs(&client)
}
