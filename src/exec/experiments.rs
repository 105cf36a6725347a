//! Runs the experiments that `policy::investigate` asks for.
//!
//! [`investigate`] is the loop for one [`FailedTest`]. An [`Experimenter`] starts each run, and the
//! [`LocalExperimenter`] does so on this host.

mod checker;
mod controls;
mod local;

use std::time::Duration;

pub use self::controls::{Setting, TestedBackend, healthy_pins};
pub use self::local::LocalExperimenter;
use crate::model::attempt::{Attempt, Experiment, Failure, Purpose};
use crate::model::investigation::{Flag, Investigation};
use crate::model::test_result::TestResult;
use crate::model::text::span;
use crate::policy::investigate::{DriverFacts, Notebook, Program, Setup, Subject, Trial};

/// A checker or a control that is much slower than the driver must leave time for the others.
const SHARE_OF_TIME: u32 = 3;
const LEAST_TIME: Duration = Duration::from_secs(5);

pub struct FailedTest<'a> {
    pub test: &'a TestResult,
    pub failure: &'a Failure,
    pub driver: DriverFacts,
    pub program: Program,
    pub predecessors: Vec<String>,
    /// What it did on the run's other backends.
    pub elsewhere: Vec<Observation>,
}

/// One run of a test, with where it ran.
#[derive(Clone, Default)]
pub struct Observation {
    pub attempt: Attempt,
    pub driver: DriverFacts,
    pub program: Program,
    pub flag: Option<Flag>,
    /// A checker saw all that the test did.
    pub is_checked: bool,
    /// The run had it already.
    pub is_reused: bool,
}

/// Where an experiment runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Own,
    UnderChecker,
    /// By its place among [`Experimenter::controls`].
    Control(usize),
}

pub struct Request<'a> {
    pub test: &'a TestResult,
    pub place: Place,
    /// The tests to run before it in its process.
    pub after: &'a [String],
    pub time_limit: Option<Duration>,
}

pub trait Experimenter {
    /// Zero once the budget is spent, or the run is stopped.
    fn time_left(&self) -> Duration;

    /// The name of the checker of the test's backend, whether or not it is installed.
    fn checker(&self, test: &TestResult) -> Option<String>;

    /// The backends that the test may be tried on, the cheapest first. Its own stands for other pins.
    fn controls(&mut self, test: &TestResult) -> Vec<String>;

    /// An error says why this experiment cannot be made.
    fn run(&mut self, request: &Request<'_>) -> Result<Observation, String>;
}

/// Gives the investigation, and the attempts that it made.
pub fn investigate(
    experimenter: &mut dyn Experimenter,
    failed: FailedTest<'_>,
) -> (Investigation, Vec<Attempt>) {
    let FailedTest { test, failure, driver, program, predecessors, elsewhere } = failed;
    let (checker, controls) = (experimenter.checker(test), experimenter.controls(test));
    let mut notebook =
        Notebook::new(Subject { failure: failure.clone(), driver, predecessors, checker, controls }, test);
    let hang_limit =
        failure.crash.as_ref().and_then(|hang| hang.timeout).map(|it| Duration::from_millis(it.limit_ms));
    let mut attempts = Vec::new();
    while let Some((setup, after)) = notebook.next() {
        let (place, experiment) = match setup {
            Setup::Checker => (Place::UnderChecker, Experiment::Checker),
            Setup::Control(at) => (Place::Control(at), Experiment::Control),
            Setup::Alone | Setup::After(_) | Setup::Confirm => (Place::Own, Experiment::Again),
        };
        let left = experimenter.time_left();
        let share = (left / SHARE_OF_TIME).max(LEAST_TIME);
        // A control that needs most of the limit shows a slow test, and no hang.
        let time_limit =
            (place != Place::Own).then(|| hang_limit.map_or(share, |limit| share.min(limit / 2)));
        let known = match place {
            Place::Control(at) if after.is_empty() && !notebook.has_tried(&setup) => {
                elsewhere.iter().find(|known| known.driver.backend == notebook.subject.controls[at])
            }
            _ => None,
        };
        let observed = match (known, hang_limit) {
            (Some(known), _) => Ok(known.clone()),
            _ if left.is_zero() => return (notebook.conclude(true), attempts),
            (_, Some(limit)) if place == Place::Own && limit > left - left / SHARE_OF_TIME => {
                Err(format!("its time limit of {} does not fit in the budget", span(limit)))
            }
            _ => experimenter.run(&Request { test, place, after, time_limit }),
        };
        match observed {
            Ok(Observation { mut attempt, driver, program: theirs, flag, is_checked, is_reused }) => {
                let is_control = matches!(place, Place::Control(_));
                let control =
                    is_control.then(|| notebook.subject.driver.compare(&driver, (&program, &theirs)));
                attempt.purpose = Purpose::Experiment(experiment);
                attempt.conditions.control = control.as_ref().map(|control| control.label.as_str().into());
                let trial = Trial { attempt, flag, is_checked, control, is_reused };
                notebook.add(setup, &trial);
                attempts.extend((!is_reused).then_some(trial.attempt));
            }
            Err(_) if experimenter.time_left().is_zero() => return (notebook.conclude(true), attempts),
            Err(why) => notebook.add_obstacle(setup, why),
        }
    }
    (notebook.conclude(false), attempts)
}
