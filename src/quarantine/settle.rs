//! After the tests: a report's findings become entries.

use crate::sys::run_helper;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::{QuarantineService, identity, news, stored_entries};
use crate::backend::has_hardware_error;
use crate::config::backend::Backend;
use crate::forge::writeup::BugEvidence;
use crate::model::quarantine::{Finding, ListedEntry, Movement, QuarantineNews};
use crate::model::report::{BackendReport, Report};
use crate::policy::quarantine::{
    Bug, Change, Entry, RunnerIdentity, Writeup, clears_suspicion, passed_on_new_pins,
};
use crate::report::text::shorten;
use crate::store::reports;

const COMPILERS: [&str; 9] = ["icpx", "icx", "dpcpp", "nvcc", "hipcc", "clang++", "clang", "g++", "gcc"];

impl QuarantineService<'_> {
    /// Makes an entry of each finding, or says that a read-only run would have.
    /// Call it before the exit code is chosen.
    pub fn settle(&mut self, report: &mut Report, out: &Path) -> Result<()> {
        let (mut moved, mut issues) = (Vec::new(), Vec::new());
        for tested in &report.backends {
            let Some(backend) = self.project.matrix.backends.get(&tested.name) else { continue };
            let identity = match self.identities.get(&backend.name) {
                Some(identity) => identity.clone(),
                None => RunnerIdentity {
                    host: report.run.host.clone(),
                    ..identity::elsewhere(self.project, backend)
                },
            };
            let mut by_bug: Vec<(String, Vec<&Finding>)> = Vec::new();
            for finding in report.findings.iter().filter(|finding| finding.backend == backend.name) {
                let key = self.bug_of(finding, &identity, &by_bug)?;
                match by_bug.iter_mut().find(|(known, _)| *known == key) {
                    Some((_, findings)) => findings.push(finding),
                    None => by_bug.push((key, vec![finding])),
                }
            }
            for (key, findings) in &by_bug {
                let entries =
                    findings.iter().map(|finding| self.entry(finding, backend, tested, &identity, report));
                let entries = entries.collect::<Result<Vec<_>>>()?;
                moved.extend(
                    self.add_found(key, backend, entries, || self.writeup(report, tested, findings, out))?,
                );
            }
            for stored in self.entries_of(&backend.name)?.iter().filter(|_| !self.is_read_only()) {
                // Where the tests ran here, `admit` has rechecked the new pins.
                let is_unchecked = identity.system.is_none() && by_bug.is_empty();
                if is_unchecked && passed_on_new_pins(&stored.entry, &identity, tested, report) {
                    moved.push(self.lift(stored, "it passed on new pins or settings".to_owned(), false)?);
                } else if clears_suspicion(&stored.entry, &identity, tested, report) {
                    moved.push(self.lift(stored, "its tests pass again".to_owned(), false)?);
                }
            }
            issues.extend(self.track_changed_results(report, (backend, tested, &identity), out)?);
        }
        for (test, draft) in issues {
            report.tests[test].investigation.iter_mut().for_each(|found| found.draft.clone_from(&draft));
        }
        for news in moved {
            // A merged report has the news of its shards already.
            report.quarantine.retain(|known| {
                let (a, b) = (&known.entry, &news.entry);
                (a.subject(), &a.signature, &a.pins) != (b.subject(), &b.signature, &b.pins)
            });
            for backend in report.backends.iter_mut().filter(|it| it.name == news.entry.backend) {
                let is_over = |it: &String| {
                    news.movement == Movement::Released && news.entry.signatures().any(|own| own == it)
                };
                backend.suspected.retain(|signature| !is_over(signature));
            }
            report.quarantine.push(news);
        }
        Ok(())
    }

    /// Crashes at one faulting instruction are one bug, by whichever way they came there.
    fn bug_of(
        &self,
        finding: &Finding,
        identity: &RunnerIdentity,
        found: &[(String, Vec<&Finding>)],
    ) -> Result<String> {
        let instruction =
            |it: &Finding| it.crash.as_ref().filter(|_| !it.tests.is_empty())?.instruction.clone();
        let (own, Some(place)) = (Bug::key_of_finding(finding), instruction(finding)) else {
            return Ok(Bug::key_of_finding(finding));
        };
        let mut stored = self.entries_of(&finding.backend)?;
        stored.retain(|it| it.entry.holds_for(identity) && it.entry.has_crash_of(finding));
        let of_entry = stored.into_iter().map(|stored| stored.bug).min_by_key(|key| *key != own);
        let of_run =
            found.iter().find(|(_, others)| others.iter().any(|it| instruction(it).as_ref() == Some(&place)));
        Ok(of_entry.or(of_run.map(|(key, _)| key.clone())).unwrap_or(own))
    }

    pub(super) fn entry(
        &self,
        finding: &Finding,
        backend: &Backend,
        tested: &BackendReport,
        identity: &RunnerIdentity,
        report: &Report,
    ) -> Result<Entry> {
        let mut entry = Entry::found(finding, identity, Timestamp::now());
        entry.reason = shorten(&self.mask(&entry.reason), 400);
        entry.blames_device =
            finding.identity.is_some() && (finding.sibling_passed || has_hardware_error(&finding.reason));
        entry.pins = tested.pins.clone();
        if let Some((binding, used)) = entry.binding.as_ref().zip(tested.fingerprint.as_ref())
            && binding.pins == used.pins_key
        {
            entry.pin_identities = used.pin_identities.clone();
        }
        entry.branch = report.run.branch.clone();
        if entry.is_whole() && entry.binding.is_some() && backend.fallback.is_some() {
            // A runner with no history passes on what an earlier entry knew.
            let inherited =
                self.entries_of(&backend.name)?.into_iter().rev().find_map(|stored| stored.entry.last_good);
            let pins = self
                .last_good(backend)?
                .map(|it| serde_json::to_value(it.for_an_issue()))
                .transpose()?
                .or(inherited);
            let is_public = |text: String| self.mask(&text) == text && !text.contains(['@', '?']);
            entry.last_good = pins.filter(|pins| is_public(pins.to_string()));
        }
        Ok(entry)
    }

    fn add_found(
        &self,
        key: &str,
        backend: &Backend,
        entries: Vec<Entry>,
        writeup: impl FnOnce() -> Writeup,
    ) -> Result<Vec<QuarantineNews>> {
        if self.is_read_only() {
            let listed =
                entries.iter().map(|entry| entry.listed(&backend.name, &self.project.matrix.quarantine));
            return Ok(listed
                .map(|listed| news(Movement::Withheld, ListedEntry { next_recheck: None, ..listed }))
                .collect());
        }
        let mut known = self.entries_of(&backend.name)?;
        known.retain(|stored| stored.bug == key);
        // What a shard or an earlier part of the run has entered must not be counted again.
        let may_be_entered = !self.identities.contains_key(&backend.name) || self.resumed_from.is_some();
        let entered = |entry: &Entry| {
            known.iter().any(|stored| {
                stored.entry.covers(entry) && entry.tests.iter().all(|test| stored.entry.tests.contains(test))
            })
        };
        if !(may_be_entered && entries.iter().all(entered)) {
            let add = Change::Add { entries: entries.clone(), writeup: writeup() };
            known = stored_entries(self.project, &self.change(key, &backend.name, add)?);
        }
        known.retain(|stored| entries.iter().any(|entry| stored.entry.covers(entry)));
        Ok(known.into_iter().map(|stored| news(Movement::Added, stored.listed)).collect())
    }

    pub(super) fn writeup(
        &self,
        report: &Report,
        backend: &BackendReport,
        findings: &[&Finding],
        out: &Path,
    ) -> Writeup {
        let tests: Vec<String> = findings.iter().flat_map(|finding| finding.tests.iter().cloned()).collect();
        let builds = report
            .suites
            .iter()
            .filter(|suite| suite.backend == backend.name)
            .filter_map(|suite| suite.build.as_deref());
        let (compiler, read) = (self.compiler(builds), reports::reader(out));
        let healthy =
            self.store.last_healthy(&backend.name).ok().flatten().map(|healthy| healthy.fingerprint);
        let evidence = BugEvidence {
            report,
            backend,
            finding: findings[0],
            tests: &tests,
            matrix: &identity::matrix_path(self.project).to_string_lossy(),
            healthy: healthy.as_ref(),
            compiler: compiler.as_deref(),
            read: &read,
        };
        let Writeup { title, markdown } = evidence.writeup();
        Writeup { title: self.mask(&title), markdown: self.mask(&markdown) }
    }

    /// The version of the compiler that a build command names, or else of the host's.
    fn compiler<'b>(&self, builds: impl Iterator<Item = &'b str>) -> Option<String> {
        let env = &self.project.caller;
        let words = builds.flat_map(|build| build.split([' ', '=', '\'', '"']));
        let mut named = words.filter(|word| COMPILERS.contains(&word.rsplit('/').next().unwrap_or(word)));
        let set = || env.get("CXX").or(env.get("CC"))?.split_whitespace().last();
        let mut command = Command::new(named.next().or_else(set).unwrap_or("cc"));
        command.arg("--version").env_clear().envs(env).current_dir(&self.project.dir);
        let output =
            run_helper(&mut command, Duration::from_secs(2)).ok().filter(|output| output.status.success())?;
        let text = String::from_utf8_lossy(&output.stdout);
        // nvcc gives its release on a later line.
        text.lines().find(|line| line.contains("release ")).or(text.lines().next()).map(str::to_owned)
    }
}
