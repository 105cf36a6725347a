//! How one attempt ended, and how a test is judged in the end.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What one attempt did, by its framework's own rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    // From the mildest to the gravest.
    Skip,
    Pass,
    /// The framework expected this failure.
    XFail,
    /// A failure was expected, and none came.
    XPass,
    #[default]
    Fail,
    Timeout,
    Crash,
}

impl Status {
    pub fn is_failure(self) -> bool {
        self >= Self::XPass
    }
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

    /// Whether this fails the run, unless a quarantine excuses it.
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
