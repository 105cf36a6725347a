//! One backend, installed and ready to start programs in.

use anyhow::Result;

use crate::backend::{Device, Environment, KnownDevices, UsageWatch};
use crate::config::backend::Backend;
use crate::config::pins::Pins;
use crate::config::resolve;
use crate::config::suite::Suite;
use crate::model::case::Env;
use crate::model::event::Observer;
use crate::model::exit::UsageError;
use crate::project::Project;
use crate::runtime;
use crate::runtime::InstalledRuntime;
use crate::sys::Cancel;

pub struct InstalledBackend {
    /// With its names replaced, all but `${device.id}`.
    pub backend: Backend,
    /// The pins really used.
    pub pins: Pins,
    pub runtime: InstalledRuntime,
    pub environment: Environment,
    pub known_devices: KnownDevices,
    pub usage: UsageWatch,
}

impl InstalledBackend {
    /// Installs `pins`, which are the backend's own, or other versions of them.
    pub fn prepare(
        project: &Project,
        backend: &Backend,
        pins: &Pins,
        observer: &dyn Observer,
        cancel: &Cancel,
    ) -> Result<Self> {
        let files = resolve::files(backend, &project.variables(&backend.name, None)).map_err(UsageError)?;
        let runtime = runtime::install(
            pins,
            project.pins_dir(),
            &files,
            &project.cache_dir,
            &project.download_env(),
            observer,
            cancel,
        )?;
        let variables = project.variables(&backend.name, Some(&runtime.prefix));
        let backend = resolve::backend(backend, &variables).map_err(UsageError)?;
        let environment = Environment::new(&backend, &runtime, &project.caller, &project.cache_dir)?;
        let (known_devices, usage) = Default::default();
        Ok(Self { backend, pins: pins.clone(), runtime, environment, known_devices, usage })
    }

    /// The caller's environment, less its tokens, showing this backend alone.
    pub fn env(&self, project: &Project, device: Option<&Device>) -> Env {
        let mut env = project.caller.clone();
        self.environment.apply(&mut env, device);
        env
    }

    /// The devices that the matrix lists, within the masks that ci-orch inherited.
    pub fn listed_devices(&self) -> Vec<Device> {
        let listed = self.backend.devices.iter().map(|id| Device { id: id.clone(), name: None });
        listed.filter(|device| self.environment.allows(device)).collect()
    }

    /// A suite of the matrix as it runs here: overrides applied, names replaced, paths absolute.
    pub fn suite(&self, project: &Project, suite: &Suite) -> Result<Suite> {
        let variables = project.variables(&self.backend.name, Some(&self.runtime.prefix));
        Ok(resolve::suite(suite, &variables)
            .map_err(|why| UsageError(format!("suite {}: {why}", suite.name)))?)
    }

    /// The suites that run on this backend.
    pub fn suites(&self, project: &Project) -> Result<Vec<Suite>> {
        let mine = project.matrix.suites().filter(|suite| resolve::runs_on(suite, &self.backend));
        mine.map(|suite| self.suite(project, suite)).collect()
    }
}
