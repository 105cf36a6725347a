//! The mark that stands for a state: a shape and a colour, so that neither is needed alone.

use crate::model::exit;
use crate::model::outcome::Outcome;
use crate::model::report::{BackendReport, BackendStatus};
use crate::report::digest::{Counts, past_tense};

/// The mark of a whole run.
pub fn of_exit(exit_code: u8) -> &'static str {
    match exit_code {
        exit::OK => "pass",
        exit::FAILED => "fail",
        exit::QUARANTINED => "quarantined",
        129.. => "stopped",
        _ => "unavailable",
    }
}

/// The mark of one backend in a run that ended with `exit_code`: its status, or the worst outcome of its tests.
pub fn of_backend(backend: &BackendReport, counts: &Counts, exit_code: u8) -> &'static str {
    let worst_first = [Outcome::Crash, Outcome::Timeout, Outcome::Fail, Outcome::Xpass];
    let failure = worst_first.into_iter().find(|&outcome| counts.of(outcome) > 0);
    match (backend.status, failure) {
        (BackendStatus::Broken, _) => "broken",
        (_, Some(_)) if matches!(exit_code, exit::OK | exit::QUARANTINED) => "quarantined",
        (_, Some(outcome)) => outcome.as_str(),
        (BackendStatus::Quarantined, _) => "quarantined",
        (BackendStatus::Unavailable, _) if !backend.excused => "unavailable",
        (BackendStatus::Unavailable | BackendStatus::Disabled, _) => "skip",
        _ if counts.of(Outcome::NotRun) > 0 => "not-run",
        _ if counts.of(Outcome::Flaky) > 0 => "flaky",
        _ if counts.of(Outcome::Skip) == counts.total() => "skip",
        _ => "pass",
    }
}

/// The word beside [`of_backend`]'s mark.
pub fn backend_word(backend: &BackendReport, counts: &Counts, exit_code: u8) -> &'static str {
    match of_backend(backend, counts, exit_code) {
        _ if backend.excused => "absent",
        _ if backend.status != BackendStatus::Ok => backend.status.as_str(),
        "quarantined" => "known failures",
        mark => Outcome::parse(mark).map_or(mark, past_tense),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_backend_whose_tests_ran_and_passed_is_marked_pass() {
        use {BackendStatus as Status, Outcome::*};
        let table: [(Status, &[Outcome], &str); 7] = [
            (Status::Ok, &[Pass, Skip, Xfail], "pass"),
            (Status::Ok, &[], "skip"),
            (Status::Ok, &[Pass, NotRun], "not-run"),
            (Status::Ok, &[Pass, Fail, Crash], "crash"),
            (Status::Quarantined, &[Pass], "quarantined"),
            (Status::Quarantined, &[Fail], "fail"),
            (Status::Broken, &[Crash], "broken"),
        ];
        for (status, outcomes, mark) in table {
            let mut counts = Counts::default();
            outcomes.iter().for_each(|&outcome| counts.add(outcome));
            assert_eq!(
                of_backend(&BackendReport { status, ..Default::default() }, &counts, exit::FAILED),
                mark
            );
        }
    }
}
