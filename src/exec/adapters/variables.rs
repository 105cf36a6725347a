//! Which of a test's variables are the backend's, for frameworks that would drop or replace them.

use std::path::Path;

use crate::backend;
use crate::backend::Device;
use crate::config::suite::Suite;
use crate::exec::installed_backend::InstalledBackend;
use crate::model::case::Env;
use crate::project::Project;

/// The environment that a suite's tests get on one device.
pub struct Shown<'a> {
    pub env: Env,
    caller: &'a Env,
    installed: &'a InstalledBackend,
    suite: &'a Suite,
    device: Option<&'a Device>,
}

impl<'a> Shown<'a> {
    pub fn new(
        project: &'a Project,
        installed: &'a InstalledBackend,
        suite: &'a Suite,
        device: Option<&'a Device>,
    ) -> Self {
        let mut env = installed.env(project, device);
        env.extend(suite.env.clone());
        Self { env, caller: &project.caller, installed, suite, device }
    }

    pub fn chooses_device(&self, name: &str) -> bool {
        let names_device =
            self.installed.backend.env.get(name).is_some_and(|value| value.contains("${device.id}"));
        let mut choosers = backend::device_masks().chain(backend::selectors()).chain(["CI_ORCH_DEVICE"]);
        self.env.contains_key(name) && (names_device || choosers.any(|chooser| chooser == name))
    }

    /// The device's id as a test must name it.
    pub fn device_id(&self) -> Option<&str> {
        let is_alone = |id: &String| backend::device_masks().any(|mask| self.env.get(mask) == Some(id));
        self.device.map(|device| if is_alone(&device.id) { "0" } else { &device.id })
    }

    fn is_ours(&self, name: &str) -> bool {
        self.env.get(name) != self.caller.get(name)
            || self.chooses_device(name)
            || self.installed.backend.env.contains_key(name)
            || self.suite.env.contains_key(name)
    }

    /// The names of the variables that the backend and the suite set.
    pub fn ours(&self) -> Vec<&str> {
        self.env.keys().map(String::as_str).filter(|name| self.is_ours(name)).collect()
    }

    /// The names of the caller's variables that have no bearing on the backend.
    pub fn unrelated(&self) -> Vec<&str> {
        let caches = backend::cache_variables(Path::new("/"));
        let matters =
            |name: &str| self.is_ours(name) || backend::steers_runtime(name) || caches.contains_key(name);
        self.caller.keys().map(String::as_str).filter(|name| !matters(name)).chain(["PWD"]).collect()
    }
}
