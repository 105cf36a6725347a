//! The life of a quarantine.
