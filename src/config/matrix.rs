//! `matrix.yaml` as a whole.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::backend::Backend;
use super::daemon::DaemonSettings;
use super::quarantine::{GitHubSettings, QuarantineRules};
use super::slurm::SlurmSettings;
use super::suite::Suite;
use super::values::{Glob, Span};

/// Which suites ci-orch runs on which backends.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Matrix {
    /// The version of this format: 1.
    #[expect(dead_code, reason = "checked before the keys are read, since a later version may have others")]
    pub version: u32,
    /// The file of pins; `dependencies.json` by default.
    pub pins: Option<String>,
    #[serde(default)]
    pub sandbox: SandboxMode,
    #[serde(default)]
    pub project: ProjectSettings,
    pub backends: IndexMap<String, Backend>,
    #[serde(default)]
    pub suites: IndexMap<String, Suite>,
    #[serde(default)]
    pub quarantine: QuarantineRules,
    #[serde(default)]
    pub investigate: InvestigateSettings,
    #[serde(default)]
    pub github: GitHubSettings,
    #[serde(default)]
    pub daemon: DaemonSettings,
    #[serde(default)]
    pub slurm: SlurmSettings,
    /// A hash of each suite's entry, by name.
    #[serde(skip)]
    pub suite_keys: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    /// Namespaces where the host allows them, else `process`.
    #[default]
    Auto,
    Namespaces,
    Process,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ProjectSettings {
    /// A crash in these is never the backend's.
    pub libraries: Vec<Glob>,
}

/// The experiments that follow a run's failures.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct InvestigateSettings {
    /// The time for all of one run's experiments, downloads included: 2m by default, and 0s for none.
    pub budget: Span,
}

impl Default for InvestigateSettings {
    fn default() -> Self {
        Self { budget: Span::secs(120) }
    }
}

impl Matrix {
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.backends.values()
    }

    pub fn suites(&self) -> impl Iterator<Item = &Suite> {
        self.suites.values()
    }
}
