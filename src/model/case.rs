//! Tests as a suite lists them, and the commands that run them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::resources::ResourceClaim;

/// Environment variables by name.
pub type Env = BTreeMap<String, String>;

/// A program to start, before the backend's environment is added.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub argv: Vec<String>,
    /// Set on top of the suite's variables. `None` removes one.
    pub env: Vec<(String, Option<String>)>,
    /// `None` leaves the choice to the suite.
    pub cwd: Option<PathBuf>,
}

impl Command {
    pub fn new<S: Into<String>>(argv: impl IntoIterator<Item = S>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn args<S: Into<String>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.argv.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.to_owned(), Some(value.into())));
        self
    }
}

/// A tool to run a test under, such as a sanitizer.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Wrapper {
    pub prefix: Vec<String>,
    pub env: Env,
}

impl Wrapper {
    pub fn wrap(&self, mut command: Command) -> Command {
        command.argv.splice(..0, self.prefix.iter().cloned());
        command.env.extend(self.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
        command
    }
}

/// What the scheduler must know about one test.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraints {
    /// Runs with nothing else on its device.
    pub exclusive: bool,
    /// How many of `-j` it takes beyond its own one.
    pub extra_jobs: usize,
    pub stage: Stage,
    pub resources: Option<Arc<ResourceClaim>>,
    /// Named resources that one test holds at a time.
    pub locks: Vec<String>,
    /// Tests of the same suite that end first, if they run at all.
    pub after: Vec<String>,
    /// Tests of the same suite that are pulled in and must pass first.
    pub needs: Vec<String>,
    /// Tests of the same suite that are pulled in and need not pass, such as those that clean up after this one.
    pub selects: Vec<String>,
}

/// A suite's own set-up and tear-down run around whichever of its tests a run or a shard takes.
/// Their failures are failures of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    SetUp,
    #[default]
    Test,
    TearDown,
}

/// A timeout long enough to mean none.
pub const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
