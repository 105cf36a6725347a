//! The rounds of a recheck: the probe and the tests that crashed, until one breaks or all are clean.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Trial;
use crate::exec::probe::Health;
use crate::model::attempt::{Attempt, Outcome, Status};

/// `gone` are the tests that no longer exist, or skip.
#[derive(Clone, Serialize, Deserialize)]
pub enum Rounds {
    Clean { gone: Vec<String> },
    Broke { round: u32, why: String, backtrace: Option<String>, gone: Vec<String> },
}

impl Trial<'_> {
    /// An error means that this host cannot tell.
    pub fn rounds(&mut self, tests: &[String], rounds: u32) -> Result<Rounds> {
        let mut gone = Vec::new();
        for round in 1..=rounds {
            match self.probe()? {
                Health::Healthy => {}
                Health::Absent(why) | Health::Unavailable(why) => bail!(why),
                Health::ProjectCrash(attempt) => {
                    bail!("the probe crashed in the project's own code: {}", describe(&attempt))
                }
                Health::Broken { attempt, .. } => return Ok(broke(round, "the probe", &attempt, gone)),
            }
            for test in tests {
                if gone.contains(test) {
                    continue;
                }
                match self.test(test)? {
                    None | Some(Attempt { status: Status::Skip, .. }) => gone.push(test.clone()),
                    Some(Attempt {
                        status: Status::Pass | Status::XFail | Status::XPass,
                        crash: None,
                        ..
                    }) => {}
                    Some(attempt) => return Ok(broke(round, test, &attempt, gone)),
                }
            }
        }
        Ok(Rounds::Clean { gone })
    }
}

fn broke(round: u32, who: &str, attempt: &Attempt, gone: Vec<String>) -> Rounds {
    let backtrace = attempt.crash.as_ref().and_then(|crash| crash.backtrace.clone());
    Rounds::Broke { round, why: format!("{who}: {}", describe(attempt)), backtrace, gone }
}

fn describe(attempt: &Attempt) -> String {
    let said = attempt.crash.as_ref().map(|crash| crash.headline()).or_else(|| attempt.message.clone());
    said.unwrap_or_else(|| Outcome::from(attempt.status).to_string())
}
