//! Turns snapshots into named crashes, and writes their backtraces into the report.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::{ExecContext, Fault, Launch};
use crate::backend::is_vendor_library;
use crate::crash;
use crate::crash::{CrashContext, Owner, StackReason};
use crate::framework;
use crate::model::crash::{Crash, Site};
use crate::model::text::shell_line;
use crate::sandbox::{Backtrace, Cause, End, Job, Sandbox, Snapshot, is_fault, signal_name};
use crate::sys::Cancel;

#[derive(Default)]
pub struct Found {
    pub faults: Vec<Fault>,
    pub hang: Option<Crash>,
}

pub struct Examiner<'a> {
    pub context: &'a ExecContext<'a>,
    pub launch: &'a Launch<'a>,
    pub job: &'a Job,
}

/// One process's stacks, read.
struct Reading {
    crash: Crash,
    text: String,
}

impl Examiner<'_> {
    /// The stack of a job that died of a fault and left no snapshot, from a second run.
    pub fn missed_fault(
        &self,
        end: &End,
        snapshots: &[Snapshot],
        sandbox: &mut Sandbox,
        cancel: &Cancel,
    ) -> Option<Fault> {
        let End::Signaled(signal) = *end else { return None };
        if !is_fault(signal) || snapshots.iter().any(|snapshot| matches!(snapshot.cause, Cause::Fault(_))) {
            return None;
        }
        let exe = Path::new(self.job.argv.first()?);
        let backtrace = self.context.debugger.rerun(sandbox, self.job, cancel);
        let reading =
            self.describe(backtrace, StackReason::Fault(&signal_name(signal)), &self.job.argv, None);
        let crash = self.keep(reading);
        Some(Fault {
            crash,
            is_root: true,
            program: file_name(exe),
            output_offset: u64::MAX,
            ..Fault::default()
        })
    }

    pub fn read(&self, end: &End, snapshots: Vec<Snapshot>, found: &mut Found) {
        let mut hung = Vec::new();
        for snapshot in snapshots {
            match &snapshot.cause {
                Cause::Fault(signal) => found.faults.push(self.fault(&snapshot, signal, end)),
                Cause::Caught(_) => {}
                Cause::Hang => hung.push(self.debug(&snapshot, StackReason::Hang)),
                Cause::Wrote => {
                    let writer = self.debug(&snapshot, StackReason::Write).crash;
                    self.context.writers().push(writer);
                }
            }
        }
        if *end == End::TimedOut {
            found.hang = Some(self.hang(hung));
        }
    }

    fn fault(&self, snapshot: &Snapshot, signal: &str, end: &End) -> Fault {
        let has_death_tests =
            self.launch.suite.is_some_and(|suite| framework::of(suite.kind).has_death_tests());
        let mut deliberate =
            !snapshot.is_root && (is_asked_for(snapshot) || has_death_tests && is_fork(snapshot));
        // A suite may hold hundreds of death tests, and one that passes has nothing to explain.
        let crash = if deliberate && *end == End::Exited(0) {
            Crash { signal: Some(signal.to_owned()), ..Crash::default() }
        } else {
            let reading = self.debug(snapshot, StackReason::Fault(signal));
            deliberate |= is_fork(snapshot) && reading.text.contains("testing::Test::Run");
            self.keep(reading)
        };
        Fault {
            crash,
            is_root: snapshot.is_root,
            deliberate,
            program: self.context.project.secrets.mask(&file_name(&snapshot.exe)).into_owned(),
            lit_test: snapshot.lit_test.clone(),
            output_offset: snapshot.output_offset,
        }
    }

    /// Names a hang by the process that waits in the backend, or else the last child, and keeps all stacks.
    fn hang(&self, mut processes: Vec<Reading>) -> Crash {
        let rank =
            |crash: &Crash| (matches!(crash.site, Site::Backend | Site::Project), crash.function.is_some());
        let Some(at) = (0..processes.len()).max_by_key(|&at| rank(&processes[at].crash)) else {
            return Crash { degraded: Some("no stack could be taken".to_owned()), ..Crash::default() };
        };
        let mut chosen = processes.remove(at);
        chosen.text.extend(processes.iter().flat_map(|other| ["\n", &other.text]));
        self.keep(chosen)
    }

    fn debug(&self, snapshot: &Snapshot, event: StackReason) -> Reading {
        let backtrace = self.context.debugger.backtrace(snapshot);
        self.describe(backtrace, event, &snapshot.argv, snapshot.lit_test.as_deref())
    }

    fn describe(
        &self,
        backtrace: Backtrace,
        event: StackReason,
        argv: &[String],
        lit_test: Option<&str>,
    ) -> Reading {
        let Launch { installed, name, .. } = *self.launch;
        let secrets = &self.context.project.secrets;
        let test = Launch { name: lit_test.unwrap_or(name), ..*self.launch }.id();
        let owner = |path: &str| owner(self.context, self.launch, Path::new(path));
        let stacks = secrets.mask(&backtrace.text);
        let mut crash = crash::describe(
            &stacks,
            &CrashContext {
                reason: event,
                owner: &owner,
                driver: installed.environment.driver(),
                is_vendor: is_vendor_library,
            },
        );
        crash.belongs_to(&test);
        crash.degraded = backtrace.degraded.map(|why| secrets.mask(&why).into_owned());

        let mut heading = format!("{} {}\n", crash::PROCESS_HEADING, shell_line(argv).replace('\n', " "));
        heading += &format!("Backend: {}\nWhat: {}\n", installed.backend.name, crash.headline());
        heading.extend(crash.signature.iter().map(|signature| format!("Signature: {signature}\n")));
        heading.extend(crash.degraded.iter().map(|why| format!("Incomplete: {why}\n")));
        Reading { text: format!("{}\n{stacks}", secrets.mask(&heading)), crash }
    }

    /// Writes the backtrace. Where that fails, the crash keeps the top of its stack and says why.
    fn keep(&self, Reading { mut crash, text }: Reading) -> Crash {
        match write_new(&self.context.out, &self.launch.file_stem(), &text) {
            Ok(file) => crash.backtrace = Some(file),
            Err(error) => crash.degraded = Some(format!("the backtrace could not be written: {error}")),
        }
        crash
    }
}

/// Whose code a program or library is.
pub fn owner(context: &ExecContext, launch: &Launch, path: &Path) -> Owner {
    let text = path.to_string_lossy();
    if context.project.matrix.project.libraries.iter().any(|glob| glob.matches(&text)) {
        Owner::Project
    } else if path.starts_with(context.warm_caches()) {
        Owner::Kernel
    } else if launch.installed.environment.owns(path) {
        Owner::Backend
    } else if crash::is_host_library(&text) && !path.starts_with(&context.project.dir) {
        Owner::Host
    } else {
        Owner::Test
    }
}

fn write_new(out: &Path, stem: &str, text: &str) -> io::Result<String> {
    fs::create_dir_all(out.join("crashes"))?;
    let mut name = format!("crashes/{stem}.txt");
    for attempt in 2_u64.. {
        match File::create_new(out.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                name = format!("crashes/{stem}.{attempt}.txt");
            }
            file => {
                file?.write_all(text.as_bytes())?;
                break;
            }
        }
    }
    Ok(name)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_fork(snapshot: &Snapshot) -> bool {
    !snapshot.is_root && snapshot.ancestors.first() == Some(&snapshot.argv)
}

/// Whether the command lines alone show a death test, or a child of LLVM's `not --crash`.
fn is_asked_for(snapshot: &Snapshot) -> bool {
    let has_flag = |start: &str| snapshot.argv.iter().any(|word| word.starts_with(start));
    let expects_crash = |argv: &Vec<String>| match argv.as_slice() {
        [program, flag, ..] => {
            let name = file_name(Path::new(program));
            flag == "--crash" && (name == "not" || name.starts_with("not-"))
        }
        _ => false,
    };
    has_flag("--gtest_internal_run_death_test")
        || (is_fork(snapshot) && has_flag("--gtest_"))
        || snapshot.ancestors.iter().any(expects_crash)
}
