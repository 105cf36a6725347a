//! Keeps history and reports within the disk budget.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use walkdir::WalkDir;

use super::log;
use crate::commands::prune::prune_cache;
use crate::config::values::Span;
use crate::model::event::Silent;
use crate::model::quarantine::{Listed, Movement};
use crate::project::Project;
use crate::store::Store;
use crate::store::history::RunStamp;
use crate::sys::Cancel;

/// A run folder that the history does not know may be in use, or wait for `--resume`, for this long.
const ABANDONED: Duration = Duration::from_secs(7 * 86_400);

/// Remembers the size of each finished run, so that it is measured once.
#[derive(Default)]
pub struct Sweeper {
    sizes: HashMap<i64, u64>,
}

impl Sweeper {
    /// Removes the oldest runs until the rest fit, and gives the bytes in use.
    ///
    /// The newest run stays, and so does one that holds the evidence for a `standing` quarantine.
    pub fn sweep(&mut self, project: &Project, standing: &[Listed]) -> Result<u64> {
        let (store, config) = (project.store()?, &project.matrix.daemon);
        let folder = project.state_dir.join("runs");
        // A folder that was named with `--out` is the user's.
        let is_ours = |run: &RunStamp| run.out.parent() == Some(&folder);
        let runs = store.run_stamps(u32::MAX)?;
        let size = |run: &RunStamp| self.sizes.get(&run.key).copied().unwrap_or_else(|| bytes_in(&run.out));
        self.sizes = runs.iter().filter(|run| is_ours(run)).map(|run| (run.key, size(run))).collect();
        let mut reports = self.sizes.values().sum::<u64>() + sweep_unknown(&folder, &runs)?;

        let mut kept = runs.len();
        for run in runs.iter().skip(1).rev() {
            if kept <= config.keep_runs.map_or(crate::config::daemon::DEFAULT_KEEP_RUNS, u32::from) as usize
                && reports + store.bytes()? <= config.disk.0
            {
                break;
            }
            if holds_evidence(&store, run, standing)? {
                continue;
            }
            if is_ours(run) {
                remove(&run.out)?;
            }
            store.forget_run(run.key)?;
            reports -= self.sizes.remove(&run.key).unwrap_or_default();
            kept -= 1;
        }
        let bytes = reports + store.bytes()?;
        if kept < runs.len() {
            store.forget_old_tests()?;
            log::info("cleaned", json!({"removed": runs.len() - kept, "kept": kept, "bytes": bytes}));
        }
        Ok(bytes)
    }
}

/// Removes the runtimes that nothing has needed for `keep_runtimes`.
pub fn prune_runtimes(project: &Project, cancel: &Cancel) -> Result<()> {
    let recent = project.matrix.daemon.keep_runtimes;
    if recent != Span::NEVER && project.pins.iter().next().is_some() {
        for pruned in prune_cache(project, recent.0, false, &Silent, cancel)? {
            log::info("pruned", json!({"what": pruned.what, "bytes": pruned.bytes}));
        }
    }
    Ok(())
}

fn holds_evidence(store: &Store, run: &RunStamp, standing: &[Listed]) -> Result<bool> {
    let news = store.past_run(&run.id)?.map(|run| run.head.quarantine).unwrap_or_default();
    let mut added = news.iter().filter(|news| news.movement == Movement::Added).map(|news| &news.entry);
    Ok(added
        .any(|made| standing.iter().any(|entry| entry.backend == made.backend && entry.since == made.since)))
}

/// Removes abandoned folders, and gives the size of the other unknown ones.
fn sweep_unknown(folder: &Path, runs: &[RunStamp]) -> Result<u64> {
    let known: HashSet<_> = runs.iter().map(|run| run.out.as_path()).collect();
    let mut bytes = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if known.contains(path.as_path()) || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            continue;
        }
        let changes = WalkDir::new(&path).max_depth(1).into_iter().flatten();
        let changed = changes.filter_map(|entry| entry.metadata().ok()?.modified().ok()).max();
        if changed.is_some_and(|changed| changed.elapsed().is_ok_and(|age| age > ABANDONED)) {
            remove(&path)?;
        } else {
            bytes += bytes_in(&path);
        }
    }
    Ok(bytes)
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

/// As `du` counts.
fn bytes_in(folder: &Path) -> u64 {
    let files =
        WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.path().symlink_metadata().ok());
    files.map(|file| file.blocks() * 512 / if file.is_dir() { 1 } else { file.nlink().max(1) }).sum()
}
