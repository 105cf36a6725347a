//! The `daemon` section of the matrix.

use std::num::NonZeroU32;
use std::time::Duration;

use croner::Cron;
use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::slurm::ExecutorKind;
use super::values::{CommandLine, Size, Span, scalar};

pub const DEFAULT_KEEP_RUNS: u32 = 1000;

/// What `ci-orch daemon` does by itself.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DaemonSettings {
    /// When to run everything: an interval, or a cron line in the host's time zone.
    pub schedule: Schedule,
    /// Runs before each scheduled run, to pull and build.
    pub update: Option<CommandLine>,
    pub update_timeout: Span,
    /// Where the tests run.
    pub executor: ExecutorKind,
    /// Tests at once, as `-j`.
    pub jobs: Option<NonZeroU32>,
    /// When new pins break a backend, find the first bad version.
    pub bisect: bool,
    /// The versions that bisection may try, by pin, oldest first; else it follows the pin file's commits.
    #[schemars(skip_serializing_if = "IndexMap::is_empty")]
    pub releases: IndexMap<String, Vec<String>>,
    /// The room for history and reports; past it, the oldest runs go.
    pub disk: Size,
    // `None` where it is not set: then the daemon keeps its default, and plain runs keep everything.
    #[schemars(with = "NonZeroU32", extend("default" = DEFAULT_KEEP_RUNS))]
    pub keep_runs: Option<NonZeroU32>,
    /// Remove a runtime from the cache when this matrix does not need it, and no project has for so long.
    pub keep_runtimes: Span,
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self {
            schedule: Schedule::Never,
            update: None,
            update_timeout: Span::secs(2 * 3600),
            executor: ExecutorKind::Local,
            jobs: None,
            bisect: false,
            releases: IndexMap::new(),
            disk: Size(5 << 30),
            keep_runs: None,
            keep_runtimes: Span::secs(30 * 86_400),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Schedule {
    Never,
    Every(Duration),
    Cron(Box<Cron>),
}
scalar!(Schedule, {"type": ["string", "number"], "examples": ["30m", "0 3 * * *", "never"]});

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, String> {
        match Span::parse(text) {
            Ok(Span::NEVER) => return Ok(Self::Never),
            Ok(span) => return Ok(Self::Every(span.0)),
            Err(_) => {}
        }
        let bad = |why: String| {
            format!(
                "`{text}` is neither an interval such as 30m nor a cron line such as \"0 3 * * *\" ({why})"
            )
        };
        if text.len() > 200 {
            return Err("a schedule has at most 200 characters".into());
        }
        let cron: Cron = text.trim().parse().map_err(|error| bad(format!("{error}")))?;
        let schedule = Self::Cron(Box::new(cron));
        match schedule.after(Timestamp::UNIX_EPOCH, &TimeZone::UTC) {
            Some(_) => Ok(schedule),
            None => Err(format!("the cron line `{text}` names a day that never comes; fix its day or month")),
        }
    }

    /// When a run is due, if the last was at `last`.
    pub fn after(&self, last: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Never => None,
            Self::Every(interval) => last.checked_add(*interval).ok(),
            Self::Cron(cron) => {
                let last = Timestamp::from_second(last.as_second()).ok()?.to_zoned_datetime(zone.clone());
                Some(cron.find_next_occurrence(&last, false).ok()?.timestamp())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn next(schedule: &str, last: &str, zone: &str) -> Option<String> {
        let zone = TimeZone::posix(zone).unwrap();
        Some(Schedule::parse(schedule).unwrap().after(last.parse().unwrap(), &zone)?.to_string())
    }

    #[test]
    fn intervals_and_cron_lines_give_the_next_time() {
        let last = "2026-03-06T03:00:00.5Z";
        assert_eq!(next("30m", last, "UTC0").unwrap(), "2026-03-06T03:30:00.5Z");
        assert_eq!(next("0 3 * * *", last, "UTC0").unwrap(), "2026-03-07T03:00:00Z");
        assert_eq!(next("0 3 * * MON-FRI", last, "CET-1").unwrap(), "2026-03-09T02:00:00Z");
        assert_eq!(next("@hourly", last, "UTC0").unwrap(), "2026-03-06T04:00:00Z");
        assert_eq!(next("never", last, "UTC0"), None);
    }

    #[test]
    fn a_time_that_summer_time_skips_still_gets_its_run() {
        let due = next("30 2 * * *", "2026-03-28T12:00:00Z", "CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        assert!(due.starts_with("2026-03-29T01:"), "{due}");
    }

    #[test]
    fn mistakes_are_refused_with_both_forms() {
        assert!(Schedule::parse("nightly").unwrap_err().contains("0 3 * * *"));
        assert!(Schedule::parse("0 3 30 2 *").unwrap_err().contains("never comes"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn what_is_accepted_lies_ahead(line in r"([0-9*/,L#-]{1,2} ){4}[0-9*]") {
            if let Ok(schedule) = Schedule::parse(&line) {
                let last = Timestamp::from_second(1_800_000_000).unwrap();
                prop_assert!(schedule.after(last, &TimeZone::UTC).is_none_or(|due| due > last));
            }
        }
    }
}
