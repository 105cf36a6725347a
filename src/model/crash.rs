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

/// A row of the blame table. Reports give its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub enum Rule {
    ProjectLibrary = 1,
    BrokenProbe,
    ManyTests,
    Regression,
    OwnCode,
    NoEvidence,
}

impl Rule {
    pub fn blame(self) -> Blame {
        match self {
            Self::ProjectLibrary | Self::OwnCode => Blame::Test,
            Self::BrokenProbe | Self::ManyTests | Self::Regression => Blame::Backend,
            Self::NoEvidence => Blame::Unknown,
        }
    }
}

impl From<Rule> for u8 {
    fn from(rule: Rule) -> Self {
        rule as Self
    }
}

impl TryFrom<u8> for Rule {
    type Error = String;

    fn try_from(number: u8) -> Result<Self, String> {
        use Rule::*;
        let mut rules = [ProjectLibrary, BrokenProbe, ManyTests, Regression, OwnCode, NoEvidence].into_iter();
        rules.find(|&rule| rule as u8 == number).ok_or_else(|| format!("there is no blame rule {number}"))
    }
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
    pub rule: Option<Rule>,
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

    /// Stacks that say nothing are never the same.
    pub fn has_signature(&self, signature: Option<&String>) -> bool {
        signature.is_some() && self.signature.as_ref() == signature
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
