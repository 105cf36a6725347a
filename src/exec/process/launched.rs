//! What came of a launch, and what that means for a test.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::config::suite::ChildCrashes;
use crate::framework::ReportedStatus;
use crate::model::attempt::{Attempt, Failure, OtherCrash};
use crate::model::code::LoadedFiles;
use crate::model::crash::{Crash, Site, Timeout};
use crate::model::outcome::Status;
use crate::model::text::{count, span};
use crate::sandbox::{Activity, End, Snapshot, Unflushed, signal_name};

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

#[derive(Debug)]
pub struct Launched {
    pub end: End,
    pub duration: Duration,
    /// Both streams, capped to a head and a tail.
    pub output: Vec<u8>,
    /// It goes in the log of a failure, and no test is judged by it.
    pub unflushed: Vec<Unflushed>,
    /// In the order they happened.
    pub faults: Vec<Fault>,
    /// Faults that a handler caught. They are read only if a test then fails.
    pub caught: Vec<Snapshot>,
    /// Where the tree stood when its time ran out.
    pub hang: Option<Crash>,
    pub activity: Option<Activity>,
    pub loaded: Arc<LoadedFiles>,
    pub used_backend: Option<bool>,
    pub notes: Vec<String>,
    pub stray_files: Vec<String>,
    pub leaked_processes: u32,
    pub stuck: bool,
    /// What was started, as a shell line.
    pub command: String,
    /// The folder that `--keep-temp` kept, and its kernel cache.
    pub kept: Option<(String, PathBuf)>,
    pub timeout: Duration,
    pub memory: Option<u64>,
    pub child_crashes: ChildCrashes,
    pub strays_fail: bool,
}

impl Launched {
    /// The same launch as one test of a batch saw it, which ended well and has nothing of its own yet.
    pub fn part(&self) -> Self {
        Self {
            end: End::Exited(0),
            duration: Duration::ZERO,
            output: Vec::new(),
            unflushed: Vec::new(),
            faults: Vec::new(),
            caught: Vec::new(),
            hang: None,
            activity: None,
            loaded: self.loaded.clone(),
            notes: Vec::new(),
            stray_files: Vec::new(),
            leaked_processes: 0,
            stuck: false,
            command: String::new(),
            kept: None,
            ..*self
        }
    }

    /// Joins what the sandbox saw with what the framework makes of an exit code and the output.
    /// A job that was cancelled fails only by a crash that would have failed it anyway.
    pub fn attempt(&mut self, by_exit: impl FnOnce(i32, &[u8]) -> ReportedStatus) -> Attempt {
        let mut attempt = self.by_end(by_exit);
        self.add_faults(&mut attempt);
        if self.strays_fail
            && !self.stray_files.is_empty()
            && !attempt.has_failed()
            && self.end != End::Cancelled
        {
            let message = format!("left files behind: {}", self.stray_files.join(", "));
            attempt.add_failure(Failure::new(Status::Fail, message));
        }
        for Unflushed { program, text, .. } in self.unflushed.drain(..).filter(|_| attempt.has_failed()) {
            // The words come after, since the text may be the rest of a line, and that of a secret.
            let words =
                format!("[ci-orch: {program} had not flushed the last {}]\n", count(text.len(), "byte"));
            self.output.extend(
                [&text[..], if text.ends_with(b"\n") { &b""[..] } else { b"\n" }, words.as_bytes()].concat(),
            );
        }
        attempt.notes.append(&mut self.notes);
        let (temp, kernel_cache) = self.kept.take().unzip();
        Attempt {
            duration_ms: u64::try_from(self.duration.as_millis()).unwrap_or(u64::MAX),
            stray_files: std::mem::take(&mut self.stray_files),
            leaked_processes: self.leaked_processes,
            stuck: self.stuck,
            command: attempt.has_failed().then(|| self.command.clone()),
            loaded: Some(self.loaded.clone()),
            used_backend: self.used_backend,
            temp,
            kernel_cache,
            ..attempt
        }
    }

    fn by_end(&mut self, by_exit: impl FnOnce(i32, &[u8]) -> ReportedStatus) -> Attempt {
        let crash = |degraded: String, signal| Crash { signal, degraded: Some(degraded), ..Crash::default() };
        Attempt::with_failure(match &self.end {
            End::Exited(code) => {
                let mut reported = by_exit(*code, &self.output);
                let of_code =
                    (reported.status == Status::Fail && *code != 0).then(|| format!("exit code {code}"));
                reported.message = reported.message.or(of_code);
                return reported.into_attempt();
            }
            End::Signaled(signal) => {
                let name = signal_name(*signal);
                Failure::new(Status::Crash, format!("killed by {name}"))
                    .with_crash(crash(format!("{name} ends a process without a stack"), Some(name)))
            }
            End::TimedOut => {
                let hang = self.hang.take().unwrap_or_else(|| crash("no stack could be taken".into(), None));
                let timeout =
                    self.activity.map(|it| Timeout::new(self.timeout, it.cpu, it.silent, it.is_busy));
                Failure::new(Status::Timeout, format!("timed out after {}", span(self.timeout)))
                    .with_crash(Crash { timeout, ..hang })
            }
            End::OutOfMemory => {
                let limit = self.memory.map(|bytes| format!(" of {} MiB", bytes >> 20)).unwrap_or_default();
                Failure::new(Status::Fail, format!("killed for passing its memory limit{limit}"))
            }
            End::NotStarted(why) => Failure::new(Status::Fail, why),
            End::Cancelled => return Attempt::with_status(Status::Skip),
        })
    }

    /// Each crash that fails the test is a failure of its own, so that no other's excuse covers it.
    fn add_faults(&mut self, attempt: &mut Attempt) {
        let children_count = self.child_crashes == ChildCrashes::Crash;
        let is_cut_off = matches!(self.end, End::TimedOut | End::OutOfMemory);
        let mut fatal = Vec::new();
        for Fault { crash, is_root, mut deliberate, program, .. } in self.faults.drain(..) {
            // A failed `assert` is how many tests fail as expected. No other crash is expected.
            let is_assert = crash.signal.as_deref() == Some("SIGABRT") && crash.site != Site::Backend;
            deliberate |= attempt.status == Status::XFail && children_count && is_assert;
            let fails_test = match attempt.status {
                _ if is_cut_off => false,
                _ if is_root => true,
                _ if deliberate => false,
                Status::Pass | Status::Skip => children_count && crash.site == Site::Backend,
                Status::XFail => children_count,
                Status::XPass | Status::Fail | Status::Timeout | Status::Crash => true,
            };
            if fails_test {
                let who = if is_root { String::new() } else { format!("{program} crashed: ") };
                let rank = (!is_root, crash.site == Site::Backend);
                fatal.push((rank, Failure::new(Status::Crash, who + &crash.headline()).with_crash(crash)));
            } else {
                attempt.other_crashes.push(OtherCrash { program, deliberate, crash });
            }
        }
        if !fatal.is_empty()
            && attempt.status == Status::Pass
            && fatal.iter().all(|((is_child, _), _)| *is_child)
        {
            let fix = "if it is meant to, give its suite `child_crashes: note`";
            attempt.notes.push(format!("the test passed, but its child crashed in the backend; {fix}"));
        }
        if !fatal.is_empty() {
            // The way the process ended followed from a crash, and is no further failure.
            fatal.sort_by_key(|(rank, _)| *rank);
            attempt.failures = fatal.into_iter().map(|(_, failure)| failure).collect();
            (attempt.status, attempt.message) = (Status::Crash, None);
        }
    }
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
            unflushed: Vec::new(),
            hang: None,
            activity: None,
            used_backend: None,
            caught: Vec::new(),
            kept: None,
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

    fn judge(mut launched: Launched) -> Attempt {
        launched.attempt(|code, _| if code == 0 { Status::Pass } else { Status::Fail }.into())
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
            (End::Cancelled, fault(Site::Backend, false, false), Status::Crash, 0),
            (End::Cancelled, fault(Site::Test, false, false), Status::Skip, 1),
        ] {
            let attempt = judge(launched(end.clone(), vec![fault.clone()]));
            assert_eq!((attempt.status, attempt.other_crashes.len()), (status, notes), "{end:?} {fault:?}");
            assert_eq!(attempt.crash().is_some(), matches!(status, Status::Crash | Status::Timeout));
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
        let attempt = judge(launched(End::Exited(1), faults));
        assert_eq!((attempt.crash().unwrap().site, attempt.failures.len()), (Site::Test, 2));
    }
}
