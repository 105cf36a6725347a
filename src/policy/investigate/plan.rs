//! The order of the experiments, cheapest first, and what they must show for each answer.
//!
//! Each step asks for a row with enough runs. Where there is none yet, that row's setup is the next experiment.

use std::collections::BTreeSet;
use std::ops::Range;

use super::control::Relation;
use super::notebook::{Notebook, Row, Setup};
use crate::model::crash::{Crash, Site};
use crate::model::investigation::{Flag, FlagEffect};
use crate::model::outcome::Status;
use crate::policy::chance::clean_runs_needed;

/// A failure is repeated until it has come this often. A hang costs its whole time limit each time.
const FAILURES_WANTED: u32 = 3;
const HANGS_WANTED: u32 = 2;
pub const MOST_RUNS: u32 = 20;
/// Tries before a failure is taken not to come alone, or not after its batch.
const FIRST_TRIES: u32 = 2;
/// Passes alone before an earlier test is named, so that a sporadic failure names none.
const PASSES_ALONE: u32 = 4;
/// A failure that is too rare for this many clean runs to say anything gets no control.
const MOST_CLEAN_RUNS: u32 = 100;

/// The row that was wanted, or the experiment that it lacks.
type Step<T> = Result<T, Setup>;

pub enum Answer<'n> {
    Culprit,
    Flagged(&'n Row, &'n Flag),
    OtherVersion(&'n Row),
    OtherVendors(Vec<&'n Row>),
    EveryVendor(Vec<&'n Row>),
    Open,
}

pub struct Assessment<'n> {
    /// The runs in which the failure was repeated.
    pub own: &'n Row,
    /// The predecessors that it needs.
    pub after: Range<usize>,
    pub answer: Answer<'n>,
}

struct Planner<'n> {
    notebook: &'n Notebook,
    /// Stands for each row that is lacking, once no more experiments can run.
    empty: Option<&'n Row>,
}

impl Notebook {
    /// The next experiment, with the predecessors to run before it. `None` once there is an answer, or no hope of one.
    pub fn next(&self) -> Option<(Setup, &[String])> {
        let planner = Planner { notebook: self, empty: None };
        let setup = planner.assess().err()?;
        let after = match &setup {
            Setup::Alone => 0..0,
            Setup::After(range) => range.clone(),
            _ => planner.repeat().map_or(0..0, |(_, after)| after),
        };
        Some((setup, &self.subject.predecessors[after]))
    }

    /// What the experiments so far show.
    pub(super) fn assess<'n>(&'n self, empty: &'n Row) -> Assessment<'n> {
        let open = |_| Assessment { own: empty, after: 0..0, answer: Answer::Open };
        Planner { notebook: self, empty: Some(empty) }.assess().unwrap_or_else(open)
    }
}

impl<'n> Planner<'n> {
    fn row(&self, setup: Setup, is_enough: impl Fn(&Row) -> bool) -> Step<&'n Row> {
        let row = self.notebook.rows.iter().find(|row| row.setup == setup);
        let is_done = |row: &&Row| self.empty.is_some() || row.obstacle.is_some() || is_enough(row);
        row.filter(is_done).or(self.empty).ok_or(setup)
    }

    fn kind(&self) -> Status {
        self.notebook.subject.failure.kind
    }

    /// The crash or hang; `None` for a wrong result.
    fn crash(&self) -> Option<&'n Crash> {
        self.notebook.subject.failure.crash.as_deref().filter(|_| self.kind() != Status::Fail)
    }

    fn wanted(&self) -> u32 {
        if self.kind() == Status::Timeout { HANGS_WANTED } else { FAILURES_WANTED }
    }

    fn assess(&self) -> Step<Assessment<'n>> {
        let (own, after) = self.repeat()?;
        let is_the_backends_crash = self.crash().is_some_and(|crash| crash.site == Site::Backend);
        let answer = if after.len() == 1 && !is_the_backends_crash {
            Answer::Culprit
        } else if let Some((row, flag)) = self.check()? {
            Answer::Flagged(row, flag)
        } else {
            self.compare(own)?
        };
        Ok(Assessment { own, after, answer })
    }

    /// Finds how the failure can be had again, and how often it then comes.
    fn repeat(&self) -> Step<(&'n Row, Range<usize>)> {
        let is_measured = |row: &Row| row.runs - row.passed >= self.wanted() || row.runs >= MOST_RUNS;
        if let Some(after) = self.needed_predecessors()? {
            let row = self.row(Setup::After(after.clone()), is_measured)?;
            let alone = self.row(Setup::Alone, |alone| alone.same > 0 || alone.runs >= PASSES_ALONE)?;
            // Only a failure that comes every time shows that it is these tests that bring it.
            if row.same >= self.wanted()
                && row.same == row.runs
                && alone.passed >= PASSES_ALONE
                && alone.same == 0
            {
                return Ok((row, after));
            }
        }
        Ok((self.row(Setup::Alone, is_measured)?, 0..0))
    }

    /// Halves its batch for as long as one half brings the failure.
    fn needed_predecessors(&self) -> Step<Option<Range<usize>>> {
        let mut range = 0..self.notebook.subject.predecessors.len();
        let brings_it = |setup, tries| Ok(self.row(setup, |row| row.same > 0 || row.runs >= tries)?.same > 0);
        if range.is_empty()
            || brings_it(Setup::Alone, FIRST_TRIES)?
            || !brings_it(Setup::After(range.clone()), FIRST_TRIES)?
        {
            return Ok(None);
        }
        while range.len() > 1 {
            let middle = range.start + range.len() / 2;
            range = match (range.start..middle, middle..range.end) {
                (_, later) if brings_it(Setup::After(later.clone()), 1)? => later,
                (earlier, _) if brings_it(Setup::After(earlier.clone()), 1)? => earlier,
                _ => break,
            };
        }
        Ok(Some(range))
    }

    fn check(&self) -> Step<Option<(&'n Row, &'n Flag)>> {
        let subject = &self.notebook.subject;
        // A recording of a hang would cost its whole time limit.
        let records = subject.can_record && self.kind() != Status::Timeout;
        for (setup, _) in [(Setup::Checker, subject.checker.is_some()), (Setup::Recording, records)]
            .into_iter()
            .filter(|(_, is_possible)| *is_possible)
        {
            let row = self.row(setup, |_| true)?;
            if let Some(flag) = row.flag.as_ref().filter(|flag| can_explain(flag, self.crash())) {
                return Ok(Some((row, flag)));
            }
        }
        Ok(None)
    }

    fn compare(&self, own: &'n Row) -> Step<Answer<'n>> {
        let needed = clean_runs_needed(own.same, own.runs);
        if own.same == 0 || (own.same == 1 && own.runs > 1) || needed > MOST_CLEAN_RUNS {
            return Ok(Answer::Open);
        }
        let (is_steady, mut vendors) = (own.same == own.runs, Vec::new());
        for control in 0..self.notebook.subject.controls.len() {
            let passes_wanted = |row: &Row| match row.control.as_ref().map(|control| &control.relation) {
                Some(Relation::Version { .. }) if self.crash().is_some() => needed,
                Some(Relation::Version { .. } | Relation::Vendor(_)) if !is_steady => needed,
                Some(Relation::Version { .. } | Relation::Vendor(_)) if !row.is_reused => FIRST_TRIES,
                _ => 1,
            };
            let row = self.row(Setup::Control(control), |row| {
                row.passed < row.runs || row.passed >= passes_wanted(row)
            })?;
            let has_passed = row.passed == row.runs && row.passed >= passes_wanted(row);
            match row.control.as_ref().filter(|_| row.obstacle.is_none()).map(|control| &control.relation) {
                Some(Relation::Version { .. }) if has_passed && self.is_confirmed(own)? => {
                    return Ok(Answer::OtherVersion(row));
                }
                Some(Relation::Vendor(name)) => vendors.push((name, row, has_passed)),
                _ => {}
            }
        }
        let distinct = vendors.iter().map(|(name, ..)| name).collect::<BTreeSet<_>>().len();
        let rows = vendors.iter().map(|(_, row, _)| *row).collect();
        // A backend that was not reached might have done otherwise.
        let is_complete =
            (0..self.notebook.subject.controls.len()).all(|it| self.notebook.has_tried(&Setup::Control(it)));
        Ok(match distinct {
            2.. if is_complete
                && !self.notebook.needs_the_test(own)
                && vendors.iter().all(|(.., has_passed)| *has_passed)
                && self.is_confirmed(own)? =>
            {
                Answer::OtherVendors(rows)
            }
            1.. if is_complete && vendors.iter().all(|(_, row, _)| row.same > 0) => Answer::EveryVendor(rows),
            _ => Answer::Open,
        })
    }

    /// Whether a pass elsewhere can be believed, which takes a failure that is still there.
    fn is_confirmed(&self, own: &Row) -> Step<bool> {
        // Whether a test's own overflow is noticed depends on what a driver happens to allocate beside it.
        if self.crash().is_some_and(|crash| crash.corrupt_heap) || own.same < HANGS_WANTED {
            return Ok(false);
        }
        if self.kind() == Status::Timeout {
            return Ok(true);
        }
        Ok(self.row(Setup::Confirm, |row| row.same > 0 || row.runs >= MOST_RUNS)?.same > 0)
    }
}

/// Whether a flag is about something that happened before the failure, and could cause it. A simulator runs on
/// past the point at which the real driver stopped.
pub fn can_explain(flag: &Flag, crash: Option<&Crash>) -> bool {
    let Some(crash) = crash else { return true };
    match flag.effect {
        FlagEffect::Anything => true,
        _ if crash.in_kernel => true,
        _ if crash.in_compiler => false,
        FlagEffect::CorruptsMemory => true,
        FlagEffect::WithinKernel => false,
    }
}
