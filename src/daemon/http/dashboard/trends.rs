//! Flaky and slow tests, and one test across backends.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::sources::{GRID_RUNS, PageData, entry};
use crate::daemon::http::error::HttpError;
use crate::model::test_result::TestResult;
use crate::report::digest::{self, Counts, past_tense};
use crate::report::html::run::tally;
use crate::store::history::RunStamp;

const LISTED: u32 = 20;
const FOUND: u32 = 200;

pub fn list(sources: &PageData) -> Result<Value> {
    let (store, search) = (&sources.store, sources.asked("q").trim());
    if !search.is_empty() {
        return Ok(context! { search, found => Serde(store.find_tests(search, FOUND)?), limit => FOUND });
    }
    let runs = store.run_stamps(GRID_RUNS)?;
    let unsteady = store.unsteady_tests(&runs)?;
    Ok(context! {
        runs => runs.len(),
        flaky => context! {
            shown => unsteady.iter().take(LISTED as usize).map(|test| Value::from(Serde(test))).collect::<Value>(),
            more => unsteady.len().saturating_sub(LISTED as usize),
        },
        slow => Serde(store.slowest_tests(LISTED)?),
    })
}

pub fn one(sources: &PageData) -> Result<Value> {
    let (store, id) = (&sources.store, sources.asked("id"));
    let runs = store.run_stamps(GRID_RUNS)?;
    let mut everywhere = store.test_everywhere(id)?;
    if everywhere.is_empty() {
        return Err(HttpError::not_found(format!("no kept run has a test `{id}`")).into());
    }
    everywhere.sort_by_key(|test| sources.project.matrix.backends().position(|b| b.name == test.backend));
    let (mut backends, mut failures) = (Vec::new(), Vec::new());
    for test in everywhere {
        let results: Vec<_> =
            runs.iter().map(|run| store.result(run.key, test.key)).collect::<Result<_>>()?;
        let mut counts = Counts::default();
        results.iter().flatten().for_each(|result| counts.add(result.outcome));
        let cells = runs.iter().zip(&results).map(|(run, result)| Some(cell(run, result.as_ref()?)));
        backends.push(context! {
            name => &*test.backend,
            mark => test.outcome.as_str(),
            word => past_tense(test.outcome),
            duration_ms => test.duration_ms,
            counts => tally(&counts),
            cells => cells.collect::<Value>(),
        });
        let failed =
            |result: &TestResult| result.outcome.is_failure() || digest::failure_rate(result).is_some();
        failures
            .extend(runs.iter().zip(results).filter_map(|(run, result)| Some((run, result.filter(failed)?))));
    }
    failures.sort_by_key(|(run, _)| -run.key);
    let held = sources.quarantine.iter().filter(|entry| entry.test.as_deref() == Some(id));
    let failure = |(run, result): &(&RunStamp, TestResult)| {
        context! { run => Serde(run), reason => digest::reason(result), ..Value::from(Serde(result)) }
    };
    Ok(context! {
        id,
        backends,
        runs => Serde(&runs),
        quarantine => held.map(entry).collect::<Value>(),
        failures => failures.iter().take(LISTED as usize).map(failure).collect::<Value>(),
    })
}

fn cell(run: &RunStamp, result: &TestResult) -> Value {
    context! {
        mark => result.outcome.as_str(),
        words => past_tense(result.outcome),
        duration_ms => result.duration_ms,
        run => &*run.id,
        started => Serde(run.started),
    }
}
