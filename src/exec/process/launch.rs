//! One process tree to start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::backend::Device;
use crate::config::suite::Suite;
use crate::exec::installed_backend::InstalledBackend;
use crate::model::case::Command;
use crate::project::Project;

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub installed: &'a InstalledBackend,
    pub device: Option<&'a Device>,
    /// `None` for a probe, which starts in an empty folder unless its command names one.
    pub suite: Option<&'a Suite>,
    /// The test's name within its suite.
    pub name: &'a str,
    pub command: &'a Command,
    pub timeout: Duration,
    /// Files that define the test, beside the programs that it runs.
    pub sources: &'a [PathBuf],
    /// Forces an empty kernel cache.
    pub cold: bool,
    /// Its tests fork children in order to see them crash.
    pub has_death_tests: bool,
    /// Called once the tree has ended, before gdb runs.
    pub leave_device: Option<&'a dyn Fn()>,
    /// For a batch: the name of the test that is running now, if one is.
    pub running: Option<&'a dyn Fn() -> Option<String>>,
}

impl<'a> Launch<'a> {
    /// One that is of no suite.
    pub fn new(
        installed: &'a InstalledBackend,
        name: &'a str,
        command: &'a Command,
        timeout: Duration,
    ) -> Self {
        Self {
            installed,
            device: None,
            suite: None,
            name,
            command,
            timeout,
            sources: &[],
            cold: false,
            has_death_tests: false,
            leave_device: None,
            running: None,
        }
    }

    /// `SUITE/NAME`, or a probe's name.
    pub(super) fn id(&self) -> String {
        self.suite.map_or_else(|| self.name.to_owned(), |suite| format!("{}/{}", suite.name, self.name))
    }

    /// The folder that it shares with others; `None` where it gets an empty one.
    pub(super) fn shared_folder(&self, project: &Project) -> Option<PathBuf> {
        let of_suite = || {
            let suite = self.suite.filter(|suite| !suite.scratch)?;
            Some(suite.cwd.as_deref().map_or(project.dir.as_path(), Path::new))
        };
        let folder = self.command.cwd.as_deref().or_else(of_suite)?;
        Some(folder.to_str().map_or_else(|| folder.to_owned(), |text| self.on_device(text).into()))
    }

    pub(super) fn on_device(&self, text: &str) -> String {
        text.replace("${device.id}", self.device.map_or("", |device| &device.id))
    }
}
