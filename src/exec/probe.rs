//! Asks whether a backend and its devices work.

mod prober;
mod rules;

use std::sync::Arc;

use anyhow::{Result, ensure};

use self::prober::Prober;
use self::rules::{Moment, Try, Verdict, decide};
use super::installed_backend::InstalledBackend;
use super::launch::Worker;
use super::slot::{Slot, anyone_is_testing};
use crate::backend::protocol::ChildTask;
use crate::backend::{Device, is_gpu};
use crate::model::attempt::{Attempt, Loaded};

#[derive(Clone, Debug, Default)]
pub enum Health {
    #[default]
    Healthy,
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
    /// Of the listing, or of a backend without devices; and of the devices, where none is even set up.
    pub health: Health,
    /// Only hardware has these.
    pub devices: Vec<(Device, Health)>,
    /// Devices that are there, but were not to be probed.
    pub skipped: Vec<Device>,
    pub hardware: bool,
    pub platform: Option<String>,
    pub vendor: Option<String>,
    pub device: Option<String>,
    pub driver: Option<String>,
    /// A crash or hang that did not come again.
    pub lone_crash: Option<Box<Attempt>>,
    /// A plain failure that did not come again, and what could not be checked.
    pub warnings: Vec<String>,
    pub loaded: Arc<Loaded>,
}

/// Finds the devices and probes each but those in `skip`, as often as it takes to decide.
/// It waits for a place on each device, as a test would.
pub fn survey(worker: &mut Worker, installed: &InstalledBackend, skip: &[String]) -> Result<Survey> {
    let (project, cancel) = (worker.context.project, worker.cancel.clone());
    let mut prober = Prober::new(worker, installed);
    let listed = &installed.backend.devices;
    let mut survey =
        Survey { hardware: is_gpu(&installed.backend) || !listed.is_empty(), ..Survey::default() };
    let mut lone = Vec::new();
    let mut first_check = None;
    let devices = if listed.is_empty() {
        let (health, once) = decide(Moment::Start, || {
            list(&mut prober, ChildTask::Survey { skip, busy: anyone_is_testing(project) }, &mut first_check)
        })?;
        lone.extend(once);
        survey.health = health;
        let found = prober.hardware();
        survey.hardware |= !found.is_empty();
        if matches!(survey.health, Health::Healthy) { found } else { Vec::new() }
    } else {
        let all = listed.iter().map(|id| Device { id: id.clone(), name: None });
        let allowed: Vec<_> = all.filter(|device| installed.environment.allows(device)).collect();
        if allowed.is_empty() {
            let masks = installed.environment.inherited_masks();
            survey.health = Health::Absent(format!("none of its devices lies within {masks}"));
        }
        allowed
    };
    for device in devices {
        if skip.contains(&device.id) {
            survey.skipped.push(device);
            continue;
        }
        let slot = Slot::new(project, installed, Some(&device), false);
        let (health, once) = decide(Moment::Start, || match first_check.take() {
            Some(built_in) if installed.backend.probe.is_none() => Ok(built_in),
            built_in => {
                ensure!(slot.take(&cancel)?, "the probe of {} was stopped", installed.backend.name);
                match built_in {
                    Some(built_in) => prober.after(built_in, Some(&device)),
                    None => prober.check(Some(&device)),
                }
            }
        })?;
        lone.extend(once);
        survey.devices.push((device, health));
    }
    if let Some(health) = shared_trouble(&survey) {
        survey.health = health;
    }
    let (crashes, failures): (Vec<_>, Vec<_>) = lone.into_iter().partition(|once| once.crash.is_some());
    survey.lone_crash = crashes.into_iter().next();
    survey.warnings.extend(failures.iter().map(|once| {
        let why = once.message.as_deref().unwrap_or_default();
        format!("the probe of {} failed once, and then passed: {why}", installed.backend.name)
    }));
    prober.describe(&mut survey);
    Ok(survey)
}

/// Probes during a run, as often as it takes to decide. Also gives a crash that did not come again.
pub fn again(
    worker: &mut Worker,
    installed: &InstalledBackend,
    device: Option<&Device>,
) -> Result<(Health, Option<Box<Attempt>>)> {
    let mut prober = Prober::new(worker, installed);
    let (health, once) = decide(Moment::MidRun, || prober.check(device))?;
    Ok((health, once.filter(|once| once.crash.is_some())))
}

/// One try.
pub fn once(worker: &mut Worker, installed: &InstalledBackend, device: Option<&Device>) -> Result<Health> {
    Ok(Prober::new(worker, installed).check(device)?.health())
}

/// One try at listing. For software that is the whole probe. A lone piece of hardware is checked by the
/// same process, and how that went is the device's own matter, so it goes to `first_check`.
fn list(prober: &mut Prober, task: ChildTask<'_>, first_check: &mut Option<Try>) -> Result<Try> {
    let (tried, checked) = prober.built_in(task, None)?;
    if prober.hardware().is_empty() {
        return prober.after(tried, None);
    }
    if !checked || tried.verdict == Verdict::Unavailable {
        return Ok(tried);
    }
    // The device's own variables were not set, so such a check says nothing about what tests will meet.
    *first_check = Some(tried).filter(|_| !prober.installed.environment.varies_by_device());
    Ok(Try::well())
}

/// What the devices' probes say about the backend as a whole.
fn shared_trouble(survey: &Survey) -> Option<Health> {
    let all = || survey.devices.iter().map(|(_, health)| health);
    let not_set_up = |health: &Health| matches!(health, Health::Absent(_) | Health::Unavailable(_));
    if let Some(crash) = all().find(|health| matches!(health, Health::ProjectCrash(_))) {
        return Some(crash.clone());
    }
    if !survey.skipped.is_empty() || !all().all(not_set_up) {
        return None;
    }
    all().find(|health| matches!(health, Health::Unavailable(_))).or(all().next()).cloned()
}
