//! Turns snapshots into named crashes, and writes their backtraces into the report's folder.
//!
//! The supervisor's own stacks are written first. gdb is slow, and its fuller text then takes their place.

use std::path::Path;

use super::context::ExecContext;
use super::launch::Launch;
use super::launched::Fault;
use super::loaded::FileOwners;
use crate::backend::is_vendor_library;
use crate::crash::{self, CrashContext, Owner, StackReason};
use crate::model::attempt::{Attempt, Failure};
use crate::model::crash::{Crash, Site};
use crate::model::lock::lock;
use crate::model::outcome::Status;
use crate::model::report::OtherAttempt;
use crate::model::text::shell_line;
use crate::sandbox::{Backtrace, Cause, End, Job, Sandbox, Snapshot, is_fault, signal_name};

pub struct Examiner<'a> {
    pub context: &'a ExecContext<'a>,
    pub launch: &'a Launch<'a>,
}

/// One process's stacks, read.
struct Reading {
    /// `SUITE/NAME`, or a probe's name.
    test: String,
    crash: Crash,
    text: String,
}

/// A crash that was saved before gdb ran, with the test that was running then.
type Saved = Option<(String, Crash)>;

impl Examiner<'_> {
    /// Saves a fault's stack without gdb, unless the fault was asked for.
    pub(super) fn save_at_once(&self, snapshot: &Snapshot) -> Saved {
        let Cause::Fault(signal) = &snapshot.cause else { return None };
        if self.is_asked_for(snapshot) {
            return None;
        }
        let reading = self.read_quickly(snapshot, StackReason::Fault(signal));
        Some((reading.test.clone(), self.keep(reading, None)))
    }

    /// The stack of a fault that a test caught, once that test has failed.
    pub fn caught_fault(&self, snapshot: &Snapshot) -> Option<Crash> {
        let Cause::Caught(signal) = &snapshot.cause else { return None };
        let saved = self.keep(self.read_quickly(snapshot, StackReason::Fault(signal)), None);
        Some(self.keep(self.read_with_gdb(snapshot, StackReason::Fault(signal), None), saved.backtrace))
    }

    /// The stack of a job that died of a fault and left no snapshot, from a second run.
    pub(super) fn missed_fault(
        &self,
        job: &Job,
        end: &End,
        snapshots: &[Snapshot],
        sandbox: &mut Sandbox,
    ) -> Option<Fault> {
        let End::Signaled(signal) = *end else { return None };
        if !is_fault(signal) || snapshots.iter().any(|snapshot| matches!(snapshot.cause, Cause::Fault(_))) {
            return None;
        }
        let program = file_name(Path::new(job.argv.first()?));
        let backtrace = self.context.debugger.rerun(sandbox, job, &self.context.cancel);
        let reading =
            self.describe(backtrace, StackReason::Fault(&signal_name(signal)), &job.argv, self.test(None));
        let crash = self.keep(reading, None);
        Some(Fault { crash, is_root: true, program, output_offset: u64::MAX, ..Fault::default() })
    }

    /// The faults, each of which has its place in `saved`, and where the tree stood if it hung.
    pub(super) fn read(
        &self,
        end: &End,
        snapshots: Vec<Snapshot>,
        saved: Vec<Saved>,
    ) -> (Vec<Fault>, Option<Crash>) {
        let hung: Vec<&Snapshot> =
            snapshots.iter().filter(|snapshot| snapshot.cause == Cause::Hang).collect();
        let saved_hang =
            self.keep_hang(hung.iter().map(|it| self.read_quickly(it, StackReason::Hang)).collect(), None);
        let (mut faults, mut saved) = (Vec::new(), saved.into_iter());
        for snapshot in &snapshots {
            match &snapshot.cause {
                Cause::Fault(signal) => {
                    faults.push(self.fault(snapshot, signal, end, saved.next().flatten()))
                }
                Cause::Wrote => lock(&self.context.writers)
                    .push(self.read_with_gdb(snapshot, StackReason::Write, None).crash),
                Cause::Hang | Cause::Caught(_) => {}
            }
        }
        let hung = hung.iter().map(|it| self.read_with_gdb(it, StackReason::Hang, None)).collect();
        (faults, self.keep_hang(hung, saved_hang.and_then(|hang| hang.backtrace)))
    }

    fn fault(&self, snapshot: &Snapshot, signal: &str, end: &End, saved: Saved) -> Fault {
        let mut deliberate = self.is_asked_for(snapshot);
        // A suite may hold hundreds of death tests, and one that passes has nothing to explain.
        let crash = if deliberate && *end == End::Exited(0) {
            Crash { signal: Some(signal.to_owned()), ..Crash::default() }
        } else {
            let (test, saved) = saved.unzip();
            let reading = self.read_with_gdb(snapshot, StackReason::Fault(signal), test);
            deliberate |= is_fork(snapshot) && reading.text.contains("testing::Test::Run");
            self.keep(reading, saved.and_then(|crash| crash.backtrace))
        };
        Fault {
            crash,
            is_root: snapshot.is_root,
            deliberate,
            program: file_name(&snapshot.exe),
            lit_test: snapshot.lit_test.clone(),
            output_offset: snapshot.output_offset,
        }
    }

    fn is_asked_for(&self, snapshot: &Snapshot) -> bool {
        !snapshot.is_root && (shows_intent(snapshot) || self.launch.has_death_tests && is_fork(snapshot))
    }

    /// Names a hang by the process that waits in the backend, or else the last child, and keeps all stacks.
    fn keep_hang(&self, mut processes: Vec<Reading>, file: Option<String>) -> Option<Crash> {
        let rank =
            |crash: &Crash| (matches!(crash.site, Site::Backend | Site::Project), crash.function.is_some());
        let mut chosen = processes.remove((0..processes.len()).max_by_key(|&at| rank(&processes[at].crash))?);
        chosen.text.extend(processes.iter().flat_map(|other| ["\n", &other.text]));
        Some(self.keep(chosen, file))
    }

    fn test(&self, lit_test: Option<&str>) -> String {
        let running = self.launch.running.and_then(|running| running());
        let lit_test = lit_test.map(|name| self.context.project.secrets.mask(name));
        Launch {
            name: lit_test.as_deref().or(running.as_deref()).unwrap_or(self.launch.name),
            ..*self.launch
        }
        .id()
    }

    fn read_quickly(&self, snapshot: &Snapshot, reason: StackReason) -> Reading {
        let backtrace = self.context.debugger.quick_backtrace(snapshot);
        self.describe(backtrace, reason, &snapshot.argv, self.test(snapshot.lit_test.as_deref()))
    }

    fn read_with_gdb(&self, snapshot: &Snapshot, reason: StackReason, test: Option<String>) -> Reading {
        let test = test.unwrap_or_else(|| self.test(snapshot.lit_test.as_deref()));
        self.describe(self.context.debugger.backtrace(snapshot), reason, &snapshot.argv, test)
    }

    fn describe(
        &self,
        Backtrace { text, degraded }: Backtrace,
        reason: StackReason,
        argv: &[String],
        test: String,
    ) -> Reading {
        let (installed, owner) = (self.launch.installed, |path: &str| self.owner(Path::new(path)));
        let context = CrashContext {
            reason,
            owner: &owner,
            driver: installed.environment.driver(),
            is_vendor: is_vendor_library,
        };
        let mut crash = Crash { degraded, ..crash::describe(&text, &context) };
        crash.belongs_to(&test);
        let mut heading = format!("{} {}\n", crash::PROCESS_HEADING, shell_line(argv).replace('\n', " "));
        heading += &format!("Backend: {}\nWhat: {}\n", installed.backend.name, crash.headline());
        heading.extend(crash.signature.iter().map(|signature| format!("Signature: {signature}\n")));
        heading.extend(crash.degraded.iter().map(|why| format!("Incomplete: {why}\n")));
        Reading { text: format!("{heading}\n{text}"), crash, test }
    }

    /// Writes the backtrace, in the place of `file` if there is one. Where that fails, the crash keeps the top
    /// of its stack and says why.
    fn keep(&self, Reading { test, mut crash, text }: Reading, file: Option<String>) -> Crash {
        let (evidence, backend) = (&self.context.evidence, &self.launch.installed.backend.name);
        let written = match &file {
            Some(file) => evidence.replace(file, text.into()).map(|()| file.clone()),
            None => evidence.write_backtrace(&[backend, &test], &text).map_err(Into::into),
        };
        if let Err(error) = &written {
            crash.degraded = Some(format!("the backtrace could not be written: {error}"));
        }
        crash.backtrace = written.ok().or(file);
        let kind = if crash.signal.is_some() { Status::Crash } else { Status::Timeout };
        let attempt = Attempt::with_failure(Failure::new(kind, crash.headline()).with_crash(crash.clone()));
        self.context.keep_crash(OtherAttempt::new(backend, test, attempt));
        crash
    }

    /// Whose code a program or library is.
    fn owner(&self, path: &Path) -> Owner {
        let (project, text) = (self.context.project, path.to_string_lossy());
        if project.matrix.project.libraries.iter().any(|glob| glob.matches(&text)) {
            Owner::Project
        } else if path.starts_with(self.context.warm_caches()) {
            Owner::Kernel
        } else if self.launch.installed.environment.owns(path) {
            Owner::Backend
        } else if crash::is_host_library(&text) && !path.starts_with(&project.dir) {
            Owner::Host
        } else {
            Owner::Test
        }
    }

    pub(super) fn file_owners(&self) -> FileOwners<'_> {
        let is_temporary = |path: &Path| {
            path.starts_with(self.context.temp.path())
                || path.starts_with(self.context.evidence.out.join("temp"))
        };
        FileOwners {
            backend: &self.launch.installed.backend.name,
            is_probe: self.launch.suite.is_none(),
            sources: self.launch.sources,
            project_dir: &self.context.project.dir,
            owner: Box::new(move |path| (!is_temporary(path)).then(|| self.owner(path))),
        }
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_fork(snapshot: &Snapshot) -> bool {
    !snapshot.is_root && snapshot.ancestors.first() == Some(&snapshot.argv)
}

/// Whether the command lines alone show a death test, or a child of LLVM's `not --crash`.
fn shows_intent(snapshot: &Snapshot) -> bool {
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
