//! Any runtime that the matrix sets up and probes itself.

use anyhow::Result;

use crate::backend::child::api::BuiltInProbe;
use crate::backend::device::Device;
use crate::backend::env_changes::EnvChanges;
use crate::backend::support::{BackendSupport, KernelLogScope, VendorFacts};
use crate::config::backend::Backend;

pub struct Custom;

impl BackendSupport for Custom {
    fn facts(&self) -> &'static VendorFacts {
        &VendorFacts::NONE
    }

    fn set_environment(&self, env: &mut EnvChanges<'_>) -> Result<()> {
        env.driver.map_or(Ok(()), |icd| env.hide_icds_except(Some(icd)))
    }

    fn device_mask(&self, _: &Device) -> Option<&'static str> {
        None
    }

    fn is_gpu(&self, _: &Backend) -> bool {
        false
    }

    fn kernel_log_scope(&self, _: &Backend) -> KernelLogScope {
        KernelLogScope::AllVendors
    }

    fn built_in_probe(&self) -> Option<&'static BuiltInProbe> {
        None
    }

    fn own_probe_describes_device(&self) -> bool {
        true
    }

    fn may_be_hardware(&self) -> bool {
        true
    }
}
