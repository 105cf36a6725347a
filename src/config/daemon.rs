//! The `daemon` section of the matrix.

use schemars::JsonSchema;
use serde::Deserialize;

/// What `ci-orch daemon` does by itself.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DaemonSettings {
    /// An interval or a cron line.
    pub schedule: Option<String>,
}
