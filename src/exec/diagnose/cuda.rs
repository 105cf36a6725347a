//! NVIDIA's tools: compute-sanitizer, and GPU core dumps read by cuda-gdb.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use super::{Evidence, Rerun, findings, under_tool};
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::{Launch, Worker};
use crate::model::attempt::Attempt;
use crate::model::case::{Command, Env, Wrapper};
use crate::model::text::span;

/// With memory, a dump is as large as what the test allocated.
const SMALL_DUMP: &str = "skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory";
const DEBUGGER_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest that a hung test is left to reach its hang again.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub fn device_fault(
    worker: &mut Worker,
    installed: &InstalledBackend,
    attempt: &Attempt,
    rerun: Rerun,
) -> Option<Evidence> {
    let output = String::from_utf8_lossy(&attempt.output);
    if let Some(note) = findings::of_device_assert(&output) {
        return Some(Evidence { note, text: String::new() });
    }
    if !findings::mentions_device_fault(&output) {
        return None;
    }
    let mut nothing = None;
    if let Some(sanitizer) = find_tool(worker, installed, "compute-sanitizer") {
        let tool = [&sanitizer, "--print-limit=3", "--report-api-errors=no"].map(str::to_owned);
        match under_tool(worker, &tool, rerun) {
            Ok(evidence) => return Some(evidence),
            Err(evidence) => nothing = Some(evidence),
        }
    }
    let from_dump = Dump::prepare(worker, installed).and_then(|dump| {
        rerun(worker, &dump.wrapper("CUDA_ENABLE_COREDUMP_ON_EXCEPTION")).ok()?;
        let text = dump.read(worker, installed)?;
        Some(Evidence { note: format!("GPU core dump: {}", findings::of_gpu_core(&text)?), text })
    });
    from_dump.or(nothing).or_else(|| {
        let note = "a kernel faulted; compute-sanitizer would name it, but is not on the PATH".to_owned();
        Some(Evidence { note, text: String::new() })
    })
}

/// Runs a test that hung in the driver again, and dumps the GPU halfway through.
pub fn hung_kernel(
    worker: &mut Worker,
    installed: &InstalledBackend,
    attempt: &Attempt,
    rerun: Rerun,
) -> Option<Evidence> {
    let mut modules =
        attempt.crash.iter().flat_map(|hang| &hang.stack).filter_map(|frame| frame.module.as_ref());
    modules.find(|module| module.starts_with("libcuda"))?;
    let dump = Dump::prepare(worker, installed)?;
    let wait = (attempt.duration / 2).min(LONGEST_WAIT);
    let (ended, has_ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let dump = &dump;
        scope.spawn(move || {
            if has_ended.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout) {
                dump.trigger();
            }
        });
        let second = rerun(worker, &dump.wrapper("CUDA_ENABLE_USER_TRIGGERED_COREDUMP"));
        drop(ended);
        second.ok()
    })?;
    let text = dump.read(worker, installed)?;
    let note = format!("GPU core dump, {} into a second run: {}", span(wait), findings::of_gpu_core(&text)?);
    Some(Evidence { note, text })
}

/// A folder for GPU core dumps. They never leave it, and it goes with this.
struct Dump {
    folder: tempfile::TempDir,
    debugger: String,
}

impl Dump {
    fn prepare(worker: &Worker, installed: &InstalledBackend) -> Option<Self> {
        let debugger = find_tool(worker, installed, "cuda-gdb")?;
        let folder = tempfile::tempdir_in(worker.scratch_file("gpu").parent()?).ok()?;
        Some(Self { folder, debugger })
    }

    fn wrapper(&self, switch: &str) -> Wrapper {
        let folder = self.folder.path().display();
        let env = [
            (switch, "1".to_owned()),
            ("CUDA_COREDUMP_GENERATION_FLAGS", SMALL_DUMP.to_owned()),
            ("CUDA_COREDUMP_FILE", format!("{folder}/core.%p")),
            ("CUDA_COREDUMP_PIPE", format!("{folder}/pipe.%p")),
        ];
        Wrapper { prefix: Vec::new(), env: Env::from(env.map(|(name, value)| (name.to_owned(), value))) }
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
        let target = format!("target cudacore {}", core.display());
        let steps = ["set width 0", &target, "info cuda kernels", "bt 16"];
        let start = [self.debugger.as_str(), "-nx", "-batch", "-iex", "set auto-load off"];
        let command = Command::new(start.into_iter().chain(steps.into_iter().flat_map(|step| ["-ex", step])));
        let launch = Launch {
            installed,
            device: None,
            suite: None,
            name: "cuda-gdb",
            command: &command,
            timeout: DEBUGGER_TIMEOUT,
            sources: &[],
            cold: false,
            leave_device: None,
        };
        Some(String::from_utf8_lossy(&worker.launch(&launch, None).ok()?.output).into_owned())
    }
}

/// Looks in the pins, on the tests' `PATH`, and where the toolkit usually is.
fn find_tool(worker: &Worker, installed: &InstalledBackend, name: &str) -> Option<String> {
    let env = installed.env(worker.context.project, None);
    let on_path = env.get("PATH").into_iter().flat_map(std::env::split_paths);
    let toolkit = env.get("CUDA_HOME").map_or("/usr/local/cuda", String::as_str);
    let folders = [installed.runtime.prefix.join("bin")]
        .into_iter()
        .chain(on_path)
        .chain([Path::new(toolkit).join("bin")]);
    let found = folders.map(|folder| folder.join(name)).find(|tool| tool.is_absolute() && tool.is_file());
    found.map(|tool| tool.display().to_string())
}
