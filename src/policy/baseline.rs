//! Known failures.
