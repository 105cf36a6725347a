//! Decisions: scheduling, retries, baselines, quarantine, bisection. No I/O; the time is an argument.

pub mod baseline;
pub mod bisect;
pub mod changes;
pub mod cluster;
pub mod merge;
pub mod quarantine;
pub mod schedule;
pub mod select;
pub mod tries;
pub mod verdict;
