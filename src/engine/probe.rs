//! Asks whether a backend and its devices work, by the probe's rules.

use std::sync::Arc;

use crate::backend::Device;
use crate::model::attempt::{Attempt, Loaded};

#[derive(Clone, Debug, Default)]
pub enum Health {
    #[default]
    Well,
    /// This host has no such device, which `optional` forgives.
    Absent(String),
    /// A mistake in the set-up.
    Unavailable(String),
    /// The probe crashed in `project.libraries`.
    ProjectCrash(Box<Attempt>),
    /// The probe crashed, hung or failed twice. `crashes` counts all of those among the `attempts`.
    Broken { reason: String, attempt: Box<Attempt>, crashes: u32, attempts: u32 },
}

/// What the probe found before any test.
#[derive(Debug, Default)]
pub struct Survey {
    /// Of the listing, or of a backend without devices.
    pub health: Health,
    /// Only hardware has these.
    pub devices: Vec<(Device, Health)>,
    pub hardware: bool,
    pub platform: Option<String>,
    pub vendor: Option<String>,
    pub device: Option<String>,
    pub driver: Option<String>,
    /// A crash that did not come again.
    pub lone_crash: Option<Box<Attempt>>,
    pub loaded: Arc<Loaded>,
    pub output: Vec<u8>,
}
