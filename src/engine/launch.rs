//! Runs one command on a backend and gathers its evidence.
