//! Level-Zero on Intel's GPUs. The facts about SYCL, which comes with it, are here too.

mod api;
mod release;

use anyhow::Result;

use crate::backend::child::api::BuiltInProbe;
use crate::backend::device::Device;
use crate::backend::env_changes::{EnvChanges, SYCL_SELECTOR};
use crate::backend::support::{BackendSupport, KernelLogScope, PinnedBackend, SignalPatterns, VendorFacts};
use crate::config::backend::Backend;
use crate::config::pins::Pins;
use crate::runtime::InstalledRuntime;

pub struct LevelZero;

impl BackendSupport for LevelZero {
    fn facts(&self) -> &'static VendorFacts {
        &VendorFacts {
            libraries: &["libze_", "libigdrcl", "libigc.so", "libigdfcl", "libigdgmm", "libiga64"],
            loader: Some("libze_loader.so"),
            masks: &[api::MASK],
            empty_mask_shows_all: true,
            selectors: &[SYCL_SELECTOR, api::DRIVERS],
            steering: &["IGC_", "NEO", "ONEAPI_", "SYCL_", "UR_", "ZEL_", "ZES_", "ZE_"],
            not_steering: &["NEON"],
            caches: &[("NEO_CACHE_DIR", ""), ("SYCL_CACHE_DIR", "/sycl")],
            keep_temp_switches: &["IGC_ShaderDumpEnable", "SYCL_DUMP_IMAGES"],
            keep_temp_folders: &["IGC_DumpToCustomDir"],
            output: OUTPUT,
            kernel_log: KERNEL_LOG,
            set_up_errors: &["ZE_RESULT_ERROR_(DEPENDENCY_UNAVAILABLE|INSUFFICIENT_PERMISSIONS)"],
            hardware_errors: &["ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET"],
            ..VendorFacts::NONE
        }
    }

    fn set_environment(&self, env: &mut EnvChanges<'_>) -> Result<()> {
        if let Some(driver) = env.driver {
            env.set.insert(api::DRIVERS.into(), driver.into());
            env.unset.push("ZE_ENABLE_NULL_DRIVER");
        }
        // This keeps ids stable, but would renumber the devices of an inherited mask.
        if !env.inherited.contains_key(api::MASK) {
            env.set.insert("ZE_ENABLE_PCI_ID_DEVICE_ORDER".into(), "1".into());
        }
        env.select_sycl_devices("level_zero:gpu");
        env.hide_icds_except(None)
    }

    fn device_mask(&self, _: &Device) -> Option<&'static str> {
        Some(api::MASK)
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

    /// Intel's driver lists discrete GPUs first.
    fn reorders_devices(&self) -> bool {
        true
    }

    fn driver_names(&self) -> &'static [&'static str] {
        &["libze_intel_gpu.so"]
    }

    fn default_driver(&self, installed: &InstalledRuntime) -> Option<String> {
        let mut pinned = installed.library_dirs().into_iter().map(|dir| dir.join("libze_intel_gpu.so.1"));
        Some(pinned.find(|file| file.exists())?.display().to_string())
    }

    /// For pins that are named as in intel/llvm.
    fn pinned_backends(&self, _: &Pins) -> Vec<PinnedBackend> {
        let pins = &["compute_runtime", "igc", "cm", "level_zero"];
        let keys = vec!["optional: true".to_owned()];
        vec![PinnedBackend { name: "level-zero", needs: "compute_runtime", pins, keys }]
    }
}

/// Level-Zero's codes are also printed as numbers.
const OUTPUT: SignalPatterns = SignalPatterns {
    backend: &[
        "ZE_RESULT_ERROR_(DEVICE_REQUIRES_RESET|DEPENDENCY_UNAVAILABLE|UNINITIALIZED)|0 Drivers Discovered",
        "^[^()]*No device of requested type|what\\(\\): +No device of requested type|No platforms found",
        "failed to load adapter .* undefined symbol",
    ],
    either: &[
        "_ERROR_DEVICE_LOST|0x7000000[16]([^0-9a-f]|$)|187904819[38]([^0-9]|$)",
        "(ZE|UR)_RESULT_ERROR_(OUT_OF_(DEVICE_MEMORY|HOST_MEMORY|RESOURCES)|MODULE_BUILD_FAILURE)",
        "Abort was called at [0-9]+ line in file|Segmentation fault from GPU at",
        "The program was built for [0-9]+ devices|(PI_ERROR|CL)_BUILD_PROGRAM_FAILURE",
    ],
    test: &[],
};

const KERNEL_LOG: SignalPatterns = SignalPatterns {
    backend: &[r"Failed to reset chip|Xe has declared device .* as wedged|reset failed \(-ETIMEDOUT\)"],
    either: &[
        "GPU HANG: ecode|Resetting .* for stopped heartbeat|context reset due to GPU hang",
        "Engine reset: engine_class=|Timedout job: seqno=|Engine memory CAT error",
        "Fault response: Unsuccessful",
    ],
    test: &[],
};
