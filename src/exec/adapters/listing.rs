//! Asks a suite's framework for its tests.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::variables::Shown;
use super::{Listed, Listing, MOST_IN_A_BATCH, files, judge, patience, runner};
use crate::backend;
use crate::backend::Device;
use crate::config::suite::{Suite, SuiteKind};
use crate::config::values::CommandLine;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::{Launch, Worker};
use crate::framework::hooks::Request;
use crate::framework::{Case, Plan, Verdict, catch2, commands, ctest, gtest, hooks, piglit};
use crate::model::attempt::{Attempt, Status};
use crate::model::case::Command;
use crate::model::report::LISTING;
use crate::project::{Project, shown};

const MOST_TESTS: usize = 2_000_000;
const SOURCE_ENDINGS: [&str; 7] = ["sh", "py", "pl", "cmake", "cl", "spv", "ptx"];

/// An error is a mistake in the suite's set-up.
pub fn list(
    worker: &mut Worker,
    installed: &InstalledBackend,
    suite: &Suite,
    device: Option<&Device>,
) -> Result<Listed> {
    let project = worker.context.project;
    let hooks = match suite.kind {
        SuiteKind::Pytest | SuiteKind::Lit => runner::install_hooks(project)?,
        _ => PathBuf::new(),
    };
    let mut cases = match suite.kind {
        SuiteKind::Selftest => selftests(installed),
        SuiteKind::Commands => command_cases(project, suite)?,
        SuiteKind::Piglit => piglit_cases(suite)?,
        _ => match ask(worker, installed, suite, device, &hooks)? {
            Ok(cases) => cases,
            Err(attempt) => return Ok(Listed::Broke(attempt)),
        },
    };
    if cases.is_empty() && suite.kind != SuiteKind::Selftest {
        bail!("it has no tests; check its `path` and `args`");
    }
    if cases.len() > MOST_TESTS {
        bail!("it has {} tests, and the limit is {MOST_TESTS}; split the suite", cases.len());
    }
    if matches!(suite.kind, SuiteKind::Commands | SuiteKind::Ctest) {
        for case in &mut cases {
            case.set_sources(named_sources(project, suite, &case.plan().command));
        }
    }
    // A framework that lists one name twice runs both tests under it.
    let mut seen = HashSet::with_capacity(cases.len());
    let firsts: Vec<bool> = cases.iter().map(|case| seen.insert(&case.name)).collect();
    let mut firsts = firsts.into_iter();
    cases.retain(|_| firsts.next() == Some(true));
    Ok(Listed::Tests(Listing { cases, hooks, stride: MOST_IN_A_BATCH.into(), silent: false.into() }))
}

fn selftests(installed: &InstalledBackend) -> Vec<Case> {
    let case =
        |test: backend::SelfTest| Case::planned(test.name, Plan { command: test.command, ..Plan::default() });
    backend::selftests(&installed.backend).into_iter().map(case).collect()
}

fn command_cases(project: &Project, suite: &Suite) -> Result<Vec<Case>> {
    let named = suite.tests.0.iter().map(|(name, line)| commands::case(name.clone(), line, &suite.args));
    let mut cases: Vec<Case> = named.collect();
    if let Some(glob) = &suite.path {
        for (name, program) in files::programs(glob, &project.dir)? {
            if suite.tests.get(&name).is_some() {
                bail!("`{name}` is both in `tests` and found by `path`; rename the one in `tests`");
            }
            cases.push(commands::case(
                name,
                &CommandLine::Argv(vec![program.display().to_string()]),
                &suite.args,
            ));
        }
    }
    Ok(cases)
}

/// The project's scripts and kernels that a command names, which no memory map shows. Any other file may be its output.
fn named_sources(project: &Project, suite: &Suite, command: &Command) -> Vec<PathBuf> {
    let folder = command.cwd.as_deref().or(suite.cwd.as_deref().map(Path::new)).unwrap_or(&project.dir);
    let is_source = |file: &PathBuf| {
        let has_ending = SOURCE_ENDINGS.iter().any(|ending| file.extension() == Some(ending.as_ref()));
        file.starts_with(&project.dir) && if has_ending { file.is_file() } else { files::is_program(file) }
    };
    commands::words(command)
        .iter()
        .map(|word| folder.join(word).components().collect())
        .filter(is_source)
        .collect()
}

fn piglit_cases(suite: &Suite) -> Result<Vec<Case>> {
    let root = suite.path.as_ref().map(PathBuf::from).or_else(files::find_piglit);
    let root =
        root.context("piglit is not installed; install it, or give its folder as the suite's `path`")?;
    let file = files::piglit_profile(&root, suite.profile.as_deref().unwrap_or("cl"))?;
    piglit::parse_list(&files::read_listing(&file)?, &root, &suite.args)
        .map_err(|why| anyhow!("{}: {why}", shown(&file)))
}

/// Runs the framework, which writes its list to a file: the output of a process is cut where it is long.
fn ask(
    worker: &mut Worker,
    installed: &InstalledBackend,
    suite: &Suite,
    device: Option<&Device>,
    hooks: &Path,
) -> Result<Result<Vec<Case>, Box<Attempt>>> {
    let project = worker.context.project;
    let path = checked_path(suite)?;
    let file = worker.scratch_file("listing");
    // GoogleTest puts an ending on a name that has none.
    let file = file.with_extension(if suite.kind == SuiteKind::Catch2 { "xml" } else { "json" });
    let env = Shown::new(project, installed, suite, device);
    let command = match suite.kind {
        SuiteKind::Gtest => gtest::list_command(suite, &file),
        SuiteKind::Catch2 => catch2::list_command(suite, &file),
        SuiteKind::Ctest => {
            let command = runner::find(suite, &env.env)?.args(&suite.args).args(["--show-only=json-v1"]);
            Command { cwd: Some(path.to_owned()), ..redirected(command, &file) }
        }
        _ => runner::with_request(
            suite,
            &env,
            hooks,
            Request { list: Some(&file), ..Request::default() },
            None,
        )?,
    };
    let launch = Launch {
        installed,
        device,
        suite: Some(suite),
        name: LISTING,
        command: &command,
        timeout: patience(suite),
        sources: &[],
        cold: false,
        leave_device: None,
    };
    let mut launched = worker.launch(&launch, None)?;
    let is_catch2_v2 = suite.kind == SuiteKind::Catch2 && catch2::is_version_2(&launched.output);
    if is_catch2_v2 {
        launched = worker
            .launch(&Launch { command: &redirected(catch2::names_command(suite), &file), ..launch }, None)?;
    }
    let text = file.exists().then(|| files::read_listing(&file)).transpose();
    let _ = fs::remove_file(&file);
    let text = text?;
    let mut cases = Vec::new();
    let attempt = judge(project, launched, |code, output| {
        let parsed = match (&text, suite.kind) {
            (Some(text), _) if is_catch2_v2 => Ok(catch2::parse_names(text, suite)),
            _ if code != 0 => return Verdict::fail(format!("exit code {code}{}", last_words(output))),
            (None, _) => Err("it wrote none".to_owned()),
            (Some(text), SuiteKind::Gtest) => gtest::parse_list(text, suite),
            (Some(text), SuiteKind::Catch2) => catch2::parse_list(text, suite),
            (Some(text), SuiteKind::Ctest) => ctest::parse_list(text),
            (Some(text), _) => hooks::parse_list(text),
        };
        match parsed.map(|parsed| cases = parsed) {
            Ok(()) => Status::Pass.into(),
            Err(why) => Verdict::fail(format!(
                "cannot read the list of tests ({why}); is the suite's `kind` right for {}?",
                shown(path)
            )),
        }
    });
    Ok(if attempt.status == Status::Pass { Ok(cases) } else { Err(Box::new(attempt)) })
}

fn redirected(command: Command, file: &Path) -> Command {
    Command::new(["/bin/sh", "-c", "exec \"$@\" >\"$0\"", &file.to_string_lossy()]).args(command.argv)
}

fn last_words(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    text.lines()
        .map(str::trim)
        .rfind(|line| !line.is_empty())
        .map(|line| format!(": {line}"))
        .unwrap_or_default()
}

fn checked_path(suite: &Suite) -> Result<&Path> {
    let path = Path::new(suite.path.as_ref().context("it has no `path` on this backend; give it one")?);
    let wrong = match suite.kind {
        _ if !path.exists() => "does not exist; build it first, or give the suite a `build`",
        SuiteKind::Gtest | SuiteKind::Catch2 if !files::is_program(path) => "is not an executable file",
        SuiteKind::Ctest if !path.is_dir() => "is not a folder; name the build folder",
        _ => return Ok(path),
    };
    bail!("its `path`, {}, {wrong}", shown(path))
}
