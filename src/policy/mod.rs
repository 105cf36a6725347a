//! Decisions: scheduling, retries, baselines, quarantine, bisection. No I/O; the time is an argument.

pub mod baseline;
pub mod bisect;
pub mod quarantine;
