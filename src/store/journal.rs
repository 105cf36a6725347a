//! What a run has done so far, a JSON line at a time, so that it can go on after the host dies.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::model::code::{CodeFingerprint, Provenance};
use crate::model::report::TestResult;

const SYNC_EVERY: Duration = Duration::from_millis(250);

/// A test, by its backend, suite and name.
pub type TestKey = (String, String, String);

pub fn key_of(test: &TestResult) -> TestKey {
    (test.backend.to_string(), test.suite.to_string(), test.name.clone())
}

/// A line, as it is read.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Line {
    Planned(usize),
    Started(String, String, String),
    /// It was stopped in good order, and has no result.
    Abandoned(String, String, String),
    CodeFingerprint(u32, CodeFingerprint),
    /// Replaces an earlier result of the same test.
    Finished(TestResult, Option<Provenance>),
}

/// A [`Line`], as it is written.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Note<'a> {
    Planned(usize),
    Started(&'a str, &'a str, &'a str),
    Abandoned(&'a str, &'a str, &'a str),
    CodeFingerprint(u32, &'a CodeFingerprint),
    Finished(&'a TestResult, Option<Provenance>),
}

pub struct Journal {
    pub path: PathBuf,
    shared: Arc<Shared>,
}

struct Shared {
    file: File,
    dirty: AtomicBool,
}

/// What a journal held when it was opened.
#[derive(Default)]
pub struct Restored {
    pub finished: BTreeMap<TestKey, (TestResult, Option<Provenance>)>,
    /// The tests that were running when it ended, and how often that has befallen each.
    pub running: BTreeMap<TestKey, u32>,
    pub loadouts: Vec<(u32, CodeFingerprint)>,
}

impl Journal {
    /// Opens or makes it, and holds it until it is dropped. `None` where a live run holds it.
    pub fn claim(path: &Path) -> Result<Option<Self>> {
        let failed = || format!("cannot write the journal {}", path.display());
        fs::create_dir_all(path.parent().unwrap_or(path)).with_context(failed)?;
        let file = OpenOptions::new().read(true).append(true).create(true).open(path).with_context(failed)?;
        // Some shared file systems have no locks.
        if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Ok(None);
        }
        let shared = Arc::new(Shared { file, dirty: AtomicBool::new(false) });
        let weak = Arc::downgrade(&shared);
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            loop {
                std::thread::sleep(SYNC_EVERY);
                let Some(shared) = weak.upgrade() else { return };
                if shared.dirty.swap(false, Ordering::Relaxed) {
                    let _ = shared.file.sync_data();
                }
            }
        })?;
        Ok(Some(Self { path: path.to_owned(), shared }))
    }

    pub fn append(&self, line: &impl Serialize) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(line)?;
        bytes.push(b'\n');
        self.shared.dirty.store(true, Ordering::Relaxed);
        (&self.shared.file).write_all(&bytes)
    }

    /// Returns once all lines are on the disk; otherwise that takes up to a quarter of a second.
    pub fn sync(&self) {
        let _ = self.shared.file.sync_data();
    }

    /// Reads it, and makes it ready for more lines.
    pub fn restore(&self) -> Result<Restored> {
        let restored = Self::read(&self.path).and_then(|restored| self.end_torn_line().map(|()| restored));
        restored.with_context(|| format!("cannot read {}", self.path.display()))
    }

    pub fn read(path: &Path) -> io::Result<Restored> {
        let mut restored = Restored::default();
        let read = Reader::new(path).read(|line| match line {
            Line::Planned(_) => {}
            Line::Started(backend, suite, name) => {
                *restored.running.entry((backend, suite, name)).or_default() += 1
            }
            Line::Abandoned(backend, suite, name) => drop(restored.running.remove(&(backend, suite, name))),
            Line::CodeFingerprint(index, loadout) => restored.loadouts.push((index, loadout)),
            Line::Finished(result, provenance) => {
                restored.running.remove(&key_of(&result));
                restored.finished.insert(key_of(&result), (result, provenance));
            }
        });
        read.map(|()| restored)
    }

    fn end_torn_line(&self) -> io::Result<()> {
        let (mut file, mut last) = (&self.shared.file, [b'\n']);
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        if last == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // The thread that syncs may keep the file open a little longer.
        let _ = self.shared.file.unlock();
    }
}

/// Follows a journal as it grows.
pub struct Reader {
    path: PathBuf,
    offset: u64,
}

impl Reader {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), offset: 0 }
    }

    /// Gives each new whole line. One that a crash of the host tore is passed over.
    pub fn read(&mut self, mut hear: impl FnMut(Line)) -> io::Result<()> {
        let mut file = BufReader::new(File::open(&self.path)?);
        io::Seek::seek(&mut file, io::SeekFrom::Start(self.offset))?;
        let mut bytes = Vec::new();
        while file.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
            self.offset += bytes.len() as u64;
            if let Ok(line) = serde_json::from_slice(&bytes) {
                hear(line);
            }
            bytes.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_cut_at_any_byte_keeps_what_was_whole_and_takes_more() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let result = |name: &str| TestResult { name: name.into(), ..TestResult::default() };
        let journal = Journal::claim(&path).unwrap().unwrap();
        assert!(Journal::claim(&path).unwrap().is_none());
        for name in ["a", "b"] {
            journal.append(&Note::Started("", "", name)).unwrap();
            journal.append(&Note::Finished(&result(name), None)).unwrap();
        }
        drop(journal);
        let whole = fs::read(&path).unwrap();
        for cut in 0..=whole.len() {
            fs::write(&path, &whole[..cut]).unwrap();
            let lines = whole[..cut].iter().filter(|&&byte| byte == b'\n').count();
            let journal = Journal::claim(&path).unwrap().unwrap();
            let restored = journal.restore().unwrap();
            assert_eq!((restored.finished.len(), restored.running.len()), (lines / 2, lines % 2));
            journal.append(&Note::Finished(&result("c"), None)).unwrap();
            assert!(journal.restore().unwrap().finished.contains_key(&key_of(&result("c"))));
        }
    }
}
