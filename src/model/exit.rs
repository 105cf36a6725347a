//! Exit codes.

pub const OK: u8 = 0;
/// A test failed, and no quarantine accounts for it.
pub const FAILED: u8 = 1;
/// Bad usage or configuration.
pub const USAGE: u8 = 2;
pub const QUARANTINED: u8 = 3;
pub const COULD_NOT_TEST: u8 = 4;

pub fn stopped_by(signal: u8) -> u8 {
    128_u8.saturating_add(signal)
}

/// An error that is the caller's to fix. It exits with [`USAGE`], any other with [`COULD_NOT_TEST`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
