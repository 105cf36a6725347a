//! The built-in probe and self-tests. This runs in a process of its own, the only one that loads a runtime.

mod cuda;
mod level_zero;
mod library;
mod missing;
mod opencl;
mod spirv;

use std::io::Write;
use std::process::ExitCode;

use super::protocol::{ABSENT, FLAG, Found, LISTING, Listing, SET_UP, TROUBLE};
use super::selftest::{CHECKS, ITEMS, Work};
use crate::config::backend::Expect;
use crate::config::values::Pattern;

#[derive(Debug)]
enum Trouble {
    /// This host has no such device.
    Absent(String),
    SetUp(String),
    /// The device lacks an optional feature.
    Unsupported(String),
    Failed(String),
}

type Result<T> = std::result::Result<T, Trouble>;

/// A vendor's API, loaded and with its devices listed.
trait Runtime {
    fn devices(&self) -> Vec<Found>;
    /// Does `work` on one of the devices, and returns the buffer `out`.
    fn run(&self, device: usize, work: Work, a: &[u32], b: &[u32]) -> Result<Vec<u32>>;
}

#[derive(Default)]
struct Request {
    kind: String,
    task: String,
    expect: Expect,
    skip: Vec<String>,
    busy: bool,
    pinned: bool,
}

/// Does the work of a child that ci-orch started, if this process is one.
pub fn child_main() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
    args.next().filter(|first| first == FLAG)?;
    let request = Request::read(args);
    let is_probe = matches!(request.task.as_str(), "survey" | "check");
    let (code, why) = match library::without_early_exit(|| request.perform()) {
        Ok(()) => return Some(ExitCode::SUCCESS),
        Err(Trouble::Absent(why)) if is_probe => (ABSENT, why),
        Err(Trouble::SetUp(why)) if is_probe => (SET_UP, why),
        Err(Trouble::Unsupported(why)) if !is_probe => (ABSENT, why),
        // The probe found the device, so a self-test that does not has failed rather than skipped.
        Err(
            Trouble::Absent(why) | Trouble::SetUp(why) | Trouble::Unsupported(why) | Trouble::Failed(why),
        ) => (1, why),
    };
    say(&format!("{TROUBLE}{why}"));
    Some(ExitCode::from(code))
}

impl Request {
    fn read(mut args: impl Iterator<Item = String>) -> Self {
        let (kind, task) = (args.next().unwrap_or_default(), args.next().unwrap_or_default());
        let mut request = Self { kind, task, ..Self::default() };
        for arg in args {
            match arg.split_once('=').unwrap_or_default() {
                ("platform", pattern) => request.expect.platform = Pattern::parse(pattern).ok(),
                ("device", pattern) => request.expect.device = Pattern::parse(pattern).ok(),
                ("driver", pattern) => request.expect.driver = Pattern::parse(pattern).ok(),
                ("skip", id) => request.skip.push(id.to_owned()),
                ("busy", _) => request.busy = true,
                ("pinned", _) => request.pinned = true,
                _ => {}
            }
        }
        request
    }

    fn open(&self) -> Result<Box<dyn Runtime>> {
        let (runtime, driver): (Result<Box<dyn Runtime>>, _) = match self.kind.as_str() {
            "opencl" => (opencl::open(), opencl::chosen_driver()),
            "level-zero" => (level_zero::open(), level_zero::chosen_driver()),
            "cuda" => (cuda::open(), None),
            other => return Err(Trouble::SetUp(format!("there is no built-in probe for `{other}`"))),
        };
        match runtime {
            Err(Trouble::Absent(why)) if self.task != missing::TASK => {
                Err(missing::explain(why, &self.kind, driver.as_deref(), self.pinned))
            }
            runtime => runtime,
        }
    }

    fn perform(&self) -> Result<()> {
        let runtime = self.open()?;
        let devices = runtime.devices();
        let expected: Vec<usize> =
            (0..devices.len()).filter(|&index| devices[index].mismatch(&self.expect).is_none()).collect();
        let mut checks = expected.first().copied();
        if self.task == "survey" {
            // Starting a runtime costs more than the check, so a lone device is checked in this process.
            let is_alone = |id: &String| devices.len() == 1 && !self.busy && !self.skip.contains(id);
            checks = checks.filter(|&index| devices[index].id.as_ref().is_none_or(is_alone));
        }
        let work = match self.task.as_str() {
            missing::TASK => return Ok(()),
            "survey" | "check" => {
                let listing = Listing { devices: devices.clone(), checks };
                say(&format!("{LISTING}{}", serde_json::to_string(&listing).unwrap_or_default()));
                if checks.is_none() {
                    return Ok(());
                }
                Work::Add
            }
            name => {
                let check = CHECKS.iter().find(|check| check.name == name);
                check.ok_or_else(|| Trouble::SetUp(format!("there is no self-test `{name}`")))?.work
            }
        };
        let Some(index) = checks else {
            let mismatch = devices.first().and_then(|found| found.mismatch(&self.expect));
            return Err(Trouble::SetUp(mismatch.unwrap_or_default()));
        };
        verify(runtime.as_ref(), index, work)?;
        say(&format!(
            "{}, driver {}: {ITEMS} results are right",
            devices[index].device, devices[index].driver
        ));
        Ok(())
    }
}

fn verify(runtime: &dyn Runtime, device: usize, work: Work) -> Result<()> {
    // New numbers each time, so that what an earlier process left in the device's memory cannot pass.
    let words = || (0..ITEMS).map(|_| fastrand::u32(1..)).collect::<Vec<_>>();
    let (a, b) = (words(), words());
    let (got, expected) = (runtime.run(device, work, &a, &b)?, work.expected(&a, &b));
    let wrong: Vec<usize> = (0..ITEMS).filter(|&index| got[index] != expected[index]).collect();
    match wrong.first() {
        None => Ok(()),
        Some(&first) => Err(Trouble::Failed(format!(
            "{} of {ITEMS} results are wrong; the first, at {first}, is {:#x} instead of {:#x}",
            wrong.len(),
            got[first],
            expected[first]
        ))),
    }
}

fn say(line: &str) {
    let _ = std::io::stdout().lock().write_all(format!("{line}\n").as_bytes());
}
