//! How many tries a probe gets, and what they add up to.

use anyhow::Result;

use super::Health;
use crate::model::attempt::{Attempt, Status};

/// A crash may be sporadic, so one pass after it proves little.
const TRIES_AFTER_A_CRASH: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    Absent,
    Unavailable,
    ProjectCrash,
    /// It crashed, hung or failed.
    Bad,
}

/// One try. Unless it went well, the attempt's message says why.
#[derive(Debug)]
pub struct Try {
    pub verdict: Verdict,
    pub attempt: Box<Attempt>,
}

impl Try {
    pub fn well() -> Self {
        Self { verdict: Verdict::Healthy, attempt: Box::default() }
    }

    pub fn unavailable(mut self, why: String) -> Self {
        self.attempt.message = Some(why);
        Self { verdict: Verdict::Unavailable, ..self }
    }

    /// What this try says, taken alone.
    pub fn health(self) -> Health {
        let why = self.attempt.message.clone().unwrap_or_default();
        match self.verdict {
            Verdict::Healthy => Health::Healthy,
            Verdict::Absent => Health::Absent(why),
            Verdict::Unavailable => Health::Unavailable(why),
            Verdict::ProjectCrash => Health::ProjectCrash(self.attempt),
            Verdict::Bad => broken(self.attempt, 1, 1),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Start,
    /// The device was there, so its absence is a fault.
    MidRun,
}

/// Tries until the health is known. Also gives a bad try that did not come again.
pub fn decide(
    moment: Moment,
    mut probe: impl FnMut() -> Result<Try>,
) -> Result<(Health, Option<Box<Attempt>>)> {
    let first = probe()?;
    let vanished = moment == Moment::MidRun && first.verdict == Verdict::Absent;
    if first.verdict != Verdict::Bad && !vanished {
        return Ok((first.health(), None));
    }
    let more = if first.attempt.status == Status::Crash { TRIES_AFTER_A_CRASH } else { 1 };
    for attempts in 2..=more + 1 {
        let next = probe()?;
        match next.verdict {
            Verdict::Healthy => {}
            Verdict::Unavailable | Verdict::ProjectCrash => return Ok((next.health(), Some(first.attempt))),
            Verdict::Bad | Verdict::Absent => {
                // A crash says more than a failure, and one with a signature more than one without.
                let shows = |one: &Try| one.attempt.crash.as_ref().map(|crash| crash.signature.is_some());
                let has_more_to_show = shows(&next) > shows(&first);
                return Ok((broken(if has_more_to_show { next } else { first }.attempt, 2, attempts), None));
            }
        }
    }
    Ok((Health::Healthy, Some(first.attempt)))
}

fn broken(attempt: Box<Attempt>, crashes: u32, attempts: u32) -> Health {
    let what = match attempt.status {
        Status::Crash => "crashed",
        Status::Timeout => "hung",
        _ => "failed",
    };
    let often = if attempts > 1 { format!(" in {crashes} of {attempts} tries") } else { String::new() };
    let hang = attempt.crash.as_ref().filter(|_| attempt.status == Status::Timeout);
    let place =
        hang.and_then(|hang| hang.function.as_ref()).map(|name| format!(" in {name}")).unwrap_or_default();
    let reason =
        format!("the probe {what}{often}: {}{place}", attempt.message.as_deref().unwrap_or_default());
    Health::Broken { reason, attempt, crashes, attempts }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `script` (crash, hang, fail, absent, unavailable, project; then passes) and counts the tries.
    fn play(moment: Moment, script: &str) -> (String, usize) {
        let mut tries = 0;
        let (health, lone) = decide(moment, || {
            tries += 1;
            let (verdict, status) = match script.chars().nth(tries - 1) {
                Some('c') => (Verdict::Bad, Status::Crash),
                Some('h') => (Verdict::Bad, Status::Timeout),
                Some('f') => (Verdict::Bad, Status::Fail),
                Some('a') => (Verdict::Absent, Status::Fail),
                Some('u') => (Verdict::Unavailable, Status::Fail),
                Some('p') => (Verdict::ProjectCrash, Status::Crash),
                _ => (Verdict::Healthy, Status::Pass),
            };
            let crash = matches!(status, Status::Crash | Status::Timeout).then(Box::default);
            Ok(Try { verdict, attempt: Box::new(Attempt { status, crash, ..Attempt::default() }) })
        })
        .unwrap();
        let said = match health {
            Health::Healthy if lone.is_some() => "lone".to_owned(),
            Health::Healthy => "well".to_owned(),
            Health::Absent(_) => "absent".to_owned(),
            Health::Unavailable(_) => "unavailable".to_owned(),
            Health::ProjectCrash(_) => "project".to_owned(),
            Health::Broken { attempt, crashes, attempts, .. } => {
                format!("{:?} {crashes}/{attempts}", attempt.status)
            }
        };
        (said, tries)
    }

    #[test]
    fn it_takes_two_bad_tries_to_be_broken() {
        for (script, said, tries) in [
            ("", "well", 1),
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
            assert_eq!(play(Moment::Start, script), (said.to_owned(), tries), "{script}");
        }
    }

    #[test]
    fn a_device_that_vanishes_during_a_run_is_broken() {
        assert_eq!(play(Moment::MidRun, "aa").0, "Fail 2/2");
        assert_eq!(play(Moment::MidRun, "a").0, "lone");
        assert_eq!(play(Moment::MidRun, "u").0, "unavailable");
    }

    #[test]
    fn of_two_crashes_the_one_with_a_signature_is_kept() {
        for mut signatures in [[None, Some("known")], [Some("known"), None]].map(<[_; 2]>::into_iter) {
            let (health, _) = decide(Moment::Start, || {
                let signature = signatures.next().unwrap().map(str::to_owned);
                let crash = Some(Box::new(crate::model::crash::Crash { signature, ..Default::default() }));
                let attempt = Box::new(Attempt { status: Status::Crash, crash, ..Attempt::default() });
                Ok(Try { verdict: Verdict::Bad, attempt })
            })
            .unwrap();
            let Health::Broken { attempt, .. } = health else { panic!("{health:?}") };
            assert_eq!(attempt.crash.unwrap().signature.as_deref(), Some("known"));
        }
    }
}
