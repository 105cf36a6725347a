//! What came of a backend's `recover` command after its probe failed.

use serde::{Deserialize, Serialize};

use super::attempt::Attempt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    /// `None` where the probe failed before any device was listed, or the backend has none.
    pub device: Option<String>,
    /// How the probe had failed.
    pub reason: String,
    /// Whether the probe passed afterwards.
    pub recovered: bool,
    /// `None` where the command had run for this failure already, here or in another process.
    pub command: Option<RecoveryCommand>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecoveryCommand {
    /// As a shell line.
    pub line: String,
    /// How it ended, such as `exit code 0`.
    pub end: String,
    pub duration_ms: u64,
    /// Its output, relative to the report's folder.
    pub log: Option<String>,
}

/// A recovery, with the tries of the probe around it that failed and that no other record holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecoveryRecord {
    pub recovery: Recovery,
    pub before: Vec<Attempt>,
    pub after: Option<Attempt>,
}

impl Recovery {
    /// The failure, what was done and what came of it, in a line.
    pub fn describe(&self, backend: &str) -> String {
        let then = if self.recovered { "the probe then passed" } else { "the probe did not pass" };
        let done = match &self.command {
            Some(command) => format!("ran ({})", command.end),
            None => "had run for this failure already".to_owned(),
        };
        format!("{}: {}; `recover` {done}, and {then}", self.subject(backend), self.reason)
    }

    /// For example `device 1 of cuda`.
    pub fn subject(&self, backend: &str) -> String {
        self.device.as_ref().map_or_else(|| backend.to_owned(), |id| format!("device {id} of {backend}"))
    }
}
