//! Writing a run's reports, and reading the files that they point to.

use crate::model::cut::HeadAndTail;
use crate::sys::write_atomically;
use std::fs::{self, File};
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::exit::UsageError;
use crate::model::report::{Report, SCHEMA};
use crate::report::{html, junit, markdown};

/// No report quotes more of one file than this.
const QUOTED: u64 = 256 << 10;

/// A run that cannot start, or is killed, must not leave an earlier run's reports standing for its own.
pub fn remove_reports(out: &Path) -> Result<()> {
    for file in [REPORT, "junit.xml", "summary.md", "report.html"].map(|name| out.join(name)) {
        if file.is_file() {
            fs::remove_file(&file)
                .with_context(|| format!("cannot remove the old report {}", file.display()))?;
        }
    }
    Ok(())
}

/// Makes the folder for a run's reports, with none in it.
pub fn prepare_folder(out: &Path) -> Result<()> {
    fs::create_dir_all(out).with_context(|| format!("cannot make the report folder {}", out.display()))?;
    remove_reports(out)
}

/// Writes each report whole or not at all. One that fails does not stop the others.
pub fn write_reports(report: &Report, out: &Path) -> Result<()> {
    fs::create_dir_all(out).with_context(|| format!("cannot make the report folder {}", out.display()))?;
    let read = reader(out);
    let written = [
        replace(out, "report.json", |sink| {
            serde_json::to_writer(&mut *sink, report)?;
            Ok(sink.write_all(b"\n")?)
        }),
        replace(out, "junit.xml", |sink| junit::write(report, &read, sink)),
        replace(out, "summary.md", |sink| Ok(sink.write_all(markdown::summary(report, &read).as_bytes())?)),
        replace(out, "report.html", |sink| html::write(report, &read, sink)),
    ];
    written.into_iter().collect()
}

fn replace(out: &Path, name: &str, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let path = out.join(name);
    write_atomically(&path, fill).with_context(|| format!("cannot write {}", path.display()))
}

/// The plain file that `path` names under `out`. Nothing outside `out` can be named, even by a link.
pub fn locate(out: &Path, path: &str) -> Option<PathBuf> {
    let (out, file) = (out.canonicalize().ok()?, out.join(path).canonicalize().ok()?);
    (file.starts_with(out) && file.is_file()).then_some(file)
}

/// Reads the logs and backtraces of the report in `out`; of a long one, both ends.
pub fn reader(out: &Path) -> impl Fn(&str) -> Option<String> {
    move |path| {
        let mut file = File::open(locate(out, path)?).ok()?;
        let (mut ends, mut bytes) = (HeadAndTail::new(QUOTED as usize / 2), Vec::new());
        let left_out = file.metadata().ok()?.len().saturating_sub(QUOTED);
        (&file).take(QUOTED / 2).read_to_end(&mut bytes).ok()?;
        file.seek(SeekFrom::Current(i64::try_from(left_out).ok()?)).ok()?;
        file.take(QUOTED / 2).read_to_end(&mut bytes).ok()?;
        ends.push(&bytes);
        ends.skip(left_out);
        Some(String::from_utf8_lossy(&ends.finish()).into_owned())
    }
}

pub const REPORT: &str = "report.json";

/// Reads a `report.json`, or the one in a folder.
pub fn read_report(path: &Path) -> Result<Report> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        schema: u32,
    }
    let file = if path.is_dir() { path.join(REPORT) } else { path.to_owned() };
    let refuse = |why: String| UsageError(format!("cannot read the report {}: {why}", file.display()));
    let later =
        |schema| refuse(format!("it has schema {schema}, and this ci-orch reads {SCHEMA}; upgrade ci-orch"));
    let bytes = fs::read(&file).map_err(|error| refuse(error.to_string()))?;
    Ok(match serde_json::from_slice::<Report>(&bytes) {
        Ok(report) if report.schema == SCHEMA => Ok(report),
        Ok(report) => Err(later(report.schema)),
        Err(error) => match serde_json::from_slice(&bytes) {
            Ok(Versioned { schema }) if schema != SCHEMA => Err(later(schema)),
            _ => Err(refuse(error.to_string())),
        },
    }?)
}
