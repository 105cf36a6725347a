//! Finds the version of a pin that broke.
