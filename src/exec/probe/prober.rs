//! Runs the built-in probe and the matrix's own, and reads what they say.

use std::time::Duration;

use crate::sys::Cancelled;
use anyhow::Result;

use super::set_up::{MISSING_LINKER, mistake_in};
use crate::backend::protocol::{
    ABSENT, ChildTask, DeviceInfo, DeviceList, DeviceType, PciAddress, SET_UP, WRONG_RESULTS,
};
use crate::backend::{Device, child_command, protocol, support_for};
use crate::config::pins::satisfies;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::process::{ExecContext, Launch, Worker};
use crate::model::case::Command;
use crate::model::code::LoadedFiles;
use crate::model::crash::Site;
use crate::model::outcome::Status;
use crate::model::probe::Health;
use crate::model::report::OtherAttempt;
use crate::policy::probe::{broken, version_to_compare};
use crate::sandbox::End;

const BUILT_IN_TIMEOUT: Duration = Duration::from_secs(60);
const OWN_TIMEOUT: Duration = Duration::from_secs(30);
/// What a shell exits with for a program or library that it cannot find.
const NOT_FOUND: u8 = 127;
const LONGEST_REASON: usize = 400;
/// How near the end of its output a program says why it aborts.
const LINES_BEFORE_ABORT: usize = 3;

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
    /// The devices of the latest listing that may be expected ones.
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

    pub fn context(&self) -> &'l ExecContext<'l> {
        self.worker.context
    }

    /// Asks which device an id selects, unless that is known. It runs no kernel, and so needs no slot.
    pub fn identify(&mut self, device: &Device) -> Result<Health> {
        if self.installed.known_devices.get(&device.id).is_some() {
            return Ok(Health::Healthy);
        }
        Ok(self.built_in(ChildTask::List, Some(device))?.0)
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
        let Some(DeviceList { devices, checks, release }) = DeviceList::read(&output) else {
            let why = "the runtime ended the probe before any device was listed";
            return Ok((if tried.is_healthy() { Health::Unavailable(why.to_owned()) } else { tried }, false));
        };
        let expect = &self.installed.backend.expect;
        let is_expected = |found: &&DeviceInfo| found.mismatch(expect).is_none();
        // Then each id stands for some device, but not for the one that it is listed with.
        let is_shuffled = devices.len() > 1 && support_for(self.installed.backend.kind).reorders_devices();
        self.found = devices.iter().filter(|found| is_shuffled || is_expected(found)).cloned().collect();
        match (device, &devices[..]) {
            (Some(device), [only]) => {
                let known = &self.installed.known_devices;
                // When a device falls off the bus, those after it move up.
                if let Some((then, now)) =
                    known.get(&device.id).and_then(|info| info.identity()).zip(only.identity())
                    && then != now
                {
                    return Ok((
                        Health::Absent(format!("the device {then} is gone; its id now selects {now}")),
                        false,
                    ));
                }
                known.set(&device.id, only.clone());
            }
            _ if is_shuffled => {}
            // Of devices that share an id, programs take the first.
            _ => self.found.iter().rev().for_each(|info| {
                info.id.iter().for_each(|id| self.installed.known_devices.set(id, info.clone()))
            }),
        }
        let Some(best) = devices.iter().find(is_expected).or(devices.first()).cloned() else {
            return Ok((tried, false));
        };
        let trouble = best.mismatch(expect).or_else(|| self.wrong_driver(&best.driver, release.as_deref()));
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
        if !support_for(backend.kind).own_probe_describes_device() {
            return Ok(tried);
        }
        let output = String::from_utf8_lossy(&output);
        let said = self_description(&output, "");
        if let Some(device) = device.filter(|_| said.identity().is_some()) {
            self.installed.known_devices.set(&device.id, said.clone());
        }
        if !tried.is_healthy() {
            return Ok(tried);
        }
        let trouble = self_description(&output, output.trim()).mismatch(&backend.expect);
        let trouble =
            trouble.or_else(|| self.wrong_driver(&said.driver, None).filter(|_| !said.driver.is_empty()));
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

    fn wrong_driver(&self, driver: &str, release: Option<&str>) -> Option<String> {
        let mut wanted = self.installed.pins.system_requirements().into_iter();
        let (pin, version) =
            wanted.find(|(_, version)| !satisfies(version, version_to_compare(version, driver, release)))?;
        let release = release.map(|release| format!(" (release {release})")).unwrap_or_default();
        Some(format!("the pin `{pin}` asks for a driver {version}, but this host has {driver}{release}"))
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
        // Whatever another driver did says nothing about the pins.
        let libraries: Vec<_> =
            launched.loaded.backend.keys().map(|file| context.project.dir.join(file)).collect();
        if let Some(why) = self.installed.environment.unpinned_driver(&libraries) {
            if attempt.crash().is_some() {
                context.keep(OtherAttempt::new(&backend.name, "probe", *attempt));
            }
            return Ok((Health::Unavailable(why), Vec::new()));
        }
        if !attempt.has_failed() {
            return Ok((Health::Healthy, launched.output));
        }
        self.went_badly = true;
        attempt.conditions.device = device.map(|device| device.id.as_str().into());
        let exited = |code: u8| launched.end == End::Exited(code.into());
        let end = attempt.reason().unwrap_or_default().to_owned();
        let why = |lead: String| one_line(&reason(&lead, &launched.output));
        let site = attempt.crash().map(|crash| crash.site);
        if site.is_none() && exited(ABSENT) {
            return Ok((Health::Absent(why(format!("the probe finds no device ({end})"))), launched.output));
        }
        let (text, own_words) =
            (String::from_utf8_lossy(&launched.output), protocol::read_error(&launched.output));
        let cannot_run = site.is_none()
            && (exited(SET_UP) || exited(NOT_FOUND) || matches!(launched.end, End::NotStarted(_)));
        let mistake = match attempt.crash() {
            // Here the built-in probe knows better than any line of the runtime's.
            None if own_words.is_some() && (cannot_run || exited(WRONG_RESULTS)) => {
                text.lines().find(|line| line.contains(MISSING_LINKER))
            }
            None => mistake_in(text.lines()),
            Some(crash) if crash.site != Site::Project && launched.end == End::Signaled(libc::SIGABRT) => {
                mistake_in(text.lines().rev().take(LINES_BEFORE_ABORT))
            }
            Some(_) => None,
        };
        let lead = format!("the probe cannot run ({end})");
        let mistake = mistake
            .map(|line| one_line(&format!("{lead}: {line}")))
            .or_else(|| cannot_run.then(|| why(lead)));
        for failure in attempt.failures.iter_mut().filter(|it| it.crash.is_none()) {
            failure.message = Some(if mistake.is_some() { end.clone() } else { why(end.clone()) });
        }
        attempt.log = context.evidence.write_log(&[&backend.name, &name], launched.output.clone());
        let health = match mistake {
            Some(why) => {
                // One line may not be all that it takes to put the set-up right.
                if text.lines().count() > 2 || site.is_some() {
                    context.keep(OtherAttempt::new(&backend.name, "probe", *attempt));
                }
                Health::Unavailable(why)
            }
            None if site == Some(Site::Project) => Health::ProjectCrash(attempt),
            None => broken(attempt, 1, 1),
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
    let uuid = field("uuid").replace("GPU-", "").replace("MIG-", "").replace('-', "");
    let uuid = hex::decode(uuid).ok().and_then(|bytes| bytes.try_into().ok());
    let (device_type, pci) = (DeviceType::Accelerator, PciAddress::parse(&field("pci")));
    DeviceInfo { id: None, platform, vendor, device, driver, device_type, uuid, pci }
}
