//! Devices and their ids.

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

/// An NVIDIA device's UUID, as `CUDA_VISIBLE_DEVICES` takes it.
pub fn nvidia_id(uuid: &[u8; 16], name: &str) -> String {
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&uuid[part]));
    format!("{}-{}", if name.contains(" MIG ") { "MIG" } else { "GPU" }, parts.join("-"))
}
