//! Crash capture and containment.
