//! What a sandbox is asked to run, and what came of it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use crate::config::suite::Isolation;
use crate::model::case::Env;

/// One process tree to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// A program without a `/` is looked up on the job's own `PATH`.
    pub argv: Vec<String>,
    /// The whole environment; nothing is inherited.
    pub env: Env,
    pub cwd: PathBuf,
    pub timeout: Duration,
    /// Bytes that the tree may hold together.
    pub memory: Option<u64>,
    pub trace: bool,
    /// Output goes to a pseudo-terminal in place of a pipe.
    pub terminal: bool,
    /// With the test's private folders among `writable`.
    #[serde(with = "IsolationFields")]
    pub isolation: Isolation,
    /// Where cores go; made only when needed. Never inside a report.
    pub snapshot_dir: PathBuf,
    /// Take a snapshot of whoever creates this file or opens it to write.
    /// A relative path stands for every path that ends with it.
    pub watch_file: Option<PathBuf>,
    /// Fill in [`Finished::touched`].
    pub watch_use: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Isolation")]
struct IsolationFields {
    network: bool,
    files: bool,
    writable: Vec<String>,
    tmp: bool,
}

/// What the reader of a job's output wants next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterOutput {
    Continue,
    /// The job has this long from now.
    RestartTimeout(Duration),
    /// The same, but it then ends as [`End::Cancelled`], with no stack taken.
    CancelAfter(Duration),
}

/// How a job's first process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(i32),
    Signaled(i32),
    TimedOut,
    OutOfMemory,
    Cancelled,
    NotStarted(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    pub end: End,
    pub duration: Duration,
    /// Both streams: the head and the tail, with a line that says what was left out.
    #[serde(with = "bytes")]
    pub output: Vec<u8>,
    pub unflushed: Vec<Unflushed>,
    /// In the order they were taken. For a hang, parents come before their children.
    pub snapshots: Vec<Snapshot>,
    /// Processes that were still running when the first one had ended.
    pub leaked_processes: u32,
    /// A process outlived SIGKILL.
    pub stuck: bool,
    /// The programs and libraries of the whole tree, sorted. Empty without tracing.
    pub mapped: Vec<PathBuf>,
    /// With `watch_use`: those too, the libraries that it had unloaded by its end, and the devices that it mapped.
    pub touched: Vec<PathBuf>,
    /// Set where it timed out.
    pub activity: Option<Activity>,
    /// Why a job that asked for tracing was not traced.
    pub unwatched: Option<String>,
    pub notes: Vec<String>,
}

/// What a job was doing when its time ran out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Activity {
    pub cpu: Duration,
    /// Since its last output.
    pub silent: Duration,
    /// It was still using the processor.
    pub is_busy: bool,
}

/// What a process had left in the buffer of its standard output when it crashed, was killed or failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unflushed {
    /// The file name of its program.
    pub program: String,
    #[serde(with = "bytes")]
    pub text: Vec<u8>,
    /// How many bytes the job had printed by then.
    pub output_offset: u64,
}

/// For example `SIGSEGV`.
pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal)
        .map_or_else(|_| format!("SIG{signal}"), |s| s.as_str().to_owned())
}

/// Whether a program gets this signal for something that it did wrong.
pub fn is_fault(signal: i32) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS].contains(&signal)
}

/// Sends bytes in one piece; serde would go one by one.
pub(super) mod bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(<[u8]>::to_vec)
    }
}
