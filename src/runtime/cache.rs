//! The layout of the runtime cache, and its locks.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::{Installer, POLL};
use crate::model::event::Event;

/// The version of everything stored here. Another layout gets another folder.
const FOLDER: &str = "runtimes-v1";

/// Archives, by sha256.
pub const ARCHIVES: &str = "archives";
/// What each source gave when it was first fetched. Never pruned.
pub const SOURCES: &str = "sources";
/// `KEY/`, and its manifest `KEY.json`.
pub const PREFIXES: &str = "prefixes";
/// Downloads to resume, and work in progress.
pub const PARTIAL: &str = "partial";
pub const LOCKS: &str = "locks";

/// Every install shares this lock, and pruning takes it alone.
pub const WHOLE_CACHE: &str = "cache";

#[derive(Clone, Copy)]
pub enum Hold {
    Shared,
    Alone,
}

pub struct Cache(PathBuf);

impl Cache {
    pub fn new(cache_dir: &Path) -> Self {
        Self(std::path::absolute(cache_dir).unwrap_or_else(|_| cache_dir.to_owned()).join(FOLDER))
    }

    /// The cache that a prefix would lie in, and its key there.
    pub fn holding(prefix: &Path) -> Option<(Self, String)> {
        Some((Self(prefix.parent()?.parent()?.to_owned()), prefix.file_name()?.to_str()?.to_owned()))
    }

    pub fn path(&self, area: &str, name: &str) -> PathBuf {
        self.0.join(area).join(name)
    }

    /// The folder of an area, made if need be.
    pub fn area(&self, area: &str) -> Result<PathBuf> {
        let folder = self.0.join(area);
        fs::create_dir_all(&folder).with_context(|| unwritable(&folder))?;
        Ok(folder)
    }

    /// A folder for work in progress, on the same file system as its result.
    pub fn scratch(&self) -> Result<TempDir> {
        let area = self.area(PARTIAL)?;
        tempfile::Builder::new().prefix("work-").tempdir_in(&area).with_context(|| unwritable(&area))
    }

    /// `None` where the file is absent or unreadable: all of it can be made again.
    pub fn load<T: DeserializeOwned>(&self, area: &str, key: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(area, &format!("{key}.json"))).ok()?).ok()
    }

    pub fn save(&self, area: &str, key: &str, value: &impl Serialize) -> Result<()> {
        let folder = self.area(area)?;
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&serde_json::to_vec(value)?)?;
            file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            file.persist(folder.join(format!("{key}.json")))?;
            Ok(())
        };
        write().with_context(|| unwritable(&folder))
    }

    pub fn forget(&self, area: &str, key: &str) {
        let _ = fs::remove_file(self.path(area, &format!("{key}.json")));
    }

    pub fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.area(LOCKS)?.join(name);
        let writable = File::options().read(true).append(true).create(true).open(&path);
        writable.or_else(|error| File::open(&path).map_err(|_| error)).with_context(|| unwritable(&path))
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}; free some space, or set CI_ORCH_CACHE_DIR to a writable folder", path.display())
}

impl Installer<'_> {
    /// Holds a lock until the file is dropped. The kernel frees it when its holder dies.
    pub(super) fn lock(&self, name: &str, hold: Hold, what: &str) -> Result<File> {
        let file = self.cache.lock_file(name)?;
        let mut said = false;
        loop {
            let taken = match hold {
                Hold::Shared => file.try_lock_shared(),
                Hold::Alone => file.try_lock(),
            };
            match taken {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => {
                    return Err(error)
                        .context("cannot lock the cache; put CI_ORCH_CACHE_DIR on a local disk");
                }
                Err(TryLockError::WouldBlock) if !said => {
                    self.observer.event(Event::Step(&format!("waiting for another run, which {what}")));
                    said = true;
                }
                Err(TryLockError::WouldBlock) => self.pause(POLL)?,
            }
        }
    }
}
