//! Devices and their ids.

use std::collections::HashMap;
use std::sync::Mutex;

use super::identity::DeviceType;
use super::protocol::DeviceInfo;
use crate::model::lock::lock;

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

/// What a backend's probes have said of its hardware so far, by id.
#[derive(Debug, Default)]
pub struct KnownDevices(Mutex<HashMap<String, DeviceInfo>>);

impl KnownDevices {
    pub fn set(&self, id: &str, info: DeviceInfo) {
        lock(&self.0).insert(id.to_owned(), info);
    }

    pub fn get(&self, id: &str) -> Option<DeviceInfo> {
        lock(&self.0).get(id).cloned()
    }

    pub fn has_gpu(&self) -> bool {
        lock(&self.0).values().any(|info| info.device_type == DeviceType::Gpu)
    }

    /// The name that `device` has under every backend of this host, if that is known.
    pub fn identity(&self, device: &Device) -> Option<String> {
        let found = self.get(&device.id).and_then(|info| info.identity());
        found.or_else(|| device.has_uuid().then(|| device.id.clone()))
    }
}
