//! Lists and runs a suite's tests through its adapter.
