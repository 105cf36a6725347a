//! The experiments on one failure, and the answer that they gave.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::attempt::Failure;
use super::crash::{Blame, Proof, Rule};
use super::outcome::Status;

/// `policy::blame` fills in the first three fields, from `conclusion` and all else that the run knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Investigation {
    pub blame: Blame,
    pub proof: Option<Proof>,
    pub why: String,
    /// An earlier test of its suite that causes the failure.
    pub culprit: Option<String>,
    pub experiments: Vec<ExperimentResult>,
    /// The command that takes it further.
    pub next: Option<String>,
    /// The test with a like failure, as `SUITE/NAME`, on which the experiments ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub like: Option<String>,
    /// For a changed result: its issue as Markdown, relative to the report's folder, or the issue's page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issue_url: Option<String>,
    pub conclusion: Conclusion,
}

/// All the runs under one set of conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExperimentResult {
    pub name: String,
    pub result: String,
    /// Relative to the report's folder.
    pub log: Option<String>,
}

/// What the experiments show by themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conclusion {
    /// The failure that they are about.
    pub kind: Status,
    pub signature: Option<String>,
    /// `None` where they decide nothing; `why` then says what would.
    pub rule: Option<Rule>,
    pub why: String,
    /// How often the failure came in how many runs, where it was run again.
    pub failures: u32,
    pub runs: u32,
    /// How many earlier tests it needs in its process, and the last of them.
    pub predecessors: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// The backend that was the other version, where one passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control: Option<String>,
    /// So it is not the backend's change that broke it.
    #[serde(skip_serializing_if = "Not::not")]
    pub fails_on_earlier_version: bool,
    /// The version on which it passes is a later one.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_fixed_later: bool,
    /// More time would allow more experiments.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_unfinished: bool,
}

impl Conclusion {
    /// A test may have failed in other ways too, of which the experiments say nothing.
    pub fn is_about(&self, failure: &Failure) -> bool {
        let signature = failure.crash.as_ref().and_then(|crash| crash.signature.as_ref());
        failure.kind == self.kind && (failure.is_hang() || signature == self.signature.as_ref())
    }

    /// Whether it takes the failure off the backend, however many tests share it.
    pub fn clears_backend(&self) -> bool {
        matches!(self.rule, Some(Rule::EarlierTest | Rule::Checker))
    }
}

/// A mistake of the test's that a checker found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    pub what: String,
    pub effect: FlagEffect,
}

/// What a flagged mistake can explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagEffect {
    /// The checker ran beside the real driver, so the mistake came before the failure.
    Anything,
    /// A simulator saw a kernel write where it must not.
    CorruptsMemory,
    /// A simulator saw a mistake that stays within its kernel.
    WithinKernel,
}

/// What the recorded calls of a test show, beside its mistakes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallFindings {
    /// Its kernels ran with padded buffers.
    pub has_padded: bool,
    /// Whether a replay of them crashes too. `None` where none was made, or one would say nothing.
    pub reproduces: Option<bool>,
}
