//! The command that pulls and builds before a scheduled run.

use anyhow::{Result, bail};

use crate::config::values::CommandLine;
use crate::model::text::span;
use crate::project::Project;
use crate::report::text::last_lines;
use crate::sandbox::{End, Job, Mode, Sandbox, signal_name};
use crate::sys::Cancel;

/// Runs it as a build is run: with no token, and with nothing left behind even if the daemon is killed.
pub fn run(project: &Project, command: &CommandLine, cancel: &Cancel) -> Result<()> {
    let timeout = project.matrix.daemon.update_timeout.0;
    let job = Job {
        argv: project.variables("", None).command(command).map_err(anyhow::Error::msg)?.argv(),
        env: project.caller.clone(),
        cwd: project.dir.clone(),
        timeout,
        snapshot_dir: project.state_dir.join("update"),
        ..Job::default()
    };
    let finished = Sandbox::start(Mode::Process)?.run(&job, cancel, None, &mut |_| {})?;
    let _ = std::fs::remove_dir_all(&job.snapshot_dir);
    let how = match finished.end {
        End::Exited(0) | End::Cancelled => return Ok(()),
        End::Exited(code) => format!("exited with {code}"),
        End::Signaled(signal) => format!("died of {}", signal_name(signal)),
        End::TimedOut => format!("took longer than `update_timeout`, {}", span(timeout)),
        End::OutOfMemory => "ran out of memory".to_owned(),
        End::NotStarted(why) => format!("could not start ({why})"),
    };
    let output = last_lines(&String::from_utf8_lossy(&finished.output), 20).join("\n");
    bail!("the update command {how}, so nothing was tested: `{command}`\n{output}")
}
