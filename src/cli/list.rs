//! `ci-orch list`.

use anyhow::Result;
use serde_json::json;

use super::global::Global;
use super::output::{print_json, say, warn};
use super::progress::Progress;
use super::run::Selection;
use crate::commands::inspect::{Lister, evidence_folder};
use crate::exec::process::ExecContext;
use crate::model::exit;
use crate::model::text::count;
use crate::project::Project;
use crate::report::terminal::Tone;
use crate::report::text::for_log;
use crate::runner::backend_plan;
use crate::runner::backend_plan::BackendPlan;
use crate::sys::signals::cancel_on_signals;

/// Show the tests of each backend; installs and builds as a run does
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ci-orch list --backend fpgaemu\n  ci-orch list --shard 2/8 --json")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Print a list of {backend, suite, name}
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, global: &Global) -> Result<u8> {
    let cancel = cancel_on_signals()?;
    let project = Project::load(global.matrix.as_deref())?;
    let options = args.selection.options();
    backend_plan::check(&project, &options)?;
    let backends = backend_plan::backends(&project, &options)?;
    let store = options.rerun_failed.then(|| project.store()).transpose()?;
    let recall = |backend: &&crate::config::backend::Backend| match &store {
        Some(store) => BackendPlan::recall(store, &project, &options, backend),
        None => Ok(BackendPlan { backend: backend.name.clone(), ..BackendPlan::default() }),
    };
    let mut all = backends.iter().map(recall).collect::<Result<Vec<_>>>()?;
    if let Some(file) = &options.timings {
        backend_plan::add_timings(&mut all, file)?;
    }

    let (context, progress) =
        (ExecContext::new(&project, &evidence_folder(&project), false, &cancel)?, Progress::new());
    let mut lister = Lister::new(&context, &options, &progress);
    let (mut code, mut listed) = (exit::OK, Vec::new());
    for (backend, plan) in backends.iter().zip(&all) {
        let suites = match backend.disabled {
            Some(_) => Vec::new(),
            None => lister.tests(plan).unwrap_or_else(|error| vec![(String::new(), Err(error))]),
        };
        if let Some(signal) = cancel.signal() {
            return Ok(exit::stopped_by(signal));
        }
        listed.push((backend, suites));
    }
    progress.clear();

    let mut entries = Vec::new();
    for (backend, suites) in &listed {
        for error in suites.iter().filter_map(|(_, names)| names.as_ref().err()) {
            let excused = backend.optional && options.backends.is_empty();
            code = if excused { code } else { exit::COULD_NOT_TEST };
            let word = if excused { "warning" } else { "error" };
            warn(&for_log(&project.secrets.mask(&format!("{word}: {}: {error:#}\n", backend.name))));
        }
        let tests =
            || suites.iter().flat_map(|(suite, names)| names.iter().flatten().map(move |name| (suite, name)));
        if args.json {
            entries.extend(
                tests().map(|(suite, name)| json!({"backend": backend.name, "suite": suite, "name": name})),
            );
            continue;
        }
        say(|screen| {
            let note = backend
                .disabled
                .as_ref()
                .map_or_else(|| count(tests().count(), "test"), |why| format!("disabled: {why}"));
            screen.line(Tone::Strong, &backend.name, &format!(" ({note})"));
            tests().for_each(|(suite, name)| screen.line(Tone::Plain, "", &format!("  {suite}/{name}")));
        });
    }
    if args.json {
        print_json(&entries)?;
    }
    Ok(code)
}
