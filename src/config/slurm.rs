//! Settings for `--executor slurm`.

use schemars::JsonSchema;
use serde::Deserialize;

/// What a backend's jobs ask Slurm for.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SlurmJob {
    pub partition: Option<String>,
    pub constraint: Option<String>,
    pub gres: Option<String>,
}
