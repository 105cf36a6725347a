//! Any runtime that the matrix sets up and probes itself. AMD's runs this way, so its facts are here.

use anyhow::Result;

use crate::backend::child::api::BuiltInProbe;
use crate::backend::device::Device;
use crate::backend::env_changes::EnvChanges;
use crate::backend::support::{BackendSupport, KernelLogScope, SignalPatterns, VendorFacts};
use crate::config::backend::Backend;

pub struct Custom;

impl BackendSupport for Custom {
    fn facts(&self) -> &'static VendorFacts {
        &VendorFacts {
            libraries: &[
                "libamdhip64",
                "libamdocl",
                "libamd_comgr",
                "libhsa-runtime",
                "libhsakmt",
                "libhiprtc",
            ],
            masks: &["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"],
            steering: &["AMD_", "GPU_", "HIP_", "HSA_", "ROCR_"],
            caches: &[("AMD_COMGR_CACHE_DIR", "/comgr")],
            keep_temp_switches: &["AMD_COMGR_SAVE_TEMPS"],
            output: OUTPUT,
            kernel_log: KERNEL_LOG,
            set_up_errors: &["ROCk module is NOT loaded"],
            ..VendorFacts::NONE
        }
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

const OUTPUT: SignalPatterns = SignalPatterns {
    backend: &["ROCk module is NOT loaded"],
    either: &["(Memory access fault|HW Exception) by GPU node-"],
    test: &[],
};

const KERNEL_LOG: SignalPatterns = SignalPatterns {
    backend: &["MES failed to respond to msg=|MES might be in unrecoverable state"],
    either: &[
        "retry page fault|ring .* timeout, signaled seq=|GPU reset (begin|succeeded)",
        "device wedged, but recovered through reset",
    ],
    test: &[],
};
