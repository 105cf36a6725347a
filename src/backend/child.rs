//! The built-in probe and self-tests. They run in a process of their own, the only one that loads a runtime.

pub mod api;
pub mod library;
mod missing;
pub mod spirv;
pub mod workload;

use std::process::ExitCode;

use self::api::{ChildError, DeviceApi, Result, say};
use self::workload::{ITEMS, SELFTESTS, Workload};
use super::kinds::support_for;
use super::protocol::{
    ABSENT, ChildTask, DEVICE_LIST_MARK, DeviceInfo, DeviceList, ERROR_MARK, FLAG, SET_UP, WRONG_RESULTS,
};
use crate::config::backend::{Backend, BackendKind, Expect};
use crate::config::values::Pattern;
use crate::model::case::Command;

pub struct SelfTest {
    pub name: String,
    /// Exit 77 is a skip.
    pub command: Command,
}

pub fn selftests(backend: &Backend) -> Vec<SelfTest> {
    let workloads = support_for(backend.kind).built_in_probe().map_or(&[][..], |probe| probe.selftests);
    let test = |&(name, workload, feature): &(&str, Workload, Option<&str>)| {
        let applies = workloads.contains(&workload)
            && feature.is_none_or(|needed| backend.features.iter().any(|has| has == needed));
        let command = child_command(backend, ChildTask::SelfTest(name)).filter(|_| applies)?;
        Some(SelfTest { name: name.to_owned(), command })
    };
    SELFTESTS.iter().filter_map(test).collect()
}

/// The command that does `task`; `None` for a kind with nothing built in.
pub fn child_command(backend: &Backend, task: ChildTask<'_>) -> Option<Command> {
    support_for(backend.kind).built_in_probe()?;
    let mut argv = vec![own_program(), FLAG.to_owned(), backend.kind.name().to_owned()];
    match task {
        ChildTask::Survey { skip, busy } => {
            argv.push("survey".to_owned());
            argv.extend(busy.then(|| "busy=yes".to_owned()));
            argv.extend(skip.iter().map(|id| format!("skip={id}")));
        }
        ChildTask::List => argv.push("list".to_owned()),
        ChildTask::Check => argv.push("check".to_owned()),
        ChildTask::SelfTest(name) => argv.push(name.to_owned()),
    }
    let Expect { platform, device, driver } = &backend.expect;
    for (name, pattern) in [("platform", platform), ("device", device), ("driver", driver)] {
        argv.extend(pattern.iter().map(|pattern| format!("{name}={}", pattern.0)));
    }
    if !backend.runtimes.is_empty() {
        argv.push("pinned=yes".to_owned());
    }
    Some(Command::new(argv))
}

/// A daemon may outlive its file, which the kernel then marks; an upgrade has put the new one there.
pub fn own_program() -> String {
    let path =
        std::env::current_exe().map_or_else(|_| "ci-orch".to_owned(), |path| path.display().to_string());
    path.trim_end_matches(" (deleted)").to_owned()
}

#[derive(Default)]
struct ChildRequest {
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
    let request = ChildRequest::read(args);
    let is_probe = matches!(request.task.as_str(), "survey" | "list" | "check");
    let (code, why) = match library::without_early_exit(|| request.perform()) {
        Ok(()) => return Some(ExitCode::SUCCESS),
        Err(ChildError::Absent(why)) if is_probe => (ABSENT, why),
        Err(ChildError::SetUp(why)) if is_probe => (SET_UP, why),
        Err(ChildError::Unsupported(why)) if !is_probe => (ABSENT, why),
        Err(ChildError::WrongResults(why)) => (if is_probe { WRONG_RESULTS } else { 1 }, why),
        // The probe found the device, so a self-test that does not has failed rather than skipped.
        Err(
            ChildError::Absent(why)
            | ChildError::SetUp(why)
            | ChildError::Unsupported(why)
            | ChildError::Failed(why),
        ) => (1, why),
    };
    say(&format!("{ERROR_MARK}{why}"));
    Some(ExitCode::from(code))
}

impl ChildRequest {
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

    fn open(&self) -> Result<Box<dyn DeviceApi>> {
        let kind = BackendKind::ALL.iter().find(|kind| kind.name() == self.kind);
        let Some(probe) = kind.and_then(|kind| support_for(*kind).built_in_probe()) else {
            return Err(ChildError::SetUp(format!("there is no built-in probe for `{}`", self.kind)));
        };
        match (probe.open)() {
            Err(ChildError::Absent(why)) if self.task != missing::TASK => {
                Err(missing::explain(why, &self.kind, (probe.chosen_driver)().as_deref(), self.pinned))
            }
            runtime => runtime,
        }
    }

    fn perform(&self) -> Result<()> {
        let runtime = self.open()?;
        let devices = runtime.devices();
        let expected: Vec<usize> =
            (0..devices.len()).filter(|&index| devices[index].mismatch(&self.expect).is_none()).collect();
        let mut checks = expected.first().copied().filter(|_| self.task != "list");
        if self.task == "survey" {
            // Starting a runtime costs more than the check, so a lone device is checked in this process.
            let is_skipped =
                |info: &DeviceInfo| info.id.iter().chain(&info.identity()).any(|it| self.skip.contains(it));
            let is_alone = |info: &DeviceInfo| devices.len() == 1 && !self.busy && !is_skipped(info);
            checks = checks.filter(|&index| devices[index].id.is_none() || is_alone(&devices[index]));
        }
        let work = match self.task.as_str() {
            missing::TASK => return Ok(()),
            "survey" | "list" | "check" => {
                let release = self.pinned.then(|| runtime.release()).flatten();
                let listing = DeviceList { devices: devices.clone(), checks, release };
                say(&format!("{DEVICE_LIST_MARK}{}", serde_json::to_string(&listing).unwrap_or_default()));
                if checks.is_none() {
                    return Ok(());
                }
                Workload::Add
            }
            name => {
                let test = SELFTESTS.iter().find(|(other, ..)| *other == name);
                test.ok_or_else(|| ChildError::SetUp(format!("there is no self-test `{name}`")))?.1
            }
        };
        let Some(index) = checks else {
            let mismatch = devices.first().and_then(|found| found.mismatch(&self.expect));
            return Err(ChildError::SetUp(mismatch.unwrap_or_default()));
        };
        verify(runtime.as_ref(), index, work)?;
        say(&format!(
            "{}, driver {}: {ITEMS} results are right",
            devices[index].device, devices[index].driver
        ));
        Ok(())
    }
}

fn verify(runtime: &dyn DeviceApi, device: usize, work: Workload) -> Result<()> {
    // New numbers each time, so that what an earlier process left in the device's memory cannot pass.
    let words = || (0..ITEMS).map(|_| fastrand::u32(1..)).collect::<Vec<_>>();
    let (a, b) = (words(), words());
    let (got, expected) = (runtime.run(device, work, &a, &b)?, work.expected(&a, &b));
    let wrong: Vec<usize> = (0..ITEMS).filter(|&index| got[index] != expected[index]).collect();
    match wrong.first() {
        None => Ok(()),
        Some(&first) => Err(ChildError::WrongResults(format!(
            "{} of {ITEMS} results are wrong; the first, at {first}, is {:#x} instead of {:#x}",
            wrong.len(),
            got[first],
            expected[first]
        ))),
    }
}
