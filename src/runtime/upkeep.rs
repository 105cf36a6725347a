//! Locking, verifying and pruning.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use super::cache::{ARCHIVES, LOCKS, PARTIAL, PREFIXES, SOURCES, WHOLE_CACHE};
use super::debian;
use super::installer::Installer;
use super::manifest::{Depth, Manifest};
use super::prefix::{Recipe, lease_name};
use super::sources::{Archive, SourceRecord};
use crate::config::pins::{Checksum, Pin, Pins};
use crate::sys::LockMode;

#[derive(Debug, PartialEq, Eq)]
pub enum InstallState {
    Intact,
    NotInstalled,
    /// All its pins are the host's own, so there is nothing to compare with.
    OnHost,
    Damaged(String),
}

/// Something that pruning removes.
pub struct Pruned {
    pub what: String,
    pub bytes: u64,
}

impl Pruned {
    pub fn remove(what: String, path: &Path, dry_run: bool) -> Result<Self> {
        let files = walkdir::WalkDir::new(path).into_iter().flatten().filter(|it| it.file_type().is_file());
        let bytes = files.flat_map(|file| fs::metadata(file.path())).map(|meta| meta.len()).sum();
        if !dry_run {
            let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(Self { what, bytes })
    }
}

/// Whether `path` was written less than `within` ago.
pub fn is_recent(path: &Path, within: Duration) -> bool {
    let written = fs::metadata(path).and_then(|meta| meta.modified());
    written.is_ok_and(|at| at.elapsed().unwrap_or_default() < within)
}

impl Installer<'_> {
    /// The checksum to write into a pin; `None` for one that is on the host already.
    /// With `update`, whatever the source gives now is accepted.
    pub fn checksum(&self, pin: &Pin, update: bool) -> Result<Option<Checksum>> {
        // A closure's old lock says nothing of the new one. The package's own hash still holds.
        let own =
            pin.sha256.as_ref().filter(|it| !update && pin.dependencies && matches!(it, Checksum::One(_)));
        let starts_anew = pin.dependencies && (update || pin.has_stale_lock());
        let pin = &Pin { sha256: pin.sha256.clone().filter(|_| !starts_anew), ..pin.clone() };
        let Some(packed) = self.packed(pin)? else { return Ok(None) };
        let _unpruned = self.lock(WHOLE_CACHE, LockMode::Shared, "prunes the cache")?;
        // After a bump, the pin still holds the hash of the version before.
        let left_over = |checksum| {
            let mut others = self.names(SOURCES).into_iter();
            self.cache.load::<SourceRecord>(SOURCES, &packed.key).is_none()
                && others.any(|name| {
                    let record = self.cache.load::<SourceRecord>(SOURCES, name.trim_end_matches(".json"));
                    record.is_some_and(|it| it.agrees_with(checksum) && it.version != pin.version)
                })
        };
        let record = match self.known(&packed) {
            _ if update || pin.sha256.as_ref().is_some_and(left_over) => self.fetch_anew(&packed, None)?,
            Some(record) => record,
            None => self.fetch(&packed)?,
        };
        ensure!(
            own.is_none_or(|own| record.archives.iter().any(|it| own.of(&it.name) == Some(&it.sha256))),
            "none of its packages has the sha256 that the pin gives. If the change is meant, add `--update`"
        );
        let checksum = record.checksum(pin);
        let pin = Pin { sha256: Some(checksum.clone()), ..pin.clone() };
        self.packed(&pin)?.iter().try_for_each(|packed| self.check_unpacks(packed, &record))?;
        Ok(Some(checksum))
    }

    /// Reads every file of a prefix and its archives, with no network. The next install repairs damage.
    pub fn verify(&self, pins: &Pins, files: &IndexMap<String, String>) -> Result<InstallState> {
        let recipe = self.recipe(pins, files)?;
        if !recipe.needs_prefix() {
            return Ok(InstallState::OnHost);
        }
        for packed in &recipe.packed {
            self.check_local(packed).with_context(|| format!("pin {}", packed.label()))?;
        }
        let Some(records) = self.records(&recipe) else { return Ok(InstallState::NotInstalled) };
        let _unpruned = self.lock(WHOLE_CACHE, LockMode::Shared, "prunes the cache").ok();
        let key = recipe.key(&records);
        let _unchanged = self.lock(&key, LockMode::Exclusive, "installs these pins").ok();
        self.cancel.check()?;
        let prefix = self.cache.inspect(&key, Depth::Strict);
        let path = |archive: &Archive| self.cache.path(ARCHIVES, &archive.sha256);
        let archives = records.iter().flat_map(|record| &record.archives);
        let damaged: Vec<_> = archives.filter(|it| path(it).exists() && !self.is_intact(it)).collect();
        for archive in &damaged {
            let _ = fs::remove_file(path(archive));
        }
        Ok(match (prefix, damaged.first()) {
            (Some(Err(damage)), _) => InstallState::Damaged(damage),
            (_, Some(archive)) => InstallState::Damaged(format!("the cached {} had changed", archive.name)),
            (Some(Ok(())), None) => InstallState::Intact,
            (None, None) => InstallState::NotInstalled,
        })
    }

    /// Removes all but what `keep` needs, what a run is using, and what was used within `recent`.
    pub fn prune(
        &self,
        keep: &[(Pins, IndexMap<String, String>)],
        recent: Duration,
        dry_run: bool,
    ) -> Result<Vec<Pruned>> {
        let _alone = self.lock(WHOLE_CACHE, LockMode::Exclusive, "is installing")?;
        let (mut prefixes, mut archives) = (BTreeSet::new(), BTreeSet::new());
        for (pins, files) in keep {
            let known = pins.iter().filter_map(|pin| self.known(&self.packed(pin).ok()??));
            archives.extend(known.flat_map(|record| record.archives).map(|archive| archive.sha256));
            prefixes.extend(self.recipe(pins, files).ok().and_then(|it| Some(it.key(&self.records(&it)?))));
        }
        let mut unneeded: Vec<(String, PathBuf)> = Vec::new();
        for key in self.names(PREFIXES).into_iter().filter(|name| !name.contains('.')) {
            let (lease, manifest) = (lease_name(&key), self.cache.load::<Manifest>(PREFIXES, &key));
            if prefixes.contains(&key)
                || is_recent(&self.cache.path(LOCKS, &lease), recent)
                || self.cache.lock_file(&lease)?.try_lock().is_err()
            {
                archives.extend(manifest.into_iter().flat_map(|manifest| manifest.archives));
                continue;
            }
            let label = manifest.map(|it| it.label).filter(|label| !label.is_empty());
            unneeded.push((
                format!("prefix {}", label.as_ref().unwrap_or(&key)),
                self.cache.path(PREFIXES, &key),
            ));
            if !dry_run {
                self.cache.forget(PREFIXES, &key);
                debian::unlink_aliases(&self.cache.path(PREFIXES, &key));
            }
        }
        let records = self
            .names(SOURCES)
            .into_iter()
            .filter_map(|name| self.cache.load::<SourceRecord>(SOURCES, name.trim_end_matches(".json")));
        let named: Vec<Archive> = records.flat_map(|record| record.archives).collect();
        for digest in self.names(ARCHIVES).into_iter().filter(|digest| !archives.contains(digest)) {
            let name = named.iter().find(|it| it.sha256 == digest).map_or(&digest, |it| &it.name);
            unneeded.push((format!("archive {name}"), self.cache.path(ARCHIVES, &digest)));
        }
        let unfinished = |name: String| (format!("unfinished {name}"), self.cache.path(PARTIAL, &name));
        unneeded.extend(self.names(PARTIAL).into_iter().map(unfinished));

        unneeded.into_iter().map(|(what, path)| Pruned::remove(what, &path, dry_run)).collect()
    }

    fn records(&self, recipe: &Recipe<'_>) -> Option<Vec<SourceRecord>> {
        recipe.packed.iter().map(|packed| self.known(packed)).collect()
    }

    fn names(&self, area: &str) -> BTreeSet<String> {
        let entries = fs::read_dir(self.cache.path(area, "")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }
}
