//! What came of a launch, and what that means for a test.

use std::sync::Arc;
use std::time::Duration;

use crate::config::suite::ChildCrashes;
use crate::model::attempt::{Attempt, Loaded, Status};
use crate::model::crash::{Crash, Site};
use crate::model::text::span;
use crate::sandbox::{End, signal_name};

/// The crash of one process in the tree.
#[derive(Clone, Debug, Default)]
pub struct Fault {
    pub crash: Crash,
    /// Whether it was the job's first process.
    pub is_root: bool,
    /// A death test, or a child of `not --crash`.
    pub deliberate: bool,
    /// The file name of its program.
    pub program: String,
    pub lit_test: Option<String>,
    /// How many bytes the job had printed before it.
    pub output_offset: u64,
}

#[derive(Clone, Debug)]
pub struct Launched {
    pub end: End,
    pub duration: Duration,
    /// Both streams, with secrets masked.
    pub output: Vec<u8>,
    /// In the order they happened.
    pub faults: Vec<Fault>,
    /// Where the tree stood when its time ran out.
    pub hang: Option<Crash>,
    pub loaded: Arc<Loaded>,
    pub notes: Vec<String>,
    pub stray_files: Vec<String>,
    pub leaked_processes: u32,
    pub stuck: bool,
    /// What was started, as a shell line.
    pub command: String,
    pub timeout: Duration,
    pub memory: Option<u64>,
    pub child_crashes: ChildCrashes,
    pub strays_fail: bool,
}

impl Launched {
    /// The same launch as one test of a batch saw it: with its own end, output and faults, and no more.
    pub fn part(&self, end: End, duration: Duration, output: Vec<u8>, faults: Vec<Fault>) -> Self {
        Self {
            hang: self.hang.clone().filter(|_| end == End::TimedOut),
            end,
            duration,
            output,
            faults,
            loaded: self.loaded.clone(),
            notes: Vec::new(),
            stray_files: Vec::new(),
            leaked_processes: 0,
            stuck: false,
            command: self.command.clone(),
            ..*self
        }
    }

    /// Judges it. `by_exit` gives the framework's meaning of an exit code.
    pub fn attempt(mut self, by_exit: impl FnOnce(i32) -> Status) -> Attempt {
        let (mut status, mut message, mut crash) = self.by_end(by_exit);
        if let Some(fault) = self.take_fatal_fault(status) {
            let who = if fault.is_root { String::new() } else { format!("{} crashed: ", fault.program) };
            (status, message) = (Status::Crash, Some(who + &fault.crash.headline()));
            crash = Some(fault.crash);
        }
        if self.strays_fail && !self.stray_files.is_empty() && !is_failure(status) {
            status = Status::Fail;
            message = Some(format!("left files behind: {}", self.stray_files.join(", ")));
        }
        self.notes.extend(self.faults.iter().map(note));
        Attempt {
            status,
            duration: self.duration,
            output: self.output,
            message,
            crash: crash.map(Box::new),
            notes: self.notes,
            stray_files: self.stray_files,
            leaked_processes: self.leaked_processes,
            stuck: self.stuck,
            loaded: self.loaded,
            command: (status != Status::Pass).then_some(self.command),
        }
    }

    fn by_end(&mut self, by_exit: impl FnOnce(i32) -> Status) -> (Status, Option<String>, Option<Crash>) {
        let failed = |message| (Status::Fail, Some(message), None);
        match &self.end {
            End::Exited(code) => {
                let status = by_exit(*code);
                (status, (status == Status::Fail && *code != 0).then(|| format!("exit code {code}")), None)
            }
            End::Signaled(signal) => {
                let name = signal_name(*signal);
                let degraded = Some(format!("{name} ends a process without a stack"));
                let crash = Crash { signal: Some(name.clone()), degraded, ..Crash::default() };
                (Status::Crash, Some(format!("killed by {name}")), Some(crash))
            }
            End::TimedOut => {
                let hang = self.hang.take().unwrap_or_default();
                (Status::Timeout, Some(format!("timed out after {}", span(self.timeout))), Some(hang))
            }
            End::OutOfMemory => {
                let limit = self.memory.map(|bytes| format!(" of {} MiB", bytes >> 20)).unwrap_or_default();
                failed(format!("killed for passing its memory limit{limit}"))
            }
            End::Cancelled => failed("cancelled".to_owned()),
            End::NotStarted(why) => failed(why.clone()),
        }
    }

    /// The fault that decides the outcome, if one does.
    fn take_fatal_fault(&mut self, status: Status) -> Option<Fault> {
        if !matches!(self.end, End::Exited(_) | End::Signaled(_)) {
            return None;
        }
        let counts = self.child_crashes == ChildCrashes::Crash;
        let of_child = |fault: &Fault| match status {
            _ if fault.deliberate || fault.is_root => false,
            Status::Fail | Status::Crash | Status::XPass => true,
            Status::Pass | Status::Skip => counts && fault.crash.site == Site::Backend,
            Status::XFail | Status::Timeout => false,
        };
        let in_backend = |fault: &Fault| of_child(fault) && fault.crash.site == Site::Backend;
        let find = |wanted: &dyn Fn(&Fault) -> bool| self.faults.iter().position(wanted);
        // A test's own crash must not hide behind a driver's, which a quarantine could forgive.
        let own = |fault: &Fault| of_child(fault) && !in_backend(fault);
        let at = find(&|fault| fault.is_root).or_else(|| find(&own)).or_else(|| find(&of_child))?;
        Some(self.faults.remove(at))
    }
}

fn is_failure(status: Status) -> bool {
    !matches!(status, Status::Pass | Status::Skip | Status::XFail)
}

fn note(fault: &Fault) -> String {
    let how = if fault.deliberate { " on purpose" } else { "" };
    let file = fault.crash.backtrace.as_ref().map(|file| format!("; see {file}")).unwrap_or_default();
    format!("{} crashed{how}: {}{file}", fault.program, fault.crash.headline())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(site: Site, is_root: bool, deliberate: bool) -> Fault {
        let crash = Crash { signal: Some("SIGSEGV".into()), site, ..Crash::default() };
        Fault { crash, is_root, deliberate, ..Fault::default() }
    }

    fn launched(end: End, faults: Vec<Fault>) -> Launched {
        Launched {
            end,
            faults,
            duration: Duration::ZERO,
            output: Vec::new(),
            hang: None,
            loaded: Arc::default(),
            notes: Vec::new(),
            stray_files: Vec::new(),
            leaked_processes: 0,
            stuck: false,
            command: String::new(),
            timeout: Duration::ZERO,
            memory: None,
            child_crashes: ChildCrashes::Crash,
            strays_fail: false,
        }
    }

    fn judge(launched: Launched) -> Attempt {
        launched.attempt(|code| if code == 0 { Status::Pass } else { Status::Fail })
    }

    #[test]
    fn a_fault_decides_the_outcome_or_is_a_note() {
        for (end, fault, status, notes) in [
            (End::Signaled(11), fault(Site::Test, true, false), Status::Crash, 0),
            (End::Exited(0), fault(Site::Test, true, false), Status::Crash, 0),
            (End::Exited(1), fault(Site::Test, false, false), Status::Crash, 0),
            (End::Exited(0), fault(Site::Backend, false, false), Status::Crash, 0),
            (End::Exited(0), fault(Site::Test, false, false), Status::Pass, 1),
            (End::Exited(0), fault(Site::Backend, false, true), Status::Pass, 1),
            (End::Exited(1), fault(Site::Test, false, true), Status::Fail, 1),
            (End::TimedOut, fault(Site::Backend, false, false), Status::Timeout, 1),
        ] {
            let attempt = judge(launched(end.clone(), vec![fault.clone()]));
            assert_eq!((attempt.status, attempt.notes.len()), (status, notes), "{end:?} {fault:?}");
            assert_eq!(attempt.crash.is_some(), matches!(status, Status::Crash | Status::Timeout));
        }
    }

    #[test]
    fn a_suite_can_take_a_childs_crash_as_a_note() {
        let passed = launched(End::Exited(0), vec![fault(Site::Backend, false, false)]);
        assert_eq!(judge(Launched { child_crashes: ChildCrashes::Note, ..passed }).status, Status::Pass);
    }

    #[test]
    fn a_drivers_crash_does_not_hide_the_tests_own() {
        let faults = vec![fault(Site::Backend, false, false), fault(Site::Test, false, false)];
        assert_eq!(judge(launched(End::Exited(1), faults)).crash.unwrap().site, Site::Test);
    }
}
