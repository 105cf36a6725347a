//! Reads the quarantine from the issues.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{QuarantineService, stored_entries};
use crate::forge::body::IssueState;
use crate::forge::tracker::{Issue, IssueTracker};
use crate::model::quarantine::ListedEntry;
use crate::policy::quarantine::{Bug, Update};
use crate::store::outbox;
use crate::store::quarantine as bugs;
use crate::store::quarantine::{BugRecord, IssueLink};

/// What GitHub said about one bug.
pub(super) struct RemoteState {
    /// `None` where its issue is gone.
    pub link: Option<IssueLink>,
    /// `None` where the issue does not say.
    pub bug: Option<Bug>,
    pub closed: Option<Timestamp>,
}

impl RemoteState {
    /// `issue`, with what its open `duplicates` add. `own` is this runner's copy of the bug.
    pub fn of(tracker: &IssueTracker, issue: &Issue, duplicates: &[Issue], own: &Bug) -> Self {
        let mut link = tracker.link(issue);
        link.damaged = issue.closed.is_none() && (link.damaged || !duplicates.is_empty());
        let mut bug = match (&issue.state, issue.closed) {
            (IssueState::Known(bug), _) => Some(bug.clone()),
            (_, Some(_)) => Some(Bug { applied: Vec::new(), ..own.clone() }),
            (_, None) => None,
        };
        if let Some(bug) = &mut bug {
            if let Some(at) = issue.closed {
                bug.close(issue.number, at);
            }
            for duplicate in duplicates {
                if let IssueState::Known(other) = &duplicate.state {
                    bug.absorb(other);
                }
            }
        }
        Self { link: Some(link), bug, closed: issue.closed }
    }

    /// Brings `record` up to date, keeping the changes that still wait.
    pub fn settle(self, record: &mut BugRecord, waiting: &[Update]) {
        record.issue = self.link;
        if let Some(mut bug) = self.bug {
            bug.catch_up(waiting, self.closed, Timestamp::now());
            record.bug = bug;
        }
    }
}

pub(super) fn is_newer(issue: &Issue) -> Option<String> {
    let IssueState::Newer(version) = issue.state else { return None };
    Some(format!(
        "issue #{} holds state of version {version}, from a newer ci-orch; upgrade this one",
        issue.number
    ))
}

impl QuarantineService<'_> {
    pub(super) fn learn(&mut self) -> Result<()> {
        let (mut settings, variables) =
            (self.project.matrix.github.clone(), self.project.variables("", None));
        for text in settings.repo.iter_mut().chain(&mut settings.api_url) {
            *text = variables.text(text).map_err(anyhow::Error::msg)?;
        }
        self.tracker = IssueTracker::new(&settings, &self.project.env, &self.cancel)?;
        let Some(tracker) = &mut self.tracker else { return Ok(()) };
        for login in bugs::own_logins(self.store.db())? {
            tracker.trust(&login);
        }
        let before: BTreeMap<_, _> =
            bugs::all(self.store.db())?.into_iter().map(|record| (record.bug.key.clone(), record)).collect();
        let mut open: BTreeMap<String, Vec<Issue>> = BTreeMap::new();
        for issue in tracker.scan("open")? {
            open.entry(issue.key.clone().unwrap_or_default()).or_default().push(issue);
        }
        for (key, record) in before.iter().filter(|(_, record)| !record.bug.entries.is_empty()) {
            if let Some(link) = record.issue.as_ref().filter(|_| !open.contains_key(key)) {
                open.insert(key.clone(), tracker.fetch(link, key)?.into_iter().collect());
            }
        }

        let (mut remotes, mut unreadable) = (Vec::new(), Vec::new());
        for (key, issues) in open {
            let own = before
                .get(&key)
                .cloned()
                .unwrap_or_else(|| BugRecord { bug: Bug::new(&key, ""), ..BugRecord::default() });
            let remote = match issues.split_first() {
                Some((issue, _)) if issue.closed.is_none() && is_newer(issue).is_some() => {
                    unreadable.extend(is_newer(issue));
                    continue;
                }
                Some((issue, duplicates)) => RemoteState::of(tracker, issue, duplicates, &own.bug),
                None => RemoteState { link: None, bug: None, closed: None },
            };
            if remote.bug.is_some() || before.contains_key(&key) {
                remotes.push((own, remote));
            }
        }
        unreadable.into_iter().for_each(|warning| self.warn(warning));
        remotes.into_iter().try_for_each(|(own, remote)| self.take_in(own, remote))
    }

    fn take_in(&mut self, own: BugRecord, remote: RemoteState) -> Result<()> {
        let (key, was_closed) = (&own.bug.key, remote.closed.is_some());
        let mut record = own.clone();
        if let Some(snapshot) = &mut self.snapshot {
            remote.settle(&mut record, &outbox::waiting(self.store.db(), Some(key))?);
            snapshot.retain(|known| known.bug.key != *key);
            snapshot.push(record);
            return Ok(());
        }
        if remote.bug.as_ref() == Some(&own.bug) && remote.link == own.issue {
            return Ok(());
        }
        let record = self.store.write(|tx| {
            let mut record = bugs::get(tx, key)?.unwrap_or(record);
            // Otherwise another process has heard from GitHub since.
            if record.revision == own.revision {
                remote.settle(&mut record, &outbox::waiting(tx, Some(key))?);
                record.revision += 1;
                bugs::put(tx, &record)?;
            }
            Ok(record)
        })?;
        if was_closed && record.bug.entries.is_empty() {
            let released = stored_entries(self.project, &own).into_iter().map(|stored| stored.listed);
            self.closed.extend(released.map(|listed| ListedEntry {
                reason: "its issue was closed".to_owned(),
                next_recheck: None,
                ..listed
            }));
        }
        Ok(())
    }
}
