//! The registry of backend kinds.

mod cuda;
mod custom;
mod hip;
mod level_zero;
mod opencl;
mod vulkan;

use super::support::BackendSupport;
use crate::config::backend::{Backend, BackendKind};

pub fn support_for(kind: BackendKind) -> &'static dyn BackendSupport {
    match kind {
        BackendKind::Opencl => &opencl::OpenCl,
        BackendKind::LevelZero => &level_zero::LevelZero,
        BackendKind::Cuda => &cuda::Cuda,
        BackendKind::Vulkan => &vulkan::Vulkan,
        BackendKind::Hip => &hip::Hip,
        BackendKind::Custom => &custom::Custom,
    }
}

pub fn all() -> impl Iterator<Item = &'static dyn BackendSupport> {
    BackendKind::ALL.iter().copied().map(support_for)
}

/// Whether a backend drives a GPU, as far as can be told without a probe.
pub fn is_gpu(backend: &Backend) -> bool {
    support_for(backend.kind).is_gpu(backend)
}
