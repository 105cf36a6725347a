//! GitHub on loopback.
