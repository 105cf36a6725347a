//! What a kind provides for its built-in probe and self-tests.

use std::io::Write;

use super::workload::Workload;
use crate::backend::protocol::DeviceInfo;

pub struct BuiltInProbe {
    /// Loads the runtime and lists its devices.
    pub open: fn() -> Result<Box<dyn DeviceApi>>,
    /// The one driver that this process's environment shows, if ci-orch chose one.
    pub chosen_driver: fn() -> Option<String>,
    pub selftests: &'static [Workload],
}

#[derive(Debug)]
pub enum ChildError {
    /// This host has no such device.
    Absent(String),
    SetUp(String),
    /// The device lacks an optional feature.
    Unsupported(String),
    Failed(String),
    WrongResults(String),
}

pub type Result<T> = std::result::Result<T, ChildError>;

/// A vendor's API, loaded and with its devices listed.
pub trait DeviceApi {
    fn devices(&self) -> Vec<DeviceInfo>;
    /// The driver's version as its vendor names releases, where the API gives another.
    fn release(&self) -> Option<String> {
        None
    }
    /// Does `work` on one of the devices, and returns the buffer `out`.
    fn run(&self, device: usize, work: Workload, a: &[u32], b: &[u32]) -> Result<Vec<u32>>;
}

pub fn say(line: &str) {
    let _ = std::io::stdout().lock().write_all(format!("{line}\n").as_bytes());
}
