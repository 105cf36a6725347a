//! Which version to try next.
