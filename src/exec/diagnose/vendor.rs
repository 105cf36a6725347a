//! Runs a vendor's tools: its sanitizer, and its debugger on a GPU core dump.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use super::rerun::{Rerun, ToolFinding, under_tool};
use crate::backend::{DumpTrigger, FaultTools, support_for};
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::process::{Launch, Worker};
use crate::model::attempt::Attempt;
use crate::model::case::{Command, Wrapper};
use crate::model::text::span;

const DEBUGGER_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest that a hung test is left to reach its hang again.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub fn device_fault(
    tools: &'static FaultTools,
    worker: &mut Worker,
    installed: &InstalledBackend,
    attempt: &Attempt,
    rerun: Rerun,
) -> Option<ToolFinding> {
    let output = worker.context.evidence.read(attempt.log.as_deref());
    let output = String::from_utf8_lossy(&output);
    if let Some(note) = (tools.read_assert)(&output) {
        return Some(ToolFinding { note, text: String::new() });
    }
    if !(tools.mentions_fault)(&output) {
        return None;
    }
    let mut nothing = None;
    if let Some(sanitizer) = find_program(worker, installed, tools.sanitizer) {
        let tool: Vec<_> =
            std::iter::once(sanitizer).chain(tools.sanitizer_args.iter().map(ToString::to_string)).collect();
        match under_tool(worker, &tool, rerun) {
            Ok(evidence) => return Some(evidence),
            Err(evidence) => nothing = Some(evidence),
        }
    }
    let from_dump = Dump::prepare(tools, worker, installed).and_then(|dump| {
        rerun(worker, &dump.wrapper(DumpTrigger::Fault)).ok()?;
        let text = dump.read(worker, installed)?;
        Some(ToolFinding { note: format!("GPU core dump: {}", (tools.read_dump)(&text)?), text })
    });
    from_dump.or(nothing).or_else(|| {
        let note = format!("a kernel faulted; {} would name it, but is not on the PATH", tools.sanitizer);
        Some(ToolFinding { note, text: String::new() })
    })
}

/// Runs a test that hung in the driver again, and dumps the GPU halfway through.
pub fn hung_kernel(
    tools: &'static FaultTools,
    worker: &mut Worker,
    installed: &InstalledBackend,
    attempt: &Attempt,
    rerun: Rerun,
) -> Option<ToolFinding> {
    let mut modules =
        attempt.crash().into_iter().flat_map(|hang| &hang.stack).filter_map(|frame| frame.module.as_ref());
    modules.find(|module| module.starts_with(tools.driver_library))?;
    let dump = Dump::prepare(tools, worker, installed)?;
    let wait = Duration::from_millis(attempt.duration_ms / 2).min(LONGEST_WAIT);
    let (ended, has_ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let dump = &dump;
        scope.spawn(move || {
            if has_ended.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout) {
                dump.trigger();
            }
        });
        let second = rerun(worker, &dump.wrapper(DumpTrigger::Pipe));
        drop(ended);
        second.ok()
    })?;
    let text = dump.read(worker, installed)?;
    let note = format!("GPU core dump, {} into a second run: {}", span(wait), (tools.read_dump)(&text)?);
    Some(ToolFinding { note, text })
}

/// A folder for GPU core dumps. They never leave it, and it goes with this.
struct Dump {
    tools: &'static FaultTools,
    folder: tempfile::TempDir,
    debugger: String,
}

impl Dump {
    fn prepare(tools: &'static FaultTools, worker: &Worker, installed: &InstalledBackend) -> Option<Self> {
        let debugger = find_program(worker, installed, tools.debugger)?;
        let folder = tempfile::tempdir_in(worker.scratch_file("gpu").parent()?).ok()?;
        Some(Self { tools, folder, debugger })
    }

    fn wrapper(&self, trigger: DumpTrigger) -> Wrapper {
        Wrapper { prefix: Vec::new(), env: (self.tools.dump_variables)(trigger, self.folder.path()) }
    }

    fn entries(&self, wanted: fn(&fs::Metadata) -> bool) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.folder.path()).into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.metadata().is_ok_and(|about| wanted(&about)))
            .map(|entry| entry.path())
    }

    /// Each process that uses the GPU listens on a pipe; any word there has it dump and abort.
    fn trigger(&self) {
        for pipe in self.entries(|about| about.file_type().is_fifo()) {
            let opened = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(pipe);
            let _ = opened.and_then(|mut pipe| pipe.write_all(b"dump\n"));
        }
    }

    fn read(&self, worker: &mut Worker, installed: &InstalledBackend) -> Option<String> {
        let core = self.entries(|about| about.is_file() && about.len() > 0).next()?;
        let commands = (self.tools.debugger_commands)(&core);
        let steps = std::iter::once("set width 0").chain(commands.iter().map(String::as_str));
        let start = [self.debugger.as_str(), "-nx", "-batch", "-iex", "set auto-load off"];
        let command = Command::new(start.into_iter().chain(steps.flat_map(|step| ["-ex", step])));
        let launch = Launch::new(installed, self.tools.debugger, &command, DEBUGGER_TIMEOUT);
        Some(String::from_utf8_lossy(&worker.launch(&launch).ok()?.output).into_owned())
    }
}

/// Looks in the pins, on the tests' `PATH`, and where the backend's toolkit usually is.
pub fn find_program(worker: &Worker, installed: &InstalledBackend, name: &str) -> Option<String> {
    let env = installed.env(worker.context.project, None);
    let on_path = env.get("PATH").into_iter().flat_map(std::env::split_paths);
    let toolkit = support_for(installed.backend.kind).fault_tools().map(|tools| tools.toolkit);
    let toolkit = toolkit
        .map(|(variable, usual)| Path::new(env.get(variable).map_or(usual, String::as_str)).join("bin"));
    let folders = [installed.runtime.prefix.join("bin")].into_iter().chain(on_path).chain(toolkit);
    let found = folders.map(|folder| folder.join(name)).find(|tool| tool.is_absolute() && tool.is_file());
    found.map(|tool| tool.display().to_string())
}
