//! Fetches, verifies and unpacks pins into private prefixes in the cache.
//!
//! A prefix is named by what went into it, appears in one rename, and is checked before each use.

mod archive;
mod cache;
mod clients;
mod conda;
mod host;
mod http;
mod installed;
mod manifest;
mod prefix;
mod release;
mod sources;
mod tree;
mod upkeep;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use self::cache::Cache;
pub use self::installed::InstalledRuntime;
pub use self::upkeep::{Condition, Litter, is_recent};
use crate::config::pins::Pins;
use crate::config::values::Named;
use crate::model::case::Env;
use crate::model::event::{Event, Observer};
use crate::sys::Cancel;

/// How often a wait looks for a cancellation.
const POLL: Duration = Duration::from_millis(50);

/// Installs one backend's pins, with `files` written over them. A warm cache needs no network.
pub fn install(
    pins: &Pins,
    pins_dir: &Path,
    files: &Named<String>,
    cache_dir: &Path,
    env: &Env,
    observer: &dyn Observer,
    cancel: &Cancel,
) -> Result<InstalledRuntime> {
    Installer::new(pins_dir, cache_dir, env, observer, cancel).install(pins, files)
}

/// Reads a whole prefix, before its vendor is blamed. Damage is left for the next install to repair.
pub fn damage(installed: &InstalledRuntime) -> Option<String> {
    let (cache, key) = Cache::holding(&installed.prefix)?;
    let how = cache.inspect(&key, manifest::Depth::Full)?.err()?;
    Some(format!("its installed runtime is damaged ({how}); the next run repairs it"))
}

pub struct Installer<'a> {
    /// What relative paths in pins start from.
    pins_dir: &'a Path,
    cache: Cache,
    env: &'a Env,
    observer: &'a dyn Observer,
    cancel: &'a Cancel,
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

    fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn warn(&self, text: &str) {
        self.observer.event(Event::Warning(text));
    }

    fn go_on(&self) -> Result<()> {
        if self.cancel.signal().is_some() {
            bail!("stopped by a signal");
        }
        Ok(())
    }

    fn pause(&self, length: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < length {
            self.go_on()?;
            std::thread::sleep(POLL.min(length));
        }
        Ok(())
    }

    fn bar(&self, what: String) -> Bar<'a> {
        Bar { what, observer: self.observer }
    }
}

/// A progress bar, which ends when it is dropped.
struct Bar<'a> {
    what: String,
    observer: &'a dyn Observer,
}

impl Bar<'_> {
    fn show(&self, done: u64, total: Option<u64>) {
        self.observer.event(Event::Transfer { what: &self.what, done, total });
    }
}

impl Drop for Bar<'_> {
    fn drop(&mut self) {
        self.observer.event(Event::TransferDone { what: &self.what });
    }
}
