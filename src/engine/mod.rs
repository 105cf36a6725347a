//! One run, from the matrix to the reports.

pub mod adapters;
pub mod bisect;
pub mod bundle;
pub mod diagnose;
pub mod launch;
pub mod output;
pub mod probe;
pub mod quarantine;
pub mod replay;
