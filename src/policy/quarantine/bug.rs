//! The state machine: a bug, and the updates that move it.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::model::quarantine::Finding;
use crate::model::text::{count, short_hash};

const MAX_HISTORY: usize = 12;
const MAX_APPLIED: usize = 200;
/// How often other hosts release what one host finds, before that host is taken to be the unhealthy one.
const BOUNCES: u32 = 2;
/// How far two hosts' clocks may be apart without changing the order of events.
const SKEW: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bug {
    pub key: String,
    pub backend: String,
    pub entries: Vec<Entry>,
    /// Whether it ever had an entry.
    pub seen: bool,
    pub relapses: u32,
    /// A host whose entries other hosts' rechecks released, and how often in a row.
    pub suspect: Option<(String, u32)>,
    pub history: Vec<Happening>,
    /// The ids of the latest updates.
    pub applied: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Happening {
    pub id: String,
    pub at: Timestamp,
    pub what: String,
}

/// An issue as it is first filed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writeup {
    pub title: String,
    pub markdown: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub id: String,
    /// The key of the bug.
    pub bug: String,
    pub backend: String,
    pub at: Timestamp,
    pub host: String,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Add {
        entries: Vec<Entry>,
        writeup: Writeup,
    },
    Release {
        entry: String,
        since: Timestamp,
        why: String,
        by_recheck: bool,
    },
    /// It broke again in round `round`. The tests in `gone` no longer exist.
    RecheckFailed {
        entry: String,
        round: u32,
        why: String,
        system: Option<String>,
        gone: Vec<String>,
    },
    Bisected {
        markdown: String,
    },
}

impl Change {
    pub fn release(entry: &Entry, why: String, by_recheck: bool) -> Self {
        Self::Release { entry: entry.id(), since: entry.since, why, by_recheck }
    }

    pub fn writeup(&self) -> Option<&Writeup> {
        match self {
            Self::Add { writeup, .. } => Some(writeup),
            _ => None,
        }
    }
}

impl Update {
    /// Whether it lay in an outbox while its issue was closed, and so must not reopen it. Its age is
    /// taken on both clocks, so that a runner whose clock is behind is still heard.
    pub fn predates(&self, closed: Timestamp, now: Timestamp) -> bool {
        self.change.writeup().is_some() && closed.min(now).duration_since(self.at) > SKEW
    }
}

impl Bug {
    pub fn new(key: &str, backend: &str) -> Self {
        Self { key: key.to_owned(), backend: backend.to_owned(), ..Self::default() }
    }

    pub fn key_of_signature(backend: &str, signature: &str) -> String {
        short_hash([backend, "crash", signature])
    }

    pub fn key_of_finding(finding: &Finding) -> String {
        match finding.signature() {
            Some(signature) => Self::key_of_signature(&finding.backend, signature),
            None if finding.tests.is_empty() => short_hash([&finding.backend, "probe"]),
            None => short_hash([&finding.backend, "tests"]),
        }
    }

    pub fn key_of_manual(backend: &str, entry: &Entry) -> String {
        short_hash([backend, "manual", &entry.id()])
    }

    pub fn has_applied(&self, update: &Update) -> bool {
        self.applied.contains(&update.id)
    }

    /// Applies `update`, unless it was applied before. Returns what happened, if anything did.
    pub fn apply(&mut self, update: &Update) -> Option<String> {
        if self.has_applied(update) {
            return None;
        }
        push_bounded(&mut self.applied, update.id.clone(), MAX_APPLIED);
        let what = match &update.change {
            Change::Add { entries, .. } => self.add(entries)?,
            Change::Release { entry, since, why, by_recheck } => {
                // An entry made after this release is a relapse, which it says nothing about.
                let meant = |e: &Entry| e.id() == *entry && (e.since == *since || e.since < update.at);
                let released = self.entries.remove(self.entries.iter().position(meant)?);
                if *by_recheck {
                    self.note_bounce(&released.found_on, &update.host);
                }
                let verb = if released.is_changed_result { "fixed" } else { "released" };
                format!("{verb} {}: {why}", released.subject(&self.backend))
            }
            Change::RecheckFailed { entry, round, why, system, gone } => {
                let entry = self.entries.iter_mut().find(|e| e.id() == *entry)?;
                entry.checked = update.at;
                entry.failed_rechecks = entry.failed_rechecks.saturating_add(1);
                entry.crashes = entry.crashes.saturating_add(1);
                entry.attempts = entry.attempts.saturating_add(*round);
                entry.tests.retain(|test| !gone.contains(test));
                entry.note_systems(system.clone());
                format!("recheck of {} failed in round {round}: {why}", entry.subject(&self.backend))
            }
            Change::Bisected { .. } => format!("bisected {}", self.backend),
        };
        self.remember(&update.id, update.at, &what);
        Some(what)
    }

    /// Applies what waits in an outbox to the state that an issue holds. Returns the updates that changed it,
    /// each with what happened.
    pub fn catch_up<'u>(
        &mut self,
        updates: &'u [Update],
        closed: Option<Timestamp>,
        now: Timestamp,
    ) -> Vec<(&'u Update, String)> {
        let current =
            updates.iter().filter(|update| !closed.is_some_and(|closed| update.predates(closed, now)));
        current.filter_map(|update| Some((update, self.apply(update)?))).collect()
    }

    /// A maintainer closed the issue, which releases everything.
    pub fn close(&mut self, issue: u64, at: Timestamp) {
        for entry in std::mem::take(&mut self.entries) {
            let what = format!("released {}: issue {issue} was closed", entry.subject(&self.backend));
            self.remember(&short_hash([&self.key, &entry.id(), &entry.since.to_string()]), at, &what);
        }
    }

    /// Takes in the entries that it lacks from a second issue of the same bug.
    pub fn absorb(&mut self, other: &Self) {
        for entry in &other.entries {
            if !self.entries.iter().any(|known| known.id() == entry.id()) {
                self.insert(entry.clone());
            }
        }
    }

    fn add(&mut self, entries: &[Entry]) -> Option<String> {
        let mut first = entries.first()?.clone();
        let known = self.entries.iter().any(|entry| entry.id() == first.id());
        let relapse = self.seen && self.entries.is_empty() && !first.manual;
        self.relapses = self.relapses.saturating_add(u32::from(relapse));
        self.narrow(&mut first);
        for mut entry in entries.iter().cloned() {
            self.narrow(&mut entry);
            self.insert(entry);
        }
        let verb = match (relapse, known && !first.manual) {
            _ if first.is_changed_result => "changed result:",
            (true, _) => "relapse: quarantined",
            (_, true) => "seen again:",
            _ => "quarantined",
        };
        let others = match entries.len() - 1 {
            0 => String::new(),
            more => format!(" and {}", count(more, "other")),
        };
        Some(format!("{verb} {}{others}: {}", first.subject(&self.backend), first.reason))
    }

    /// Keeps a host that is unhealthy by itself from stopping the healthy ones, and the issue from flapping.
    fn narrow(&self, entry: &mut Entry) {
        if let Some((host, BOUNCES..)) = &self.suspect
            && *host == entry.found_on
            && entry.binding.is_some()
        {
            entry.host = Some(host.clone());
        }
    }

    fn note_bounce(&mut self, found_on: &str, released_by: &str) {
        let before = self.suspect.take().filter(|(host, _)| host == found_on).map_or(0, |(_, times)| times);
        if found_on != released_by {
            self.suspect = Some((found_on.to_owned(), before.saturating_add(1)));
        }
    }

    fn insert(&mut self, entry: Entry) {
        self.seen = true;
        match self.entries.iter_mut().find(|known| known.id() == entry.id()) {
            Some(known) if entry.manual => *known = Entry { since: known.since, ..entry },
            Some(known) => {
                known.checked = entry.checked;
                if known.is_suspected() {
                    known.proof = entry.proof;
                }
                known.crashes = known.crashes.saturating_add(entry.crashes);
                known.attempts = known.attempts.saturating_add(entry.attempts);
                known.note_tests_of(&entry);
                known.note_systems(entry.systems);
                known.last_good = known.last_good.take().or(entry.last_good);
            }
            None => self.entries.push(entry),
        }
        self.fold_tests_into_backends();
    }

    fn fold_tests_into_backends(&mut self) {
        let (tests, mut kept): (Vec<_>, Vec<_>) = self.entries.drain(..).partition(|e| e.test.is_some());
        for test in tests {
            let covers = |e: &&mut Entry| e.is_whole() && e.binding == test.binding && e.host == test.host;
            match kept.iter_mut().find(covers) {
                Some(whole) => whole.note_tests_of(&test),
                None => kept.push(test),
            }
        }
        self.entries = kept;
    }

    fn remember(&mut self, id: &str, at: Timestamp, what: &str) {
        let what = what.chars().take(240).collect();
        push_bounded(&mut self.history, Happening { id: id.to_owned(), at, what }, MAX_HISTORY);
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T, limit: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(limit));
}
