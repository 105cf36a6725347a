//! Fetches, verifies and unpacks pins.
