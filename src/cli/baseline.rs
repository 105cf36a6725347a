//! `ci-orch baseline`.

use crate::sys::write_atomically;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::global::Global;
use super::output::{print, warn};
use crate::config::resolve;
use crate::model::exit::{self, UsageError};
use crate::model::outcome::Outcome;
use crate::model::report::{BackendStatus, Report};
use crate::model::test_result::TestResult;
use crate::model::text::{count, unknown_name};
use crate::policy::baseline::{self, Baseline};
use crate::project::{Project, read_text, shown};
use crate::report::text::for_log;
use crate::store::reports::read_report;

/// How far back to look for the last run of a suite.
const MOST_RUNS: u32 = 200;

/// Keep the files of known failures
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ci-orch baseline update")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make each suite's baseline agree with its last run on each backend
    #[command(
        after_help = "Example:\n  ci-orch baseline update\n  ci-orch baseline update --from report --dry-run"
    )]
    Update(Update),
}

#[derive(clap::Args)]
struct Update {
    /// Only this backend; may be repeated
    #[arg(long = "backend", value_name = "NAME")]
    backends: Vec<String>,
    /// Only this suite; may be repeated
    #[arg(long = "suite", value_name = "NAME")]
    suites: Vec<String>,
    /// Use the report in this folder, such as one from CI
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
}

/// One suite on one backend.
struct Target {
    backend: String,
    suite: String,
    file: PathBuf,
    /// The kinds of failure that each test really had, once a run is found.
    results: Option<Vec<(String, Vec<Outcome>)>>,
}

pub fn run(Args { action: Action::Update(args) }: Args, global: &Global) -> Result<u8> {
    let project = Project::load(global.matrix.as_deref())?;
    let mut targets = targets(&project, &args)?;
    if let Some(folder) = &args.from {
        let report = read_report(folder)?;
        report.tests.iter().for_each(|test| take(&mut targets, &report, test));
    } else {
        targets = with_last_results(&project, targets)?;
    }
    let mut by_file: BTreeMap<&Path, Vec<&Target>> = BTreeMap::new();
    for target in targets.iter().filter(|target| target.results.is_some()) {
        by_file.entry(&target.file).or_default().push(target);
    }
    if by_file.is_empty() {
        anyhow::bail!("no suite with a baseline has run on a healthy backend; `ci-orch run` first");
    }
    // Every file is settled before any is written.
    let updates: Vec<_> =
        by_file.iter().map(|(file, targets)| updated(file, targets)).collect::<Result<_>>()?;
    for (file, (text, changes)) in by_file.keys().zip(updates) {
        let verb = if args.dry_run { "would make" } else { "made" };
        print(&format!("{}: {verb} {}\n", shown(file), count(changes.len(), "change")));
        changes.iter().for_each(|change| print(&format!("  {}\n", for_log(change))));
        if !args.dry_run {
            write(file, &text).with_context(|| format!("cannot write {}", shown(file)))?;
        }
    }
    for Target { backend, suite, .. } in targets.iter().filter(|target| target.results.is_none()) {
        warn(&format!("note: {suite} has no run on a healthy {backend}, so that changed nothing\n"));
    }
    Ok(exit::OK)
}

fn targets(project: &Project, args: &Update) -> Result<Vec<Target>> {
    let known = || project.matrix.suites().map(|suite| &suite.name);
    if let Some(name) = args.suites.iter().find(|name| !known().any(|known| known == *name)) {
        return Err(UsageError(unknown_name("suite", name, known())).into());
    }
    let mut targets = Vec::new();
    for backend in project.backends(&args.backends)? {
        let chosen = project
            .matrix
            .suites()
            .filter(|suite| args.suites.is_empty() || args.suites.contains(&suite.name));
        for suite in chosen.filter(|suite| resolve::runs_on(suite, backend)) {
            let overridden =
                suite.overrides.get(&backend.name).and_then(|overrides| overrides.baseline.as_ref());
            if let Some(file) = overridden.or(suite.baseline.as_ref()) {
                let file = project.variables(&backend.name, None).path(file).map_err(UsageError)?.into();
                targets.push(Target {
                    backend: backend.name.clone(),
                    suite: suite.name.clone(),
                    file,
                    results: None,
                });
            }
        }
    }
    if targets.is_empty() {
        let fix =
            "no chosen suite has a baseline; add one such as `baseline: ci/${backend.name}-expected.csv`";
        return Err(UsageError(fix.into()).into());
    }
    Ok(targets)
}

fn with_last_results(project: &Project, mut waiting: Vec<Target>) -> Result<Vec<Target>> {
    let (store, mut found) = (project.store()?, Vec::new());
    for run in store.recent_runs(MOST_RUNS)? {
        let has = |target: &Target| {
            run.head.suites.iter().any(|s| s.backend == target.backend && s.name == target.suite)
        };
        if waiting.iter().any(has) {
            store.each_result(run.key, |test| {
                take(&mut waiting, &run.head, &test);
                Ok(())
            })?;
            found.extend(waiting.extract_if(.., |target| target.results.is_some()));
        }
    }
    found.append(&mut waiting);
    Ok(found)
}

/// What a broken backend, other pins or a quarantined test did is no standard for later runs.
fn take(targets: &mut [Target], report: &Report, test: &TestResult) {
    let mut backends = report.backends.iter().filter(|backend| backend.name == *test.backend);
    let is_healthy = backends.all(|backend| backend.status == BackendStatus::Ok && !backend.fallback);
    let target =
        targets.iter_mut().find(|target| target.backend == *test.backend && target.suite == *test.suite);
    if let Some(target) =
        target.filter(|_| is_healthy && !test.quarantined && test.outcome != Outcome::NotRun)
    {
        let kinds = baseline::kinds_to_expect(test).map(|kinds| (test.name.clone(), kinds));
        target.results.get_or_insert_default().extend(kinds);
    }
}

/// The file's new text, and a line for each change.
fn updated(file: &Path, targets: &[&Target]) -> Result<(String, Vec<String>)> {
    let text = if file.exists() { read_text(file, baseline::MAX_BYTES)? } else { String::new() };
    let mut known = Baseline::parse(&text, Path::new(&shown(file)))?;
    let results = || {
        targets.iter().flat_map(|target| target.results.iter().flatten().map(move |result| (target, result)))
    };
    let mut changes = BTreeMap::new();
    for (_, (name, actual)) in results() {
        let was = baseline::words(known.expected(name));
        known.accept(name, actual);
        let change = match baseline::words(known.expected(name)) {
            now if now == was => continue,
            now if was.is_empty() => format!("+ {name},{now}"),
            now if now.is_empty() => format!("- {name},{was}"),
            now => format!("~ {name},{now} (was {was})"),
        };
        changes.insert(name, change);
    }
    if let Some((target, (name, _))) = results().find(|(_, (name, actual))| known.expected(name) != actual) {
        return Err(UsageError(format!(
            "{} is shared, and `{}` does not do in {} on {} what it does elsewhere; \
             give each its own file, as with ${{backend.name}} in the path",
            shown(file),
            for_log(name),
            target.suite,
            target.backend
        ))
        .into());
    }
    Ok((known.render(), changes.into_values().collect()))
}

/// Replaces a file in one step, through a link if it is one.
fn write(file: &Path, text: &str) -> Result<()> {
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    fs::create_dir_all(file.parent().unwrap_or(&file))?;
    write_atomically(&file, |sink| Ok(sink.write_all(text.as_bytes())?))
}
