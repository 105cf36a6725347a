//! Runs a test under its backend's checker, and reads what that found.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::Mode;

use crate::backend::{Checker, CheckerHost, read_any_checker, support_for};
use crate::config::backend::Backend;
use crate::exec::diagnose::find_program;
use crate::exec::targeted::Targeted;
use crate::model::attempt::Attempt;
use crate::model::case::Wrapper;
use crate::model::investigation::Flag;
use crate::model::outcome::Status;
use crate::model::text::file_name;

/// A checker that writes more waits until its time is up.
const LONGEST_LOG: i32 = 1 << 20;

/// The tool that the matrix names in `diagnose`, or else the kind's own.
pub fn name(backend: &Backend) -> Option<String> {
    match &backend.diagnose {
        Some(tool) => tool.first().map(|program| file_name(program).to_owned()),
        None => support_for(backend.kind).checker().map(|checker| checker.name.to_owned()),
    }
}

/// A checker that is ready to run.
pub struct CheckerRun {
    pub wrapper: Wrapper,
    /// The kind's own, with its log. That is a pipe, since a checker starts a file anew in each process.
    built_in: Option<(&'static Checker, File)>,
}

impl CheckerRun {
    pub fn prepare(targeted: &Targeted<'_>) -> Result<Self> {
        let (worker, installed) = (&targeted.worker, &targeted.backend.installed);
        if let Some(tool) = &installed.backend.diagnose {
            return Ok(Self {
                wrapper: Wrapper { prefix: tool.clone(), ..Wrapper::default() },
                built_in: None,
            });
        }
        let checker = support_for(installed.backend.kind).checker().context("there is none")?;
        let (env, log) = (&installed.env(worker.context.project, None), &worker.scratch_file("checker.log"));
        let find_program = &|name: &str| find_program(worker, installed, name);
        let wrapper = (checker.wrapper)(&CheckerHost { env, find_program, log })
            .with_context(|| format!("it is not installed; {}", checker.fix))?;
        let _ = fs::remove_file(log);
        nix::unistd::mkfifo(log, Mode::S_IRUSR | Mode::S_IWUSR).context("cannot make a pipe for its log")?;
        let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(log)?;
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(LONGEST_LOG));
        Ok(Self { wrapper, built_in: Some((checker, pipe)) })
    }

    /// What it flagged, and whether it saw the whole test. Its own log is added to the attempt's.
    pub fn read(self, targeted: &Targeted<'_>, test: &str, attempt: &mut Attempt) -> (Option<Flag>, bool) {
        let evidence = &targeted.worker.context.evidence;
        let mut text = Vec::new();
        if let Some((_, pipe)) = &self.built_in {
            // It ends in an error, since this end is open to write too.
            let _ = (&*pipe).read_to_end(&mut text);
        }
        let has_own_log = !text.is_empty();
        text.extend(evidence.read(attempt.log.as_deref()));
        if has_own_log {
            attempt.log = evidence
                .write_log(&[&targeted.backend.installed.backend.name, test, "checker"], text.clone());
        }
        let text = String::from_utf8_lossy(&text);
        match self.built_in {
            Some((checker, _)) => {
                ((checker.read)(&text), (checker.has_checked)(&text) && has_ended(attempt, checker))
            }
            // Nothing tells whether an unknown tool was content, or only spoke in words that ci-orch cannot read.
            None => (read_any_checker(&text), false),
        }
    }
}

/// A simulator that crashes has its own bug. A checker beside the real driver has seen all that led to the crash.
fn has_ended(attempt: &Attempt, checker: &Checker) -> bool {
    match attempt.status {
        Status::Crash | Status::Timeout => !checker.replaces_driver && attempt.status == Status::Crash,
        Status::Skip => false,
        _ => !(checker.replaces_driver && attempt.used_backend == Some(true)),
    }
}
