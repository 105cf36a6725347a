//! One run, from the matrix to the reports.

pub mod adapters;
pub mod bisect;
mod build;
pub mod bundle;
pub mod diagnose;
pub mod fingerprint;
pub mod git;
pub mod inspect;
pub mod launch;
mod logs;
pub mod merge;
pub mod options;
pub mod output;
pub mod probe;
pub mod project;
pub mod prune;
pub mod quarantine;
pub mod replay;
pub mod rig;
pub mod run;
pub mod signals;
pub mod slot;
pub mod slurm;
pub mod trial;
