//! What a run noticed beside its outcomes, with the files that show it.

use super::text::some_of;
use crate::model::attempt::{Attempt, Excuse, Experiment, Purpose};
use crate::model::crash::Crash;
use crate::model::outcome::Status;
use crate::model::report::Report;
use crate::model::test_result::TestResult;
use crate::model::text::count;
use crate::policy::quarantine::describe;

#[derive(serde::Serialize)]
pub struct Remark<'a> {
    pub who: String,
    pub what: String,
    /// Relative to the report's folder.
    pub file: Option<&'a str>,
}

fn evidence(attempt: &Attempt) -> Option<&str> {
    attempt.crash().and_then(|crash| crash.backtrace.as_deref()).or(attempt.log.as_deref())
}

fn strays(files: &[String]) -> String {
    format!("left {}: {}", count(files.len(), "stray file"), some_of(files.iter().cloned(), 5))
}

/// Of its suites, and of what ran beside its tests.
pub fn of_run(report: &Report) -> Vec<Remark<'_>> {
    let suites = report.suites.iter().filter(|suite| !suite.stray_files.is_empty());
    let of_suites = suites.map(|it| Remark {
        who: format!("{} {}", it.backend, it.name),
        what: strays(&it.stray_files),
        file: None,
    });
    // A probe's output and crash are shown with its backend.
    let is_shown = |attempt: &Attempt| {
        attempt.log.is_some()
            && report.backends.iter().any(|it| {
                it.log == attempt.log
                    && it.crash.as_ref().map(|it| &it.signature) == attempt.crash().map(|it| &it.signature)
            })
    };
    let others = report.other_attempts.iter().filter(|other| !is_shown(&other.attempt));
    let of_others = others.map(|it| Remark {
        who: format!("{} {}", it.backend, it.subject),
        what: describe(&it.attempt),
        file: evidence(&it.attempt),
    });
    let of_recoveries = report.backends.iter().flat_map(|backend| {
        backend.recoveries.iter().filter_map(|it| {
            let command = it.command.as_ref()?;
            Some(Remark {
                who: format!("`recover` for {}", it.subject(&backend.name)),
                what: command.end.clone(),
                file: command.log.as_deref(),
            })
        })
    });
    of_recoveries.chain(of_suites).chain(of_others).collect()
}

/// What a test left behind, and what was noticed about it.
pub fn of_test(test: &TestResult) -> Vec<(String, Option<&str>)> {
    let other_crashes = || test.attempts.iter().flat_map(|attempt| &attempt.other_crashes);
    let file_of =
        |note: &String| other_crashes().find(|other| other.describe() == *note)?.crash.backtrace.as_deref();
    let notes = test.detail.iter().flat_map(|detail| &detail.notes);
    let mut remarks: Vec<_> = notes.map(|note| (note.clone(), file_of(note))).collect();
    // Crashes and hangs have a list of their own.
    let mut plain = test
        .failures()
        .filter(|(_, it)| it.crash.is_none() && matches!(it.excuse, None | Some(Excuse::Retry)));
    let shown = test.detail.as_ref().and_then(|detail| detail.message.as_ref());
    if let Some((attempt, failure)) =
        plain.find(|(_, it)| it.message.is_some() && it.message.as_ref() != shown)
    {
        remarks.push((
            format!("it also failed: {}", failure.message.as_deref().unwrap_or_default()),
            attempt.log.as_deref(),
        ));
    }
    let is_new = |attempt: &&Attempt| {
        let signature = |crash: Option<&Crash>| crash.map(|crash| crash.signature.clone());
        attempt.purpose == Purpose::Experiment(Experiment::Again)
            && attempt.status == Status::Crash
            && test.counted_attempts().all(|known| signature(known.crash()) != signature(attempt.crash()))
    };
    remarks.extend(
        test.attempts
            .iter()
            .find(is_new)
            .map(|it| (format!("when it ran again: {}", describe(it)), evidence(it))),
    );
    for attempt in &test.attempts {
        if attempt.purpose == Purpose::Experiment(Experiment::ColdCache) && attempt.crash().is_some() {
            remarks.push((format!("with a cold kernel cache: {}", describe(attempt)), evidence(attempt)));
        }
        if let Some(cache) = &attempt.kernel_cache {
            let what = format!("its temporary files are kept, and its kernel cache is {}", cache.display());
            remarks.push((what, attempt.temp.as_deref()));
        }
    }
    if !test.stray_files.is_empty() {
        remarks.push((strays(&test.stray_files), None));
    }
    if test.leaked_processes > 0 {
        remarks.push((format!("left {} running", count(test.leaked_processes as usize, "process")), None));
    }
    remarks
}
