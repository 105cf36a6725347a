//! Real crashes of `cltest.c` on real runtimes.
