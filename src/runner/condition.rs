//! How a backend stands during a run: what its probes found, and whether its crashes condemn it.

use std::collections::{BTreeMap, HashSet};

use super::ledger::Ledger;
use crate::backend::Device;
use crate::config::quarantine::QuarantineRules;
use crate::crash::blame::Tally;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::probe::Health;
use crate::model::attempt::{Attempt, FileIds};
use crate::model::code::{Files, Healthy};
use crate::model::crash::Site;
use crate::model::quarantine::{Finding, Scope};
use crate::model::report::{BackendReport, BackendStatus, DeviceReport, TestResult};
use crate::policy::changes;
use crate::policy::verdict::PROBE_RULE;
use crate::runtime;

const MAX_SIGNALS: usize = 50;

#[derive(Default)]
pub struct Condition {
    pub report: BackendReport,
    pub findings: Vec<Finding>,
    /// This host's name, where the backend is hardware.
    pub hardware_of: Option<String>,
    /// It is optional and was not named, so it may be absent.
    pub may_be_absent: bool,
    pub healthy: Option<Healthy>,
    /// The hashes of the suites that it runs.
    pub suites: BTreeMap<String, String>,
    own: HashSet<(u32, u32)>,
    /// Whether `report`, as it now stands, has been compared with the last healthy run.
    compared: bool,
    crashes: Vec<TestResult>,
    tally: Option<Tally>,
}

impl Condition {
    pub fn new(report: BackendReport) -> Self {
        Self { report, ..Self::default() }
    }

    /// The first reason to stop a backend is the one that is reported.
    pub fn stop(&mut self, status: BackendStatus, reason: String) {
        if self.report.status == BackendStatus::Ok {
            self.report.status = status;
            self.report.reason = Some(reason);
        } else if self.report.fallback {
            if status == BackendStatus::Unavailable {
                self.report.status = status;
            }
            self.report.reason = Some(format!(
                "{}; on the fallback pins too: {reason}",
                self.report.reason.as_deref().unwrap_or_default()
            ));
        }
    }

    /// Takes down what a probe found, of one device or of the whole backend. True where that is well.
    pub fn hear(&mut self, ledger: &Ledger<'_>, device: Option<&Device>, health: Health) -> bool {
        let absent = matches!(health, Health::Absent(_));
        let (status, reason) = match health {
            Health::Healthy => return true,
            Health::Absent(why) | Health::Unavailable(why) => (BackendStatus::Unavailable, why),
            Health::ProjectCrash(attempt) => {
                self.keep(ledger, device, &attempt);
                let crash = attempt.crash.map(|crash| crash.headline()).unwrap_or_default();
                // No sibling can do better, and this must fail the run.
                self.stop(
                    BackendStatus::Broken,
                    format!("the probe crashed in the project's own code: {crash}"),
                );
                return false;
            }
            Health::Broken { reason, attempt, crashes, attempts } => {
                let log = self.keep(ledger, device, &attempt);
                let on_hardware =
                    |host| Scope::Device { host, device: device.map(|device| device.id.clone()) };
                self.findings.push(Finding {
                    backend: self.report.name.clone(),
                    scope: self.hardware_of.clone().map_or(Scope::Backend, on_hardware),
                    rule: Some(PROBE_RULE),
                    reason: reason.clone(),
                    crash: attempt.crash.map(|crash| *crash),
                    tests: Vec::new(),
                    crashes,
                    attempts,
                    command: attempt.command,
                    log,
                });
                (BackendStatus::Broken, reason)
            }
        };
        if device.is_none_or(|device| self.set_aside(ledger, &device.id, reason.clone(), absent)) {
            let status = if self.findings.is_empty() { status } else { BackendStatus::Broken };
            self.stop(status, reason);
            self.report.excused =
                absent && self.may_be_absent && self.report.status == BackendStatus::Unavailable;
        }
        false
    }

    /// True where that was the last device.
    pub fn set_aside(&mut self, ledger: &Ledger<'_>, id: &str, reason: String, absent: bool) -> bool {
        let devices = &mut self.report.devices;
        devices
            .iter_mut()
            .filter(|device| device.id == id)
            .for_each(|device| device.sick = Some(reason.clone()));
        let was_last = devices.iter().all(|device: &DeviceReport| device.sick.is_some());
        if !(was_last || absent && self.may_be_absent) {
            ledger.warn(format!("device {id} of {} is set aside: {reason}", self.report.name));
        }
        was_last
    }

    /// A crash of the probe that did not come again.
    pub fn hear_lone_crash(&mut self, ledger: &Ledger<'_>, attempt: &Attempt) {
        let log = ledger.log(&[&self.report.name, "probe", "lone"], &attempt.output);
        let crash = attempt.crash.as_deref();
        let what = crash.map(|crash| crash.headline()).unwrap_or_default();
        let backtrace = crash.and_then(|crash| crash.backtrace.as_ref()).map(|path| format!("; see {path}"));
        let name = &self.report.name;
        ledger.warn(format!(
            "the probe of {name} crashed once, and not again: {what}{}",
            backtrace.unwrap_or_default()
        ));
        if self.report.crash.is_none() {
            (self.report.crash, self.report.log) = (crash.cloned(), log);
        }
    }

    fn keep(&mut self, ledger: &Ledger<'_>, device: Option<&Device>, attempt: &Attempt) -> Option<String> {
        let name = [self.report.name.as_str(), "probe", ledger.host, device.map_or("", |device| &device.id)];
        let log = ledger.log(&name[..3 + usize::from(device.is_some())], &attempt.output);
        self.report.log.clone_from(&log);
        self.report.crash = attempt.crash.as_deref().cloned().or(self.report.crash.take());
        self.add_files(&attempt.loaded.backend, &Files::default());
        log
    }

    /// Reads the whole prefix before its vendor is blamed for anything. The next run repairs a damaged one.
    pub fn clear_if_damaged(&mut self, installed: &InstalledBackend) {
        let in_backend =
            |test: &TestResult| test.crash.as_ref().is_some_and(|crash| crash.site == Site::Backend);
        if (!self.findings.is_empty() || self.crashes.iter().any(in_backend))
            && let Some(damage) = runtime::damage(&installed.runtime)
        {
            self.findings.clear();
            (self.report.status, self.report.reason) = (BackendStatus::Unavailable, Some(damage));
        }
    }

    pub fn hear_signal(&mut self, line: String) {
        if self.report.health.len() < MAX_SIGNALS && !self.report.health.contains(&line) {
            self.report.health.push(line);
        }
    }

    /// Adds what a test loaded: the backend's libraries, and its own files.
    pub fn add_files(&mut self, libraries: &FileIds, own: &Files) {
        let known = self.report.fingerprint.get_or_insert_default();
        for (path, id) in libraries {
            if !known.libraries.contains_key(path) {
                known.libraries.insert(path.clone(), id.clone());
                self.compared = false;
            }
        }
        if let Some(healthy) = &self.healthy
            && own.differ_from(&healthy.own)
        {
            self.own.extend(own.pairs());
            self.compared &= self.report.project_changed;
        }
    }

    /// Sets what has changed since the last healthy run.
    pub fn compare(&mut self) {
        let (Some(healthy), Some(now)) = (&self.healthy, &self.report.fingerprint) else { return };
        if std::mem::replace(&mut self.compared, true) {
            return;
        }
        let own = self.own.iter().copied().collect();
        self.report.project_changed =
            changes::project_changed(healthy, now.commit.as_ref(), &self.suites, &own);
        self.report.changes = changes::between(&healthy.fingerprint, now);
        self.report.side_changed = changes::side_changed(&self.report.changes);
        self.report.last_healthy = Some(healthy.run.clone());
        self.tally = None;
    }

    /// Counts a crash. True once the crashes so far are the backend's fault.
    pub fn condemns(&mut self, rules: &QuarantineRules, result: &TestResult) -> bool {
        self.compare();
        self.crashes.push(result.clone());
        let uncounted = if self.tally.is_some() { self.crashes.len() - 1 } else { 0 };
        let tally = self.tally.get_or_insert_with(|| Tally::new(rules, &self.report));
        self.crashes[uncounted..].iter().fold(false, |blamed, crash| tally.add(crash) | blamed)
    }
}
