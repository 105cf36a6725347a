//! Logs and backtraces, as files in a run's folder. Secrets are masked here, as they are written.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::model::report::Report;
use crate::model::secrets::Secrets;
use crate::model::text::{count, file_stem, short_hash};
use crate::sys::write_atomically;

/// The log of every test that printed nothing. A file each would cost more than such a test does.
pub const EMPTY_LOG: &str = "logs/empty.txt";

/// Its methods take and give paths relative to `out`.
pub struct EvidenceFolder<'s> {
    pub out: PathBuf,
    secrets: &'s Secrets,
    has_empty_log: OnceLock<bool>,
    error: OnceLock<String>,
}

impl<'s> EvidenceFolder<'s> {
    pub fn new(out: PathBuf, secrets: &'s Secrets) -> Self {
        Self { out, secrets, has_empty_log: OnceLock::new(), error: OnceLock::new() }
    }

    /// Why a log could not be written, if one could not.
    pub fn error(&self) -> Option<String> {
        self.error.get().cloned()
    }

    /// For a first attempt that passed. A later run into the same folder replaces it.
    pub fn write_pass_log(&self, name: &[&str], output: Vec<u8>) -> Option<String> {
        self.write(output, |_| file_stem(name))
    }

    /// Named by its content too, so that no other attempt overwrites it.
    pub fn write_log(&self, name: &[&str], output: Vec<u8>) -> Option<String> {
        self.write(output, |masked| format!("{}.{:.6}", file_stem(name), short_hash([masked])))
    }

    fn write(&self, output: Vec<u8>, stem: impl FnOnce(&[u8]) -> String) -> Option<String> {
        let write = |log: &str, bytes: &[u8]| {
            let written = self.in_folder("logs", || fs::write(self.out.join(log), bytes));
            let describe = |error| format!("cannot write logs in {}: {error}", self.out.display());
            written.map_err(|error| self.error.get_or_init(|| describe(error))).is_ok()
        };
        if output.is_empty() {
            return self.has_empty_log.get_or_init(|| write(EMPTY_LOG, &[])).then(|| EMPTY_LOG.to_owned());
        }
        let masked = self.secrets.mask_bytes(output);
        Some(format!("logs/{}.txt", stem(&masked))).filter(|log| write(log, &masked))
    }

    /// Always a new file.
    pub fn write_backtrace(&self, name: &[&str], text: &str) -> io::Result<String> {
        let stem = file_stem(name);
        let mut path = format!("crashes/{stem}.txt");
        for number in 2_u64.. {
            match self.in_folder("crashes", || File::create_new(self.out.join(&path))) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    path = format!("crashes/{stem}.{number}.txt")
                }
                file => {
                    file?.write_all(self.secrets.mask(text).as_bytes())?;
                    break;
                }
            }
        }
        Ok(path)
    }

    /// Puts a fuller text in a file's place, or leaves the file as it was.
    pub fn replace(&self, path: &str, text: Vec<u8>) -> Result<()> {
        write_atomically(&self.out.join(path), |file| Ok(file.write_all(&self.secrets.mask_bytes(text))?))
    }

    /// Empty where there is no such file.
    pub fn read(&self, path: Option<&str>) -> Vec<u8> {
        path.and_then(|path| fs::read(self.out.join(path)).ok()).unwrap_or_default()
    }

    /// Folders are made when first needed, so that a command with nothing to keep leaves none.
    fn in_folder<T>(&self, folder: &str, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
        write().or_else(|error| match error.kind() {
            ErrorKind::NotFound => fs::create_dir_all(self.out.join(folder)).and_then(|()| write()),
            _ => Err(error),
        })
    }
}

/// Brings the evidence of a report in `from` into `to`.
pub fn adopt(from: &Path, to: &Path) -> Result<()> {
    for folder in ["logs", "crashes", "issues", "temp", "parts", "slurm"]
        .map(|name| from.join(name))
        .iter()
        .filter(|folder| folder.is_dir())
    {
        for entry in walkdir::WalkDir::new(folder).follow_root_links(false) {
            let entry = entry?;
            let target = to.join(entry.path().strip_prefix(from)?);
            let copied = match entry.file_type() {
                kind if kind.is_dir() => fs::create_dir_all(&target),
                kind if kind.is_file() => fs::copy(entry.path(), &target).map(drop),
                _ => Ok(()),
            };
            copied
                .with_context(|| format!("cannot copy {} to {}", entry.path().display(), target.display()))?;
        }
    }
    Ok(())
}

/// A path for a new folder in `parent`, of which only the newest `kept` stay.
pub fn new_folder(parent: &Path, kept: usize) -> PathBuf {
    let mut earlier: Vec<PathBuf> =
        fs::read_dir(parent).into_iter().flatten().flatten().map(|it| it.path()).collect();
    earlier.sort();
    for old in earlier.iter().rev().skip(kept - 1) {
        let _ = fs::remove_dir_all(old);
    }
    parent.join(super::runs::new_id())
}

/// A warning, where `out` lacks evidence of failures that was written elsewhere or earlier.
pub fn missing(report: &Report, out: &Path) -> Option<String> {
    let of_tests = report.tests.iter().flat_map(|test| &test.attempts);
    let failed =
        of_tests.chain(report.other_attempts.iter().map(|other| &other.attempt)).filter(|it| it.has_failed());
    let files = failed.flat_map(|it| it.all_crashes().flat_map(|crash| &crash.backtrace).chain(&it.log));
    let gone: Vec<&String> = files.filter(|file| !out.join(file).exists()).collect();
    Some(format!(
        "the report names {} of failures that its folder no longer has, such as {}",
        count(gone.len(), "file"),
        gone.first()?
    ))
}
