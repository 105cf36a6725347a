//! Signatures, blame, replay and bundles.
