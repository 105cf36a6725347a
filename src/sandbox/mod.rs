//! The supervisor that starts, traces, snapshots and ends tests, and the debugger that reads its snapshots.
#![allow(unused_imports)]

mod cancel;
mod job;
mod snapshot;

use anyhow::{Result, bail};

pub use cancel::Cancel;
pub use job::{End, Finished, Job, Watch, is_fault, signal_name};
pub use snapshot::{Cause, LIT_TEST_VARIABLE, Snapshot};

use crate::config::matrix::SandboxMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Namespaces,
    Process,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Process => "process",
        }
    }

    pub fn choose(_: SandboxMode) -> Result<Self> {
        Ok(Self::Process)
    }
}

pub fn abilities() -> Vec<(&'static str, Result<String, String>)> {
    Vec::new()
}

pub struct Sandbox;

impl Sandbox {
    pub fn start(_: Mode) -> Result<Self> {
        Ok(Self)
    }

    pub fn run(
        &mut self,
        _: &Job,
        _: &Cancel,
        _: Option<&mut dyn FnMut(&[u8]) -> Watch>,
    ) -> Result<Finished> {
        bail!("the supervisor is not built yet")
    }
}

pub struct Backtrace {
    pub text: String,
    pub degraded: Option<String>,
}

#[derive(Default)]
pub struct Debugger;

impl Debugger {
    pub fn new() -> Self {
        Self
    }

    pub fn backtrace(&self, _: &Snapshot) -> Backtrace {
        Backtrace { text: String::new(), degraded: Some("the debugger is not built yet".into()) }
    }

    /// For a job that died of a fault and left no snapshot: runs it again under gdb.
    pub fn rerun(&self, _: &mut Sandbox, _: &Job, _: &Cancel) -> Backtrace {
        Backtrace { text: String::new(), degraded: Some("the debugger is not built yet".into()) }
    }
}

/// Does the work of a child that ci-orch started, if this process is one.
pub fn child_main() -> Option<std::process::ExitCode> {
    None
}
