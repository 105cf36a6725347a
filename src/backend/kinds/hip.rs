//! AMD's HIP. The facts about the rest of ROCm are here too.

mod api;
mod compiler;
mod libraries;
mod masks;

use anyhow::{Result, ensure};

use crate::backend::child::api::BuiltInProbe;
use crate::backend::device::Device;
use crate::backend::env_changes::EnvChanges;

use crate::backend::support::{BackendSupport, HostBackend, KernelLogScope, SignalPatterns, VendorFacts};
use crate::config::backend::Backend;
use crate::model::case::Env;

pub struct Hip;

impl BackendSupport for Hip {
    fn facts(&self) -> &'static VendorFacts {
        &VendorFacts {
            libraries: &[
                "libamdhip64",
                "libamdocl",
                "libamd_comgr",
                "libhsa-runtime",
                "libhsakmt",
                "libhiprtc",
                "libdrm_amdgpu",
            ],
            masks: &[masks::HIP, masks::ROCR, "GPU_DEVICE_ORDINAL"],
            steering: &["AMD_", "GPU_", "HIP_", "HSA_", "ROCR_"],
            caches: &[("AMD_COMGR_CACHE_DIR", "/comgr")],
            keep_temp_switches: &["AMD_COMGR_SAVE_TEMPS"],
            output: OUTPUT,
            kernel_log: KERNEL_LOG,
            set_up_errors: &["ROCk module is NOT loaded|hipError(InsufficientDriver|NoBinaryForGpu)"],
            hardware_errors: &["hipErrorECCNotCorrectable"],
            ..VendorFacts::NONE
        }
    }

    fn set_environment(&self, env: &mut EnvChanges<'_>) -> Result<()> {
        ensure!(
            !env.backend.env.contains_key(masks::HIP),
            "backend {}: ci-orch sets {} for each test; take it out of `env`, and list the GPUs under `devices`",
            env.backend.name,
            masks::HIP
        );
        env.select_sycl_devices("hip:*");
        env.hide_icds_except(env.driver)
    }

    /// The lower of the two masks, so that a test does not even open a sibling that is wedged.
    fn device_mask(&self, _: &Device) -> Option<&'static str> {
        Some(masks::ROCR)
    }

    /// Unset, it would leave the choice to CUDA's mask.
    fn inner_mask(&self) -> Option<&'static str> {
        Some(masks::HIP)
    }

    fn is_within_masks(&self, device: &Device, inherited: &Env) -> bool {
        masks::visible(inherited).is_none_or(|ids| ids.contains(&device.id))
    }

    fn is_gpu(&self, _: &Backend) -> bool {
        true
    }

    fn kernel_log_scope(&self, _: &Backend) -> KernelLogScope {
        KernelLogScope::OwnVendor
    }

    fn built_in_probe(&self) -> Option<&'static BuiltInProbe> {
        Some(&api::PROBE)
    }

    fn driver_names(&self) -> &'static [&'static str] {
        &[libraries::RUNTIME]
    }

    fn host_backends(&self) -> Vec<HostBackend> {
        let backend = |file: std::path::PathBuf| HostBackend {
            name: "hip".to_owned(),
            what: format!("HIP, {}", file.display()),
            icd: None,
        };
        libraries::on_host().map(backend).into_iter().collect()
    }
}

/// The texts that HIP shares with CUDA are in that kind's table.
const OUTPUT: SignalPatterns = SignalPatterns {
    backend: &["ROCk module is NOT loaded|No HIP GPUs are available"],
    either: &[
        "(Memory access fault|HW Exception) by GPU node-|Memory critical error by agent node-",
        "Queue 0x[0-9a-f]+ [Aa]borting with error|HSA_STATUS_ERROR_(OUT_OF_RESOURCES|FATAL)",
    ],
    test: &["hipError(IllegalAddress|Assert|NoBinaryForGpu|InvalidDeviceFunction|LaunchOutOfResources)"],
};

const KERNEL_LOG: SignalPatterns = SignalPatterns {
    backend: &["MES failed to respond to msg=|MES might be in unrecoverable state"],
    either: &[
        "retry page fault|ring .* timeout, signaled seq=|GPU reset (begin|succeeded)",
        "device wedged, but recovered through reset",
    ],
    test: &[],
};
