//! Past runs, one of them, and the one that goes on.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::sources::PageData;
use crate::daemon::http::server::find_run;
use crate::daemon::state::DaemonJob;
use crate::report::digest::Digest;
use crate::report::html::mark;
use crate::report::html::run::{tally, view};
use crate::report::verdict;
use crate::store::history::PastRun;
use crate::store::reports;

const PAGE: u32 = 50;
/// The results from which a run's page groups crashes and lists failures. Its counts are exact all the same.
const NOTABLE: u32 = 3000;

pub fn list(sources: &PageData) -> Result<Value> {
    let runs = sources.store.past_runs(PAGE, sources.asked("before").parse().ok())?;
    let row = |run: &PastRun| {
        let backends = run.head.backends.iter().map(|backend| {
            let counts = run.counts_of(&backend.name);
            context! {
                name => &*backend.name,
                mark => mark::of_backend(backend, &counts, run.head.exit_code),
                word => mark::backend_word(backend, &counts, run.head.exit_code),
            }
        });
        context! {
            mark => mark::of_exit(run.head.exit_code),
            word => verdict::word(run.head.exit_code),
            counts => tally(&run.totals()),
            backends => backends.collect::<Value>(),
            ..Value::from(Serde(&run.head.run))
        }
    };
    Ok(context! {
        runs => runs.iter().map(row).collect::<Value>(),
        older => runs.get(PAGE as usize - 1).map(|run| run.key),
    })
}

pub fn one(sources: &PageData) -> Result<Value> {
    let store = &sources.store;
    let mut run = find_run(store, sources.asked("id"))?;
    run.head.tests = store.notable_results(run.key, NOTABLE)?;
    let not_run = store.not_run(run.key)?;
    let mut digest = Digest::of(&run.head);
    (digest.totals, digest.unexcused) = (run.totals(), store.unexcused(run.key)?);
    digest.not_run = not_run.iter().map(|(backend, why, n)| ((&**backend, &**why), *n as usize)).collect();
    for (backend, counts) in &mut digest.backends {
        *counts = run.counts_of(&backend.name);
    }
    let downloads =
        ["report.html", "report.json", "junit.xml"].into_iter().filter(|name| run.out.join(name).exists());
    Ok(context! {
        files => format!("/runs/{}/files/", run.head.run.id),
        downloads => downloads.collect::<Value>(),
        partial => (run.head.tests.len() == NOTABLE as usize).then_some(NOTABLE),
        ..view(&digest, &reports::reader(&run.out))
    })
}

pub fn live(sources: &PageData) -> Result<Value> {
    let daemon = &sources.daemon;
    let progress = &daemon.progress;
    let job = |job: &DaemonJob| {
        context! {
            words => job.in_words(),
            mark => job.exit_code.map(mark::of_exit),
            word => job.exit_code.map(verdict::word),
            ..Value::from(Serde(job))
        }
    };
    let backends =
        progress.backends.iter().map(|(name, counts)| context! { name => &**name, counts => tally(counts) });
    Ok(context! {
        job => daemon.current.as_ref().map(job),
        queue => daemon.queue.iter().map(job).collect::<Value>(),
        ended => daemon.ended.iter().take(8).map(job).collect::<Value>(),
        next_run => Serde(daemon.next_run),
        progress => Serde(progress),
        done => progress.counts.total(),
        counts => tally(&progress.counts),
        backends => backends.collect::<Value>(),
    })
}
