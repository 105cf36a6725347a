//! The issues of wrong results that a new version brings. They quarantine nothing.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::QuarantineService;
use crate::config::backend::Backend;
use crate::model::crash::Rule;
use crate::model::outcome::Outcome;
use crate::model::quarantine::{Finding, Scope};
use crate::model::report::{BackendReport, Report};
use crate::model::test_result::TestResult;
use crate::model::text::short_hash;
use crate::policy::quarantine::{Change, Entry, RunnerIdentity, Writeup};

/// The issue lists the rest, and closes when these pass.
const MOST_TRACKED: usize = 20;

fn finding(test: &TestResult) -> Option<Finding> {
    let found = test.investigation.as_ref()?;
    let conclusion = &found.conclusion;
    (conclusion.rule == Some(Rule::ChangedResult) && !conclusion.is_fixed_later).then(|| Finding {
        backend: test.backend.to_string(),
        scope: Scope::Test(test.id()),
        rule: conclusion.rule,
        proof: found.proof,
        reason: found.why.clone(),
        tests: vec![test.id()],
        crashes: conclusion.failures,
        attempts: conclusion.runs,
        command: test.detail.as_ref().and_then(|detail| detail.command.clone()),
        log: test.log.clone(),
        ..Finding::default()
    })
}

impl QuarantineService<'_> {
    /// Drafts one issue for a backend's changed results, and with `file_regressions` queues it. Gives the places
    /// of those tests in the report, with the draft.
    pub(super) fn track_changed_results(
        &self,
        report: &Report,
        (backend, tested, identity): (&Backend, &BackendReport, &RunnerIdentity),
        out: &Path,
    ) -> Result<Vec<(usize, Option<String>)>> {
        let tests = || {
            report.tests.iter().enumerate().filter(|(_, it)| *it.backend == backend.name && !tested.fallback)
        };
        let tracked = self.tracked_results(&backend.name)?;
        for (bug, entry) in tracked.iter().filter(|_| !self.is_read_only()) {
            let is_ours =
                entry.holds_for(identity) || entry.is_superseded(identity, report.run.branch.as_deref());
            if is_ours
                && tests().any(|(_, test)| test.outcome == Outcome::Pass && entry.test == Some(test.id()))
            {
                self.change(bug, &backend.name, Change::release(entry, "it passes again".to_owned(), false))?;
            }
        }
        let (places, findings): (Vec<usize>, Vec<Finding>) =
            tests().filter_map(|(at, test)| Some((at, finding(test)?))).unzip();
        if findings.is_empty() {
            return Ok(Vec::new());
        }
        let key = short_hash([&backend.name, "changed results", &identity.folder]);
        let writeup = self.writeup(report, tested, &findings.iter().collect::<Vec<_>>(), out);
        let draft = write_draft(&writeup, &key, out).ok();

        let is_new = |it: &&Finding| tracked.iter().all(|(_, entry)| entry.test.as_ref() != it.tests.first());
        let new = findings.iter().filter(is_new).take(MOST_TRACKED.saturating_sub(tracked.len()));
        let entry =
            |it| Ok(Entry { is_changed_result: true, ..self.entry(it, backend, tested, identity, report)? });
        let entries = new.map(entry).collect::<Result<Vec<_>>>()?;
        if self.project.matrix.github.file_regressions && !self.is_read_only() && !entries.is_empty() {
            self.change(&key, &backend.name, Change::Add { entries, writeup })?;
        }
        Ok(places.into_iter().map(|at| (at, draft.clone())).collect())
    }

    /// With the keys of their bugs.
    fn tracked_results(&self, backend: &str) -> Result<Vec<(String, Entry)>> {
        let bugs = self.records()?.into_iter().map(|record| record.bug).filter(|bug| bug.backend == backend);
        let entries = bugs.flat_map(|bug| bug.entries.into_iter().map(move |entry| (bug.key.clone(), entry)));
        Ok(entries.filter(|(_, entry)| entry.is_changed_result).collect())
    }

    /// Gives each changed result the page of its issue, where that has been filed.
    pub(super) fn link_changed_results(&self, report: &mut Report) -> Result<()> {
        for record in
            self.records()?.iter().filter(|it| it.bug.entries.iter().any(|entry| entry.is_changed_result))
        {
            let tests = report.tests.iter_mut().filter(|test| *test.backend == record.bug.backend);
            for found in tests.flat_map(|test| &mut test.investigation).filter(|found| found.draft.is_some())
            {
                found.issue_url = record.issue.as_ref().map(|issue| issue.url.clone());
            }
        }
        Ok(())
    }
}

fn write_draft(writeup: &Writeup, key: &str, out: &Path) -> Result<String> {
    let path = format!("issues/{key}.md");
    fs::create_dir_all(out.join("issues"))?;
    fs::write(out.join(&path), format!("# {}\n\n{}", writeup.title, writeup.markdown))?;
    Ok(path)
}
