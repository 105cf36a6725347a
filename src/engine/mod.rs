//! One run, from the matrix to the reports.

pub mod adapters;
pub mod bisect;
pub mod bundle;
pub mod diagnose;
pub mod git;
pub mod launch;
pub mod options;
pub mod output;
pub mod probe;
pub mod project;
pub mod quarantine;
pub mod replay;
pub mod rig;
pub mod signals;
mod build;
pub mod fingerprint;
mod logs;
pub mod merge;
pub mod run;
pub mod slot;
pub mod slurm;
pub mod trial;
