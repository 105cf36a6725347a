//! Runs a backend's `recover` command after its probe has failed, with the device held alone.

mod command;

use std::io::{Seek, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::prober::Prober;
use crate::backend::Device;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::slot::{Slot, open_history};
use crate::model::journal::JournalEntry;
use crate::model::lock::lock;
use crate::model::probe::{Health, ProbeResult};
use crate::model::recovery::{Recovery, RecoveryCommand, RecoveryRecord};
use crate::model::report::OtherAttempt;
use crate::policy::recovery::{RecoveryHistory, RecoveryStep, conclude, probe_again};

/// Follows up a probe that began at `began` and gave `result`. The caller holds no slot, and `probe`, which makes
/// one more try, must take none.
pub fn follow_up(
    prober: &mut Prober,
    device: Option<&Device>,
    (began, result): (Timestamp, ProbeResult),
    mut probe: impl FnMut(&mut Prober) -> Result<Health>,
) -> Result<ProbeResult> {
    let (Some(_), Health::Broken { reason, .. }) = (&prober.installed.backend.recover, &result.health) else {
        if result.health.is_healthy() {
            record_pass(prober, device);
        }
        return Ok(result);
    };
    let id = device.map(|device| device.id.clone());
    let mut recovery = Recovery { device: id, reason: reason.clone(), ..Recovery::default() };
    match recover(prober, device, began, &result, &mut recovery, &mut probe) {
        Ok(again) => Ok(conclude(result, recovery, again)),
        Err(error) => {
            let (context, backend) = (prober.context(), &prober.installed.backend.name);
            result.attempts().for_each(|it| context.keep(OtherAttempt::new(backend, "probe", it.clone())));
            Err(error)
        }
    }
}

/// Gives what the probe says afterwards, unless nothing has been done since it failed.
fn recover(
    prober: &mut Prober,
    device: Option<&Device>,
    began: Timestamp,
    failed: &ProbeResult,
    recovery: &mut Recovery,
    probe: &mut dyn FnMut(&mut Prober) -> Result<Health>,
) -> Result<Option<Health>> {
    let (context, installed) = (prober.context(), prober.installed);
    let (backend, name) = (&installed.backend.name, &history_names(installed, device)[0]);
    let slot = Slot::for_recovery(context.project, installed, device);
    slot.take(&context.cancel)?;
    let step = update_history(prober, name, |it| it.record_failure(backend, began, Timestamp::now()))?;
    let was_tried = lock(&context.tried_recoveries).contains(&(backend.clone(), recovery.device.clone()));
    match step {
        RecoveryStep::ProbeAgain => {}
        RecoveryStep::Run if !was_tried => {
            // A reset can take the host down, so the evidence is on disk first.
            if let Some(journal) = context.journal {
                let command = Some(RecoveryCommand { end: "cut short".into(), ..RecoveryCommand::default() });
                let (recovery, before) =
                    (Recovery { command, ..recovery.clone() }, failed.attempts().cloned().collect());
                let record = Box::new(RecoveryRecord { recovery, before, after: None });
                journal.append(&JournalEntry::Recovering { backend: backend.clone(), record });
                journal.sync();
            }
            recovery.command = command::run(context, installed, device);
            update_history(prober, name, |history| history.record_end(Timestamp::now()))?;
            context.cancel.check()?;
        }
        RecoveryStep::Run | RecoveryStep::GiveUp => return Ok(None),
    }
    let again = probe_again(failed, || probe(prober))?;
    if again.is_healthy() {
        record_pass(prober, device);
    }
    Ok(Some(again))
}

/// The failure is over, so the next one gets the command again.
pub fn record_pass(prober: &Prober, device: Option<&Device>) {
    let backend = &prober.installed.backend;
    if backend.recover.is_none() {
        return;
    }
    lock(&prober.context().tried_recoveries).remove(&(backend.name.clone(), device.map(|it| it.id.clone())));
    for name in history_names(prober.installed, device) {
        // The error comes again, and is reported, where the history is needed.
        let _ = update_history(prober, &name, |history| history.record_pass(&backend.name));
    }
}

/// The best first. A device that fails may not say what it is, and then has a history under its id.
fn history_names(installed: &InstalledBackend, device: Option<&Device>) -> Vec<String> {
    let identity = device.and_then(|device| installed.known_devices.identity(device));
    let own = format!("{} {}", installed.backend.name, device.map_or("", |device| &device.id));
    identity.into_iter().chain([own]).collect()
}

fn update_history<T>(
    prober: &Prober,
    name: &str,
    change: impl FnOnce(&mut RecoveryHistory) -> T,
) -> Result<T> {
    let update = || -> Result<T> {
        let mut file = open_history(prober.context().project, name)?;
        file.lock()?;
        let known: RecoveryHistory = serde_json::from_reader(&file).unwrap_or_default();
        let mut history = known.clone();
        let answer = change(&mut history);
        if history != known {
            file.set_len(0)?;
            file.rewind()?;
            file.write_all(&serde_json::to_vec(&history)?)?;
        }
        Ok(answer)
    };
    update().context("cannot record a recovery; set CI_ORCH_LOCK_DIR to a folder that all runs can write")
}
