//! The trait that each kind of backend implements.

use std::path::Path;

use anyhow::Result;

use super::checker::Checker;
use super::child::api::BuiltInProbe;
use super::device::Device;
use super::env_changes::EnvChanges;
use super::fault_tools::FaultTools;
use super::recorder::Recorder;

use crate::config::backend::Backend;
use crate::config::pins::Pins;
use crate::model::case::Env;
use crate::runtime::InstalledRuntime;

pub trait BackendSupport {
    fn facts(&self) -> &'static VendorFacts;

    /// Sets the variables that show a process this backend and hide other runtimes.
    fn set_environment(&self, env: &mut EnvChanges<'_>) -> Result<()>;

    /// The variable that hides all devices but `device`.
    fn device_mask(&self, device: &Device) -> Option<&'static str>;

    /// A second mask, which counts within `device_mask`, so that a test's one device is its number 0.
    fn inner_mask(&self) -> Option<&'static str> {
        None
    }

    /// Whether masks other than its own, which ci-orch `inherited`, leave a listed device on show.
    fn is_within_masks(&self, _device: &Device, _inherited: &Env) -> bool {
        true
    }

    /// Whether `backend` drives a GPU, as far as can be told without a probe.
    fn is_gpu(&self, backend: &Backend) -> bool;

    fn kernel_log_scope(&self, backend: &Backend) -> KernelLogScope;

    fn built_in_probe(&self) -> Option<&'static BuiltInProbe>;

    /// The driver to show where the matrix names no `icd`.
    fn default_driver(&self, _installed: &InstalledRuntime) -> Option<String> {
        None
    }

    /// The library that `file` names, if it is the sort of file through which a loader finds a driver.
    fn library_named_in(&self, file: &Path) -> Result<Option<String>> {
        let is_icd = file.extension().is_some_and(|extension| extension == "icd");
        let text = is_icd.then(|| std::fs::read_to_string(file)).transpose()?;
        Ok(text.map(|text| text.lines().next().unwrap_or_default().trim().to_owned()))
    }

    /// The drivers that load with no `icd`, without their versions. Where the pins hold one, it must be the one to run.
    fn driver_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// Variables that name a launch's temporary folder, as `TMPDIR` does.
    fn temp_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the matrix's `probe` says what the device is, so that `expect` and `system` pins apply to it.
    fn own_probe_describes_device(&self) -> bool {
        false
    }

    /// Whether a backend may be hardware though it lists no device.
    fn may_be_hardware(&self) -> bool {
        false
    }

    /// Whether the runtime lists devices in another order than its mask counts them in. Each id is then asked
    /// which device it selects.
    fn reorders_devices(&self) -> bool {
        false
    }

    /// The tools that explain a fault on the device without being named in `diagnose`.
    fn fault_tools(&self) -> Option<&'static FaultTools> {
        None
    }

    /// The tool that an investigation runs a failing test under.
    fn checker(&self) -> Option<&'static Checker> {
        None
    }

    /// What can record a test's calls.
    fn recorder(&self) -> Option<Recorder> {
        None
    }

    /// What `init` may write for a project's own pin file.
    fn pinned_backends(&self, _pins: &Pins) -> Vec<PinnedBackend> {
        Vec::new()
    }

    /// What `init` writes for the runtimes that this host has installed.
    fn host_backends(&self) -> Vec<HostBackend> {
        Vec::new()
    }
}

/// Patterns of health signals, by whose fault they suggest. That is model-labelled; only the probe decides.
pub struct SignalPatterns {
    pub backend: &'static [&'static str],
    pub either: &'static [&'static str],
    pub test: &'static [&'static str],
}

/// A kind's libraries, variables and error texts. Runtimes sit on one another, as SYCL does on any, so the
/// facts of all kinds apply to every backend. Only `kernel_log` is narrowed.
pub struct VendorFacts {
    /// How the file names of drivers and kernel compilers begin.
    pub libraries: &'static [&'static str],
    /// The library that finds the drivers, without its version.
    pub loader: Option<&'static str>,
    /// Variables with which a scheduler hands a job its share of a host's devices.
    pub masks: &'static [&'static str],
    /// Whether an empty mask shows every device, rather than none.
    pub empty_mask_shows_all: bool,
    /// Variables that choose a driver.
    pub selectors: &'static [&'static str],
    /// How the names of variables that change what the runtime does begin.
    pub steering: &'static [&'static str],
    /// The exceptions to `steering`, likewise.
    pub not_steering: &'static [&'static str],
    /// Variables that no test gets, because they can make a fault pass.
    pub hide_faults: &'static [&'static str],
    /// Each kernel cache's variable, and its folder. Those that must exist already get the top one, `""`.
    pub caches: &'static [(&'static str, &'static str)],
    /// Set to 1, these have kernel compilers keep their intermediate files.
    pub keep_temp_switches: &'static [&'static str],
    /// These say where.
    pub keep_temp_folders: &'static [&'static str],
    /// Searched for in the output of tests.
    pub output: SignalPatterns,
    /// What the vendor's kernel driver logs.
    pub kernel_log: SignalPatterns,
    /// Patterns of errors that show a mistake in the set-up, where a probe prints them.
    pub set_up_errors: &'static [&'static str],
    /// Patterns of errors that only the hardware can cause, whichever API reports them.
    pub hardware_errors: &'static [&'static str],
}

impl VendorFacts {
    pub const NONE: Self = Self {
        libraries: &[],
        loader: None,
        masks: &[],
        empty_mask_shows_all: false,
        selectors: &[],
        steering: &[],
        not_steering: &[],
        hide_faults: &[],
        caches: &[],
        keep_temp_switches: &[],
        keep_temp_folders: &[],
        output: SignalPatterns { backend: &[], either: &[], test: &[] },
        kernel_log: SignalPatterns { backend: &[], either: &[], test: &[] },
        set_up_errors: &[],
        hardware_errors: &[],
    };
}

/// The kernel's log is the whole machine's, so a backend reads only of the GPUs that it might be using.
pub enum KernelLogScope {
    NoVendor,
    OwnVendor,
    AllVendors,
}

pub struct PinnedBackend {
    pub name: &'static str,
    /// It is written only where the file has this pin.
    pub needs: &'static str,
    /// Those of these that the file has become its `runtimes`.
    pub pins: &'static [&'static str],
    /// More lines of `key: value`.
    pub keys: Vec<String>,
}

pub struct HostBackend {
    pub name: String,
    /// What it is, in a few words.
    pub what: String,
    pub icd: Option<String>,
}
