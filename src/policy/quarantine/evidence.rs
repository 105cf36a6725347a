//! What an ordinary run proves about an entry.

use super::entry::{Entry, Seat};
use crate::model::attempt::Outcome;
use crate::model::report::{BackendReport, BackendStatus, Report};

/// Whether `report` shows that other pins or settings cured `entry`, on the branch that made it.
pub fn passed_on_new_pins(entry: &Entry, seat: &Seat, backend: &BackendReport, report: &Report) -> bool {
    let Some(old) = &entry.binding else { return false };
    let successor = *old != seat.binding
        && old.pool == seat.binding.pool
        && entry.host.as_ref().is_none_or(|host| *host == seat.host)
        && (entry.branch.is_none() || entry.branch == report.run.branch);
    let healthy = backend.status == BackendStatus::Ok
        && !backend.fallback
        && backend.crash.is_none()
        && report.run.interrupted.is_none();
    if !successor || !healthy {
        return false;
    }
    let mut confirmed = entry.tests.is_empty();
    for test in report.tests.iter().filter(|test| *test.backend == backend.name) {
        let signature = test.crash.as_ref().and_then(|crash| crash.signature.as_ref());
        if signature.is_some() && signature == entry.signature.as_ref() {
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
