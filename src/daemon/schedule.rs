//! Decides what is due. The time is an argument.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::config::daemon::Schedule;

/// Whether a scheduled run is due, and when the next one is. Moves `last` on.
///
/// However many times were missed, they make one run.
pub fn scheduled(
    schedule: &Schedule,
    last: &mut Option<Timestamp>,
    now: Timestamp,
    zone: &TimeZone,
) -> (bool, Option<Timestamp>) {
    let due = match (schedule, *last) {
        (Schedule::Never, _) => {
            *last = None;
            return (false, None);
        }
        (Schedule::Every(_), None) => true,
        (Schedule::Cron(_), None) => false,
        (_, Some(last)) => schedule.after(last, zone).is_some_and(|due| due <= now),
    };
    // After a clock has jumped back, the wait starts again instead of lasting for years.
    let since = last.filter(|&last| !due && last <= now).unwrap_or(now);
    *last = Some(since);
    (due, schedule.after(since, zone))
}

/// The backends whose configuration is not the one that they last ran with.
pub fn affected(tested: &BTreeMap<String, String>, now: &BTreeMap<String, String>) -> Vec<String> {
    now.iter().filter(|(name, key)| tested.get(*name) != Some(key)).map(|(name, _)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes among `minutes` at which a run starts.
    fn runs(schedule: &str, minutes: &[i64]) -> Vec<i64> {
        let (schedule, mut last) = (Schedule::parse(schedule).unwrap(), None);
        let at = |minute: i64| Timestamp::from_second(minute * 60).unwrap();
        minutes
            .iter()
            .copied()
            .filter(|&m| scheduled(&schedule, &mut last, at(m), &TimeZone::UTC).0)
            .collect()
    }

    #[test]
    fn an_interval_starts_at_once_and_a_cron_line_at_its_time() {
        assert_eq!(runs("30m", &[5, 20, 35, 36, 65]), [5, 35, 65]);
        assert_eq!(runs("0 * * * *", &[5, 59, 60, 60, 61, 120]), [60, 120]);
        assert_eq!(runs("never", &[0, 100_000]), [0; 0]);
    }

    #[test]
    fn a_clock_that_jumps_neither_floods_nor_starves() {
        assert_eq!(runs("30m", &[0, 100_000, 100_001, 10, 39, 40]), [0, 100_000, 40]);
        assert_eq!(runs("0 * * * *", &[5, 100_000, 100_001, 10, 60]), [100_000, 60]);
    }

    #[test]
    fn new_and_changed_backends_are_affected_and_removed_ones_are_not() {
        let keys =
            |pairs: [(&str, &str); 3]| pairs.map(|(name, key)| (name.to_owned(), key.to_owned())).into();
        let (before, after) =
            ([("a", "1"), ("b", "1"), ("gone", "1")], [("a", "1"), ("b", "2"), ("new", "1")]);
        assert_eq!(affected(&keys(before), &keys(after)), ["b", "new"]);
    }
}
