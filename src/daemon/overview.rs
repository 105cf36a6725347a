//! The state of things at a glance, as the API, the dashboard and `ci-orch status` all give it.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::config::backend::Backend;
use crate::model::exit;
use crate::model::quarantine::ListedEntry;
use crate::model::report::{BackendReport, BackendStatus, RunInfo};
use crate::project::Project;
use crate::report::digest::{self, Counts};
use crate::report::html::mark;
use crate::report::verdict;
use crate::store::Store;
use crate::store::history::PastRun;

/// A backend as its last run and the quarantine show it.
#[derive(Serialize)]
pub struct BackendState {
    pub name: String,
    /// As in a report, or `unknown` before its first run.
    pub status: &'static str,
    pub reason: Option<String>,
    pub device: Option<String>,
    pub driver: Option<String>,
    pub pins: BTreeMap<String, String>,
    pub fallback: bool,
    pub run: Option<String>,
    pub tested: Option<Timestamp>,
    pub counts: Counts,
    #[serde(skip)]
    pub mark: &'static str,
    #[serde(skip)]
    pub word: &'static str,
    #[serde(skip)]
    pub note: String,
}

impl BackendState {
    pub fn needs_attention(&self) -> bool {
        !matches!(self.mark, "pass" | "flaky" | "skip")
    }
}

/// Each backend of the matrix, in its order.
pub fn backends(project: &Project, store: &Store, quarantine: &[ListedEntry]) -> Result<Vec<BackendState>> {
    let state = |backend: &Backend| {
        Ok(backend_state(project, backend, store.last_run_of(&backend.name)?, quarantine))
    };
    project.matrix.backends().map(state).collect()
}

fn backend_state(
    project: &Project,
    backend: &Backend,
    run: Option<PastRun>,
    quarantine: &[ListedEntry],
) -> BackendState {
    let pins = project.pins_of(backend).versions();
    let last = run.as_ref().and_then(|run| run.head.backends.iter().find(|last| last.name == backend.name));
    let counts = run.as_ref().map(|run| run.counts_of(&backend.name)).unwrap_or_default();
    let stops_it = |entry: &&ListedEntry| {
        (entry.backend == backend.name && entry.test.is_none() && entry.device.is_none())
            && entry.host.as_ref().is_none_or(|host| *host == project.host)
            && entry.pins.as_ref().is_none_or(|bound| *bound == pins)
            // One that a later run did not obey binds another configuration.
            && !(last.is_some_and(|last| last.status == BackendStatus::Ok)
                && !entry.manual && run.as_ref().is_some_and(|run| !run.head.run.read_only && run.head.run.started > entry.since))
    };
    let mut now =
        last.cloned().unwrap_or_else(|| BackendReport { pins: pins.clone(), ..BackendReport::default() });
    let mut known = last.is_some();
    if let Some(why) = &backend.disabled {
        (now.status, now.reason, known) = (BackendStatus::Disabled, Some(why.clone()), true);
    } else if let Some(entry) = quarantine.iter().find(stops_it) {
        (now.status, now.reason, known) = (BackendStatus::Quarantined, Some(entry.reason.clone()), true);
    } else if now.status == BackendStatus::Quarantined
        && !quarantine.iter().any(|entry| entry.backend == backend.name)
    {
        (now.reason, known) = (Some("released, and not tested since".into()), false);
    }
    // The crashes that led to a quarantine are no news beside it.
    let shown = if now.status == BackendStatus::Quarantined && !now.is_tested() {
        &Counts::default()
    } else {
        &counts
    };
    let exit_code = run.as_ref().map_or(exit::OK, |run| run.head.exit_code);
    BackendState {
        name: backend.name.clone(),
        status: if known { now.status.as_str() } else { "unknown" },
        mark: if known { mark::of_backend(&now, shown, exit_code) } else { "skip" },
        word: if known { mark::backend_word(&now, shown, exit_code) } else { "untested" },
        note: digest::backend_note(&now),
        reason: now.reason,
        device: now.device,
        driver: now.driver,
        pins: now.pins,
        fallback: now.fallback,
        run: run.as_ref().map(|run| run.head.run.id.clone()),
        tested: run.as_ref().map(|run| run.head.run.started),
        counts,
    }
}

/// A run as lists give it.
#[derive(Serialize)]
pub struct RunSummary {
    #[serde(flatten)]
    pub run: RunInfo,
    pub exit_code: u8,
    pub result: &'static str,
    pub counts: Counts,
    pub backends: Vec<RunBackend>,
}

#[derive(Serialize)]
pub struct RunBackend {
    pub name: String,
    pub status: BackendStatus,
    pub counts: Counts,
}

impl RunSummary {
    pub fn of(run: &PastRun) -> Self {
        let backend = |b: &BackendReport| RunBackend {
            name: b.name.clone(),
            status: b.status,
            counts: run.counts_of(&b.name),
        };
        Self {
            run: run.head.run.clone(),
            exit_code: run.head.exit_code,
            result: verdict::word(run.head.exit_code),
            counts: run.totals(),
            backends: run.head.backends.iter().map(backend).collect(),
        }
    }
}
