//! Writing a run's reports, and reading the files that they point to.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::exit::UsageError;
use crate::model::report::{Report, SCHEMA};
use crate::report::{html, junit, markdown};

/// No report quotes more of one file than this.
const QUOTED: u64 = 256 << 10;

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
    let write = || {
        // The umask applies, as it would to any new file.
        let draft =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(out)?;
        let mut sink = BufWriter::with_capacity(64 << 10, draft.as_file());
        fill(&mut sink)?;
        sink.flush()?;
        drop(sink);
        draft.persist(&path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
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
        let mut bytes = Vec::new();
        let left_out = file.metadata().ok()?.len().saturating_sub(QUOTED);
        if left_out > 0 {
            (&file).take(QUOTED / 2).read_to_end(&mut bytes).ok()?;
            bytes.extend(format!("\n[{left_out} bytes left out]\n").bytes());
            file.seek(SeekFrom::Start(QUOTED / 2 + left_out)).ok()?;
        }
        file.take(QUOTED).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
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
