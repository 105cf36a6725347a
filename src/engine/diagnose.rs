//! Evidence from the device and the kernel log.
