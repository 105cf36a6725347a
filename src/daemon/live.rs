//! Hears a job's events, for the log, the live page and those who follow the API.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Shared, log};
use crate::model::attempt::Outcome;
use crate::model::event::{Event, Observer};
use crate::model::lock::lock;
use crate::model::report::TestResult;
use crate::report::digest::{self, Counts};
use crate::report::text::shorten;

/// Results of each kind that are kept to show, and failures that get a line in the log.
const SHOWN: usize = 12;
const LOGGED: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub step: String,
    pub planned: usize,
    pub counts: Counts,
    pub backends: BTreeMap<String, Counts>,
    pub running: Vec<Running>,
    /// Both have the newest first.
    pub failures: VecDeque<Ended>,
    pub latest: VecDeque<Ended>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub backend: String,
    pub id: String,
    pub since: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    pub backend: String,
    pub id: String,
    pub outcome: Outcome,
    pub duration_ms: u64,
    pub reason: String,
}

impl Progress {
    fn hear(&mut self, event: Event<'_>) {
        match event {
            Event::Step(step) | Event::Transfer { what: step, .. } => step.clone_into(&mut self.step),
            Event::Planned { tests } => self.planned += tests,
            Event::TestStarted { backend, suite, name } => {
                let id = format!("{suite}/{name}");
                self.step.clear();
                self.running.retain(|test| test.backend != backend || test.id != id);
                self.running.push(Running { backend: backend.to_owned(), id, since: Timestamp::now() });
            }
            Event::TestFinished(test) => self.finish(test),
            Event::Started { .. } | Event::TransferDone { .. } | Event::Backend(_) | Event::Warning(_) => {}
        }
    }

    fn finish(&mut self, test: &TestResult) {
        let ended = Ended {
            backend: test.backend.to_string(),
            id: test.id(),
            outcome: test.outcome,
            duration_ms: test.duration_ms,
            reason: shorten(&digest::reason(test), 200),
        };
        self.counts.add(test.outcome);
        self.backends.entry(ended.backend.clone()).or_default().add(test.outcome);
        self.running.retain(|test| test.backend != ended.backend || test.id != ended.id);
        let list = if test.outcome.is_failure() { &mut self.failures } else { &mut self.latest };
        list.push_front(ended);
        list.truncate(SHOWN);
    }
}

impl Shared {
    /// Tells those who follow the API. `fields` is not called while nobody does.
    pub(super) fn broadcast(&self, event: &str, fields: impl FnOnce() -> Value) {
        if self.events.receiver_count() > 0 {
            let mut fields = fields();
            fields["event"] = event.into();
            let _ = self.events.send(fields.to_string().into());
        }
    }

    /// Tells them, and the log.
    pub(super) fn announce(&self, event: &str, fields: Value) {
        self.broadcast(event, || fields.clone());
        log::info(event, fields);
    }
}

impl Observer for Shared {
    fn event(&self, event: Event<'_>) {
        let failures = {
            let progress = &mut lock(&self.state).progress;
            progress.hear(event);
            progress.counts.failures()
        };
        match event {
            Event::Started { run } => {
                self.change(|state| state.current.iter_mut().for_each(|job| job.run = Some(run.to_owned())));
                self.announce("run-started", json!({"run": run}));
            }
            Event::Step(step) => self.broadcast("step", || json!({"step": step})),
            Event::Planned { tests } => self.broadcast("planned", || json!({"tests": tests})),
            Event::Backend(backend) => self.announce(
                "backend",
                json!({"backend": backend.name, "status": backend.status, "reason": backend.reason}),
            ),
            Event::TestStarted { backend, suite, name } => {
                self.broadcast("test-started", || json!({"backend": backend, "suite": suite, "name": name}));
            }
            Event::TestFinished(test) => {
                self.broadcast("test-finished", || json!(test));
                if test.outcome.is_failure() && failures <= LOGGED {
                    let (id, reason) = (test.id(), digest::reason(test));
                    let fields = json!({"backend": test.backend, "test": id, "outcome": test.outcome, "reason": reason});
                    log::warn("test-failed", fields);
                }
            }
            Event::Warning(message) => {
                self.broadcast("warning", || json!({"message": message}));
                log::warn("warning", json!({"message": message}));
            }
            Event::Transfer { .. } | Event::TransferDone { .. } => {}
        }
    }
}
