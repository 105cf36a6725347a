//! One adapter for each kind of suite: commands to run, lines to parse. No I/O.
