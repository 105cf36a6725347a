//! Bisection and fallback.
