//! Makes a script that runs the failing test itself, with the fewest other tests and variables.

use std::fs;
use std::time::Instant;

use anyhow::Result;

use super::folder::SCRIPT;
use super::subject::{Form, Rate, Reproducer, Subject};
use crate::backend::own_program;
use crate::exec::calls::{ReplaySettings, empty_folder, run_program};
use crate::exec::executor::RunSpec;
use crate::exec::experiments::Place;
use crate::exec::targeted::{Located, Targeted};
use crate::model::attempt::{Attempt, Failure, Purpose};
use crate::model::case::{Command, Env};
use crate::model::exit;
use crate::model::outcome::Status;
use crate::model::secrets::is_secret;
use crate::model::text::{count, shell_line, shell_word};
use crate::report::reproducer::MARK;
use crate::report::text::last_lines;
use crate::repro::minimize::{Stopped, minimize};
use crate::sys::run_helper_until;

/// The lines at the end of its output by which one wrong result is told from another.
const LINES_COMPARED: usize = 3;

/// The test's own command line.
struct Plain {
    folder: Option<String>,
    argv: Vec<String>,
    /// Those that show it the backend.
    fixed: Env,
    others: Vec<(String, String)>,
}

fn script(body: &str) -> String {
    format!(
        "#!/bin/sh\n# Runs a failing test again. It needs the project's files, where they are on this host. {MARK}.\n{body}\n"
    )
}

impl Plain {
    fn of(targeted: &mut Targeted<'_>, id: &str) -> Result<Option<Self>> {
        let Located::Test(listed, case) = targeted.locate(id)? else { return Ok(None) };
        let (project, conditions) = (targeted.worker.context.project, &targeted.conditions.clone());
        let backend = &targeted.backend.installed.backend.name.clone();
        let spec = RunSpec {
            backend,
            tests: &listed.tests,
            cases: &[case],
            purpose: Purpose::Replay,
            conditions,
            exclusive: false,
        };
        targeted.executor().with_work(&spec, |worker, work| {
            let Ok(test) = work.command(case) else { return Ok(None) };
            let (job, mut fixed) = (worker.job(&work.launch(case, &test.command))?, Env::new());
            work.installed.environment.apply(&mut fixed, work.device);
            fixed.retain(|name, _| {
                !work.installed.backend.env.contains_key(name) && !name.starts_with("CI_ORCH_")
            });
            // These folders go when ci-orch ends.
            let is_private = |text: &str| {
                worker.context.is_temporary(text)
                    || text.contains(&*worker.context.warm_caches().to_string_lossy())
            };
            let is_public = |name: &str, value: &str| {
                !is_secret(name, value, &project.env)
                    && project.secrets.mask(value) == value
                    && !is_private(value)
            };
            let (fixed, others): (Vec<_>, _) = job
                .env
                .into_iter()
                .filter(|(name, value)| is_public(name, value))
                .partition(|(name, _)| fixed.contains_key(name));
            let folder = Some(job.cwd.display().to_string()).filter(|folder| !is_private(folder));
            let is_usable = job.argv.iter().all(|word| is_public("", word));
            Ok(is_usable.then(|| Self { folder, argv: job.argv, fixed: fixed.into_iter().collect(), others }))
        })?
    }

    fn text(&self, others: &[(String, String)]) -> String {
        let all = self.fixed.iter().chain(others.iter().map(|(name, value)| (name, value)));
        let variables: String =
            all.map(|(name, value)| format!("  {} \\\n", shell_word(&format!("{name}={value}")))).collect();
        let folder = self.folder.as_deref().map_or_else(|| "\"$(mktemp -d)\"".to_owned(), shell_word);
        script(&format!("cd {folder} || exit 2\nexec env -i \\\n{variables}  {}", shell_line(&self.argv)))
    }
}

/// The exit code and the end of the output, less the numbers in it.
fn ending(subject: &Subject<'_>, attempt: &Attempt) -> Vec<String> {
    let output = subject.context.evidence.read(attempt.log.as_deref());
    let mut lines = last_lines(&String::from_utf8_lossy(&output), LINES_COMPARED);
    lines.iter_mut().for_each(|line| line.retain(|c| !c.is_ascii_digit()));
    lines.extend(attempt.reason().map(str::to_owned));
    lines
}

fn run(subject: &mut Subject<'_>, text: &str, settings: &ReplaySettings) -> Result<Attempt> {
    let targeted = subject.on(Place::Own)?;
    let file = empty_folder(targeted, "script")?.join(SCRIPT);
    fs::write(&file, text)?;
    run_program(targeted, "rerun", Command::new(["/bin/sh".to_owned(), file.display().to_string()]), settings)
}

/// `None` where the test's own command does not fail as the test did.
fn without_ci_orch(subject: &mut Subject<'_>, settings: &ReplaySettings) -> Result<Option<(String, Rate)>> {
    let id = subject.id();
    let Some(plain) = Plain::of(subject.on(Place::Own)?, &id)? else { return Ok(None) };
    // A framework words a failure in its own way, so a wrong result is compared with the script's first run.
    let mut wanted = None;
    let mut fails = |subject: &mut Subject<'_>, others: &[(String, String)]| {
        let attempt = run(subject, &plain.text(others), settings)?;
        let is_wrong = subject.failure.kind == Status::Fail && attempt.status == Status::Fail;
        let seen = ending(subject, &attempt);
        let is_same = if is_wrong {
            *wanted.get_or_insert_with(|| seen.clone()) == seen
        } else {
            subject.is_same(&attempt)
        };
        Ok((is_same, attempt))
    };
    let rate = subject.measure(|subject| fails(subject, &plain.others))?;
    // It must not be the script that fails, as for a program that is not found.
    let is_not_started = ["exit code 126", "exit code 127"].map(Some).contains(&rate.last.reason())
        && !subject.is_same(&rate.last);
    if rate.failures == 0 || is_not_started {
        return Ok(None);
    }
    let mut others = plain.others.clone();
    let _ = minimize(&mut others, |some| {
        subject.step(&format!("running it with {}", count(some.len(), "variable")));
        for _ in 0..rate.runs_to_see_it() {
            if subject.is_out_of_time() {
                return Err(Stopped);
            }
            if fails(subject, some).map_err(|_: anyhow::Error| Stopped)?.0 {
                return Ok(true);
            }
        }
        Ok(false)
    });
    let rate = if subject.context.cancel.check().is_ok() {
        subject.measure(|subject| fails(subject, &others))?
    } else {
        rate
    };
    Ok((rate.failures > 0).then(|| (plain.text(&others), rate)))
}

/// Only ci-orch can run several tests in one process, or judge one by more than its exit code.
fn with_ci_orch(subject: &mut Subject<'_>, predecessors: &[String]) -> Result<(String, Rate)> {
    let (context, test) = (subject.context, &subject.failing.test);
    let matrix = context.project.file.display().to_string();
    let mut words = ["replay", "--matrix", &matrix, "--backend", &test.backend].map(str::to_owned).to_vec();
    words.extend(predecessors.iter().map(|name| format!("--after={}/{name}", test.suite)));
    words.extend(["--".to_owned(), test.id()]);
    let text = script(&format!("exec \"${{CI_ORCH:-ci-orch}}\" {}", shell_line(&words)));
    let file = empty_folder(subject.on(Place::Own)?, "script")?.join(SCRIPT);
    fs::write(&file, &text)?;
    let rate = subject.measure(|subject| {
        let (mut command, began) = (std::process::Command::new("/bin/sh"), Instant::now());
        let ran = run_helper_until(command.arg(&file).env("CI_ORCH", own_program()), || {
            context.cancel.check().is_err()
        })?;
        context.cancel.check()?;
        let code = ran.and_then(|ran| ran.status.code());
        let attempt = match code.and_then(|code| u8::try_from(code).ok()) {
            Some(exit::FAILED) => subject.attempt.clone(),
            Some(exit::OK) => Attempt::with_status(Status::Pass),
            _ => Attempt::with_failure(Failure::new(Status::Fail, "ci-orch could not run it")),
        };
        Ok((
            code == Some(exit::FAILED.into()),
            Attempt { duration_ms: began.elapsed().as_millis() as u64, ..attempt },
        ))
    })?;
    subject.require(&rate, SCRIPT).map(|()| (text, rate))
}

pub fn make(subject: &mut Subject<'_>) -> Result<Reproducer> {
    let settings = ReplaySettings { env: Env::new(), ..subject.settings(Place::Own)? };
    let predecessors = subject.predecessors()?;
    subject.step("writing and running the script");
    let plain = if predecessors.is_empty() { without_ci_orch(subject, &settings)? } else { None };
    let (text, rate) = plain.map_or_else(|| with_ci_orch(subject, &predecessors), Ok)?;
    let mut readme = subject.readme(&rate, &settings, &format!("sh {SCRIPT}"));
    readme.title = format!("{}: {}", subject.id(), readme.title);
    readme.summary = format!(
        "`{SCRIPT}` runs the test itself. It is no stand-alone reproducer: it needs the project, built."
    );
    readme.notes.extend(
        (!predecessors.is_empty()).then(|| format!("It fails only after {}.", predecessors.join(", "))),
    );
    readme.holds = "It holds the test's command, with paths and variables of this host.".to_owned();
    Ok(Reproducer { form: Form::Script, files: vec![(SCRIPT, text.into_bytes())], readme, rate, calls: None })
}
