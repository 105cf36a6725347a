//! The failure under investigation, and what each experiment on it has given.

use std::ops::Range;

use super::control::{Control, DriverFacts, Relation};
use crate::model::attempt::{Attempt, Experiment, Failure, Purpose};
use crate::model::investigation::{CallFindings, Flag};
use crate::model::outcome::Status;
use crate::model::test_result::TestResult;
use crate::policy::bisect::Symptom;
use crate::policy::quarantine::describe;

#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub failure: Failure,
    pub driver: DriverFacts,
    /// The tests that its process had run.
    pub predecessors: Vec<String>,
    /// The name of the backend's checker, whether or not it is installed.
    pub checker: Option<String>,
    /// Its calls can be recorded.
    pub can_record: bool,
    /// The backends that it can be tried on, the cheapest first.
    pub controls: Vec<String>,
}

/// The conditions of an experiment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Setup {
    #[default]
    Alone,
    /// After these of its predecessors.
    After(Range<usize>),
    Checker,
    /// With its calls recorded, examined and replayed.
    Recording,
    /// On one of the subject's controls.
    Control(usize),
    /// On its own backend, once a control has passed. A failure that has merely gone away passes there too.
    Confirm,
}

/// One run of an experiment.
#[derive(Clone, Debug, Default)]
pub struct Trial {
    pub attempt: Attempt,
    pub flag: Option<Flag>,
    /// A checker saw all that the test did.
    pub is_checked: bool,
    pub calls: CallFindings,
    pub control: Option<Control>,
    /// The run had it already.
    pub is_reused: bool,
}

/// All the runs of one setup.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub setup: Setup,
    pub runs: u32,
    pub passed: u32,
    /// How often it failed as the subject did.
    pub same: u32,
    /// The last other way in which it ended.
    pub other: Option<String>,
    /// Why it cannot run, or why its runs say nothing.
    pub obstacle: Option<String>,
    pub flag: Option<Flag>,
    pub is_checked: bool,
    pub calls: CallFindings,
    pub control: Option<Control>,
    pub is_reused: bool,
    pub log: Option<String>,
}

impl Row {
    pub fn is_version(&self) -> bool {
        matches!(self.control, Some(Control { relation: Relation::Version { .. }, .. }))
    }
}

pub struct Notebook {
    pub subject: Subject,
    pub(super) rows: Vec<Row>,
}

impl Notebook {
    /// What `test` has done alone so far counts as the first experiment.
    pub fn new(subject: Subject, test: &TestResult) -> Self {
        let mut notebook = Self { subject, rows: Vec::new() };
        let was_alone = notebook.subject.predecessors.is_empty();
        for attempt in test.attempts.iter().filter(|attempt| !attempt.on_unhealthy_device) {
            if attempt.purpose == Purpose::Experiment(Experiment::Alone)
                || (was_alone && !attempt.purpose.is_experiment())
            {
                notebook.add(Setup::Alone, &Trial { attempt: attempt.clone(), ..Trial::default() });
            }
        }
        notebook
    }

    pub fn has_tried(&self, setup: &Setup) -> bool {
        self.rows.iter().any(|row| row.setup == *setup)
    }

    /// Whether the backend's checker saw all that the test did. A write past a buffer would then be the driver's.
    pub fn is_checked(&self) -> bool {
        self.rows.iter().any(|row| row.setup == Setup::Checker && row.is_checked && row.obstacle.is_none())
    }

    /// Whether a crash that comes every time stays away when only the test's calls are replayed.
    pub(super) fn needs_the_test(&self, own: &Row) -> bool {
        own.same == own.runs && self.rows.iter().any(|row| row.calls.reproduces == Some(false))
    }

    /// Whether this control is another version, on which every run has passed.
    pub fn passes_on_version(&self, control: usize) -> bool {
        self.rows
            .iter()
            .any(|row| row.setup == Setup::Control(control) && row.is_version() && row.passed == row.runs)
    }

    fn row_mut(&mut self, setup: Setup) -> &mut Row {
        let at = self.rows.iter().position(|row| row.setup == setup).unwrap_or_else(|| {
            self.rows.push(Row { setup, ..Row::default() });
            self.rows.len() - 1
        });
        &mut self.rows[at]
    }

    pub fn add(
        &mut self,
        setup: Setup,
        Trial { attempt, flag, is_checked, calls, control, is_reused }: &Trial,
    ) {
        let is_elsewhere = matches!(setup, Setup::Control(_) | Setup::Checker | Setup::Recording);
        let is_same =
            attempt.failures.iter().any(|it| is_same_failure(&self.subject.failure, it, is_elsewhere));
        let has_passed = matches!(attempt.status, Status::Pass | Status::XPass);
        let row = self.row_mut(setup);
        // The first log that shows the failure is the one to read.
        if row.log.is_none() || flag.is_some() || (is_same && row.same == 0) {
            row.log.clone_from(&attempt.log);
        }
        row.runs += 1;
        match attempt.status {
            _ if has_passed => row.passed += 1,
            _ if is_same => row.same += 1,
            Status::Skip => row.obstacle = Some("it skips there".to_owned()),
            _ => row.other = Some(describe(attempt)),
        }
        (row.flag, row.is_checked, row.calls) = (flag.clone(), *is_checked, *calls);
        (row.control, row.is_reused) = (control.clone(), *is_reused);
    }

    pub fn add_obstacle(&mut self, setup: Setup, why: String) {
        self.row_mut(setup).obstacle = Some(why);
    }
}

/// Another driver crashes in its own functions, and computes its own wrong numbers.
pub fn is_same_failure(subject: &Failure, seen: &Failure, is_elsewhere: bool) -> bool {
    let words = |failure: &Failure| {
        let message = failure.message.as_deref().unwrap_or_default();
        message.replace(|c: char| c.is_ascii_digit() && !message.starts_with("exit code"), "")
    };
    subject.kind == seen.kind
        && match (subject.kind, &subject.crash, &seen.crash) {
            (Status::Timeout, ..) => seen.is_hang(),
            (Status::Crash, ..) if is_elsewhere => true,
            // A compiler that corrupts its own memory crashes at another place each time.
            (Status::Crash, Some(own), Some(other)) => {
                (own.in_compiler && other.in_compiler)
                    || Symptom::Crash(own.clone()).covers(&Symptom::Crash(other.clone()))
            }
            _ => !is_elsewhere || words(subject) == words(seen),
        }
}
