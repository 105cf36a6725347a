//! GitHub: issues as the shared copy of the quarantine, and what a job in Actions reads and writes.

pub mod actions;
