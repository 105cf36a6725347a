//! `ci-orch exec`.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;

use super::global::Global;
use super::output::warn;
use super::progress::Progress;
use crate::backend::Device;
use crate::exec::installed_backend::InstalledBackend;

use crate::model::exit::{self, UsageError};
use crate::model::text::unknown_name;
use crate::project::Project;
use crate::sys::signals::cancel_on_signals;

/// Run any command in a backend's environment
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ci-orch exec --backend fpgaemu -- clinfo -l\n  \
    ci-orch exec --backend fpgaemu -- ls '${backend.prefix}/lib'")]
pub struct Args {
    #[arg(long, value_name = "B")]
    backend: String,
    /// Show this device alone [default: the first under `devices`, or else all]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// The program and its arguments, in which the matrix's ${dotted.names} are replaced
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<u8> {
    let cancel = cancel_on_signals()?;
    let project = Project::load(global.matrix.as_deref())?;
    let backend = project.backend(&args.backend)?;
    let progress = Progress::new();
    let installed =
        InstalledBackend::prepare(&project, backend, &project.pins_of(backend), &progress, &cancel);
    progress.clear();
    if let Some(signal) = cancel.signal() {
        return Ok(exit::stopped_by(signal));
    }
    let installed = installed?;
    let known = &installed.backend.devices;
    if let Some(id) = args.device.as_ref().filter(|id| !known.is_empty() && !known.contains(id)) {
        return Err(UsageError(unknown_name("device", id, known)).into());
    }
    let device = args
        .device
        .map(|id| Device { id, name: None })
        .or_else(|| installed.listed_devices().into_iter().next());

    let variables = project.variables(&backend.name, Some(&installed.runtime.prefix));
    let device_id = device.as_ref().map_or("", |device| &device.id);
    let expand = |word: &String| variables.text(word).map(|word| word.replace("${device.id}", device_id));
    let argv: Vec<String> = args.command.iter().map(expand).collect::<Result<_, _>>().map_err(UsageError)?;
    let error = Command::new(&argv[0])
        .args(&argv[1..])
        .env_clear()
        .envs(installed.env(&project, device.as_ref()))
        .exec();
    warn(&format!("error: cannot start {}: {error}\n", argv[0]));
    // As a shell has them.
    Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
