//! What ci-orch knows of accelerator runtimes.
//!
//! Each kind of backend implements [`support::BackendSupport`] in its own file under `kinds/`, and [`support_for`] is
//! the registry that finds it. No other code asks which kind a backend is. The rest serves all kinds:
//!
//! - [`Environment`] holds the variables that show a process one backend and one [`Device`].
//! - [`child_command`] starts the built-in probe or one of the [`selftests`] in a child process, the only
//!   one that loads a runtime. [`protocol`] is what that child answers.
//! - [`KnownDevices`] gives the name that one physical device has under every kind.
//! - [`SignalScanner`] finds health signals in tests' output and in the kernel's log.
//! - [`FaultTools`] describes the vendor's tools that can explain a fault on the device.
//! - A [`Checker`] is the tool that finds a test's own mistakes, and [`UsageWatch`] finds tests that never came here.
//! - A [`Recorder`] writes down a test's calls, and [`replay_command`] makes those of OpenCL again.
//!
//! To add a kind:
//!
//! 1. Add a row with its name to the table in `config/backend.rs`, so that the matrix accepts it.
//! 2. Write `kinds/NAME.rs`. Its bindings and kernels may go in `kinds/NAME/`.
//! 3. Declare it and add its line in `kinds.rs`. The crate does not compile without that line.

mod checker;
mod child;
mod device;
mod driver;
mod env_changes;
mod environment;
mod fault_tools;
mod health;
mod identity;
mod kinds;
pub mod protocol;
mod recorder;
mod replayer;
mod support;
mod usage;
mod vendors;

pub use checker::{Checker, CheckerHost};
pub use child::{child_command, own_program, selftests};
pub use device::{Device, KnownDevices};
pub use env_changes::DRIVER_LISTS;
pub use environment::Environment;
pub use fault_tools::{DumpTrigger, FaultTools};
pub use health::SignalScanner;
pub use kinds::{is_gpu, support_for};
pub use recorder::{Recorder, gfxreconstruct, opencl_layer};
pub use replayer::replay_command;
pub use support::{HostBackend, PinnedBackend};
pub use usage::{ProbeUsage, UsageWatch};
pub use vendors::{
    cache_variables, device_masks, has_hardware_error, is_vendor_library, keep_temp_variables, loaders,
    read_any_checker, selectors, set_up_patterns, steers_runtime,
};

/// Does the work of a child that loads a runtime, if this process is one.
pub fn child_main() -> Option<std::process::ExitCode> {
    child::child_main().or_else(replayer::child_main)
}
