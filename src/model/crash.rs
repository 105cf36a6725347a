//! A crash or hang: what its stack says, and who is blamed.

use serde::{Deserialize, Serialize};

use super::text::short_hash;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blame {
    Test,
    Backend,
    #[default]
    Unknown,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Site {
    /// One of `project.libraries`.
    Project,
    Backend,
    Test,
    /// A JIT kernel, heap corruption, a system library or no stack.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackFrame {
    pub function: String,
    pub module: Option<String>,
    /// `file:line`, where there is debug information.
    pub source: Option<String>,
    pub site: Site,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    /// `None` for a hang.
    pub signal: Option<String>,
    /// `None` where the stack says too little.
    pub signature: Option<String>,
    pub module: Option<String>,
    pub function: Option<String>,
    pub blame: Blame,
    /// The reason for `blame`, in a sentence.
    pub why: String,
    /// The row of the blame table that applied.
    pub rule: Option<u8>,
    /// The backtrace of all threads, relative to the report's folder.
    pub backtrace: Option<String>,
    /// Whose code the crash is in.
    pub site: Site,
    /// It is in a kernel that the backend compiled.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_kernel: bool,
    /// A thread died while another was unloading `module`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub while_unloading: bool,
    /// The allocator found its heap corrupted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub corrupt_heap: bool,
    /// The top of the faulting thread.
    pub stack: Vec<StackFrame>,
    /// Why the backtrace is missing or poorer than usual.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub degraded: Option<String>,
    /// Nothing is known but that the test was running when ci-orch or the host died.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub run_died: bool,
}

impl Crash {
    /// Heap corruption surfaces anywhere, so its signature is that of its test, `SUITE/NAME`.
    pub fn belongs_to(&mut self, test: &str) {
        if self.corrupt_heap {
            self.signature = Some(short_hash(["corrupt heap", test]));
        }
    }

    /// For example `SIGSEGV in CheckBounds (libintelocl.so)`.
    pub fn headline(&self) -> String {
        if self.run_died {
            return "running when ci-orch or the host died".to_owned();
        }
        let what = self.signal.as_deref().unwrap_or("hang");
        match (&self.function, &self.module) {
            (_, Some(module)) if self.while_unloading => format!("{what} while {module} unloads"),
            (Some(kernel), _) if self.in_kernel => format!("{what} in kernel {kernel}"),
            (Some(place), Some(module)) if place.starts_with(&format!("{module}+")) => {
                format!("{what} in {place}")
            }
            (Some(function), Some(module)) => format!("{what} in {function} ({module})"),
            (Some(place), None) | (None, Some(place)) => format!("{what} in {place}"),
            (None, None) => what.to_owned(),
        }
    }
}
