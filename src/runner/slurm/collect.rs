//! Joins what the jobs of one backend gave into the run's record.

use super::array::{Array, ShardState, failed_its_node};
use super::client::Client;
use super::job;
use crate::model::event::Event;
use crate::model::journal::JournalEntry;
use crate::model::quarantine::Scope;
use crate::model::report::{BackendReport, BackendStatus, Report};
use crate::policy::merge::{check_tests, join, rebase};
use crate::runner::record::RunRecord;
use crate::runner::task::RunTask;
use crate::store::journal::JournalReader;
use std::collections::BTreeMap;

/// `untested` is the backend's report for when no job gave one.
pub fn collect(
    task: &RunTask<'_>,
    client: &Client<'_>,
    mut array: Array<'_>,
    untested: BackendReport,
    whole: &mut RunRecord,
) {
    let name = &array.backend.name;
    let below =
        array.folder.strip_prefix(&task.context.evidence.out).unwrap_or(&array.folder).display().to_string();
    let prefix = |index: u32| format!("{below}/{index}");
    let works_somewhere = array.works_somewhere();
    let mut joined = RunRecord::default();
    let (count, mut complete) = (array.shards.len(), true);

    for shard in std::mem::take(&mut array.shards) {
        let is_final = matches!(shard.state, ShardState::Tested | ShardState::Failed);
        complete &= matches!(shard.state, ShardState::Tested);
        let had_bad_node = shard.record.as_ref().is_some_and(|record| failed_its_node(&record.report));
        // Where the backend works nowhere, its nodes' own reasons say more.
        if let ShardState::GivenUp(why) = &shard.state
            && (works_somewhere || !had_bad_node)
        {
            joined
                .report
                .errors
                .push(format!("shard {}/{count} of {name} did not finish: {why}", shard.index));
        }
        let salvaged = || salvage(&array.folder.join(shard.index.to_string()).join(job::JOURNAL));
        let mut record = shard.record.filter(|_| is_final).unwrap_or_else(salvaged);
        if had_bad_node {
            (record.report.backends, record.report.findings, record.report.other_attempts) =
                Default::default();
        }
        rebase(&mut record.report, &prefix(shard.index));
        joined.append(record);
    }

    for (node, (index, mut report)) in std::mem::take(&mut array.bad_nodes) {
        rebase(&mut report, &prefix(index));
        (report.suites, report.errors) = (Vec::new(), Vec::new());
        if works_somewhere {
            set_aside(task, client, &node, &mut report);
        }
        join(&mut joined.report, report);
    }
    if works_somewhere
        && (complete || joined.report.errors.is_empty())
        && task.context.cancel.signal().is_none()
    {
        joined.report.errors.extend(check_tests(&joined.report));
    }
    if joined.report.backends.is_empty() {
        let reason =
            joined.report.errors.first().cloned().unwrap_or_else(|| "its jobs were cancelled".into());
        joined.report.backends.push(BackendReport {
            status: BackendStatus::Unavailable,
            reason: Some(reason),
            fallback: false,
            ..untested
        });
    }
    joined.report.warnings.append(&mut array.warnings);
    joined.report.backends.iter().for_each(|backend| task.observer.event(Event::Backend(backend)));
    whole.append(joined);
}

/// The results of a shard whose last job did not come to its end.
fn salvage(journal: &std::path::Path) -> RunRecord {
    let mut record = RunRecord::default();
    let (mut results, mut crashes) = (BTreeMap::new(), Vec::new());
    let _ = JournalReader::new(journal).read(|entry| match entry {
        JournalEntry::Result(test) => drop(results.insert(test.id(), *test)),
        JournalEntry::Crash(crash) => crashes.push(*crash),
        _ => {}
    });
    results.into_values().for_each(|test| record.push(test, None));
    record.report.keep_unnamed(crashes);
    record
}

/// Since the backend works elsewhere, what this node found is the node's own trouble.
fn set_aside(task: &RunTask<'_>, client: &Client<'_>, node: &str, report: &mut Report) {
    let project = task.context.project;
    for finding in report.findings.iter_mut().filter(|finding| finding.scope == Scope::Backend) {
        finding.scope = Scope::Device { host: node.to_owned(), device: None };
    }
    for backend in std::mem::take(&mut report.backends).into_iter().filter(|backend| !backend.excused) {
        let why = backend.reason.unwrap_or_default();

        let mut warning =
            format!("node {node} is set aside for {}, which works on other nodes: {why}", backend.name);
        if project.matrix.slurm.drain
            && backend.status == BackendStatus::Broken
            && !project.is_read_only(task.options)
        {
            warning += &match client.drain(node, &format!("ci-orch: the probe of {} fails", backend.name)) {
                Ok(()) => "; it is drained".to_owned(),
                Err(error) => format!("; it could not be drained: {error:#}"),
            };
        }
        task.observer.event(Event::Warning(&warning));
        report.warnings.push(warning);
    }
}
