//! Processes that start while their suite is being listed, and then wait to be told their tests.
//!
//! A framework that takes seconds to load would otherwise take them twice, one after the other.

use std::sync::Mutex;

use super::folders::Folders;
use crate::model::lock::lock;
use crate::sandbox::{Job, Sandbox};

/// A job that runs with no worker, until one adopts it.
pub struct StartedJob {
    pub(super) sandbox: Sandbox,
    pub(super) folders: Folders,
    pub(super) job: Job,
}

pub struct EarlyProcess {
    pub backend: String,
    pub suite: String,
    pub device: Option<String>,
    /// Starts each line of its hook's.
    pub mark: String,
    pub job: StartedJob,
}

/// They hold no place on their device, so they end as soon as anything else is to run.
#[derive(Default)]
pub struct EarlyProcesses(Mutex<Vec<EarlyProcess>>);

impl EarlyProcesses {
    pub fn add(&self, process: EarlyProcess) {
        lock(&self.0).push(process);
    }

    pub fn take(&self, device: Option<&str>) -> Option<EarlyProcess> {
        lock(&self.0).pop_if(|process| process.device.as_deref() == device)
    }

    /// Ends all but those of this backend and suite.
    pub fn keep_only(&self, wanted: Option<(&str, &str)>) {
        lock(&self.0).retain(|process| wanted == Some((&process.backend, &process.suite)));
    }
}
