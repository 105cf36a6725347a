//! Asks whether a backend and its devices work.

mod prober;

use anyhow::Result;

pub use self::prober::{BackendFacts, Prober};
use super::installed_backend::InstalledBackend;
use super::process::Worker;
use super::slot::{Slot, anyone_is_testing};
use crate::backend::protocol::ChildTask;
use crate::backend::{Device, is_gpu};
use crate::model::probe::{Health, ProbeResult, ProbeTime};
use crate::policy::probe::decide;

/// What the probe found before any test.
#[derive(Debug, Default)]
pub struct Survey {
    /// Of the listing, or of a backend without devices; and of the devices, where none is even set up.
    pub whole: ProbeResult,
    /// Only hardware has these.
    pub devices: Vec<(Device, ProbeResult)>,
    /// Devices that are there, but were not to be probed.
    pub skipped: Vec<Device>,
    pub hardware: bool,
    pub facts: BackendFacts,
}

/// Finds the devices and probes each but those in `skip`, as often as it takes to decide.
/// It waits for a place on each device, as a test would.
pub fn survey(worker: &mut Worker, installed: &InstalledBackend, skip: &[String]) -> Result<Survey> {
    let (project, cancel) = (worker.context.project, &worker.context.cancel);
    let mut prober = Prober::new(worker, installed);
    let is_listed = !installed.backend.devices.is_empty();
    let mut survey = Survey { hardware: is_gpu(&installed.backend) || is_listed, ..Survey::default() };
    let mut first_check = None;
    let mut devices = installed.listed_devices();
    if !is_listed {
        survey.whole = decide(ProbeTime::BeforeTests, || {
            list(&mut prober, ChildTask::Survey { skip, busy: anyone_is_testing(project) }, &mut first_check)
        })?;
        devices = prober.hardware();
        survey.hardware |= !devices.is_empty();
        devices.retain(|_| survey.whole.health.is_healthy());
    } else if devices.is_empty() {
        let masks = installed.environment.inherited_masks();
        survey.whole.health = Health::Absent(format!("none of its devices lies within {masks}"));
    }
    for device in devices {
        if skip.contains(&device.id) {
            survey.skipped.push(device);
            continue;
        }
        let slot = Slot::new(project, installed, Some(&device), false);
        let result = decide(ProbeTime::BeforeTests, || match first_check.take() {
            Some(built_in) if installed.backend.probe.is_none() => Ok(built_in),
            built_in => {
                slot.take(cancel)?;
                match built_in {
                    Some(built_in) => prober.after(built_in, Some(&device)),
                    None => prober.check(Some(&device)),
                }
            }
        })?;
        survey.devices.push((device, result));
    }
    if let Some(health) = shared_trouble(&survey) {
        survey.whole.health = health;
    }
    survey.facts = prober.into_facts();
    Ok(survey)
}

/// One try at listing. For software that is the whole probe. A lone piece of hardware is checked by the
/// same process, and how that went is the device's own matter, so it goes to `first_check`.
fn list(prober: &mut Prober, task: ChildTask<'_>, first_check: &mut Option<Health>) -> Result<Health> {
    let (health, checked) = prober.built_in(task, None)?;
    if prober.hardware().is_empty() {
        return prober.after(health, None);
    }
    if !checked || matches!(health, Health::Unavailable(_)) {
        return Ok(health);
    }
    // The device's own variables were not set, so such a check says nothing about what tests will meet.
    *first_check = Some(health).filter(|_| !prober.installed.environment.varies_by_device());
    Ok(Health::Healthy)
}

/// What the devices' probes say about the backend as a whole.
fn shared_trouble(survey: &Survey) -> Option<Health> {
    let all = || survey.devices.iter().map(|(_, result)| &result.health);
    let not_set_up = |health: &Health| matches!(health, Health::Absent(_) | Health::Unavailable(_));
    if let Some(crash) = all().find(|health| matches!(health, Health::ProjectCrash(_))) {
        return Some(crash.clone());
    }
    if !survey.skipped.is_empty() || !all().all(not_set_up) {
        return None;
    }
    all().find(|health| matches!(health, Health::Unavailable(_))).or(all().next()).cloned()
}
