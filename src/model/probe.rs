//! What a probe says about a backend or one of its devices.

use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::recovery::RecoveryRecord;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    #[default]
    Healthy,
    /// This host has no such device, which `optional` excuses.
    Absent(String),
    /// A mistake in the set-up.
    Unavailable(String),
    /// The probe crashed in `project.libraries`.
    ProjectCrash(Box<Attempt>),
    /// The probe crashed, hung or failed. `failures` counts all of those among the `tries`.
    Broken { reason: String, attempt: Box<Attempt>, failures: u32, tries: u32 },
}

impl Health {
    pub fn is_healthy(&self) -> bool {
        matches!(self, Self::Healthy)
    }

    /// The try that shows the breakage.
    pub fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::ProjectCrash(attempt) | Self::Broken { attempt, .. } => Some(attempt),
            Self::Healthy | Self::Absent(_) | Self::Unavailable(_) => None,
        }
    }
}

/// What all the tries of a probe add up to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeResult {
    pub health: Health,
    /// A try that broke, beside the one in `health`.
    pub other_try: Option<Box<Attempt>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Box<RecoveryRecord>>,
}

impl ProbeResult {
    /// The tries that broke, but for those that `recovery` holds.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.health.attempt().into_iter().chain(self.other_try.as_deref())
    }
}

impl From<Health> for ProbeResult {
    fn from(health: Health) -> Self {
        Self { health, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeTime {
    BeforeTests,
    /// The device was there, so its absence is a fault.
    MidRun,
}
