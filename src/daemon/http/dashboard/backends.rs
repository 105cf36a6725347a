//! The overview and the quarantine.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::crashes;
use super::sources::{GRID_RUNS, PageData, entry};
use crate::daemon::overview::{self, BackendState};
use crate::model::text::count;
use crate::quarantine;
use crate::report::html::mark;
use crate::report::html::run::tally;
use crate::report::text::some_of;
use crate::store::history::PastRun;

pub fn overview(sources: &PageData) -> Result<Value> {
    let backends = overview::backends(&sources.project, &sources.store, &sources.quarantine)?;
    let runs = sources.store.past_runs(GRID_RUNS, None)?;
    let (mark, headline, detail) = if sources.daemon.problems.contains_key("update") {
        (
            "unavailable",
            "The update fails, so nothing new is tested".into(),
            "The results below are from before.".into(),
        )
    } else {
        headline(&backends, runs.first())
    };
    let row = |backend: &BackendState| {
        context! {
            mark => backend.mark,
            word => backend.word,
            note => &*backend.note,
            counts => tally(&backend.counts),
            cells => runs.iter().map(|run| cell(run, &backend.name)).collect::<Value>(),
            ..Value::from(Serde(backend))
        }
    };
    Ok(context! {
        mark,
        headline,
        detail,
        backends => backends.iter().map(row).collect::<Value>(),
        runs => Serde(runs.iter().map(|run| &run.head.run).collect::<Vec<_>>()),
        job => sources.daemon.current.as_ref().map(|job| job.in_words()),
        next_run => Serde(sources.daemon.next_run),
        quarantine => entries(sources),
        crashes => crashes::groups(sources, GRID_RUNS, 5)?,
    })
}

/// The state of everything as a mark, a headline and a line below it.
fn headline(backends: &[BackendState], last: Option<&PastRun>) -> (&'static str, String, String) {
    let list =
        |backends: &[&BackendState]| some_of(backends.iter().map(|b| format!("{}: {}", b.name, b.word)), 6);
    let unhealthy: Vec<_> = backends.iter().filter(|backend| backend.needs_attention()).collect();
    let (idle, healthy): (Vec<_>, Vec<_>) = backends.iter().partition(|backend| backend.mark == "skip");
    if !unhealthy.is_empty() {
        let mark = if unhealthy.iter().all(|backend| backend.mark == "quarantined") {
            "quarantined"
        } else {
            "broken"
        };
        let verb = if unhealthy.len() == 1 { "needs" } else { "need" };
        return (
            mark,
            format!("{} of {} {verb} attention", unhealthy.len(), count(backends.len(), "backend")),
            list(&unhealthy),
        );
    }
    match last.map(|run| run.head.errors.first()) {
        None => ("skip", "No run yet".into(), "The first run will fill this page.".into()),
        Some(Some(error)) => ("unavailable", "The last run could not test everything".into(), error.clone()),
        _ if healthy.is_empty() => ("skip", "No backend has been tested".into(), list(&idle)),
        _ if idle.is_empty() => (
            "pass",
            "Every backend is healthy".into(),
            format!("{} passed the last run.", count(healthy.len(), "backend")),
        ),
        _ => ("pass", "Every tested backend is healthy".into(), list(&idle)),
    }
}

fn cell(run: &PastRun, name: &str) -> Option<Value> {
    let backend = run.head.backends.iter().find(|backend| backend.name == name)?;
    let counts = run.counts_of(name);
    let words = [mark::backend_word(backend, &counts, run.head.exit_code), &counts.in_words()].join(": ");
    Some(context! {
        mark => mark::of_backend(backend, &counts, run.head.exit_code),
        words => words.trim_end_matches(": "),
        run => &*run.head.run.id,
        started => Serde(run.head.run.started),
    })
}

fn entries(sources: &PageData) -> Value {
    sources.quarantine.iter().map(entry).collect()
}

pub fn quarantine(sources: &PageData) -> Result<Value> {
    Ok(context! { quarantine => entries(sources), outbox => quarantine::outbox_len(&sources.project)? })
}
