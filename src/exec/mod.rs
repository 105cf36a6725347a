//! Starts tests, probes and builds, and keeps their evidence.
//!
//! An [`Executor`](executor::Executor) runs one process and gives its attempts.
//! [`LocalExecutor`](local::LocalExecutor) is the only real one. [`batch`] runs a batch on any executor, and
//! finds the test behind a failure that came outside all of them. A run's workers call it for every attempt,
//! and so does [`Targeted`](targeted::Targeted), for rechecks, bisection and replay.

pub mod adapters;
pub mod batch;
pub mod build;
pub mod calls;
pub mod diagnose;
pub mod executor;
pub mod experiments;
pub mod fingerprint;
pub mod installed_backend;
pub mod local;
pub mod probe;
pub mod process;
pub mod slot;
pub mod targeted;
pub mod test_list;
