//! Runs the built-in probe and the matrix's own, and reads what they say.

use std::time::Duration;

use crate::sys::Cancelled;
use anyhow::Result;

use crate::backend::protocol::{ABSENT, ChildTask, DeviceInfo, DeviceList, SET_UP};
use crate::backend::{Device, child_command, protocol, support_for};
use crate::config::pins::satisfies;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::process::{Launch, Worker};
use crate::model::case::Command;
use crate::model::code::LoadedFiles;
use crate::model::crash::Site;
use crate::model::outcome::Status;
use crate::model::probe::Health;
use crate::policy::probe::broken;
use crate::sandbox::End;

const BUILT_IN_TIMEOUT: Duration = Duration::from_secs(60);
const OWN_TIMEOUT: Duration = Duration::from_secs(30);
/// What a shell exits with for a program or library that it cannot find.
const NOT_FOUND: u8 = 127;
const LONGEST_REASON: usize = 400;

/// What the probes said of a backend.
#[derive(Debug, Default)]
pub struct BackendFacts {
    pub platform: Option<String>,
    pub vendor: Option<String>,
    pub device: Option<String>,
    pub driver: Option<String>,
    /// What could not be checked.
    pub warnings: Vec<String>,
    pub loaded: LoadedFiles,
}

pub struct Prober<'a, 'l> {
    worker: &'a mut Worker<'l>,
    pub installed: &'a InstalledBackend,
    /// The expected devices of the latest listing.
    found: Vec<DeviceInfo>,
    /// The device that stands for the backend in reports, expected or not.
    shown: Option<DeviceInfo>,
    loaded: LoadedFiles,
    went_badly: bool,
}

impl<'a, 'l> Prober<'a, 'l> {
    pub fn new(worker: &'a mut Worker<'l>, installed: &'a InstalledBackend) -> Self {
        let (found, loaded) = Default::default();
        Self { worker, installed, found, shown: None, loaded, went_badly: false }
    }

    /// One try of both probes.
    pub fn check(&mut self, device: Option<&Device>) -> Result<Health> {
        let (built_in, _) = self.built_in(ChildTask::Check, device)?;
        self.after(built_in, device)
    }

    /// Also says whether the child went on from listing to checking a device.
    pub fn built_in(&mut self, task: ChildTask<'_>, device: Option<&Device>) -> Result<(Health, bool)> {
        self.found.clear();
        let Some(command) = child_command(&self.installed.backend, task) else {
            return Ok((Health::Healthy, false));
        };
        let (tried, output) = self.launch(&command, device, BUILT_IN_TIMEOUT)?;
        let Some(DeviceList { devices, checks }) = DeviceList::read(&output) else {
            let why = "the runtime ended the probe before any device was listed";
            return Ok((if tried.is_healthy() { Health::Unavailable(why.to_owned()) } else { tried }, false));
        };
        let expect = &self.installed.backend.expect;
        self.found = devices.iter().filter(|found| found.mismatch(expect).is_none()).cloned().collect();
        // Of devices that share an id, programs take the first.
        for info in self.found.iter().rev().filter(|_| device.is_none()) {
            info.id.iter().for_each(|id| self.installed.known_devices.set(id, info.clone()));
        }
        let Some(best) = self.found.first().or(devices.first()).cloned() else { return Ok((tried, false)) };
        let trouble = best.mismatch(expect).or_else(|| self.wrong_driver(&best.driver));
        self.shown.get_or_insert(best);
        Ok((trouble.map_or(tried, Health::Unavailable), checks.is_some()))
    }

    /// Goes on to the matrix's own probe, if the built-in one went well.
    pub fn after(&mut self, built_in: Health, device: Option<&Device>) -> Result<Health> {
        let backend = &self.installed.backend;
        let Some(probe) = backend.probe.as_ref().filter(|_| built_in.is_healthy()) else {
            return Ok(built_in);
        };
        let (tried, output) = self.launch(&Command::new(probe.argv()), device, OWN_TIMEOUT)?;
        if !support_for(backend.kind).own_probe_describes_device() || !tried.is_healthy() {
            return Ok(tried);
        }
        let output = String::from_utf8_lossy(&output);
        let said = self_description(&output, "");
        let trouble = self_description(&output, output.trim()).mismatch(&backend.expect);
        let trouble = trouble.or_else(|| self.wrong_driver(&said.driver).filter(|_| !said.driver.is_empty()));
        self.shown.get_or_insert(said);
        Ok(trouble.map_or(tried, |why| Health::Unavailable(one_line(&why))))
    }

    /// The pieces of hardware in the latest listing.
    pub fn hardware(&self) -> Vec<Device> {
        // Without an `icd` all of the host's platforms show, and programs take the first.
        let is_like_first = |found: &&DeviceInfo| found.platform == self.found[0].platform;
        let device =
            |found: &DeviceInfo| Some(Device { id: found.id.clone()?, name: Some(found.device.clone()) });
        let mut devices: Vec<_> = self.found.iter().take_while(is_like_first).filter_map(device).collect();
        devices.dedup_by(|a, b| a.id == b.id);
        devices
    }

    /// Hands over what was learned on the way.
    pub fn into_facts(self) -> BackendFacts {
        let mut facts = BackendFacts::default();
        let DeviceInfo { platform, vendor, device, driver, .. } = self.shown.unwrap_or_default();
        [facts.platform, facts.vendor, facts.device, facts.driver] =
            [platform, vendor, device, driver].map(|text| Some(text).filter(|text| !text.is_empty()));
        let backend = &self.installed.backend;
        if support_for(backend.kind).own_probe_describes_device()
            && facts.driver.is_none()
            && !self.went_badly
        {
            facts.warnings.extend(self.installed.pins.system_requirements().iter().map(|(pin, _)| {
                format!(
                    "the pin `{pin}` is not checked: have the probe of {} print `driver: VERSION`",
                    backend.name
                )
            }));
        }
        BackendFacts { loaded: self.loaded, ..facts }
    }

    fn wrong_driver(&self, driver: &str) -> Option<String> {
        let mut wanted = self.installed.pins.system_requirements().into_iter();
        let (pin, version) = wanted.find(|(_, version)| !satisfies(version, driver))?;
        Some(format!("the pin `{pin}` asks for a driver {version}, but this host has {driver}"))
    }

    /// One try, and what it printed.
    fn launch(
        &mut self,
        command: &Command,
        device: Option<&Device>,
        timeout: Duration,
    ) -> Result<(Health, Vec<u8>)> {
        let (backend, context) = (&self.installed.backend, self.worker.context);
        let name = device.map_or_else(|| "probe".to_owned(), |device| format!("probe-{}", device.id));
        let timeout = backend.probe_timeout.map_or(timeout, |span| span.0);
        let mut launched =
            self.worker.launch(&Launch { device, ..Launch::new(self.installed, &name, command, timeout) })?;
        if launched.end == End::Cancelled {
            return Err(Cancelled.into());
        }
        let mut attempt =
            Box::new(launched.attempt(|code, _| if code == 0 { Status::Pass } else { Status::Fail }.into()));
        self.loaded.own.extend(launched.loaded.own.clone());
        self.loaded.backend.extend(launched.loaded.backend.clone());
        if !attempt.has_failed() {
            return Ok((Health::Healthy, launched.output));
        }
        self.went_badly = true;
        attempt.conditions.device = device.map(|device| device.id.as_str().into());
        let exited = |code: u8| launched.end == End::Exited(code.into());
        let end = attempt.reason().unwrap_or_default().to_owned();
        let why = |lead: String| one_line(&reason(&lead, &launched.output));
        let site = attempt.crash().map(|crash| crash.site);
        let health = if site.is_none() && exited(ABSENT) {
            Health::Absent(why(format!("the probe finds no device ({end})")))
        } else if site.is_none()
            && (exited(SET_UP) || exited(NOT_FOUND) || matches!(launched.end, End::NotStarted(_)))
        {
            Health::Unavailable(why(format!("the probe cannot run ({end})")))
        } else {
            attempt
                .failures
                .iter_mut()
                .filter(|it| it.crash.is_none())
                .for_each(|it| it.message = Some(why(end.clone())));
            attempt.log = context.evidence.write_log(&[&backend.name, &name], launched.output.clone());
            if site == Some(Site::Project) { Health::ProjectCrash(attempt) } else { broken(attempt, 1, 1) }
        };
        Ok((health, launched.output))
    }
}

/// Why a probe did not pass, in its own words where it has any.
fn reason(lead: &str, output: &[u8]) -> String {
    protocol::read_error(output).unwrap_or_else(|| {
        let output = String::from_utf8_lossy(output);
        let last = output.lines().map(str::trim).rfind(|line| !line.is_empty());
        format!("{lead}{}", last.map(|line| format!(": {line}")).unwrap_or_default())
    })
}

fn one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_REASON).collect()
}

/// What a custom probe says of its device in lines such as `driver: 6.2`, and else `otherwise`.
fn self_description(output: &str, otherwise: &str) -> DeviceInfo {
    let field = |name: &str| {
        let mut pairs = output.lines().filter_map(|line| line.split_once(':'));
        let value = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name));
        value.map_or_else(|| otherwise.to_owned(), |(_, value)| one_line(value.trim()))
    };
    let [platform, vendor, device, driver] = ["platform", "vendor", "device", "driver"].map(field);
    DeviceInfo { platform, vendor, device, driver, ..DeviceInfo::default() }
}
