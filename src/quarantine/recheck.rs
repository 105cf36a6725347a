//! Runs the probe and the tests that crashed, round after round, and decides.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;

use super::{QuarantineService, StoredEntry, identity};
use crate::config::backend::Backend;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::ExecContext;
use crate::exec::trial::{Rounds, Trial};
use crate::forge::actions;
use crate::model::event::Event;
use crate::model::quarantine::{Listed, QuarantineNews};
use crate::model::text::{count, file_stem};
use crate::policy::quarantine::{Change, Entry, RunnerIdentity};
use crate::project::{Project, shown};
use crate::report::text::shorten;

/// Folders of backtraces that rechecks leave in the state folder.
const KEPT_RECHECKS: usize = 20;

/// Where a recheck outside a run keeps its backtraces. The oldest such folders go.
pub fn new_recheck_folder(project: &Project) -> PathBuf {
    let all = project.state_dir.join("rechecks");
    let mut folders: Vec<_> =
        fs::read_dir(&all).into_iter().flatten().flatten().map(|folder| folder.path()).collect();
    folders.sort();
    for old in folders.iter().rev().skip(KEPT_RECHECKS) {
        let _ = fs::remove_dir_all(old);
    }
    all.join(format!("{}-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S"), std::process::id()))
}

pub struct Rechecked {
    pub entry: Listed,
    pub verdict: Verdict,
}

/// Each with its reason; that of the last two reads on from "the recheck".
pub enum Verdict {
    Released(String),
    Failed(String),
    /// This runner could not try.
    Undecided(String),
}

/// What a recheck runs, so that entries which ask for the same share one.
type Plan = (Option<String>, Vec<String>, u32);

impl QuarantineService<'_> {
    /// Rechecks the entries that bind this runner, all or those that are due. Then those that were made on
    /// this branch with other pins, unless the present pins are quarantined too.
    pub fn recheck(
        &mut self,
        context: &ExecContext<'_>,
        backend: &Backend,
        only_due: bool,
    ) -> Result<Vec<Rechecked>> {
        self.must_write()?;
        let (project, identity) = (self.project, identity::here(self.project, backend));
        let (mut done, mut results) = (Vec::new(), Vec::new());
        if self.next_to_recheck(backend, &identity, only_due, &done)?.is_none() {
            return Ok(results);
        }
        // Whoever waits here finds the recheck done.
        let _lock = match self.lock(&file_stem(&["recheck", &backend.name])) {
            Err(_) if self.cancel.signal().is_some() => return Ok(results),
            lock => lock?,
        };
        let (mut installed, mut tried) = (None, Vec::<(Plan, Result<Rounds, String>)>::new());
        while let Some(held) = self
            .next_to_recheck(backend, &identity, only_due, &done)?
            .filter(|_| context.cancel.signal().is_none())
        {
            done.push((held.bug.clone(), held.entry.id()));
            let rounds = held.entry.rounds(&project.matrix.quarantine, held.relapses);
            let plan = (held.entry.device.clone(), held.entry.tests.clone(), rounds);
            let outcome = tried.iter().find(|(other, _)| *other == plan).map(|(_, outcome)| outcome.clone());
            let outcome = outcome.unwrap_or_else(|| {
                self.observer.event(Event::Step(&format!(
                    "rechecking {}, {}",
                    held.listed.subject(),
                    count(rounds as usize, "round")
                )));
                let installed = installed.get_or_insert_with(|| {
                    InstalledBackend::prepare(
                        project,
                        backend,
                        &project.pins_of(backend),
                        self.observer,
                        &context.cancel,
                    )
                });
                let installed = installed.as_ref().map_err(|error| format!("{error:#}"))?;
                let trial = Trial::new(context, installed, held.entry.device.as_deref());
                trial
                    .and_then(|mut trial| trial.rounds(&held.entry.tests, rounds))
                    .map_err(|error| format!("{error:#}"))
            });
            tried.push((plan, outcome.clone()));
            if context.cancel.signal().is_none() {
                let verdict = self.decide(context, &held, &identity, rounds, outcome)?;
                results.push(Rechecked { entry: held.listed, verdict });
            }
        }
        Ok(results)
    }

    /// For a run whose tests go to a cluster: the entries that are due, each with its rounds and the tests that a
    /// round runs after the probe. An entry without a host can be rechecked on any node.
    pub fn due_on_nodes(&self, backend: &Backend) -> Result<Vec<(Listed, u32, Vec<String>)>> {
        let (rules, now) = (&self.project.matrix.quarantine, Timestamp::now());
        let mut entries = if self.is_read_only() { Vec::new() } else { self.entries_of(&backend.name)? };
        entries.retain(|StoredEntry { entry, .. }| {
            let node = RunnerIdentity {
                host: entry.host.clone().unwrap_or_default(),
                ..identity::elsewhere(self.project, backend)
            };
            entry.is_due(&node, rules, now)
        });
        Ok(entries
            .into_iter()
            .map(|held| (held.listed, held.entry.rounds(rules, held.relapses), held.entry.tests))
            .collect())
    }

    /// Takes the result for one of [`Self::due_on_nodes`]: all rounds were clean, or which was not and why.
    pub fn rechecked_on_node(
        &mut self,
        entry: &Listed,
        result: Result<(), (u32, String)>,
    ) -> Result<Option<QuarantineNews>> {
        let same =
            |held: &StoredEntry| (held.listed.subject(), held.listed.since) == (entry.subject(), entry.since);
        let Some(held) = self.entries_of(&entry.backend)?.into_iter().find(same) else { return Ok(None) };
        let Err((round, why)) = result else {
            let rounds = held.entry.rounds(&self.project.matrix.quarantine, held.relapses);
            return self
                .lift(&held, format!("{} on the cluster", count(rounds as usize, "clean round")), false)
                .map(Some);
        };
        let why = shorten(&self.mask(&why), 300);
        self.warn(format!("the recheck of {} failed in round {round}: {why}", entry.subject()));
        self.change(
            &held.bug,
            &entry.backend,
            Change::RecheckFailed { entry: held.entry.id(), round, why, system: None, gone: Vec::new() },
        )?;
        Ok(None)
    }

    fn next_to_recheck(
        &self,
        backend: &Backend,
        identity: &RunnerIdentity,
        only_due: bool,
        done: &[(String, String)],
    ) -> Result<Option<StoredEntry>> {
        let (mut entries, now) = (self.entries_of(&backend.name)?, Timestamp::now());
        let binding: Vec<Entry> = entries
            .iter()
            .map(|held| held.entry.clone())
            .filter(|entry| entry.binds(identity) && !entry.is_expired(now))
            .collect();
        entries.retain(|held| !held.entry.manual && !done.contains(&(held.bug.clone(), held.entry.id())));
        entries.sort_by_key(|held| (!held.entry.binds(identity), !held.entry.is_whole()));
        Ok(entries.into_iter().find(|StoredEntry { entry, .. }| {
            if entry.binds(identity) {
                return !only_due || entry.is_due(identity, &self.project.matrix.quarantine, now);
            }
            let covered = binding
                .iter()
                .any(|other| other.is_whole() || (other.test.is_some() && other.test == entry.test));
            !covered && entry.is_superseded(identity, self.branch().as_deref())
        }))
    }

    fn branch(&self) -> Option<String> {
        actions::branch(&self.project.env).or_else(|| self.project.git().branch.clone())
    }

    fn decide(
        &self,
        context: &ExecContext<'_>,
        held: &StoredEntry,
        identity: &RunnerIdentity,
        rounds: u32,
        outcome: Result<Rounds, String>,
    ) -> Result<Verdict> {
        let entry = &held.entry;
        let pins = if entry.binds(identity) { "" } else { " on the new pins or settings" };
        Ok(match outcome {
            Err(why) => Verdict::Undecided(self.mask(&format!("could not run: {why}"))),
            Ok(Rounds::Clean { gone }) => {
                let why = match entry.test {
                    Some(_) if !gone.is_empty() => "the test no longer exists, or skips".to_owned(),
                    _ => format!("{}{pins}, on {}", count(rounds as usize, "clean round"), identity.host),
                };
                self.lift(held, why.clone(), entry.binds(identity))?;
                Verdict::Released(why)
            }
            Ok(Rounds::Broke { round, why, backtrace, gone }) => {
                let why = shorten(&self.mask(&why), 300);
                if entry.binds(identity) {
                    let failed = Change::RecheckFailed {
                        entry: entry.id(),
                        round,
                        why: why.clone(),
                        system: entry.system_of(identity),
                        gone,
                    };
                    self.change(&held.bug, &held.listed.backend, failed)?;
                }
                let backtrace = backtrace
                    .map(|file| format!("; see {}", shown(&context.out.join(file))))
                    .unwrap_or_default();
                Verdict::Failed(format!("failed in round {round} of {rounds}{pins}: {why}{backtrace}"))
            }
        })
    }
}
