//! Writes a run's reports.
