//! Quarantine entries and their history.
