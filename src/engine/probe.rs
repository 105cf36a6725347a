//! Asks whether a backend is well.
