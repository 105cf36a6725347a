//! Asks whether a backend and its devices work.
//!
//! A [`Prober`] makes single tries. A [`Survey`] is what they add up to before any test.

mod prober;
mod recovery;
mod set_up;

use anyhow::Result;
use jiff::Timestamp;

pub use self::prober::{BackendFacts, Prober};
use super::installed_backend::InstalledBackend;
use super::process::Worker;
use super::slot::{Slot, anyone_is_testing};
use crate::backend::protocol::ChildTask;
use crate::backend::{Device, is_gpu, support_for};
use crate::model::probe::{Health, ProbeResult, ProbeTime};
use crate::model::quarantine::ListedEntry;
use crate::model::report::OtherAttempt;
use crate::policy::probe::decide;

/// What the probe found before any test.
#[derive(Debug, Default)]
pub struct Survey {
    /// Of the listing, or of a backend without devices; and of the devices, where none is even set up.
    pub whole: ProbeResult,
    /// Only hardware has these.
    pub devices: Vec<(Device, ProbeResult)>,
    /// Devices that are there, but that an entry sets aside.
    pub skipped: Vec<(Device, ListedEntry)>,
    pub hardware: bool,
    pub facts: BackendFacts,
}

/// Only a run calls `recover`. Other commands look, and change nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Recover,
    Report,
}

/// One try, with a place on the device.
pub fn try_once(prober: &mut Prober, device: Option<&Device>) -> Result<Health> {
    let slot = Slot::new(prober.context().project, prober.installed, device, false);
    slot.take(&prober.context().cancel)?;
    let health = prober.check(device)?;
    if health.is_healthy() {
        recovery::record_pass(prober, device);
    }
    Ok(health)
}

/// Probes a device that tests have run on, as often as it takes to decide, and tries to recover it.
pub fn mid_run(prober: &mut Prober, device: Option<&Device>) -> Result<ProbeResult> {
    let (began, cancel) = (Timestamp::now(), &prober.context().cancel);
    let result = decide(ProbeTime::MidRun, || {
        try_once(prober, device).and_then(|health| Ok(cancel.check().map(|()| health)?))
    })?;
    recovery::follow_up(prober, device, (began, result), |prober| prober.check(device))
}

/// Finds the devices and probes each that none of `entries` names, as often as it takes to decide.
/// It waits for a place on each device, as a test would.
pub fn survey(
    worker: &mut Worker,
    installed: &InstalledBackend,
    entries: &[ListedEntry],
    on_failure: OnFailure,
) -> Result<Survey> {
    let context = worker.context;
    let mut prober = Prober::new(worker, installed);
    let is_listed = !installed.backend.devices.is_empty();
    let mut survey = Survey { hardware: is_gpu(&installed.backend) || is_listed, ..Survey::default() };
    let mut first_check = None;
    let mut devices = installed.listed_devices();
    if !is_listed {
        let skip: Vec<String> = entries.iter().filter_map(|entry| entry.device_name().cloned()).collect();
        let began = Timestamp::now();
        survey.whole = decide(ProbeTime::BeforeTests, || {
            let task = ChildTask::Survey { skip: &skip, busy: anyone_is_testing(context.project) };
            let slot = Slot::new(context.project, installed, None, false);
            slot.take(&context.cancel)?;
            list(&mut prober, task, &mut first_check)
        })?;
        if on_failure == OnFailure::Recover {
            let again =
                |prober: &mut Prober| list(prober, ChildTask::Survey { skip: &skip, busy: true }, &mut None);
            survey.whole = recovery::follow_up(&mut prober, None, (began, survey.whole), again)?;
        }
        devices = prober.hardware();
        survey.hardware |= !devices.is_empty();
        devices.retain(|_| survey.whole.health.is_healthy());
    } else if devices.is_empty() {
        let masks = installed.environment.inherited_masks();
        survey.whole.health = Health::Absent(format!("none of its devices lies within {masks}"));
    }
    // A device that fails straight after a recovery shows the same failure.
    let on_failure = if survey.whole.recovery.is_some() { OnFailure::Report } else { on_failure };
    for device in devices {
        add_device(&mut survey, &mut prober, device, entries, first_check.take(), on_failure)?;
    }
    if let Some(health) = shared_trouble(&survey) {
        survey.whole.health = health;
    }
    survey.facts = prober.into_facts();
    Ok(survey)
}

/// `first_check` is a try of the built-in probe that has been made already.
fn add_device(
    survey: &mut Survey,
    prober: &mut Prober,
    mut device: Device,
    entries: &[ListedEntry],
    mut first_check: Option<Health>,
    on_failure: OnFailure,
) -> Result<()> {
    let (installed, context, began) = (prober.installed, prober.context(), Timestamp::now());
    let entry_of = |device: &Device| {
        let identity = installed.known_devices.identity(device);
        entries.iter().find(|it| it.names(&installed.backend.name, &device.id, identity.as_ref())).cloned()
    };
    // Where its id is all that an entry knows, the device is left in peace.
    if entry_of(&device).is_none_or(|entry| entry.identity.is_some()) {
        first_check = first_check.or(Some(prober.identify(&device)?).filter(|health| !health.is_healthy()));
    }
    if let Some(info) = installed.known_devices.get(&device.id) {
        if installed.backend.devices.is_empty() && info.mismatch(&installed.backend.expect).is_some() {
            return Ok(());
        }
        device.name = Some(info.device);
    }
    // Only the matrix's own probe can tell whether this is the card that such an entry means.
    let must_probe = |entry: &ListedEntry| {
        entry.identity.is_some()
            && installed.known_devices.identity(&device).is_none()
            && support_for(installed.backend.kind).own_probe_describes_device()
    };
    if let Some(entry) = entry_of(&device).filter(|entry| !must_probe(entry)) {
        survey.skipped.push((device, entry));
        return Ok(());
    }
    let mut result = decide(ProbeTime::BeforeTests, || match first_check.take() {
        Some(built_in) if installed.backend.probe.is_none() => Ok(built_in),
        built_in => {
            let slot = Slot::new(context.project, installed, Some(&device), false);
            slot.take(&context.cancel)?;
            match built_in {
                Some(built_in) => prober.after(built_in, Some(&device)),
                None => prober.check(Some(&device)),
            }
        }
    })?;
    // The matrix's own probe says only now which device this is.
    if let Some(entry) = entry_of(&device).filter(|_| !matches!(result.health, Health::ProjectCrash(_))) {
        let subject = format!("probe of device {}", device.id);
        result
            .attempts()
            .for_each(|it| context.keep(OtherAttempt::new(&installed.backend.name, &subject, it.clone())));
        survey.skipped.push((device, entry));
        return Ok(());
    }
    if on_failure == OnFailure::Recover {
        result = recovery::follow_up(prober, Some(&device), (began, result), |prober| {
            prober.check(Some(&device))
        })?;
    }
    survey.devices.push((device, result));
    Ok(())
}

/// The devices on show with their identities, as far as those can be had without running a kernel.
pub fn identities(
    worker: &mut Worker,
    installed: &InstalledBackend,
) -> Result<Vec<(Device, Option<String>)>> {
    let (mut prober, mut devices) = (Prober::new(worker, installed), installed.listed_devices());
    if installed.backend.devices.is_empty() {
        prober.built_in(ChildTask::List, None)?;
        devices = prober.hardware();
    }
    let identify = |device: Device| {
        prober.identify(&device)?;
        let identity = installed.known_devices.identity(&device);
        Ok((device, identity))
    };
    devices.into_iter().map(identify).collect()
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
