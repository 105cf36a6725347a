//! The commands that start pytest, lit and ctest.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Work;
use super::files::on_path;
use super::variables::Shown;
use crate::config::suite::{Suite, SuiteKind};
use crate::config::values::CommandLine;
use crate::framework::hooks::{REQUEST_VARIABLE, Request, Wanted};
use crate::framework::{Case, hooks};
use crate::model::case::{Command, Env};
use crate::model::text::{shell_line, short_hash};
use crate::project::Project;

/// Results are stored only when their process ends, and a first run cannot know how long tests take.
const LONGEST_BATCH_SECONDS: u64 = 120;

/// The suite's `runner`, or else the framework's usual command.
pub fn find(suite: &Suite, env: &Env) -> Result<Command> {
    let (names, package): (&[&str], _) = match (&suite.runner, suite.kind) {
        (Some(CommandLine::Shell(line)), _) => {
            return Ok(Command::new(["/bin/sh", "-c", &format!("{} \"$@\"", line.trim_end()), "sh"]));
        }
        (Some(CommandLine::Argv(argv)), _) => return Ok(Command::new(argv)),
        (None, SuiteKind::Pytest) => (&["pytest", "pytest-3"], "pytest (pip install pytest)"),
        (None, SuiteKind::Lit) => (&["lit", "llvm-lit"], "lit (pip install lit)"),
        (None, _) => (&["ctest"], "CMake"),
    };
    match names.iter().find(|name| on_path(env, name).is_some()) {
        Some(name) => Ok(Command::new([*name])),
        None => {
            bail!("`{}` is not on PATH; install {package}, or name it with the suite's `runner`", names[0])
        }
    }
}

/// Writes the hooks into a folder that is named by their content, so that runs can share it.
pub fn install_hooks(project: &Project) -> Result<PathBuf> {
    let folder = project.cache_dir.join("hooks").join(short_hash(hooks::FILES.map(|(_, text)| text)));
    for (name, text) in hooks::FILES {
        let file = folder.join(name);
        let write = |parent: &Path| -> std::io::Result<()> {
            fs::create_dir_all(parent)?;
            let mut temporary = tempfile::NamedTempFile::new_in(parent)?;
            temporary.write_all(text.as_bytes())?;
            temporary.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            Ok(temporary.persist(&file).map(drop)?)
        };
        if !fs::read(&file).is_ok_and(|found| found == text.as_bytes()) {
            write(file.parent().unwrap_or(&folder)).with_context(|| {
                format!("cannot write {}; set CI_ORCH_CACHE_DIR to a writable folder", file.display())
            })?;
        }
    }
    Ok(folder)
}

/// pytest or lit with its hook, for these tests. A long request needs a `file`.
pub fn hooked(project: &Project, work: &Work, cases: &[usize], file: Option<&Path>) -> Result<Command> {
    let shown = Shown::new(project, work.installed, work.suite, work.device);
    let request = Request {
        tests: cases.iter().map(|&case| Wanted::new(case, work.case(case))).collect(),
        seconds: LONGEST_BATCH_SECONDS,
        forced: work.wrapper.iter().flat_map(|wrapper| wrapper.env.keys()).map(String::as_str).collect(),
        ..Request::default()
    };
    with_request(work.suite, &shown, &work.listing.hooks, request, file)
}

pub fn with_request<'a>(
    suite: &'a Suite,
    shown: &'a Shown,
    hooks: &Path,
    mut request: Request<'a>,
    file: Option<&Path>,
) -> Result<Command> {
    let runner = find(suite, &shown.env)?;
    let command = if suite.kind == SuiteKind::Lit {
        request.dropped =
            shown.unrelated().into_iter().filter(|name| !request.forced.contains(name)).collect();
        request.forced.extend(shown.ours());
        request.lock = suite.path.as_deref();
        hooks::lit_command(runner, suite, hooks)
    } else {
        hooks::pytest_command(runner, suite, hooks, shown.env.get("PYTHONPATH").map(String::as_str))
    };
    let json = serde_json::to_string(&request)?;
    let Some(file) = file else { return Ok(command.env(REQUEST_VARIABLE, json)) };
    fs::write(file, json).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(command.env(REQUEST_VARIABLE, format!("@{}", file.display())))
}

/// What a person would type to run one of pytest's or lit's tests.
pub fn plain_line(suite: &Suite, case: &Case) -> String {
    let is_lit = suite.kind == SuiteKind::Lit;
    let usual = if is_lit { "lit" } else { "pytest" };
    let runner = suite.runner.as_ref().map_or_else(|| usual.to_owned(), CommandLine::to_string);
    let selection = match (case.plan().sources.first(), case.name.split_once("::")) {
        _ if is_lit => {
            let filter = format!("--filter=(^| :: ){}$", regex::escape(&case.name));
            suite.path.iter().cloned().chain(["-a".to_owned(), filter]).collect()
        }
        (Some(file), Some((_, within))) => vec![format!("{}::{within}", file.display())],
        _ => vec![case.name.clone()],
    };
    format!("{runner} {}", shell_line(&[selection, suite.args.clone()].concat()))
}
