//! How many tries a probe gets, and what they add up to.

use crate::model::attempt::{Attempt, Failure};
use crate::model::outcome::Status;
use crate::model::probe::{Health, ProbeResult, ProbeTime};

/// A crash may be sporadic, so one pass after it proves little.
pub const TRIES_AFTER_A_CRASH: u32 = 20;

/// Tries until the health is known. `probe` says what one try shows, taken alone.
pub fn decide<E>(time: ProbeTime, mut probe: impl FnMut() -> Result<Health, E>) -> Result<ProbeResult, E> {
    let first = match as_breakage(probe()?, time == ProbeTime::MidRun) {
        Ok(attempt) => attempt,
        Err(health) => return Ok(health.into()),
    };
    let more = if first.status == Status::Crash { TRIES_AFTER_A_CRASH } else { 1 };
    for tries in 2..=more + 1 {
        match as_breakage(probe()?, true) {
            Err(Health::Healthy) => {}
            Err(health) => return Ok(ProbeResult { health, other_try: Some(first), recovery: None }),
            Ok(next) => {
                // A crash says more than a failure, and one with a signature more than one without.
                let shows = |attempt: &Attempt| attempt.crash().map(|crash| crash.signature.is_some());
                let (shown, other) = if shows(&next) > shows(&first) { (next, first) } else { (first, next) };
                return Ok(ProbeResult {
                    health: broken(shown, 2, tries),
                    other_try: Some(other),
                    recovery: None,
                });
            }
        }
    }
    Ok(ProbeResult { health: Health::Healthy, other_try: Some(first), recovery: None })
}

fn as_breakage(health: Health, device_was_there: bool) -> Result<Box<Attempt>, Health> {
    match health {
        Health::Broken { attempt, .. } => Ok(attempt),
        Health::Absent(why) if device_was_there => {
            Ok(Box::new(Attempt::with_failure(Failure::new(Status::Fail, why))))
        }
        other => Err(other),
    }
}

pub fn broken(attempt: Box<Attempt>, failures: u32, tries: u32) -> Health {
    let what = match attempt.status {
        Status::Crash => "crashed",
        Status::Timeout => "hung",
        _ => "failed",
    };
    let often = if tries > 1 { format!(" in {failures} of {tries} tries") } else { String::new() };
    let hang = attempt.crash().filter(|_| attempt.status == Status::Timeout);
    let place =
        hang.and_then(|hang| hang.function.as_ref()).map(|name| format!(" in {name}")).unwrap_or_default();
    let reason = format!("the probe {what}{often}: {}{place}", attempt.reason().unwrap_or_default());
    Health::Broken { reason, attempt, failures, tries }
}

/// The version that a `system` pin means, of a driver that has two: the API's, such as 1.3.24595, and its
/// release's, which begins with a year.
pub fn version_to_compare<'v>(requirement: &str, driver: &'v str, release: Option<&'v str>) -> &'v str {
    let first_number = requirement.split(|c: char| !c.is_ascii_digit()).find(|number| !number.is_empty());
    release.filter(|_| first_number.is_some_and(|number| number.len() > 1)).unwrap_or(driver)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::sample::attempts;

    fn try_of(word: &str) -> Box<Attempt> {
        Box::new(attempts(word).remove(0))
    }

    /// Plays `script` (crash, hang, fail, absent, unavailable, project; then passes) and counts the tries.
    fn play(moment: ProbeTime, script: &str) -> (String, usize) {
        let mut tries = 0;
        let ProbeResult { health, other_try: lone, .. } = decide(moment, || {
            tries += 1;
            Ok::<_, ()>(match script.chars().nth(tries - 1) {
                Some('c') => broken(try_of("crash"), 1, 1),
                Some('h') => broken(try_of("timeout"), 1, 1),
                Some('f') => broken(try_of("fail"), 1, 1),
                Some('a') => Health::Absent(String::new()),
                Some('u') => Health::Unavailable(String::new()),
                Some('p') => Health::ProjectCrash(try_of("project")),
                _ => Health::Healthy,
            })
        })
        .unwrap();
        let said = match health {
            Health::Healthy if lone.is_some() => "lone".to_owned(),
            Health::Healthy => "healthy".to_owned(),
            Health::Absent(_) => "absent".to_owned(),
            Health::Unavailable(_) => "unavailable".to_owned(),
            Health::ProjectCrash(_) => "project".to_owned(),
            Health::Broken { attempt, failures, tries, .. } => {
                format!("{:?} {failures}/{tries}", attempt.status)
            }
        };
        (said, tries)
    }

    #[test]
    fn it_takes_two_bad_tries_to_be_broken() {
        for (script, said, tries) in [
            ("", "healthy", 1),
            ("a", "absent", 1),
            ("u", "unavailable", 1),
            ("p", "project", 1),
            ("cc", "Crash 2/2", 2),
            ("c", "lone", 21),
            ("c...................c", "Crash 2/21", 21),
            ("c....................c", "lone", 21),
            ("c.a", "Crash 2/3", 3),
            ("h.h", "lone", 2),
            ("hh", "Timeout 2/2", 2),
            ("f.f", "lone", 2),
            ("fc", "Crash 2/2", 2),
            ("fp", "project", 2),
        ] {
            assert_eq!(play(ProbeTime::BeforeTests, script), (said.to_owned(), tries), "{script}");
        }
    }

    #[test]
    fn a_pin_is_held_against_the_version_that_is_written_like_it() {
        for (requirement, expected) in
            [(">=22.43", "22.43.9"), ("<23", "22.43.9"), (">=1.3.27191", "1.3.9"), ("*", "1.3.9")]
        {
            assert_eq!(version_to_compare(requirement, "1.3.9", Some("22.43.9")), expected);
        }
        assert_eq!(version_to_compare(">=580", "580.1", None), "580.1");
    }

    #[test]
    fn a_device_that_vanishes_during_a_run_is_broken() {
        assert_eq!(play(ProbeTime::MidRun, "aa").0, "Fail 2/2");
        assert_eq!(play(ProbeTime::MidRun, "a").0, "lone");
        assert_eq!(play(ProbeTime::MidRun, "u").0, "unavailable");
    }

    #[test]
    fn of_two_broken_tries_both_are_kept_and_the_one_with_a_signature_is_shown() {
        for mut words in [["timeout", "crash"], ["crash", "timeout"]].map(<[_; 2]>::into_iter) {
            let next = || words.next().map(|word| broken(try_of(word), 1, 1)).ok_or(());
            let result = decide(ProbeTime::BeforeTests, next).unwrap();
            assert_eq!(result.health.attempt().unwrap().status, Status::Crash);
            assert_eq!(result.other_try.unwrap().status, Status::Timeout);
        }
    }
}
