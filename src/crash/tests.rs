//! Whole backtraces, and what is read from them.
