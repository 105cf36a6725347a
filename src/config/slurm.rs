//! Settings for `--executor slurm`.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Span;

/// Where tests run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Executor")]
pub enum ExecutorKind {
    #[default]
    Local,
    Slurm,
}

/// What a backend's jobs ask Slurm for.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SlurmJob {
    pub partition: Option<String>,
    pub constraint: Option<String>,
    pub gres: Option<String>,
    /// How many jobs share its tests; by default, one for each node that fits.
    pub shards: Option<NonZeroU32>,
    /// Processors for each job.
    pub cpus: Option<NonZeroU32>,
    /// The time limit of each job.
    pub time: Option<Span>,
    /// More options for `sbatch`.
    pub args: Vec<String>,
}

/// How the submitter treats the cluster.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SlurmSettings {
    /// Also drain a node that is set aside.
    pub drain: bool,
    /// How often a lost job is run again.
    pub retries: u32,
    /// How long a job may wait for nodes that are down or drained.
    pub patience: Span,
}

impl Default for SlurmSettings {
    fn default() -> Self {
        Self { drain: false, retries: 3, patience: Span::secs(30) }
    }
}
