//! When a backend's `recover` command runs, and what counts as its success.
//!
//! A [`RecoveryHistory`] is what all processes of a host know of one device. It gives the [`RecoveryStep`] for
//! a probe that has failed, so that the command runs once for each failure.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::probe::TRIES_AFTER_A_CRASH;
use crate::model::outcome::Status;
use crate::model::probe::{Health, ProbeResult};
use crate::model::recovery::{Recovery, RecoveryRecord};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecoveryHistory {
    /// When the command last ended.
    ended: Option<Timestamp>,
    /// The backends whose probes have not passed since it was started.
    failing: Vec<String>,
    /// Some backend's probe has passed since, so the device works, and another's failure is a new one.
    has_worked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecoveryStep {
    Run,
    /// It ran while this probe was failing, and may have cured that.
    ProbeAgain,
    /// It has run for this failure, to no avail.
    GiveUp,
}

impl RecoveryHistory {
    /// For a probe that began at `began` and failed. The failure counts as served from now on, so that a
    /// command which takes its host down is not tried again.
    pub fn record_failure(&mut self, backend: &str, began: Timestamp, now: Timestamp) -> RecoveryStep {
        let is_known = self.failing.iter().any(|name| name == backend);
        let step = if self.ended.is_some_and(|ended| (began..=now).contains(&ended)) {
            RecoveryStep::ProbeAgain
        } else if is_known || !(self.failing.is_empty() || self.has_worked) {
            RecoveryStep::GiveUp
        } else {
            self.has_worked = false;
            RecoveryStep::Run
        };
        self.failing.extend((!is_known).then(|| backend.to_owned()));
        step
    }

    pub fn record_end(&mut self, now: Timestamp) {
        self.ended = Some(now);
    }

    pub fn record_pass(&mut self, backend: &str) {
        self.failing.retain(|name| name != backend);
        self.has_worked = true;
    }
}

/// Probes after the command. One bad try is enough, since the probe has failed twice already; and one pass proves
/// little after a crash.
pub fn probe_again<E>(
    failed: &ProbeResult,
    mut probe: impl FnMut() -> Result<Health, E>,
) -> Result<Health, E> {
    let crashed = failed.attempts().any(|attempt| attempt.status == Status::Crash);
    let mut tries = (0..if crashed { TRIES_AFTER_A_CRASH } else { 1 }).map(|_| probe());
    tries.find(|tried| !matches!(tried, Ok(Health::Healthy))).unwrap_or(Ok(Health::Healthy))
}

/// What a failed probe, the recovery and the probe after it add up to. Short of a cure, the first failure stands.
pub fn conclude(failed: ProbeResult, recovery: Recovery, again: Option<Health>) -> ProbeResult {
    let (result, record) = match again {
        Some(health @ (Health::Healthy | Health::ProjectCrash(_))) => {
            let recovery = Recovery { recovered: health.is_healthy(), ..recovery };
            (
                health.into(),
                RecoveryRecord { recovery, before: failed.attempts().cloned().collect(), after: None },
            )
        }
        again => {
            let after = again.as_ref().and_then(Health::attempt).cloned();
            (failed, RecoveryRecord { recovery, before: Vec::new(), after })
        }
    };
    ProbeResult { recovery: Some(Box::new(record)), ..result }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::probe::broken;
    use crate::policy::sample::attempts;

    /// A capital is a pass of that backend, and a small letter a failure; with `<`, of a probe that began before
    /// the last event. A command ends at once, but with `!` never. Gives the first letter of each step.
    fn play(script: &str) -> String {
        let (mut history, mut steps) = (RecoveryHistory::default(), String::new());
        let at = |second| Timestamp::from_second(second).unwrap();
        for (now, word) in (10..).step_by(10).zip(script.split(' ')) {
            let backend = word[..1].to_lowercase();
            if backend != word[..1] {
                history.record_pass(&backend);
                continue;
            }
            let step =
                history.record_failure(&backend, at(now - if word.contains('<') { 15 } else { 1 }), at(now));
            if step == RecoveryStep::Run && !word.contains('!') {
                history.record_end(at(now));
            }
            steps += &format!("{step:?}")[..1];
        }
        steps
    }

    #[test]
    fn the_command_runs_once_for_each_failure() {
        for (script, steps) in [
            ("a A a", "RR"),
            ("a a a", "RGG"),
            ("a a<", "RP"),
            ("a b<", "RP"),
            ("a! a", "RG"),
            ("a b", "RG"),
            ("a B a", "RG"),
            ("a B b a", "RRG"),
            ("a b A B b", "RGR"),
        ] {
            assert_eq!(play(script), steps, "{script}");
        }
    }

    #[test]
    fn only_passes_cure_a_failure_and_no_failed_try_is_lost() {
        let bad = |word| broken(Box::new(attempts(word).remove(0)), 2, 2);
        for (first, passes, then, recovered, kept) in [
            ("fail", 1, bad("fail"), true, 1),
            ("fail", 0, bad("crash"), false, 2),
            ("fail", 0, Health::Absent(String::new()), false, 1),
            ("crash", 19, bad("crash"), false, 2),
            ("crash", 20, bad("crash"), true, 1),
        ] {
            let failed = ProbeResult::from(bad(first));
            let mut tries = std::iter::repeat_n(Health::Healthy, passes).chain([then]);
            let again = probe_again(&failed, || tries.next().ok_or(())).unwrap();
            let result = conclude(failed, Recovery::default(), Some(again));
            let record = result.recovery.as_ref().unwrap();
            assert_eq!([record.recovery.recovered, result.health.is_healthy()], [recovered; 2]);
            assert_eq!(result.attempts().chain(&record.before).chain(&record.after).count(), kept);
        }
    }
}
