//! Clears the cache of what a project no longer needs.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;

use crate::config::backend::Backend;
use crate::config::pins::Pins;
use crate::config::resolve;
use crate::model::event::Observer;
use crate::model::exit::UsageError;
use crate::project::Project;
use crate::runtime::{Installer, Pruned, is_recent};
use crate::store::{Store, quarantine};
use crate::sys::Cancel;

/// No lock says that a kernel cache is in use, so it must have lain still for this long.
const KERNELS_IDLE: Duration = Duration::from_secs(7 * 86_400);

/// Spares the project's pins, those it may fall back on, and whatever anyone used within `recent`.
pub fn prune_cache(
    project: &Project,
    recent: Duration,
    dry_run: bool,
    observer: &dyn Observer,
    cancel: &Cancel,
) -> Result<Vec<Pruned>> {
    let (store, mut keep) = (project.store()?, Vec::new());
    for backend in project.matrix.backends() {
        let files = files_of(project, backend)?;
        let wanted = fallbacks(&store, backend)?.into_iter().chain([project.pins_of(backend)]);
        keep.extend(wanted.map(|pins| (pins, files.clone())));
    }

    let installer = Installer::new(project.pins_dir(), &project.cache_dir, &project.env, observer, cancel);
    let mut pruned = installer.prune(&keep, recent, dry_run)?;
    for folder in fs::read_dir(project.cache_dir.join("kernels")).into_iter().flatten().flatten() {
        let mut files = walkdir::WalkDir::new(folder.path()).into_iter().flatten();
        if !files.any(|file| is_recent(file.path(), recent.max(KERNELS_IDLE))) {
            let what = format!("compiled kernels {}", folder.file_name().display());
            pruned.push(Pruned::remove(what, &folder.path(), dry_run)?);
        }
    }
    Ok(pruned)
}

/// What a backend writes into its prefix.
pub fn files_of(project: &Project, backend: &Backend) -> Result<IndexMap<String, String>> {
    Ok(resolve::files(backend, &project.variables(&backend.name, None)).map_err(UsageError)?)
}

fn fallbacks(store: &Store, backend: &Backend) -> Result<Vec<Pins>> {
    if backend.fallback.is_none() {
        return Ok(Vec::new());
    }
    let bugs = quarantine::active(store.db())?.into_iter().map(|record| record.bug);
    let entries = bugs.filter(|bug| bug.backend == backend.name).flat_map(|bug| bug.entries);
    let healthy = store.last_healthy(&backend.name)?.map(|healthy| healthy.pins);
    Ok(entries.filter_map(|entry| entry.last_good).chain(healthy).flat_map(serde_json::from_value).collect())
}
