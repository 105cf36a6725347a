//! What a run writes down as it goes, so that it can go on after it is killed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, Purpose};
use super::code::{CodeFingerprint, Provenance};
use super::probe::{ProbeResult, ProbeTime};
use super::recovery::RecoveryRecord;
use super::report::OtherAttempt;
use super::test_result::TestResult;

/// A test, by its backend, suite and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TestKey(pub Arc<str>, pub Arc<str>, pub String);

/// An attempt as the executor gave it, with no excuses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestAttempt {
    pub test: TestKey,
    pub attempt: Attempt,
    pub provenance: Option<Provenance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JournalEntry {
    /// A hash of what a suite's later attempts depend on, beside the files that they load.
    Inputs {
        backend: Arc<str>,
        suite: Arc<str>,
        key: u32,
    },
    /// The tests that `--rerun-failed` chose.
    Chosen {
        backend: String,
        suite: String,
        names: Vec<String>,
    },
    /// A file that a test loaded, with the backend that it is a library of, if it is one.
    File {
        path: String,
        id: String,
        library_of: Option<Arc<str>>,
    },
    #[serde(rename = "loadout")]
    Code(u32, CodeFingerprint),
    /// A worker starts a test, and no longer runs its last.
    Running {
        worker: u32,
        test: TestKey,
        purpose: Purpose,
    },
    /// A failure whose attempt is not complete. It counts if the worker's `Ended` never comes.
    Seen {
        worker: u32,
        seen: Box<TestAttempt>,
    },
    /// A test of a batch that did not fail.
    Passed(Box<TestAttempt>),
    /// The rest of a batch's attempts, in one entry so that they replace what was `Seen` all or not at all.
    Ended {
        worker: u32,
        attempts: Vec<TestAttempt>,
    },
    /// The test was running when a Slurm job was lost, and gets one more chance.
    Lost(TestKey),
    Probe {
        backend: String,
        device: Option<Arc<str>>,
        time: ProbeTime,
        result: ProbeResult,
    },
    /// `recover` starts. The record counts if no `Probe` comes to tell how it ended.
    Recovering {
        backend: String,
        record: Box<RecoveryRecord>,
    },

    /// A crash of any process, as soon as its stack is on disk.
    Crash(Box<OtherAttempt>),

    // What a Slurm job tells its submitter.
    Planned(usize),
    Result(Box<TestResult>),

    // Format 1, which kept no attempts.
    Started(Arc<str>, Arc<str>, String),
    Abandoned(Arc<str>, Arc<str>, String),
    Finished(Box<TestResult>, Option<Provenance>),
}

/// Takes entries from any thread, in order.
pub trait Journal: Sync {
    fn append(&self, entry: &JournalEntry);

    /// Returns once all entries would survive a crash of the host.
    fn sync(&self) {}
}
