//! When a device's tests give cause to probe it, and which of their failures it may explain.

use std::sync::Arc;

use super::judge::is_unexpected;
use crate::model::attempt::Attempt;
use crate::model::outcome::Status;
use crate::model::probe::ProbeTime;

const FAILURES_IN_A_ROW: usize = 3;
/// Hardware can die with no crash and no known message, so each of its first failures gets a probe.
const PROBED_FAILURES: usize = 10;
/// A batch goes on after a failure. A device on which so many tests then pass had not died.
const PASSES_THAT_CLEAR: usize = 10;

/// A test of one backend: its suite's place in the run, and its own in that suite's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TestId {
    pub suite: usize,
    pub case: u32,
}

/// The moment that a probe began, counted in its device's attempts.
#[derive(Clone, Copy)]
pub struct ProbeStart(u64);

/// A device, or the host for a backend with none.
#[derive(Clone, Debug, Default)]
pub struct DeviceState {
    pub id: Option<Arc<str>>,
    may_be_hardware: bool,
    is_set_aside: bool,
    /// It broke while tests ran on it, so it may explain the failures of those that end later.
    pub broke_mid_run: bool,
    /// How many attempts have ended on it.
    clock: u64,
    probe_wanted_at: Option<u64>,
    /// The tests that failed since it last seemed healthy.
    suspects: Vec<(u64, TestId)>,
    failures_in_all: usize,
    baselined_failures: usize,
    passes_in_a_row: usize,
    /// A process that ran on it outlived SIGKILL.
    pub has_stuck_process: bool,
}

impl DeviceState {
    pub fn new(id: Option<Arc<str>>, may_be_hardware: bool) -> Self {
        Self { id, may_be_hardware, ..Self::default() }
    }

    pub fn is_healthy(&self) -> bool {
        !self.is_set_aside
    }

    /// While this holds, no test starts on it.
    pub fn needs_probe(&self) -> bool {
        self.is_healthy() && self.probe_wanted_at.is_some()
    }

    /// Takes in a judged attempt that ended on it.
    pub fn observe(&mut self, test: TestId, attempt: &Attempt) {
        self.clock += 1;
        self.has_stuck_process |= attempt.stuck;
        let mut wants_probe = attempt.stuck
            || attempt.failures.iter().any(|failure| failure.crash.is_some())
            || attempt.health.iter().any(|line| line.calls_for_probe);
        if is_unexpected(attempt) && !attempt.purpose.is_experiment() {
            self.suspects.push((self.clock, test));
            (self.failures_in_all, self.passes_in_a_row) = (self.failures_in_all + 1, 0);
            wants_probe |= self.suspects.len() >= FAILURES_IN_A_ROW
                || (self.may_be_hardware && self.failures_in_all <= PROBED_FAILURES);
        } else if attempt.has_failed() && !attempt.purpose.is_experiment() {
            // A known failure can take the device down too, and the tests after it may then only skip.
            self.baselined_failures += 1;
            wants_probe |= self.may_be_hardware && self.baselined_failures <= PROBED_FAILURES;
        } else if attempt.status == Status::Pass {
            self.passes_in_a_row += 1;
            if self.probe_wanted_at.is_none() || self.passes_in_a_row >= PASSES_THAT_CLEAR {
                self.suspects.clear();
            }
        }
        if wants_probe {
            self.probe_wanted_at = Some(self.clock);
        }
    }

    pub fn start_probe(&self) -> ProbeStart {
        ProbeStart(self.clock)
    }

    /// One probe answers for all the attempts that ended before it began.
    pub fn set_healthy(&mut self, ProbeStart(began): ProbeStart) {
        self.probe_wanted_at.take_if(|wanted| *wanted <= began);
        self.suspects.retain(|(ended, _)| *ended > began);
    }

    /// Takes it out of the run, for a reason that explains no test's failure.
    pub fn set_aside(&mut self) {
        self.is_set_aside = true;
    }

    /// Gives the tests whose last failures the device may explain.
    pub fn set_unhealthy(&mut self, time: ProbeTime) -> Vec<TestId> {
        // The probe that starts a resumed run answers only for failures that were waiting for one.
        let is_answer = self.probe_wanted_at.take().is_some() || time == ProbeTime::MidRun;
        self.is_set_aside = true;
        self.broke_mid_run |= time == ProbeTime::MidRun;
        self.suspects.drain(..).filter(|_| is_answer).map(|(_, test)| test).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::sample::attempts;

    fn after(script: &str, may_be_hardware: bool) -> DeviceState {
        let mut device = DeviceState::new(None, may_be_hardware);
        for (case, attempt) in (0..).zip(attempts(script)) {
            device.observe(TestId { suite: 0, case }, &attempt);
        }
        device
    }

    #[test]
    fn what_calls_for_a_probe_and_which_failures_it_answers_for() {
        for (script, hardware, needs_probe, suspects) in [
            ("pass skip", true, false, &[][..]),
            ("crash", false, true, &[0]),
            ("timeout pass", false, true, &[0]),
            ("pass,stuck", false, true, &[]),
            ("fail", true, true, &[0]),
            ("fail fail", false, false, &[0, 1]),
            ("fail skip fail fail", false, true, &[0, 2, 3]),
            ("fail fail pass fail", false, false, &[3]),
            ("fail pass pass fail", true, true, &[0, 3]),
            (&format!("fail{} fail", " pass".repeat(10)), true, true, &[11]),
            ("cold:crash", false, true, &[]),
        ] {
            let mut device = after(script, hardware);
            assert_eq!(device.needs_probe(), needs_probe, "{script}");
            let found: Vec<u32> = device.set_unhealthy(ProbeTime::MidRun).iter().map(|it| it.case).collect();
            assert_eq!(found, suspects, "{script}");
        }
    }

    #[test]
    fn a_probe_says_nothing_of_a_crash_that_came_while_it_ran() {
        let mut device = after("crash", false);
        let began = device.start_probe();
        device.observe(TestId { suite: 0, case: 7 }, &attempts("crash")[0]);
        device.set_healthy(began);
        assert!(device.needs_probe());
        assert_eq!(device.set_unhealthy(ProbeTime::MidRun), [TestId { suite: 0, case: 7 }]);
    }

    #[test]
    fn a_device_that_died_between_two_parts_of_a_run_explains_no_earlier_failure() {
        assert_eq!(after("fail", false).set_unhealthy(ProbeTime::BeforeTests), []);
        assert_eq!(after("crash", false).set_unhealthy(ProbeTime::BeforeTests).len(), 1);
    }
}
