//! What every step of an install needs: the cache, the environment, progress and locks.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use super::cache::Cache;
use crate::model::case::Env;
use crate::model::event::{Event, Observer};
use crate::sys::{Cancel, LockMode, wait_for_lock};

pub struct Installer<'a> {
    /// What relative paths in pins start from.
    pub(super) pins_dir: &'a Path,
    pub(super) cache: Cache,
    pub(super) env: &'a Env,
    pub(super) observer: &'a dyn Observer,
    pub(super) cancel: &'a Cancel,
}

impl<'a> Installer<'a> {
    pub fn new(
        pins_dir: &'a Path,
        cache_dir: &Path,
        env: &'a Env,
        observer: &'a dyn Observer,
        cancel: &'a Cancel,
    ) -> Self {
        Self { pins_dir, cache: Cache::new(cache_dir), env, observer, cancel }
    }

    pub(super) fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn warn(&self, text: &str) {
        self.observer.event(Event::Warning(text));
    }

    /// Holds a lock until the file is dropped. `what` is what another holder would be doing.
    pub(super) fn lock(&self, name: &str, mode: LockMode, what: &str) -> Result<File> {
        let file = self.cache.lock_file(name)?;
        let say = || self.observer.event(Event::Step(&format!("waiting for another run, which {what}")));
        let locked = wait_for_lock(&file, mode, self.cancel, say);
        self.cancel.check()?;
        locked.context("cannot lock the cache; put CI_ORCH_CACHE_DIR on a local disk")?;
        Ok(file)
    }

    pub(super) fn bar(&self, what: String) -> TransferBar<'a> {
        TransferBar { what, observer: self.observer }
    }

    /// A bar for work whose progress cannot be seen.
    pub(super) fn waiting(&self, what: String) -> TransferBar<'a> {
        let bar = self.bar(what);
        bar.show(0, None);
        bar
    }
}

/// A progress bar, which ends when it is dropped.
pub(super) struct TransferBar<'a> {
    what: String,
    observer: &'a dyn Observer,
}

impl TransferBar<'_> {
    pub(super) fn show(&self, done: u64, total: Option<u64>) {
        self.observer.event(Event::Transfer { what: &self.what, done, total });
    }
}

impl Drop for TransferBar<'_> {
    fn drop(&mut self) {
        self.observer.event(Event::TransferDone { what: &self.what });
    }
}
