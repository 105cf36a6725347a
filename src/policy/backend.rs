//! How a backend stands during a run: what its probes found, and whether its crashes are its own fault.

use std::collections::{BTreeMap, HashSet};

use super::blame::CrashTally;
use super::changes;
use crate::config::quarantine::QuarantineRules;
use crate::model::attempt::Attempt;
use crate::model::code::{Files, HealthyRun};
use crate::model::crash::{Rule, Site};
use crate::model::fingerprint::FileIds;
use crate::model::probe::Health;
use crate::model::quarantine::{Finding, Scope};
use crate::model::report::{BackendReport, BackendStatus, DeviceReport};

const MAX_HEALTH_LINES: usize = 50;
const STUCK: &str = "a process that ran on it outlived SIGKILL";

#[derive(Default)]
pub struct BackendHealth {
    pub report: BackendReport,
    pub findings: Vec<Finding>,
    pub crashes: CrashTally,
    /// This host's name, where the backend is hardware.
    pub hardware_of: Option<String>,
    /// It is optional and was not named.
    pub may_be_absent: bool,
    pub last_healthy: Option<HealthyRun>,
    /// The hashes of the suites that it runs.
    pub suite_keys: BTreeMap<String, String>,
    /// The tests' own files that differ from those of the last healthy run.
    changed_files: HashSet<(u32, u32)>,
    /// Whether `report`, as it now stands, has been compared with the last healthy run.
    compared: bool,
}

/// How much a probe's result takes out of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Device,
    Backend,
}

impl BackendHealth {
    pub fn new(report: BackendReport) -> Self {
        Self { report, ..Self::default() }
    }

    /// The first reason to stop a backend is the one that is reported.
    pub fn stop(&mut self, status: BackendStatus, reason: String) {
        let report = &mut self.report;
        if report.status == BackendStatus::Ok {
            (report.status, report.reason) = (status, Some(reason));
            report.suspected.retain(|_| status != BackendStatus::Quarantined);
        } else if report.fallback {
            // The old pins get no entry of their own: the present one stands for their breakage too.
            if status == BackendStatus::Unavailable {
                report.status = status;
            }
            let first = report.reason.take().unwrap_or_default();
            report.reason = Some(format!("{first}; on the fallback pins too: {reason}"));
        }
    }

    /// Sets one device aside, or the whole backend. With a healthy probe, the reason is a stuck process.
    pub fn record_unhealthy(&mut self, device: Option<&str>, health: &Health) -> Loss {
        let is_projects = self.report.crash.as_ref().is_some_and(|crash| crash.site == Site::Project);
        if let Some(attempt) = health.attempt().filter(|_| !is_projects) {
            self.report.log.clone_from(&attempt.log);
            self.report.crash = attempt.crash().cloned().or(self.report.crash.take());
            self.add_files(&attempt.loaded.clone().unwrap_or_default().backend, &Files::default());
        }
        let reason = match health {
            Health::Healthy => STUCK.to_owned(),
            Health::Absent(why) | Health::Unavailable(why) => why.clone(),
            Health::ProjectCrash(attempt) => {
                // No other device can do better, and this must fail the run.
                let crash = attempt.crash().map(|crash| crash.headline()).unwrap_or_default();
                self.stop(
                    BackendStatus::Broken,
                    format!("the probe crashed in the project's own code: {crash}"),
                );
                self.report.status = BackendStatus::Broken;
                return Loss::Backend;
            }
            Health::Broken { reason, attempt, failures, tries } => {
                let on_hardware = |host| Scope::Device { host, device: device.map(str::to_owned) };
                let identity = device.and_then(|id| self.device_mut(id).identity.clone());
                self.findings.push(Finding {
                    identity,
                    backend: self.report.name.clone(),
                    scope: self.hardware_of.clone().map_or(Scope::Backend, on_hardware),
                    rule: Some(Rule::BrokenProbe),
                    proof: Rule::BrokenProbe.proof(),
                    reason: reason.clone(),
                    crash: attempt.crash().cloned(),
                    crashes: *failures,
                    attempts: *tries,
                    command: attempt.command.clone(),
                    log: attempt.log.clone(),
                    ..Finding::default()
                });
                reason.clone()
            }
        };
        if let Some(id) = device {
            self.device_mut(id).unhealthy = Some(reason.clone());
            self.compare_siblings();
            if self.report.devices.iter().any(|device| device.unhealthy.is_none()) {
                return Loss::Device;
            }
        }
        match health {
            Health::Healthy => self.stop(BackendStatus::Broken, format!("no device is left: {reason}")),
            _ if self.findings.is_empty() => self.stop(BackendStatus::Unavailable, reason),
            _ => self.stop(BackendStatus::Broken, reason),
        }
        self.report.excused = matches!(health, Health::Absent(_))
            && self.may_be_absent
            && self.report.status == BackendStatus::Unavailable;
        Loss::Backend
    }

    /// Like devices run the same code, so a probe that always fails on one and passes on another shows the
    /// device's own fault. A sibling that fails later takes that back.
    fn compare_siblings(&mut self) {
        let devices = &self.report.devices;
        for finding in &mut self.findings {
            let Scope::Device { device: Some(id), .. } = &finding.scope else { continue };
            let model =
                devices.iter().find(|device| device.id == *id).and_then(|device| device.name.as_ref());
            let passes = |other: &DeviceReport| other.unhealthy.is_none() && other.name.as_ref() == model;
            finding.sibling_passed =
                model.is_some() && finding.crashes == finding.attempts && devices.iter().any(passes);
        }
    }

    pub fn device_mut(&mut self, id: &str) -> &mut DeviceReport {
        let devices = &mut self.report.devices;
        let at = devices.iter().position(|device| device.id == id).unwrap_or_else(|| {
            devices.push(DeviceReport { id: id.to_owned(), ..DeviceReport::default() });
            devices.len() - 1
        });
        &mut devices[at]
    }

    /// Keeps a try of the probe that broke and did not decide its result. Gives a warning where none did.
    pub fn record_other_try(&mut self, attempt: &Attempt, health: &Health) -> Option<String> {
        let name = &self.report.name;
        let warning = match attempt.crash() {
            _ if health.attempt().is_some() => return None,
            Some(crash) => format!("the probe of {name} crashed once, and not again: {}", crash.headline()),
            None => format!("the probe of {name} failed once, and then passed: {}", attempt.reason()?),
        };
        if self.report.crash.is_none() && attempt.crash().is_some() {
            (self.report.crash, self.report.log) = (attempt.crash().cloned(), attempt.log.clone());
        }
        Some(warning)
    }

    /// The files of its runtime are damaged on this host, so its vendor is blamed for nothing.
    pub fn record_damage(&mut self, damage: String) {
        self.findings.clear();
        (self.report.status, self.report.reason) = (BackendStatus::Unavailable, Some(damage));
    }

    pub fn add_health_line(&mut self, line: &str) {
        let lines = &mut self.report.health;
        if lines.len() < MAX_HEALTH_LINES && lines.iter().all(|known| known != line) {
            lines.push(line.to_owned());
        }
    }

    /// Adds what a test loaded: the backend's libraries, and its own files.
    pub fn add_files(&mut self, libraries: &FileIds, own: &Files) {
        for (path, id) in libraries {
            let known = &mut self.report.fingerprint.get_or_insert_default().libraries;
            if !known.contains_key(path) {
                known.insert(path.clone(), id.clone());
                self.compared = false;
            }
        }
        if self.last_healthy.as_ref().is_some_and(|healthy| own.differ_from(&healthy.own)) {
            self.changed_files.extend(own.pairs());
            self.compared &= self.report.project_changed;
        }
    }

    /// Sets what has changed since the last healthy run.
    pub fn compare(&mut self) {
        let (Some(healthy), Some(now)) = (&self.last_healthy, &self.report.fingerprint) else { return };
        if std::mem::replace(&mut self.compared, true) {
            return;
        }
        let own = self.changed_files.iter().copied().collect();
        self.report.project_changed =
            changes::project_changed(healthy, now.commit.as_ref(), &self.suite_keys, &own);
        self.report.changes = changes::between(&healthy.fingerprint, now);
        self.report.side_changed = changes::side_changed(&self.report.changes);
        self.report.last_healthy = Some(healthy.run.clone());
    }

    /// Whether the crashes so far quarantine it, so that its other tests should not run.
    pub fn is_at_fault(&mut self, rules: &QuarantineRules) -> bool {
        self.compare();
        self.report.status == BackendStatus::Ok
            && self.crashes.weigh(rules, &self.report).quarantines_backend()
    }
}
