//! A process as it stood when it crashed, hung or wrote a watched file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// With the signal's name.
    Fault(String),
    Hang,
    Wrote,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub cause: Cause,
    /// Whether this is the job's first process.
    pub is_root: bool,
    pub exe: PathBuf,
    pub argv: Vec<String>,
    /// The arguments of its parent, and so on up to the job's first process.
    pub ancestors: Vec<Vec<String>>,
    /// The value of [`LIT_TEST_VARIABLE`] in its environment.
    pub lit_test: Option<String>,
    /// How many bytes the job had printed before it.
    pub output_offset: u64,
}

/// Tells which of lit's tests a process belongs to.
pub const LIT_TEST_VARIABLE: &str = "CI_ORCH_LIT_TEST";
