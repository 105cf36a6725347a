//! Test frameworks.
