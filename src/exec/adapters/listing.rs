//! Asks a suite's framework for its tests.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::host::LocalHost;
use super::{ListOutcome, MOST_IN_A_BATCH, TestList, files, judge, patience};
use crate::backend::Device;
use crate::config::suite::Suite;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::{Launch, Launched, Worker};
use crate::framework::{self, FoundTests, ListError, ListOutput, ListProcess, ReportedStatus};
use crate::model::attempt::Status;
use crate::model::case::Command;
use crate::model::report::LISTING;
use crate::sandbox::End;

const MOST_TESTS: usize = 2_000_000;

/// An error is a mistake in the suite's set-up.
pub fn list(
    worker: &mut Worker,
    installed: &InstalledBackend,
    suite: &Suite,
    device: Option<&Device>,
) -> Result<ListOutcome> {
    let (project, framework) = (worker.context.project, framework::of(suite.kind));
    let host = LocalHost { project, installed, suite, device, wrapper: None };
    let mut process = SandboxedListProcess { worker, host: &host, last: None };
    let found = match framework.list(suite, &host, &mut process) {
        Ok(found) => Ok(found),
        Err(ListError::Process(why)) => Err(why),
        Err(ListError::Setup(error)) => return Err(error),
    };
    // A process that gave its list may still have crashed.
    if let Some(launched) = process.last {
        let status = found.as_ref().map_or_else(ReportedStatus::fail, |_| Status::Pass.into());
        let attempt = judge(project, launched, |_, _| status);
        if attempt.status != Status::Pass {
            return Ok(ListOutcome::Broke(Box::new(attempt)));
        }
    }
    let FoundTests { mut cases, warnings } = found.map_err(anyhow::Error::msg)?;
    if cases.is_empty() && !framework.may_be_empty() {
        bail!("it has no tests; check its `path` and `args`");
    }
    if cases.len() > MOST_TESTS {
        bail!("it has {} tests, and the limit is {MOST_TESTS}; split the suite", cases.len());
    }
    // A framework that lists one name twice runs both tests under it.
    let mut seen = HashSet::with_capacity(cases.len());
    let firsts: Vec<bool> = cases.iter().map(|case| seen.insert(&case.name)).collect();
    let mut firsts = firsts.into_iter();
    cases.retain(|_| firsts.next() == Some(true));
    let warnings = warnings.iter().map(|warning| format!("suite {}: {warning}", suite.name)).collect();
    Ok(ListOutcome::Tests(TestList { cases, warnings, stride: MOST_IN_A_BATCH.into(), silent: false.into() }))
}

struct SandboxedListProcess<'a, 'w> {
    worker: &'a mut Worker<'w>,
    host: &'a LocalHost<'a>,
    last: Option<Launched>,
}

impl ListProcess for SandboxedListProcess<'_, '_> {
    fn file(&self, ending: &str) -> PathBuf {
        self.worker.scratch_file("listing").with_extension(ending)
    }

    fn run(&mut self, command: &Command, file: &Path) -> Result<ListOutput, ListError> {
        let LocalHost { installed, suite, device, .. } = *self.host;
        let launch = Launch {
            installed,
            device,
            suite: Some(suite),
            name: LISTING,
            command,
            timeout: patience(suite),
            sources: &[],
            cold: false,
            leave_device: None,
        };
        let launched = self.last.insert(self.worker.launch(&launch, None)?);
        let list = file.exists().then(|| files::read_listing(file)).transpose();
        let _ = fs::remove_file(file);
        match launched.end {
            End::Exited(code) => Ok(ListOutput { code, printed: launched.output.clone(), list: list? }),
            _ => Err(ListError::Process("it did not exit".to_owned())),
        }
    }
}
