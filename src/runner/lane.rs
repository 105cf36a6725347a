//! A backend in a run: installed, probed, and with devices to test on.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;

use super::backend_plan::{BackendPlan, suites_for};
use super::condition::Condition;
use super::course::Course;
use super::gather::Task;
use super::ledger::Ledger;
use crate::backend::Device;
use crate::config::backend::Backend;
use crate::exec::diagnose::SignalScanner;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::Worker;
use crate::exec::probe::Survey;
use crate::exec::{fingerprint, probe};
use crate::model::quarantine::Listed;
use crate::model::report::{BackendReport, BackendStatus, DeviceReport};
use crate::policy::changes;
use crate::policy::schedule::Item;

pub struct Lane {
    pub name: Arc<str>,
    pub installed: InstalledBackend,
    pub seats: Vec<Seat>,
    pub courses: Vec<Course>,
    /// The quarantine's entries for its tests.
    pub entries: Vec<Listed>,
    pub signals: SignalScanner,
    /// How many failures a second run has explained.
    pub explained: AtomicUsize,
    /// A hash of the backend's side.
    pub side: u32,
    pub condition: Mutex<Condition>,
}

/// A device, or the host for a backend with none.
pub struct Seat {
    pub device: Option<Device>,
    pub id: Option<Arc<str>>,
    /// When the last probe that found it well began; `None` once it is sick. Held while it is probed.
    pub well_at: Mutex<Option<Instant>>,
    pub streak: Mutex<Streak>,
}

#[derive(Default)]
pub struct Streak {
    /// The tests that failed since it last seemed well, each with its course.
    pub suspects: Vec<(usize, Item)>,
    pub failures_in_all: usize,
}

impl Seat {
    fn new(device: Option<Device>) -> Self {
        let id = device.as_ref().map(|device| device.id.as_str().into());
        Self { device, id, well_at: Mutex::new(Some(Instant::now())), streak: Mutex::default() }
    }
}

pub enum Admitted {
    Ready(Box<Lane>),
    LeftOut(Box<Condition>),
}

/// A backend's report before anything is installed. It is to be tested if that says `ok` or `fallback`.
pub fn standing(task: &Task<'_>, backend: &Backend, orders: &BackendPlan) -> BackendReport {
    let (status, reason) = match (&backend.disabled, &orders.whole) {
        (Some(why), _) => (BackendStatus::Disabled, Some(why.clone())),
        (None, Some(entry)) => (BackendStatus::Quarantined, Some(entry.reason.clone())),
        (None, None) => (BackendStatus::Ok, None),
    };
    let fallback = orders.fallback.as_ref().filter(|_| status == BackendStatus::Quarantined);
    BackendReport {
        name: backend.name.clone(),
        status,
        reason,
        required: backend.required,
        pins: fallback
            .map_or_else(|| task.context.project.pins_of(backend).versions(), |pins| pins.versions()),
        fallback: fallback.is_some(),
        ..BackendReport::default()
    }
}

pub fn install(task: &Task<'_>, backend: &Backend, orders: &BackendPlan) -> Result<InstalledBackend> {
    let project = task.context.project;
    let fallback = orders.fallback.clone().filter(|_| orders.whole.is_some());
    let pins = fallback.unwrap_or_else(|| project.pins_of(backend));
    InstalledBackend::prepare(project, backend, &pins, task.observer, &task.context.cancel)
}

pub fn admit(
    task: &Task<'_>,
    ledger: &Ledger<'_>,
    worker: &mut Worker<'_>,
    backend: &Backend,
    orders: &mut BackendPlan,
) -> Admitted {
    let project = task.context.project;
    let mut condition = Box::new(Condition::new(standing(task, backend, orders)));
    if condition.report.status != BackendStatus::Ok && !condition.report.fallback {
        return Admitted::LeftOut(condition);
    }
    condition.may_be_absent = backend.optional && task.options.backends.is_empty();
    condition.healthy = orders.healthy.take();
    let key = |name: &String| Some((name.clone(), project.matrix.suite_keys.get(name)?.clone()));
    condition.suites =
        suites_for(project, task.options, backend).filter_map(|suite| key(&suite.name)).collect();

    let here = |entry: &&Listed| entry.host.as_ref().is_none_or(|host| *host == project.host);
    let set_aside: Vec<&Listed> = orders.devices.iter().filter(here).collect();
    let examined = install(task, backend, orders).and_then(|installed| {
        ledger.step(&format!("probing {}", backend.name));
        let signals = SignalScanner::new(&installed.backend);
        let skip: Vec<String> = set_aside.iter().filter_map(|entry| entry.device.clone()).collect();
        Ok((probe::survey(worker, &installed, &skip)?, installed, signals))
    });
    let seats = match examined {
        _ if task.context.cancel.signal().is_some() => {
            Err("the run was stopped before its probe ended".to_owned())
        }
        Ok((survey, installed, signals)) => {
            condition.report.fingerprint = Some(fingerprint::of(project, &installed, &survey));
            condition.hardware_of = survey.hardware.then(|| project.host.clone());
            Ok((seats(&mut condition, ledger, survey, &set_aside), installed, signals))
        }
        Err(error) => Err(project.secrets.mask(&format!("{error:#}")).into_owned()),
    };
    match seats {
        Ok((seats, installed, signals)) if !seats.is_empty() => Admitted::Ready(Box::new(Lane {
            name: backend.name.as_str().into(),
            installed,
            seats,
            courses: Vec::new(),
            entries: std::mem::take(&mut orders.tests),
            signals,
            explained: AtomicUsize::new(0),
            side: condition.report.fingerprint.as_ref().map_or(0, changes::side_key),
            condition: Mutex::new(*condition),
        })),
        other => {
            match other {
                Ok((_, installed, signals)) => {
                    signals.in_kernel_log().into_iter().for_each(|signal| condition.hear_signal(signal.line));
                    condition.clear_if_damaged(&installed);
                }
                Err(why) => condition.stop(BackendStatus::Unavailable, why),
            }
            condition.report.fallback = false;
            Admitted::LeftOut(condition)
        }
    }
}

/// Where tests can run, by what the probe found.
fn seats(condition: &mut Condition, ledger: &Ledger<'_>, survey: Survey, set_aside: &[&Listed]) -> Vec<Seat> {
    let report = &mut condition.report;
    (report.platform, report.vendor) = (survey.platform, survey.vendor);
    (report.device, report.driver) = (survey.device, survey.driver);
    survey.warnings.into_iter().for_each(|warning| ledger.warn(warning));
    if let Some(attempt) = &survey.lone_crash {
        condition.hear_lone_crash(ledger, attempt);
    }
    let is_present =
        |entry: &&&Listed| survey.skipped.iter().any(|device| entry.device.as_ref() == Some(&device.id));
    let set_aside: Vec<&&Listed> = set_aside.iter().filter(is_present).collect();
    let found = survey.devices;
    if !condition.hear(ledger, None, survey.health) {
        return Vec::new();
    }

    let probed = found.iter().map(|(device, _)| DeviceReport {
        id: device.id.clone(),
        name: device.name.clone(),
        sick: None,
    });
    let skipped = set_aside.iter().map(|entry| DeviceReport {
        id: entry.device.clone().unwrap_or_default(),
        name: None,
        sick: Some(format!("quarantined: {}", entry.reason)),
    });
    condition.report.devices = probed.chain(skipped).collect();
    if found.is_empty() {
        return match set_aside.first() {
            Some(entry) => {
                condition.stop(BackendStatus::Quarantined, format!("no device is left: {}", entry.reason));
                Vec::new()
            }
            None => {
                condition.report.devices.clear();
                vec![Seat::new(None)]
            }
        };
    }
    let status = condition.report.status;
    let well = found
        .into_iter()
        .filter_map(|(device, health)| condition.hear(ledger, Some(&device), health).then_some(device));
    let seats: Vec<Seat> = well.map(Some).map(Seat::new).collect();
    if condition.report.status == status { seats } else { Vec::new() }
}
