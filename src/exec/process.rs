//! Starts one process tree on a backend, and keeps the evidence of whatever befalls it.
//!
//! A [`Worker`] takes a [`Launch`] and gives a [`Launched`]. All workers of a run share an [`ExecContext`].

mod context;
mod early;
mod evidence;
mod folders;
mod launch;
mod launched;
mod loaded;
mod strays;
mod worker;

pub use self::early::EarlyProcess;
pub use context::ExecContext;
pub use evidence::Examiner;
pub use launch::Launch;
pub use launched::{Fault, Launched};
pub use loaded::file_id;
pub use worker::{Reader, SIGNAL_SKEW, Worker};
