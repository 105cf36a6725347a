//! The daemon, its API and its dashboard.
