//! Each kind of backend: its environment, probe and self-tests.

mod child;
mod environment;
mod health;
pub mod protocol;
mod selftest;
mod variables;

pub use child::child_main;
pub use environment::{Environment, is_gpu};
pub use health::Signals;
pub use selftest::{SelfTest, selftests};
pub use variables::{cache_variables, is_vendor_library, keep_temp_variables, steers_runtime};

/// A piece of hardware. Its id alone is enough to select it, in this run or a later one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub id: String,
    pub name: Option<String>,
}

impl Device {
    /// Whether the id is an NVIDIA UUID, which names the same GPU under every backend.
    pub fn has_uuid(&self) -> bool {
        self.id.starts_with("GPU-") || self.id.starts_with("MIG-")
    }
}
