//! Starts tests, probes and builds, and keeps their evidence.

pub mod adapters;
pub mod build;
pub mod diagnose;
pub mod fingerprint;
pub mod installed_backend;
pub mod launch;
pub mod probe;
pub mod slot;
pub mod trial;
