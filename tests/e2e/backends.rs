//! Probes, devices and real runtimes.
