//! Repeats one test.
