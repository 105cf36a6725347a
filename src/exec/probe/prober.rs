//! Runs the built-in probe and the matrix's own, and reads what they say.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Survey;
use super::rules::{Try, Verdict};
use crate::backend::protocol::{ABSENT, ChildTask, DeviceInfo, DeviceList, SET_UP};
use crate::backend::{Device, child_command, protocol, support_for};
use crate::config::pins::satisfies;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::{Launch, Worker};
use crate::model::attempt::{Loaded, Status};
use crate::model::case::Command;
use crate::model::crash::Site;
use crate::sandbox::End;

const BUILT_IN_TIMEOUT: Duration = Duration::from_secs(60);
const OWN_TIMEOUT: Duration = Duration::from_secs(30);
/// What a shell exits with for a program or library that it cannot find.
const NOT_FOUND: u8 = 127;
const LONGEST_REASON: usize = 400;

pub struct Prober<'a, 'l> {
    worker: &'a mut Worker<'l>,
    pub installed: &'a InstalledBackend,
    /// The expected devices of the latest listing.
    found: Vec<DeviceInfo>,
    /// The device that stands for the backend in reports, expected or not.
    shown: Option<DeviceInfo>,
    loaded: Loaded,
    went_badly: bool,
}

impl<'a, 'l> Prober<'a, 'l> {
    pub fn new(worker: &'a mut Worker<'l>, installed: &'a InstalledBackend) -> Self {
        let (found, loaded) = Default::default();
        Self { worker, installed, found, shown: None, loaded, went_badly: false }
    }

    /// One try of both probes.
    pub fn check(&mut self, device: Option<&Device>) -> Result<Try> {
        let (built_in, _) = self.built_in(ChildTask::Check, device)?;
        self.after(built_in, device)
    }

    /// Also says whether the child went on from listing to checking a device.
    pub fn built_in(&mut self, task: ChildTask<'_>, device: Option<&Device>) -> Result<(Try, bool)> {
        self.found.clear();
        let Some(command) = child_command(&self.installed.backend, task) else {
            return Ok((Try::well(), false));
        };
        let tried = self.launch(&command, device, BUILT_IN_TIMEOUT)?;
        let Some(DeviceList { devices, checks }) = DeviceList::read(&tried.attempt.output) else {
            let quit_early = tried.verdict == Verdict::Healthy;
            let why = "the runtime ended the probe before any device was listed";
            return Ok((if quit_early { tried.unavailable(why.to_owned()) } else { tried }, false));
        };
        let expect = &self.installed.backend.expect;
        self.found = devices.iter().filter(|found| found.mismatch(expect).is_none()).cloned().collect();
        let Some(best) = self.found.first().or(devices.first()).cloned() else { return Ok((tried, false)) };
        let trouble = best.mismatch(expect).or_else(|| self.wrong_driver(&best.driver));
        self.shown.get_or_insert(best);
        Ok((if let Some(why) = trouble { tried.unavailable(why) } else { tried }, checks.is_some()))
    }

    /// Goes on to the matrix's own probe, if the built-in one went well.
    pub fn after(&mut self, built_in: Try, device: Option<&Device>) -> Result<Try> {
        let backend = &self.installed.backend;
        let Some(probe) = backend.probe.as_ref().filter(|_| built_in.verdict == Verdict::Healthy) else {
            return Ok(built_in);
        };
        let tried = self.launch(&Command::new(probe.argv()), device, OWN_TIMEOUT)?;
        if !support_for(backend.kind).own_probe_describes_device() || tried.verdict != Verdict::Healthy {
            return Ok(tried);
        }
        let output = String::from_utf8_lossy(&tried.attempt.output);
        let said = self_description(&output, "");
        let trouble = self_description(&output, output.trim()).mismatch(&backend.expect);
        let trouble = trouble.or_else(|| self.wrong_driver(&said.driver).filter(|_| !said.driver.is_empty()));
        self.shown.get_or_insert(said);
        Ok(if let Some(why) = trouble { tried.unavailable(one_line(&why)) } else { tried })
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
    pub fn describe(self, survey: &mut Survey) {
        let DeviceInfo { platform, vendor, device, driver, .. } = self.shown.unwrap_or_default();
        [survey.platform, survey.vendor, survey.device, survey.driver] =
            [platform, vendor, device, driver].map(|text| Some(text).filter(|text| !text.is_empty()));
        let backend = &self.installed.backend;
        if support_for(backend.kind).own_probe_describes_device()
            && survey.driver.is_none()
            && !self.went_badly
        {
            survey.warnings.extend(self.installed.pins.system_requirements().iter().map(|(pin, _)| {
                format!(
                    "the pin `{pin}` is not checked: have the probe of {} print `driver: VERSION`",
                    backend.name
                )
            }));
        }
        survey.loaded = Arc::new(self.loaded);
    }

    fn wrong_driver(&self, driver: &str) -> Option<String> {
        let mut wanted = self.installed.pins.system_requirements().into_iter();
        let (pin, version) = wanted.find(|(_, version)| !satisfies(version, driver))?;
        Some(format!("the pin `{pin}` asks for a driver {version}, but this host has {driver}"))
    }

    fn launch(&mut self, command: &Command, device: Option<&Device>, timeout: Duration) -> Result<Try> {
        let name = device.map_or_else(|| "probe".to_owned(), |device| format!("probe-{}", device.id));
        let launch = Launch {
            installed: self.installed,
            device,
            suite: None,
            name: &name,
            command,
            timeout: self.installed.backend.probe_timeout.map_or(timeout, |span| span.0),
            sources: &[],
            cold: false,
            leave_device: None,
        };
        let launched = self.worker.launch(&launch, None)?;
        let end = launched.end.clone();
        ensure!(end != End::Cancelled, "the probe of {} was stopped", self.installed.backend.name);
        let mut attempt = launched.attempt(|code| if code == 0 { Status::Pass } else { Status::Fail });
        let exited = |code: u8| end == End::Exited(code.into());
        let verdict = match &attempt.crash {
            Some(crash) if crash.site == Site::Project => Verdict::ProjectCrash,
            Some(_) => Verdict::Bad,
            None if attempt.status == Status::Pass => Verdict::Healthy,
            None if exited(ABSENT) => Verdict::Absent,
            None if exited(SET_UP) || exited(NOT_FOUND) || matches!(end, End::NotStarted(_)) => {
                Verdict::Unavailable
            }
            None => Verdict::Bad,
        };
        if attempt.status == Status::Fail {
            attempt.message = Some(one_line(&reason(verdict, attempt.message.as_deref(), &attempt.output)));
        }
        self.loaded.own.extend(attempt.loaded.own.clone());
        self.loaded.backend.extend(attempt.loaded.backend.clone());
        self.went_badly |= verdict != Verdict::Healthy;
        Ok(Try { verdict, attempt: Box::new(attempt) })
    }
}

/// Why a probe did not pass, in its own words where it has any.
fn reason(verdict: Verdict, end: Option<&str>, output: &[u8]) -> String {
    protocol::read_error(output).unwrap_or_else(|| {
        let output = String::from_utf8_lossy(output);
        let last = output.lines().map(str::trim).rfind(|line| !line.is_empty());
        let (end, last) = (end.unwrap_or_default(), last.map(|line| format!(": {line}")).unwrap_or_default());
        match verdict {
            Verdict::Absent => format!("the probe finds no device ({end}){last}"),
            Verdict::Unavailable => format!("the probe cannot run ({end}){last}"),
            _ => format!("{end}{last}"),
        }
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
    DeviceInfo { id: None, platform, vendor, device, driver }
}
