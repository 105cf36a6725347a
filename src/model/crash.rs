//! A crash or hang: what its stack says, and who is blamed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::text::{short_hash, span};

/// Output in this last share of the time limit shows progress.
const RECENT_OUTPUT: f64 = 0.4;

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
    EarlierTest,
    Checker,
    OtherVersion,
    ChangedResult,
    OtherVendors,
    EveryVendor,
}

/// How sure it is that a backend is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    Suspected,
    Proven,
}

impl Rule {
    pub fn blame(self) -> Blame {
        match self {
            Self::NoEvidence => Blame::Unknown,
            _ if self.proof().is_some() => Blame::Backend,
            _ => Blame::Test,
        }
    }

    /// `ManyTests` is proven too, where enough of its tests are.
    pub fn proof(self) -> Option<Proof> {
        match self {
            Self::BrokenProbe | Self::Regression | Self::OtherVersion => Some(Proof::Proven),
            Self::ManyTests | Self::ChangedResult | Self::OtherVendors => Some(Proof::Suspected),
            Self::ProjectLibrary | Self::OwnCode | Self::EarlierTest | Self::Checker | Self::EveryVendor => {
                None
            }
            Self::NoEvidence => None,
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
        let by_stack = [ProjectLibrary, BrokenProbe, ManyTests, Regression, OwnCode, NoEvidence];
        let by_experiment = [EarlierTest, Checker, OtherVersion, ChangedResult, OtherVendors, EveryVendor];
        let mut rules = by_stack.into_iter().chain(by_experiment);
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TimeoutKind {
    /// It was still printing.
    Progressing,
    /// It was silent, and using the processor.
    Spinning,
    Blocked,
}

/// What a test was doing when its time ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeout {
    pub kind: TimeoutKind,
    pub limit_ms: u64,
    /// Of all its processes.
    pub cpu_ms: u64,
    /// Since its last output.
    pub silent_ms: u64,
}

impl Timeout {
    pub fn new(limit: Duration, cpu: Duration, silent: Duration, is_busy: bool) -> Self {
        let kind = match is_busy {
            _ if silent < limit.mul_f64(RECENT_OUTPUT) => TimeoutKind::Progressing,
            true => TimeoutKind::Spinning,
            false => TimeoutKind::Blocked,
        };
        let [limit_ms, cpu_ms, silent_ms] = [limit, cpu, silent].map(|time| time.as_millis() as u64);
        Self { kind, limit_ms, cpu_ms, silent_ms }
    }

    pub fn describe(&self) -> String {
        let [cpu, silent] = [self.cpu_ms, self.silent_ms].map(|ms| span(Duration::from_millis(ms)));
        match self.kind {
            TimeoutKind::Progressing => format!("still printing, after {cpu} of processor time"),
            TimeoutKind::Spinning => format!("spinning: silent for {silent}, after {cpu} of processor time"),
            TimeoutKind::Blocked => format!("blocked: silent for {silent}, after {cpu} of processor time"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    /// `None` for a hang.
    pub signal: Option<String>,
    /// `None` where the stack says too little.
    pub signature: Option<String>,
    /// The signature under which the first release stored it, where that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_signature: Option<String>,
    /// The faulting instruction, as `MODULE+OFFSET`. It holds for one build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    pub module: Option<String>,
    pub function: Option<String>,
    pub blame: Blame,
    pub proof: Option<Proof>,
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
    /// It came while the backend compiled a kernel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_compiler: bool,
    /// A thread died while another was unloading `module`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub while_unloading: bool,
    /// The allocator found its heap corrupted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub corrupt_heap: bool,
    /// The top of the faulting thread.
    pub stack: Vec<StackFrame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Timeout>,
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

    /// Whether it is no hang, but a test that was still printing when its time ran out.
    pub fn is_slow(&self) -> bool {
        self.timeout.is_some_and(|timeout| timeout.kind == TimeoutKind::Progressing)
    }

    /// Stacks that say nothing are never the same.
    pub fn has_signature(&self, signature: Option<&String>) -> bool {
        signature.is_some()
            && [&self.signature, &self.former_signature].iter().any(|it| it.as_ref() == signature)
    }

    /// For example `SIGSEGV in CheckBounds (libintelocl.so)`.
    pub fn headline(&self) -> String {
        if self.run_died {
            return "running when ci-orch or the host died".to_owned();
        }
        let what = self.signal.as_deref().unwrap_or(if self.is_slow() { "still running" } else { "hang" });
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
