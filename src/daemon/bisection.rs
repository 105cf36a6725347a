//! Decides what to bisect after new pins broke a backend.

use indexmap::IndexMap;

use crate::commands::bisect::Range;
use crate::model::fingerprint::ChangeKind;
use crate::model::quarantine::Movement;
use crate::model::report::{BackendReport, Report};

/// The backends that this run quarantined, in whole or in part, right after their pins moved.
pub fn suspects(report: &Report) -> impl Iterator<Item = &BackendReport> {
    let broke = |backend: &&BackendReport| {
        report
            .quarantine
            .iter()
            .any(|news| news.movement == Movement::Added && news.entry.backend == backend.name)
    };
    report.backends.iter().filter(broke).filter(|backend| moved(backend).next().is_some())
}

/// Each pin that has another version now, with the old and the new one.
fn moved(backend: &BackendReport) -> impl Iterator<Item = (&String, &String, &String)> {
    let pins =
        backend.changes.iter().filter(|it| it.kind == ChangeKind::Pin && backend.pins.contains_key(&it.name));
    let both = pins.filter_map(|pin| Some((&pin.name, pin.before.as_ref()?, pin.after.as_ref()?)));
    both.filter(|(_, before, after)| before != after)
}

/// The pins to move and where: over known `releases`, else over the commits since the healthy run.
/// Failing both, the two versions are compared, which still shows whether the pin is the cause.
pub fn plan(
    backend: &BackendReport,
    releases: &IndexMap<String, Vec<String>>,
) -> Option<(Vec<String>, Range)> {
    let in_step = |old: &String, new: &String| {
        moved(backend)
            .filter(|&(_, before, after)| (before, after) == (old, new))
            .map(|(name, ..)| name.clone())
            .collect()
    };
    let released = moved(backend).find_map(|(name, before, after)| {
        let versions = releases.get(name)?;
        let place = |version| versions.iter().position(|known| known == version);
        let between = versions.get(place(before)?..=place(after)?).filter(|between| between.len() > 1)?;
        Some((in_step(before, after), Range::Versions(between.to_vec())))
    });
    let committed = || {
        let commit = backend.changes.iter().find(|change| change.kind == ChangeKind::Commit)?;
        let clean = |commit: &Option<String>| commit.clone().filter(|commit| !commit.contains('+'));
        let range = Range::Git { good: clean(&commit.before)?, bad: clean(&commit.after)? };
        Some((moved(backend).map(|(name, ..)| name.clone()).collect(), range))
    };
    let (_, before, after) = moved(backend).next()?;
    let ends = || (in_step(before, after), Range::Versions(vec![before.clone(), after.clone()]));
    Some(released.or_else(committed).unwrap_or_else(ends))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fingerprint::Change;

    fn planned(changes: &[(ChangeKind, &str, &str, &str)]) -> Option<String> {
        let change = |&(kind, name, before, after): &(_, &str, &str, &str)| Change {
            kind,
            name: name.into(),
            before: Some(before.into()),
            after: Some(after.into()),
        };
        let releases = IndexMap::from([("rt".into(), ["1", "2", "3", "4", "5"].map(String::from).into())]);
        let backend = BackendReport {
            pins: ["lib", "rt", "tbb"].map(|name| (name.into(), String::new())).into(),
            changes: changes.iter().map(change).collect(),
            ..BackendReport::default()
        };
        let (pins, range) = plan(&backend, &releases)?;
        Some(match range {
            Range::Versions(versions) => format!("{} {}", pins.join(","), versions.join(",")),
            Range::Git { good, bad } => format!("{} {good}..{bad}", pins.join(",")),
        })
    }

    #[test]
    fn releases_come_before_commits_and_commits_before_the_two_ends() {
        use ChangeKind::{Commit, Pin};
        let commit = (Commit, "commit", "a", "b");
        let together = [(Pin, "lib", "2", "4"), (Pin, "rt", "2", "4"), (Pin, "tbb", "7", "8"), commit];
        assert_eq!(planned(&together).unwrap(), "lib,rt 2,3,4");
        assert_eq!(planned(&[(Pin, "rt", "2", "9"), commit]).unwrap(), "rt a..b");
        assert_eq!(planned(&[(Pin, "rt", "4", "2"), (Commit, "commit", "a", "a+edits")]).unwrap(), "rt 4,2");
        assert_eq!(planned(&[(Pin, "sources", "a hash", "another"), commit]), None);
    }
}
