//! Runs a test that has a process of its own.

use std::borrow::Cow;

use anyhow::Result;

use super::variables::Shown;
use super::{Progress, Work, judge, without_running};
use crate::config::suite::SuiteKind;
use crate::exec::launch::Worker;
use crate::framework::{Case, Lines, Rules, Verdict, catch2, commands, ctest, piglit};
use crate::model::case::Command;
use crate::project::Project;
use crate::sandbox::{End, Watch};

/// The test's command, and notes on it; or why it cannot start.
pub fn command(project: &Project, work: &Work, case: &Case) -> Result<(Command, Vec<String>), String> {
    let mut command = case.plan().command.clone();
    let properties = match &case.plan().rules {
        Rules::Ctest(properties) => properties,
        Rules::Settled(verdict) => return Err(verdict.message.clone().unwrap_or_default()),
        _ => return Ok((command, Vec::new())),
    };
    let folder = command.cwd.as_deref().unwrap_or(&project.dir);
    if let Some(missing) = properties.required_files.iter().find(|file| !folder.join(file).exists()) {
        return Err(format!("{missing} is among its REQUIRED_FILES, and is missing"));
    }
    let shown = Shown::new(project, work.installed, work.suite, work.device);
    let pinned = |name: &str| shown.chooses_device(name);
    let around = ctest::Surroundings { env: &shown.env, pinned: &pinned, device: shown.device_id() };
    let (changes, refused) = properties.variables(&around)?;
    command.env = changes;
    let note = |name| format!("its ENVIRONMENT sets {name}, but the backend's value was kept");
    Ok((command, refused.into_iter().map(note).collect()))
}

pub fn run(worker: &mut Worker, work: &Work, place: usize, progress: &mut dyn FnMut(Progress)) -> Result<()> {
    let (project, case) = (worker.context.project, work.case(place));
    let rules = &case.plan().rules;
    let (command, notes) = match (rules, work.wrapper) {
        (Rules::Usual, None) => (Cow::Borrowed(&case.plan().command), Vec::new()),
        _ => match command(project, work, case) {
            Ok((command, notes)) => (Cow::Owned(work.wrap(command)), notes),
            Err(why) => {
                progress(Progress::Finished(place, without_running(&Verdict::fail(why))));
                return Ok(());
            }
        },
    };
    progress(Progress::Started(place));

    // These two read as the output comes, since a log keeps only its start and end.
    let mut by_ctest =
        if let Rules::Ctest(properties) = rules { Some(ctest::Judge::new(properties)) } else { None };
    let mut by_piglit =
        (work.suite.kind == SuiteKind::Piglit).then(|| (Lines::default(), piglit::Results::default()));
    let reads = by_ctest.is_some() || by_piglit.is_some();
    let mut read = |bytes: &[u8]| {
        if let Some((lines, results)) = &mut by_piglit {
            lines.feed(bytes, |line| results.line(line));
        }
        by_ctest.as_mut().and_then(|judge| judge.feed(bytes)).map_or(Watch::Continue, Watch::RestartTimeout)
    };
    let mut launched =
        worker.launch(&work.launch(place, &command), if reads { Some(&mut read) } else { None })?;
    if launched.end == End::Cancelled {
        return Ok(());
    }
    launched.notes.extend(notes);
    let attempt = judge(project, launched, |code, output| match (by_ctest, by_piglit) {
        (Some(judge), _) => judge.judge(code),
        (_, Some((lines, mut results))) => {
            results.line(&lines.rest());
            results.judge(code)
        }
        _ if work.suite.kind == SuiteKind::Catch2 => catch2::judge(rules, code, output),
        _ => commands::judge(code),
    });
    progress(Progress::Finished(place, attempt));
    Ok(())
}
