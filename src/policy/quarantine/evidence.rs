//! What can be believed: an ordinary run about an entry, and an issue about pins.

use super::entry::{Entry, RunnerIdentity};
use crate::config::pins::{Pin, Pins};
use crate::model::outcome::Outcome;
use crate::model::report::{BackendReport, BackendStatus, Report};
use crate::model::test_result::TestResult;

/// Whether `report` shows that other pins or settings cured `entry`, on the branch that made it.
/// One run cannot show that of a sporadic crash.
pub fn passed_on_new_pins(
    entry: &Entry,
    identity: &RunnerIdentity,
    backend: &BackendReport,
    report: &Report,
) -> bool {
    entry.is_superseded(identity, report.run.branch.as_deref()) && has_passed(entry, backend, report)
}

/// Whether `report` shows that the suspicion in `entry` was wrong, or is over: all of its tests ran, and passed.
pub fn clears_suspicion(
    entry: &Entry,
    identity: &RunnerIdentity,
    backend: &BackendReport,
    report: &Report,
) -> bool {
    let is_its_own = |test: &&TestResult| *test.backend == backend.name && entry.tests.contains(&test.id());
    // What such a run lacks has been renamed or removed.
    let is_whole_run =
        report.run.selection.is_empty() && report.run.shard.is_none() && report.errors.is_empty();
    entry.is_suspected()
        && entry.binds(identity)
        && (is_whole_run || report.tests.iter().filter(is_its_own).count() == entry.tests.len())
        && has_passed(entry, backend, report)
}

fn has_passed(entry: &Entry, backend: &BackendReport, report: &Report) -> bool {
    let healthy = backend.status == BackendStatus::Ok
        && !backend.fallback
        && backend.crash.is_none()
        && report.run.interrupted.is_none();
    if entry.crashes < entry.attempts || !healthy {
        return false;
    }
    let mut confirmed = entry.tests.is_empty();
    for test in report.tests.iter().filter(|test| *test.backend == backend.name) {
        if test.attempts.iter().flat_map(|it| it.all_crashes()).any(|it| {
            entry.signature.iter().chain(&entry.other_signatures).any(|known| it.has_signature(Some(known)))
        }) {
            return false;
        }
        if !entry.tests.is_empty() && entry.tests.contains(&test.id()) {
            match test.outcome {
                Outcome::Pass => confirmed = true,
                Outcome::Skip => {}
                _ => return false,
            }
        }
    }
    confirmed
}

/// Whether each of `told` comes from where a `reviewed` pin does. An issue is edited without review, so it
/// may choose a version, but not whose code a runner loads.
pub fn same_publishers(told: &Pins, reviewed: &Pins) -> bool {
    told.iter().all(|pin| {
        publisher(pin).is_some_and(|own| reviewed.iter().any(|other| publisher(other).as_ref() == Some(&own)))
    })
}

fn publisher(pin: &Pin) -> Option<Vec<String>> {
    let version = pin.version.as_deref().unwrap_or_default();
    let place = pin
        .url
        .as_ref()
        .or(pin.root.as_ref())
        .map(|place| place.replace("{version}", version))
        .unwrap_or_default();
    let climbs = |text: &str| {
        text.contains('\\') || text.to_lowercase().contains("%2e") || text.contains(char::is_control)
    };
    // A server and two folders, such as a repository; or the folder of a file. Versions may name folders.
    let parts: Vec<&str> = place.split('/').collect();
    let (least, most) = if place.contains("://") { (3, 5) } else { (0, usize::MAX) };
    let fixed =
        parts.iter().skip(least).take_while(|part| version.is_empty() || !part.contains(version)).count()
            + least;
    let (kept, rest) = parts.split_at(fixed.min(most).min(parts.len() - 1).max(least.min(parts.len())));
    if climbs(&place)
        || rest.contains(&"..")
        || pin.github_tag.as_ref().is_some_and(|tag| climbs(tag) || tag.contains(".."))
    {
        return None;
    }
    let packages = [&pin.pypi, &pin.deb, &pin.conda].map(|name| name.clone().unwrap_or_default());
    Some(kept.iter().map(|&part| part.to_owned()).chain(packages).collect())
}
