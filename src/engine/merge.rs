//! One set of reports from many.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::Result;

use crate::model::exit::UsageError;
use crate::model::report::{Report, SCHEMA};

/// Reads a `report.json`, or the one in a folder.
pub fn read_report(path: &Path) -> Result<Report> {
    let file = if path.is_dir() { path.join("report.json") } else { path.to_owned() };
    let refuse = |why: String| UsageError(format!("cannot read the report {}: {why}", file.display()));
    let opened = File::open(&file).map_err(|error| refuse(error.to_string()))?;
    let report: Report =
        serde_json::from_reader(BufReader::new(opened)).map_err(|error| refuse(error.to_string()))?;
    if report.schema != SCHEMA {
        return Err(refuse(format!(
            "it has schema {}, and this ci-orch reads {SCHEMA}; upgrade it",
            report.schema
        ))
        .into());
    }
    Ok(report)
}
