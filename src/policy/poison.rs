//! Whether a test's failure may have poisoned its process, as a sticky CUDA error does, so that the tests after
//! it gave results that are not their own.

use crate::model::attempt::Attempt;
use crate::model::outcome::Status;

/// So many failures within `NEAR` tests are a run, even with passes between: some tests need no device.
const RUN: usize = 5;
const NEAR: usize = 15;

/// Only a test in which something went wrong is suspected, whether or not that was expected.
pub fn may_poison(attempt: &Attempt) -> bool {
    attempt.has_failed() || attempt.status == Status::XFail
}

/// Of a process's attempts in order, the first that names a device error, unless it is the last.
pub fn first_device_error(attempts: &[&Attempt]) -> Option<usize> {
    attempts.split_last()?.1.iter().position(|attempt| may_poison(attempt) && attempt.has_device_error)
}

/// The attempts to repeat in a new process, to see whether a run of failures is real. Mostly there are none.
pub fn worth_checking(attempts: &[&Attempt]) -> Vec<usize> {
    let Some(first) = attempts.iter().position(|attempt| may_poison(attempt)) else { return Vec::new() };
    // A hang would cost its whole time limit again.
    let failed = |at: &usize| matches!(attempts[*at].status, Status::Fail | Status::Crash);
    let failures: Vec<usize> = (first + 1..attempts.len()).filter(failed).collect();
    // Poison lasts to the end of the process, where a test that finds no device may skip instead.
    let unbroken = attempts.iter().rposition(|attempt| attempt.status == Status::Pass).map_or(0, |at| at + 1);
    let last_run = (unbroken..attempts.len()).skip_while(|&at| !may_poison(attempts[at])).skip(1);
    let last_run: Vec<usize> =
        last_run.filter(|at| failed(at) || attempts[*at].status == Status::Skip).collect();
    let in_runs =
        failures.windows(RUN).filter(|some| some[RUN - 1] - some[0] < NEAR).map(|some| some[RUN - 1]);
    let mut victims: Vec<usize> = in_runs.filter(|&at| at <= unbroken).chain(last_run).collect();
    victims.dedup();
    // The last may be a failure of its own among those that are not.
    let middle = victims.get(victims.len().saturating_sub(1) / 2).filter(|_| victims.len() > 1);
    victims.last().into_iter().chain(middle).copied().collect()
}

/// Whether what a test did alone casts doubt on what it did in its batch.
pub fn is_in_doubt(in_batch: Status, alone: Status) -> bool {
    alone != in_batch && (in_batch == Status::Skip || !alone.is_failure())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter a test: pass, fail, fail with a device error, skip, xfail, crash, hang.
    fn process(letters: &str) -> Vec<Attempt> {
        let failed = |kind| Attempt::with_failure(crate::model::attempt::Failure::new(kind, ""));
        let attempt = |letter| match letter {
            '.' => Attempt::with_status(Status::Pass),
            's' => Attempt::with_status(Status::Skip),
            'x' => Attempt::with_status(Status::XFail),
            'C' => failed(Status::Crash),
            'H' => failed(Status::Timeout),
            _ => Attempt { has_device_error: letter == 'D', ..failed(Status::Fail) },
        };
        letters.chars().map(attempt).collect()
    }

    #[test]
    fn only_a_run_of_failures_is_checked() {
        for (letters, device_error, checked) in [
            ("...F...F..FF..F", None, &[][..]),
            ("..ss", None, &[]),
            (".F.ss", None, &[]),
            (".FH", None, &[]),
            (".Fxx", None, &[]),
            (".FF", None, &[2]),
            (".FC", None, &[2]),
            (".xF", None, &[2]),
            (".Fsss", None, &[4, 3]),
            ("F..FFFFFF", None, &[8, 6]),
            ("FFFFFFF.....F", None, &[12, 6]),
            ("F.F.F.F.F.F.", None, &[10]),
            (".F.D.D", Some(3), &[]),
            (".F.D", None, &[]),
        ] {
            let attempts = process(letters);
            let attempts = Vec::from_iter(&attempts);
            assert_eq!(
                (first_device_error(&attempts), &*worth_checking(&attempts)),
                (device_error, checked),
                "{letters}"
            );
        }
    }
}
