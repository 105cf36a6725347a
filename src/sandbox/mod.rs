//! The supervisor that starts, traces, snapshots and ends tests, and the debugger that reads its snapshots.
//!
//! A [`Sandbox`] runs a [`Job`], and returns its [`End`], its output and a [`Snapshot`] of each crash or hang.
//! A [`Debugger`] turns a snapshot into a [`Backtrace`].
//!
//! `client` and `debugger` run in ci-orch. `supervisor` and `capture` run in a child process, one for each
//! worker, and `wire` is what the two sides say to each other.

mod abilities;
mod arch;
mod capture;
mod client;
mod debugger;
mod job;
mod maps;
mod proc;
mod snapshot;
mod supervisor;
mod sys;
#[cfg(test)]
mod tests;
mod wire;

pub use abilities::abilities;
pub use client::{Mode, Sandbox};
pub use debugger::{Backtrace, Debugger};
pub use job::{Activity, AfterOutput, End, Job, Unflushed, is_fault, signal_name};
pub use snapshot::{Cause, Snapshot};
pub use supervisor::child_main;
pub use sys::release_memory;
