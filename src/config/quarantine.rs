//! The `quarantine` and `github` sections of the matrix.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::Span;

/// When backends are set aside, and let back in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct QuarantineRules {
    /// Distinct tests with one crash in the backend's code.
    pub threshold: NonZeroU32,
    pub trigger: Trigger,
    /// The wait before the first recheck.
    pub recheck: Span,
    /// Clean rounds in one recheck, at least.
    pub release_after: NonZeroU32,
    /// An older quarantine makes runs exit 3.
    pub max_age: Span,
}

impl Default for QuarantineRules {
    fn default() -> Self {
        const THREE: NonZeroU32 = NonZeroU32::new(3).expect("not zero");
        Self {
            threshold: THREE,
            trigger: Trigger::Evidence,
            recheck: Span::secs(6 * 3600),
            release_after: THREE,
            max_age: Span::NEVER,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    Evidence,
    AnyCrash,
    Never,
}

/// Where issues are filed. The token is `GITHUB_TOKEN`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct GitHubSettings {
    /// `owner/name`; `GITHUB_REPOSITORY` by default.
    pub repo: Option<String>,
    /// `GITHUB_API_URL` by default, then GitHub's own.
    pub api_url: Option<String>,
    /// Whose issues count as state; `github-actions[bot]` by default. The token's own login is added.
    pub authors: Option<Vec<String>>,
    /// Labels for every issue; `ci-orch` by default. A backend can add its own.
    pub labels: Option<Vec<String>>,
    /// The most issues that one run files; 5 by default. The rest wait in the outbox.
    pub max_new_issues: Option<u32>,
    /// The time limit of each request; 15s by default.
    pub timeout: Option<Span>,
}
