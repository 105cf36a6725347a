//! pytest and lit, each steered from inside by a little Python that lists tests and marks their ends.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lines::after;
use super::transcript::{Mark, MarkKind, Reader};
use super::{Case, Plan, Verdict};
use crate::config::suite::Suite;
use crate::model::attempt::Status;
use crate::model::case::{Command, Constraints};

/// The hooks, by their paths within the folder that holds them.
pub const FILES: [(&str, &str); 2] = [
    ("ci_orch_pytest.py", include_str!("hooks/ci_orch_pytest.py")),
    ("lit/lit.cfg.py", include_str!("hooks/ci_orch_lit.py")),
];
/// Holds a [`Request`] as JSON, or `@` and the path of a file that does.
pub const REQUEST_VARIABLE: &str = "CI_ORCH_REQUEST";

/// What a hook is to do.
#[derive(Default, Serialize)]
pub struct Request<'a> {
    /// Where to write the listing; `None` runs `tests`.
    pub list: Option<&'a Path>,
    pub tests: Vec<Wanted<'a>>,
    /// No further test starts after this long.
    pub seconds: u64,
    /// For lit: the backend's and the suite's variables, which win over the configuration's.
    pub forced: Vec<&'a str>,
    /// For lit: the caller's own variables, which it may drop as it always does.
    pub dropped: Vec<&'a str>,
    /// For lit: the folder to lock while its configuration loads.
    pub lock: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Wanted<'a> {
    id: usize,
    name: &'a str,
    file: Option<&'a PathBuf>,
}

impl<'a> Wanted<'a> {
    pub fn new(id: usize, case: &'a Case) -> Self {
        Self { id, name: &case.name, file: case.plan().sources.first() }
    }
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    file: Option<PathBuf>,
    family: Option<String>,
    timeout: Option<f64>,
    lock: Option<String>,
}

/// `runner` starts pytest, and `python_path` is the suite's own.
pub fn pytest_command(runner: Command, suite: &Suite, hooks: &Path, python_path: Option<&str>) -> Command {
    let folders = python_path.into_iter().filter(|path| !path.is_empty()).map(str::to_owned);
    let folders: Vec<_> = folders.chain([hooks.display().to_string()]).collect();
    runner
        .args([
            "-p",
            "ci_orch_pytest",
            "-q",
            "--no-header",
            "--no-summary",
            "-o",
            "cache_dir=$TMPDIR/pytest-cache",
        ])
        .args(&suite.path)
        .args(&suite.args)
        // Captured output would be lost in a crash.
        .args(["--capture=no", "--color=no", "--maxfail=1"])
        .env("PYTHONPATH", folders.join(":"))
}

/// lit takes the hook's folder for a suite, and so runs it as a configuration before the real one.
pub fn lit_command(runner: Command, suite: &Suite, hooks: &Path) -> Command {
    runner.args([hooks.join("lit").display().to_string()]).args(&suite.path).args(&suite.args)
}

pub fn parse_list(json: &str) -> Result<Vec<Case>, String> {
    let entries: Vec<Entry> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let case = |entry: Entry| {
        let plan = Plan {
            sources: entry.file.into_iter().collect(),
            timeout: entry
                .timeout
                .filter(|&limit| limit > 0.0)
                .and_then(|limit| Duration::try_from_secs_f64(limit).ok()),
            constraints: Constraints { locks: entry.lock.into_iter().collect(), ..Constraints::default() },
            ..Plan::default()
        };
        let case = match plan.constraints.locks.is_empty() {
            true => Case::batched(entry.name).with_plan(plan),
            false => Case::planned(entry.name, plan),
        };
        case.in_family(entry.family.map(Into::into))
    };
    Ok(entries.into_iter().map(case).collect())
}

/// Reads `##ci-orch start ID` and `##ci-orch end ID STATUS [REASON]`.
pub fn reader(wanted: &[usize]) -> Reader<'static> {
    let wanted: HashSet<usize> = wanted.iter().copied().collect();
    Box::new(move |line, running| {
        let (keep, rest) = after(line, "##ci-orch ")?;
        let mut words = rest.splitn(4, ' ');
        let (what, id) = (words.next()?, words.next()?.parse().ok().filter(|id| wanted.contains(id))?);
        if what == "start" {
            return Some(Mark { keep: 0, kind: MarkKind::Start(id) });
        }
        let status = match words.next().filter(|_| what == "end" && running == Some(id))? {
            "pass" => Status::Pass,
            "skip" => Status::Skip,
            "xfail" => Status::XFail,
            "xpass" => Status::XPass,
            _ => Status::Fail,
        };
        Some(Mark { keep, kind: MarkKind::End(Verdict::new(status, words.next().unwrap_or_default())) })
    })
}
