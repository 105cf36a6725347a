//! GitHub: issues as the shared copy of the quarantine, and what a job in Actions reads and writes.

pub mod actions;
pub mod body;
pub mod client;
pub mod tracker;
pub mod writeup;
