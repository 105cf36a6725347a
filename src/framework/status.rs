//! What a framework says about one test.

use crate::model::outcome::Status;

const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReportedStatus {
    pub status: Status,
    /// The reason, in a line; for a pass, something worth knowing.
    pub message: Option<String>,
}

impl ReportedStatus {
    pub fn new(status: Status, message: impl AsRef<str>) -> Self {
        let line = message.as_ref().lines().map(str::trim).find(|line| !line.is_empty());
        Self { status, message: line.map(|line| line.chars().take(MAX_MESSAGE_CHARS).collect()) }
    }

    pub fn fail(message: impl AsRef<str>) -> Self {
        Self::new(Status::Fail, message)
    }

    pub fn is_failure(&self) -> bool {
        !matches!(self.status, Status::Pass | Status::Skip | Status::XFail)
    }
}

impl From<Status> for ReportedStatus {
    fn from(status: Status) -> Self {
        Self { status, message: None }
    }
}
