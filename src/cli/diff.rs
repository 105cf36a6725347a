//! `ci-orch diff`.

use anyhow::Result;
use serde_json::json;

use super::global::Global;
use super::output::{print_json, say};
use super::progress::Progress;
use crate::commands::inspect::{changes_since, evidence_folder};
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::process::ExecContext;
use crate::model::exit;
use crate::project::Project;
use crate::report::terminal::Tone;
use crate::sys::signals::cancel_on_signals;

/// Probe a backend, and show what has changed since its last healthy run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ci-orch diff --backend fpgaemu")]
pub struct Args {
    #[arg(long, value_name = "B")]
    backend: String,
    /// Print {backend, last_healthy, changes: [{kind, name, before, after}]}
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, global: &Global) -> Result<u8> {
    let cancel = cancel_on_signals()?;
    let project = Project::load(global.matrix.as_deref())?;
    let backend = project.backend(&args.backend)?;
    let healthy = project.store()?.last_healthy(&backend.name)?;
    let progress = Progress::new();
    let changes = healthy.as_ref().map(|healthy| {
        let installed =
            InstalledBackend::prepare(&project, backend, &project.pins_of(backend), &progress, &cancel)?;
        changes_since(
            &ExecContext::new(&project, &evidence_folder(&project), false, &cancel)?,
            &installed,
            healthy,
        )
    });
    progress.clear();
    if let Some(signal) = cancel.signal() {
        return Ok(exit::stopped_by(signal));
    }
    let (name, changes) = (&backend.name, changes.transpose()?.unwrap_or_default());
    let last_healthy = healthy.map(|healthy| healthy.run);

    if args.json {
        print_json(&json!({"backend": name, "last_healthy": last_healthy, "changes": changes}))?;
        return Ok(exit::OK);
    }
    say(|screen| {
        let headline = match &last_healthy {
            None => format!(
                "{name} has had no healthy run in this state folder, so there is nothing to compare with."
            ),
            Some(run) if changes.is_empty() => {
                format!("Nothing has changed for {name} since its last healthy run, {run}.")
            }
            Some(run) => format!("Changed for {name} since its last healthy run, {run}:"),
        };
        screen.line(Tone::Strong, &headline, "");
        changes.iter().for_each(|change| screen.line(Tone::Plain, "", &format!("  {change}")));
    });
    Ok(exit::OK)
}
