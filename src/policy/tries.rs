//! How often a test runs, and what its attempts add up to.

use std::time::Duration;

use crate::model::attempt::{Attempt, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// This many more tries while it fails.
    Retries(u32),
    /// This many runs, whatever they give. One failure is a failure.
    Repeat(u32),
}

/// The attempts of one test so far. Only the one that tells most is kept whole.
#[derive(Debug)]
pub struct Tries {
    pub telling: Attempt,
    /// What the baseline made of that one.
    judged: Outcome,
    last: Outcome,
    pub attempts: u32,
    pub failures: u32,
    pub crashes: u32,
    pub duration: Duration,
}

fn gravity(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Crash => 5,
        Outcome::Timeout => 4,
        Outcome::Fail => 3,
        Outcome::Xpass => 2,
        Outcome::Xfail => 1,
        Outcome::Pass | Outcome::Skip | Outcome::Flaky | Outcome::NotRun => 0,
    }
}

impl Tries {
    /// `judged` is the attempt's outcome after the baseline.
    pub fn first(attempt: Attempt, judged: Outcome) -> Self {
        Self {
            duration: attempt.duration,
            telling: attempt,
            judged,
            last: judged,
            attempts: 1,
            failures: judged.is_failure().into(),
            crashes: (judged == Outcome::Crash).into(),
        }
    }

    pub fn add(&mut self, mut attempt: Attempt, judged: Outcome) {
        self.attempts += 1;
        self.failures += u32::from(judged.is_failure());
        self.crashes += u32::from(judged == Outcome::Crash);
        self.duration += attempt.duration;
        self.last = judged;
        if gravity(judged) > gravity(self.judged) {
            std::mem::swap(&mut self.telling, &mut attempt);
            self.judged = judged;
        }
        // A later try finds the file there already, and does not report it.
        for file in attempt.stray_files {
            if !self.telling.stray_files.contains(&file) {
                self.telling.stray_files.push(file);
            }
        }
        self.telling.leaked_processes = self.telling.leaked_processes.max(attempt.leaked_processes);
    }

    pub fn wants_more(&self, persistence: Persistence) -> bool {
        match persistence {
            Persistence::Repeat(runs) => self.attempts < runs && self.last != Outcome::Skip,
            Persistence::Retries(retries) => {
                self.attempts <= retries
                    && matches!(self.last, Outcome::Fail | Outcome::Crash | Outcome::Timeout)
            }
        }
    }

    pub fn outcome(&self, persistence: Persistence) -> Outcome {
        let cured = matches!(persistence, Persistence::Retries(_)) && self.last == Outcome::Pass;
        if cured && self.failures > 0 { Outcome::Flaky } else { self.judged }
    }
}

#[cfg(test)]
mod tests {
    use super::Persistence::{Repeat, Retries};
    use super::*;
    use Outcome::{Crash, Fail, Flaky, Pass, Skip, Timeout, Xfail, Xpass};

    #[test]
    fn only_a_pass_on_a_retry_cures_a_failure() {
        let table: [(Persistence, &[Outcome], Outcome); 11] = [
            (Retries(2), &[Pass], Pass),
            (Retries(0), &[Fail], Fail),
            (Retries(2), &[Crash, Pass], Flaky),
            (Retries(2), &[Fail, Crash, Timeout], Crash),
            (Retries(2), &[Fail, Skip], Fail),
            (Retries(2), &[Crash, Xfail], Crash),
            (Retries(2), &[Xfail], Xfail),
            (Retries(2), &[Xpass], Xpass),
            (Repeat(3), &[Pass, Crash, Pass], Crash),
            (Repeat(2), &[Pass, Pass], Pass),
            (Repeat(3), &[Skip], Skip),
        ];
        for (persistence, outcomes, expected) in table {
            let mut tries = Tries::first(Attempt::default(), outcomes[0]);
            for &outcome in &outcomes[1..] {
                assert!(tries.wants_more(persistence), "{outcomes:?}");
                tries.add(Attempt::default(), outcome);
            }
            assert!(!tries.wants_more(persistence), "{outcomes:?}");
            assert_eq!(tries.outcome(persistence), expected, "{outcomes:?}");
        }
    }
}
