//! What happened when a test ran once, and how a test is judged in the end.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::crash::Crash;

/// What one attempt did, by its framework's own rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    Pass,
    #[default]
    Fail,
    Crash,
    Timeout,
    Skip,
    /// The framework expected this failure.
    XFail,
    /// The framework expected a failure, and got none.
    XPass,
}

/// The verdict on a test, after retries and baselines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail,
    Crash,
    Timeout,
    Flaky,
    Skip,
    Xfail,
    Xpass,
    #[default]
    NotRun,
}

impl Outcome {
    pub const ALL: [Self; 9] = [
        Self::Pass,
        Self::Fail,
        Self::Crash,
        Self::Timeout,
        Self::Flaky,
        Self::Skip,
        Self::Xfail,
        Self::Xpass,
        Self::NotRun,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Crash => "crash",
            Self::Timeout => "timeout",
            Self::Flaky => "flaky",
            Self::Skip => "skip",
            Self::Xfail => "xfail",
            Self::Xpass => "xpass",
            Self::NotRun => "not-run",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|outcome| outcome.as_str() == text)
    }

    /// Whether this fails the run, unless a quarantine accounts for it.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fail | Self::Crash | Self::Timeout | Self::Xpass)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl From<Status> for Outcome {
    fn from(status: Status) -> Self {
        match status {
            Status::Pass => Self::Pass,
            Status::Fail => Self::Fail,
            Status::Crash => Self::Crash,
            Status::Timeout => Self::Timeout,
            Status::Skip => Self::Skip,
            Status::XFail => Self::Xfail,
            Status::XPass => Self::Xpass,
        }
    }
}

/// Files by path, each with its build id or a hash of its content.
pub type FileIds = BTreeMap<String, String>;

/// The code that a process tree ran. Shared, since most tests of a suite load the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Loaded {
    /// The test's sources, its programs, and libraries that are not the backend's.
    pub own: FileIds,
    /// The backend's libraries, and the host libraries that come with them.
    pub backend: FileIds,
}

/// One run of one test.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub status: Status,
    pub duration: Duration,
    /// Both streams, capped to a head and a tail. Untrusted bytes, with secrets masked.
    pub output: Vec<u8>,
    /// Why it did not pass, in a line.
    pub message: Option<String>,
    /// Always set for `Crash` and `Timeout`.
    pub crash: Option<Box<Crash>>,
    /// Things worth knowing that leave the status alone.
    pub notes: Vec<String>,
    pub stray_files: Vec<String>,
    pub leaked_processes: u32,
    /// A process outlived SIGKILL, so its device is suspect.
    pub stuck: bool,
    pub loaded: Arc<Loaded>,
    /// What was started, as a shell line. Set where it did not pass.
    pub command: Option<String>,
}
