//! Before a backend is tested: what is set aside, and on which pins the rest runs.

use anyhow::Result;
use jiff::Timestamp;

use super::{QuarantineService, Rechecked, StoredEntry, Verdict, identity, news};
use crate::config::backend::Backend;
use crate::config::pins::Pins;
use crate::exec::launch::ExecContext;
use crate::model::quarantine::{Listed, Movement, QuarantineNews};
use crate::policy::quarantine::{Binding, RunnerIdentity, same_publishers};

/// What the quarantine asks of one backend on this runner.
#[derive(Debug, Default)]
pub struct Standing {
    pub whole: Option<Listed>,
    /// This host's devices. Where the tests run elsewhere, all hosts and devices that are set aside.
    pub devices: Vec<Listed>,
    pub tests: Vec<Listed>,
    /// The last healthy pins, to test on in spite of `whole`.
    pub fallback: Option<Pins>,
    pub news: Vec<QuarantineNews>,
}

impl QuarantineService<'_> {
    /// Ends what has expired and runs the rechecks that are due; those not with `remote`, where the tests
    /// run on other hosts.
    pub fn admit(&mut self, context: &ExecContext<'_>, backend: &Backend, remote: bool) -> Result<Standing> {
        let closed = self.closed.extract_if(.., |listed| listed.backend == backend.name);
        let mut standing = Standing {
            news: closed.map(|listed| news(Movement::Released, listed)).collect(),
            ..Standing::default()
        };
        if !self.is_read_only() {
            standing.news.extend(self.expire(Some(&backend.name))?);
            for Rechecked { entry, verdict } in
                if remote { Vec::new() } else { self.recheck(context, backend, true)? }
            {
                match verdict {
                    Verdict::Released(why) => standing
                        .news
                        .push(news(Movement::Released, Listed { reason: why, next_recheck: None, ..entry })),
                    Verdict::Failed(why) | Verdict::Undecided(why) => {
                        self.warn(format!("the recheck of {} {why}", entry.subject()))
                    }
                }
            }
        }

        let own = if remote {
            identity::elsewhere(self.project, backend)
        } else {
            identity::here(self.project, backend)
        };
        let (entries, now) = (self.entries_of(&backend.name)?, Timestamp::now());
        standing.fallback = self.fallback(backend, &own, &entries)?;
        let used = on_pins(&own, standing.fallback.as_ref());
        for StoredEntry { entry, listed, .. } in
            entries.into_iter().filter(|held| !held.entry.is_expired(now))
        {
            let on_a_node = remote && entry.host.is_some() && entry.test.is_none();
            let identity = if entry.is_whole() { &own } else { &used };
            if !(entry.binds(identity) || on_a_node && entry.holds_for(&identity.binding)) {
                continue;
            }
            let overdue = entry.is_overdue(&self.project.matrix.quarantine, now);
            standing
                .news
                .push(news(if overdue { Movement::Overdue } else { Movement::Obeyed }, listed.clone()));
            if entry.test.is_some() {
                standing.tests.push(listed);
            } else if on_a_node || entry.device.is_some() {
                standing.devices.push(listed);
            } else {
                standing.whole.get_or_insert(listed);
            }
        }
        self.identities.insert(backend.name.clone(), own);
        Ok(standing)
    }

    /// Whether a job for `backend` would only say that it is quarantined, and pass.
    pub fn would_idle(&self, backend: &Backend) -> Result<bool> {
        let (identity, rules, now) =
            (identity::elsewhere(self.project, backend), &self.project.matrix.quarantine, Timestamp::now());
        let mut entries = self.entries_of(&backend.name)?;
        entries.retain(|held| held.entry.holds_for(&identity.binding));
        let stops_all = |held: &StoredEntry| {
            held.entry.is_whole() && held.entry.host.is_none() && !held.entry.is_expired(now)
        };
        let may_write = !crate::forge::actions::is_pull_request(&self.project.env);
        let has_work = |held: &StoredEntry| {
            held.entry.is_overdue(rules, now) || (may_write && held.entry.is_due(&identity, rules, now))
        };
        Ok(entries.iter().any(stops_all)
            && !entries.iter().any(has_work)
            && !backend.required
            && backend.fallback.is_none())
    }

    pub(super) fn expire(&self, backend: Option<&str>) -> Result<Vec<QuarantineNews>> {
        let (records, now) = (self.records()?, Timestamp::now());
        let all = records.iter().flat_map(|record| super::held(self.project, record));
        let expired = all.filter(|held| {
            held.entry.is_expired(now) && backend.is_none_or(|name| name == held.listed.backend)
        });
        expired.map(|held| self.lift(&held, "its time is up".to_owned(), false)).collect()
    }

    /// The pins of this runner's last healthy run of `backend`, unless they are the present ones.
    pub(super) fn last_good(&self, backend: &Backend) -> Result<Option<Pins>> {
        let pins = self.store.last_healthy(&backend.name)?.map(|healthy| healthy.pins);
        let pins = pins.and_then(|pins| serde_json::from_value::<Pins>(pins).ok());
        Ok(pins.filter(|pins| pins.key() != self.project.pins_of(backend).key()))
    }

    fn fallback(
        &mut self,
        backend: &Backend,
        own: &RunnerIdentity,
        entries: &[StoredEntry],
    ) -> Result<Option<Pins>> {
        let now = Timestamp::now();
        let stopping = |identity: &RunnerIdentity| {
            let all = entries.iter().map(|held| &held.entry);
            all.filter(|entry| entry.is_whole() && entry.binds(identity) && !entry.is_expired(now))
                .collect::<Vec<_>>()
        };
        if backend.fallback.is_none() || stopping(own).is_empty() {
            return Ok(None);
        }
        // The issue comes first, so that all runners fall back alike.
        let told = stopping(own).into_iter().find_map(|entry| entry.last_good.clone());
        let (mut told, known) =
            (told.and_then(|pins| serde_json::from_value::<Pins>(pins).ok()), self.last_good(backend)?);
        if told != known && told.take_if(|told| !same_publishers(told, &self.project.pins)).is_some() {
            self.warn(format!(
                "the last good pins in the issue of {} come from another source than its present pins, \
                 so they are not used",
                backend.name
            ));
        }
        Ok(told.into_iter().chain(known).find(|pins| stopping(&on_pins(own, Some(pins))).is_empty()))
    }
}

fn on_pins(identity: &RunnerIdentity, pins: Option<&Pins>) -> RunnerIdentity {
    let pins = pins.map_or_else(|| identity.binding.pins.clone(), Pins::key);
    RunnerIdentity { binding: Binding { pins, ..identity.binding.clone() }, ..identity.clone() }
}
