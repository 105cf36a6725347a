//! Backtraces, signatures and blame. No I/O.
