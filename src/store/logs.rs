//! The output of tests, probes and builds, as files in a run's folder.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use crate::model::text::file_stem;
use crate::report::text::last_lines;

/// The log of every test that printed nothing. A file each would cost more than such a test does.
pub const EMPTY: &str = "logs/empty.txt";
const QUOTED_LINES: usize = 15;

/// Gives the file's path relative to `out`.
pub fn write(out: &Path, name: &[&str], output: &[u8]) -> Result<String> {
    let log = format!("logs/{}.txt", file_stem(name));
    write_at(out, &log, output).map(|()| log)
}

pub fn write_at(out: &Path, log: &str, output: &[u8]) -> Result<()> {
    let path = out.join(log);
    let written = fs::write(&path, output).or_else(|error| match error.kind() {
        ErrorKind::NotFound => fs::create_dir_all(out.join("logs")).and_then(|()| fs::write(&path, output)),
        _ => Err(error),
    });
    written.with_context(|| format!("cannot write logs in {}", out.display()))
}

/// The end of `output`, to follow a message.
pub fn quote(output: &[u8], log: Option<&str>) -> String {
    let lines = last_lines(&String::from_utf8_lossy(output), QUOTED_LINES);
    if lines.is_empty() {
        return String::new();
    }
    format!(
        "{}\n{}",
        log.map(|log| format!(" (its output is in {log})")).unwrap_or_default(),
        lines.join("\n")
    )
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
