//! The failure to reproduce, and what comes of it.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Serialize;

use crate::commands::failing_test::FailingTest;
use crate::exec::calls::{ReplaySettings, replay_settings};
use crate::exec::experiments::{LocalExperimenter, Place};
use crate::exec::fingerprint::os_name;
use crate::exec::process::ExecContext;
use crate::exec::targeted::Targeted;
use crate::model::attempt::{Attempt, Failure};
use crate::model::crash::Site;
use crate::model::event::{Event, Observer};
use crate::model::outcome::Status;
use crate::model::text::{count, shell_word, span};
use crate::policy::investigate::{MOST_RUNS, is_same_failure};
use crate::policy::quarantine::{CrashConditions, describe};
use crate::report::reproducer::Readme;
use crate::repro::minimize::{Stopped, minimize};

/// A result is run until it has failed this often.
const FAILURES_WANTED: u32 = 3;
const FRAMES_SHOWN: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    #[default]
    Program,
    Capture,
    Script,
}

#[derive(Default)]
pub struct Reproducer {
    pub form: Form,
    /// By name. The README is added last.
    pub files: Vec<(&'static str, Vec<u8>)>,
    pub readme: Readme,
    pub rate: Rate,
    /// Of OpenCL, in the program and in the recording.
    pub calls: Option<(usize, usize)>,
}

/// How often something failed as the test did.
#[derive(Clone, Default)]
pub struct Rate {
    pub failures: u32,
    pub runs: u32,
    /// The last run that did, or else the last of all.
    pub last: Attempt,
}

impl Rate {
    pub fn is_steady(&self) -> bool {
        self.failures == self.runs
    }

    /// The runs in which it would come nine times in ten.
    pub fn runs_to_see_it(&self) -> u32 {
        if self.is_steady() { 1 } else { (5 * self.runs).div_ceil(2 * self.failures.max(1)).min(MOST_RUNS) }
    }

    pub fn words(&self) -> String {
        format!("in {} of {}", self.failures, count(self.runs as usize, "run"))
    }
}

pub struct Subject<'c> {
    pub context: &'c ExecContext<'c>,
    pub failing: &'c FailingTest,
    pub attempt: &'c Attempt,
    pub failure: &'c Failure,
    pub experimenter: LocalExperimenter<'c>,
    pub observer: &'c dyn Observer,
    pub deadline: Instant,
    /// For the README.
    pub notes: Vec<String>,
    last_step: RefCell<String>,
}

impl<'c> Subject<'c> {
    pub fn new(
        context: &'c ExecContext<'c>,
        failing: &'c FailingTest,
        (attempt, failure): (&'c Attempt, &'c Failure),
        budget: Duration,
        observer: &'c dyn Observer,
    ) -> Self {
        let experimenter = LocalExperimenter::new(context, &failing.setting, observer);
        let deadline = Instant::now() + budget.min(Duration::from_secs(u32::MAX.into()));
        Self {
            context,
            failing,
            attempt,
            failure,
            experimenter,
            observer,
            deadline,
            notes: Vec::new(),
            last_step: RefCell::default(),
        }
    }

    pub fn id(&self) -> String {
        self.failing.test.id()
    }

    pub fn step(&self, what: &str) {
        if self.last_step.replace(what.to_owned()) != what {
            self.observer.event(Event::Step(what));
        }
    }

    pub fn on(&mut self, place: Place) -> Result<&mut Targeted<'c>> {
        self.experimenter.targeted(&self.failing.test, place).map(|(targeted, _)| targeted)
    }

    pub fn settings(&mut self, place: Place) -> Result<ReplaySettings> {
        let id = self.id();
        replay_settings(self.on(place)?, &id)
    }

    pub fn is_out_of_time(&self) -> bool {
        Instant::now() > self.deadline || self.context.cancel.check().is_err()
    }

    pub fn is_same(&self, seen: &Attempt) -> bool {
        seen.failures.iter().any(|it| is_same_failure(self.failure, it, false))
    }

    pub fn after(&self, tests: &[String]) -> CrashConditions {
        CrashConditions { last: tests.to_vec(), ..CrashConditions::default() }
    }

    /// Whether the test has been seen to pass under the conditions in which it failed.
    pub fn is_sporadic(&self) -> bool {
        self.failing.test.attempts.len() > 1
    }

    /// Calls `run` until that has given the failure a few times. `run` says whether it did.
    pub fn measure(&mut self, mut run: impl FnMut(&mut Self) -> Result<(bool, Attempt)>) -> Result<Rate> {
        // A hang costs its whole time limit each time.
        let wanted = if self.failure.kind == Status::Timeout { 1 } else { FAILURES_WANTED };
        let mut rate = Rate::default();
        while rate.failures < wanted
            && rate.runs < MOST_RUNS
            && (rate.runs < wanted || !self.is_out_of_time())
        {
            let (has_failed, attempt) = run(self)?;
            // Only gdb sees inlined functions, which may be what names the crash.
            if !has_failed
                && attempt.status == Status::Crash
                && rate.failures == 0
                && self.context.pause_gdb(false)
            {
                continue;
            }
            (rate.runs, rate.failures) = (rate.runs + 1, rate.failures + u32::from(has_failed));
            let is_costly = !has_failed && attempt.status == Status::Timeout;
            if has_failed || rate.failures == 0 {
                rate.last = attempt;
            }
            if is_costly {
                break;
            }
        }
        Ok(rate)
    }

    /// An error says that `what` does not fail as the test did.
    pub fn require(&self, rate: &Rate, what: &str) -> Result<()> {
        if rate.failures == 0 {
            let did = if rate.last.has_failed() {
                format!("fails otherwise ({})", describe(&rate.last))
            } else {
                "passes".into()
            };
            bail!(
                "{what} {did} in {}, where the test gave {}",
                count(rate.runs as usize, "run"),
                describe(self.attempt)
            );
        }
        Ok(())
    }

    /// The fewest tests that must run before it. From here on, crashes are read without gdb where that will do.
    pub fn predecessors(&mut self) -> Result<Vec<String>> {
        let (mut tests, id) = (self.failing.predecessors.clone(), self.id());
        let _ = minimize(&mut tests, |some| {
            self.step(&format!("running it after {}", count(some.len(), "earlier test")));
            let before = self.after(some);
            match self.is_out_of_time() {
                true => Err(Stopped),
                false => {
                    let ran = self.on(Place::Own).and_then(|targeted| targeted.run_once(&id, &before));
                    Ok(self.is_same(&ran.map_err(|_| Stopped)?.0))
                }
            }
        });
        self.context.cancel.check()?;
        self.context.pause_gdb(true);
        Ok(tests)
    }

    /// What any form says. `rate` is that of the reproducer itself.
    pub fn readme(&self, rate: &Rate, settings: &ReplaySettings, command: &str) -> Readme {
        let tested = &self.failing.tested;
        let facts = [
            ("Platform", &tested.driver.platform),
            ("Device", &tested.device),
            ("Driver", &tested.driver.driver),
        ];
        let mut versions: Vec<_> =
            facts.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it.clone()?))).collect();
        let pins: Vec<String> =
            tested.driver.pins.iter().map(|(name, version)| format!("{name} {version}")).collect();
        versions.extend((!pins.is_empty()).then(|| ("Packages".to_owned(), pins.join(", "))));
        versions.push(("Host".to_owned(), os_name()));
        let crash = rate.last.crash().filter(|_| self.failure.kind != Status::Fail);
        let frames = crash.iter().flat_map(|crash| &crash.stack).take_while(|frame| frame.site != Site::Test);
        let frames = frames.take(FRAMES_SHOWN).enumerate().map(|(at, frame)| {
            format!(
                "#{at} {}{}",
                frame.function,
                frame.module.as_ref().map(|it| format!(" ({it})")).unwrap_or_default()
            )
        });
        let what = crash.map_or_else(|| describe(&rate.last), |crash| crash.headline());
        let waited =
            (self.failure.kind == Status::Timeout).then(|| format!(" after {}", span(settings.time_limit)));
        let variables: String =
            settings.env.iter().map(|(name, value)| format!("{name}={} ", shell_word(value))).collect();
        Readme {
            got: format!("{what}{}, {}.", waited.unwrap_or_default(), rate.words()),
            title: what,
            versions,
            commands: vec![variables + command],
            expected: "It exits with 0.".to_owned(),
            stack: frames.collect(),
            ..Readme::default()
        }
    }
}
