//! The record of a run: `report.json`, from which every other report is made.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::attempt::Outcome;
use super::crash::Crash;
use super::fingerprint::{Change, Fingerprint};
use super::quarantine::{Finding, QuarantineNews};

pub const SCHEMA: u32 = 1;

/// Names of results that stand for a whole suite: a crash while it listed its tests, and files that it left.
pub const LISTING: &str = "(listing)";
pub const STRAYS: &str = "(stray files)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    #[serde(default)]
    pub run: RunInfo,
    #[serde(default)]
    pub exit_code: u8,
    pub backends: Vec<BackendReport>,
    #[serde(default)]
    pub suites: Vec<SuiteReport>,
    pub tests: Vec<TestResult>,
    /// Breakage blamed on backends, whether or not this run could quarantine it.
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub quarantine: Vec<QuarantineNews>,
    /// Loud, but no reason to fail.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Reasons why something could not be tested.
    #[serde(default)]
    pub errors: Vec<String>,
}

impl Report {
    /// All but the tests.
    pub fn head(&self) -> Self {
        Self {
            schema: self.schema,
            run: self.run.clone(),
            exit_code: self.exit_code,
            backends: self.backends.clone(),
            suites: self.suites.clone(),
            tests: Vec::new(),
            findings: self.findings.clone(),
            quarantine: self.quarantine.clone(),
            warnings: self.warnings.clone(),
            errors: self.errors.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunInfo {
    /// Sorts by start time; also the name of the run's folder.
    pub id: String,
    pub version: String,
    pub started: Timestamp,
    pub duration_ms: u64,
    pub host: String,
    /// What `--matrix` must be given, where the matrix would not be found without it.
    pub matrix: Option<String>,
    pub commit: Option<String>,
    pub branch: Option<String>,
    /// The page of the CI job.
    pub url: Option<String>,
    /// `namespaces` or `process`.
    pub sandbox: String,
    pub read_only: bool,
    pub strict: bool,
    /// The backends given with `--backend`.
    pub named_backends: Vec<String>,
    /// The flags that chose among their tests, as typed.
    pub selection: String,
    pub shard: Option<Shard>,
    /// The signal that stopped the run.
    pub interrupted: Option<u8>,
}

/// Part `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackendStatus {
    #[default]
    Ok,
    Broken,
    Quarantined,
    Unavailable,
    Disabled,
}

impl BackendStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Broken => "broken",
            Self::Quarantined => "quarantined",
            Self::Unavailable => "unavailable",
            Self::Disabled => "disabled",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackendReport {
    pub name: String,
    pub status: BackendStatus,
    /// Why the status is not `ok`, or why it ran on fallback pins.
    pub reason: Option<String>,
    /// Unavailable, but optional and merely absent from this host.
    pub excused: bool,
    pub required: bool,
    pub platform: Option<String>,
    pub vendor: Option<String>,
    pub device: Option<String>,
    pub driver: Option<String>,
    pub devices: Vec<DeviceReport>,
    /// The pins really used.
    pub pins: BTreeMap<String, String>,
    pub fallback: bool,
    /// The probe's crash.
    pub crash: Option<Crash>,
    /// The probe's output where it did not pass, relative to the report's folder.
    pub log: Option<String>,
    /// Error strings and kernel-log lines seen during the run.
    pub health: Vec<String>,
    pub fingerprint: Option<Fingerprint>,
    /// The last healthy run, and what differs from it.
    pub last_healthy: Option<String>,
    pub changes: Vec<Change>,
    /// Since that run: the commit, the suites or their files; and the pins, configuration, libraries or driver.
    pub project_changed: bool,
    pub side_changed: bool,
    /// In a read-only run: the change under test moved this backend's pins or configuration.
    pub pins_touched: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceReport {
    pub id: String,
    pub name: Option<String>,
    /// Why it was set aside.
    pub sick: Option<String>,
}

/// One suite on one backend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SuiteReport {
    pub backend: String,
    pub name: String,
    pub build: Option<String>,
    /// How many tests were selected, over all shards, and a hash of their names.
    pub selected: usize,
    pub selection_key: String,
    /// Left in a folder that tests shared, so no one test can be named.
    pub stray_files: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    pub backend: Arc<str>,
    pub suite: Arc<str>,
    pub name: String,
    pub outcome: Outcome,
    pub duration_ms: u64,
    /// Relative to the report's folder; `None` where nothing ran.
    pub log: Option<String>,
    #[serde(default)]
    pub stray_files: Vec<String>,
    #[serde(default)]
    pub leaked_processes: u32,
    /// A quarantine accounts for this outcome.
    #[serde(default)]
    pub quarantined: bool,
    pub crash: Option<Box<Crash>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<Arc<str>>,
    /// Boxed, since most of a million results have nothing to add.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<Detail>>,
}

/// What there is to say about a test that did not simply pass once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// Why it did not pass, in a line.
    pub message: Option<String>,
    pub notes: Vec<String>,
    /// What was started, as a shell line.
    pub command: Option<String>,
    /// The ci-orch command that repeats it.
    pub replay: Option<String>,
    /// Runs of the test, with retries and `--repeat`, and how many failed and crashed.
    pub attempts: u32,
    pub failures: u32,
    pub crashes: u32,
    /// What really happened, where a baseline changed the outcome.
    pub actual: Option<Outcome>,
    /// The parameterised test that this is an instance of.
    pub family: Option<String>,
    /// It passed before, its own files are the same, and the backend's side is not.
    pub regressed: bool,
    /// It failed as its device broke, and no other device could take it.
    pub on_sick_device: bool,
}

impl TestResult {
    /// `SUITE/NAME`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.suite, self.name)
    }

    /// Whether there is more to it than an outcome, a time and a log.
    pub fn has_more_to_say(&self) -> bool {
        self.crash.is_some()
            || self.detail.is_some()
            || self.quarantined
            || self.leaked_processes > 0
            || !self.stray_files.is_empty()
    }

    pub fn failed_on_sick_device(&self) -> bool {
        self.detail.as_ref().is_some_and(|detail| detail.on_sick_device)
    }

    /// Whether the tests that need this one may run. A baseline does not make a failed set-up work.
    pub fn serves_as_fixture(&self) -> bool {
        let actual = self.detail.as_ref().and_then(|detail| detail.actual).unwrap_or(self.outcome);
        !actual.is_failure() && actual != Outcome::NotRun
    }

    pub fn detail_mut(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }
}
