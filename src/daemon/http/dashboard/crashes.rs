//! Crashes by signature.

use anyhow::{Context, Result};
use jiff::Timestamp;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::sources::{PageData, entry};
use crate::daemon::http::error::HttpError;
use crate::daemon::http::server::find_run;
use crate::report::html::run::file;
use crate::store::history::RunStamp;
use crate::store::history::crashes::CrashHistory;
use crate::store::reports;

/// The runs that are searched, and the signatures that are listed.
const RUNS: u32 = 1000;
const LISTED: usize = 100;
const BARS: usize = 30;

pub fn list(sources: &PageData) -> Result<Value> {
    Ok(context! { crashes => groups(sources, RUNS, LISTED)? })
}

/// The first `limit` signatures of the last `runs` runs.
pub fn groups(sources: &PageData, runs: u32, limit: usize) -> Result<Value> {
    let runs = sources.store.run_stamps(runs)?;
    let all = sources.store.crash_histories(runs.last().map_or(0, |run| run.key))?;
    let shown = all.iter().take(limit).map(|seen| group(sources, seen, &runs));
    Ok(context! {
        runs => runs.len(),
        total => all.len(),
        more => all.len().saturating_sub(limit),
        shown => shown.collect::<Result<Value>>()?,
    })
}

/// The runs that saw it, the newest first, each with its number of crashes.
fn hits<'a>(seen: &CrashHistory, runs: &'a [RunStamp]) -> Vec<(&'a RunStamp, u32)> {
    runs.iter().filter_map(|run| Some((run, *seen.runs.get(&run.key)?))).collect()
}

fn group(sources: &PageData, seen: &CrashHistory, runs: &[RunStamp]) -> Result<Value> {
    let hits = hits(seen, runs);
    let last = hits.first().map(|(run, _)| run);
    let example = last.map(|run| sources.store.example(&seen.signature, run.key)).transpose()?.flatten();
    let crash = example.map(|example| example.crash).unwrap_or_default();
    let held = sources.quarantine.iter().filter(|entry| entry.signature.as_ref() == Some(&seen.signature));
    let counts = runs.iter().map(|run| (run.started, seen.runs.get(&run.key).copied().unwrap_or(0)));
    Ok(context! {
        signature => &*seen.signature,
        crash => Serde(&crash),
        headline => crash.headline(),
        backends => Serde(&seen.backends),
        count => seen.runs.values().sum::<u32>(),
        runs => hits.len(),
        last => Serde(last),
        first => Serde(hits.last().map(|(run, _)| run)),
        plot => Serde(Plot::of(&counts.collect::<Vec<_>>())),
        quarantine => held.map(entry).collect::<Value>(),
    })
}

pub fn one(sources: &PageData) -> Result<Value> {
    let (store, signature) = (&sources.store, sources.asked("signature"));
    let runs = store.run_stamps(RUNS)?;
    let missing =
        || HttpError::not_found(format!("no kept run has a crash with the signature `{signature}`"));
    let all = store.crash_histories(runs.last().map_or(0, |run| run.key))?;
    let seen = all.into_iter().find(|seen| seen.signature == signature).ok_or_else(missing)?;
    let hits = hits(&seen, &runs);
    let ((last, _), (first, _)) = hits.first().zip(hits.last()).ok_or_else(missing)?;
    let example = store.example(signature, last.key)?.context("the crash has just been cleaned away")?;
    let read = reports::reader(&last.out);
    let first = find_run(store, &first.id)?.head;
    let mut rows = Vec::new();
    for &(run, count) in hits.iter().take(15) {
        let tests = store.crashed_tests(signature, run.key, 3)?;
        rows.push(context! { run => Serde(run), count, tests => tests.iter().map(|test| test.id()).collect::<Value>() });
    }
    Ok(context! {
        files => format!("/runs/{}/files/", last.id),
        backtrace => file(example.crash.backtrace.as_deref(), &read),
        output => file(example.log.as_deref(), &read),
        suspect => Serde(first.backends.iter().find(|backend| backend.name == example.backend)),
        hits => rows,
        ..group(sources, &seen, &runs)?
    })
}

/// Crashes in equal stretches of time.
#[derive(Debug, Default, serde::Serialize)]
struct Plot {
    from: Timestamp,
    to: Timestamp,
    most: u32,
    bars: Vec<ChartBar>,
}

#[derive(Debug, Default, serde::Serialize)]
struct ChartBar {
    from: Timestamp,
    runs: u32,
    crashes: u32,
}

impl Plot {
    /// From the time and the crashes of each run.
    fn of(runs: &[(Timestamp, u32)]) -> Self {
        let times = || runs.iter().map(|(time, _)| *time);
        let Some((from, to)) = times().min().zip(times().max()) else { return Self::default() };
        let width = (to.as_millisecond() - from.as_millisecond()) / BARS as i64 + 1;
        let start = |n| Timestamp::from_millisecond(from.as_millisecond() + width * n as i64).unwrap_or(to);
        let mut bars: Vec<_> =
            (0..BARS).map(|n| ChartBar { from: start(n), ..ChartBar::default() }).collect();
        for (time, crashes) in runs {
            let bar = &mut bars[((time.as_millisecond() - from.as_millisecond()) / width) as usize];
            bar.runs += 1;
            bar.crashes += crashes;
        }
        Self { from, to, most: bars.iter().map(|bar| bar.crashes).max().unwrap_or(0), bars }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_crash_lands_in_a_bar_however_the_runs_are_spread() {
        for times in [&[5][..], &[0, 1], &[0, 29, 30], &[30, 0, 59, 60], &[0, 1, 4_000_000_000_000]] {
            let runs: Vec<_> =
                times.iter().map(|&ms| (Timestamp::from_millisecond(ms).unwrap(), 2)).collect();
            let plot = Plot::of(&runs);
            assert_eq!(plot.bars.iter().map(|bar| bar.crashes).sum::<u32>() as usize, 2 * times.len());
        }
    }
}
