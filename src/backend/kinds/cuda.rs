//! NVIDIA's CUDA.

mod api;
mod faults;

use anyhow::Result;

pub use self::api::MASK;
use crate::backend::checker::Checker;
use crate::backend::child::api::BuiltInProbe;
use crate::backend::device::Device;
use crate::backend::env_changes::EnvChanges;
use crate::backend::fault_tools::FaultTools;
use crate::backend::support::{BackendSupport, KernelLogScope, SignalPatterns, VendorFacts};
use crate::config::backend::Backend;

pub struct Cuda;

impl BackendSupport for Cuda {
    fn facts(&self) -> &'static VendorFacts {
        &VendorFacts {
            libraries: &["libcuda.so", "libcudart.so", "libnvidia-", "libnvrtc", "libnvJitLink"],
            masks: &[MASK],
            steering: &["CUDA_"],
            // With these, a kernel that writes to an illegal address has been seen to exit 0.
            hide_faults: &["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_DEVICE_WAITS_ON_EXCEPTION"],
            caches: &[("CUDA_CACHE_PATH", "/cuda")],
            output: OUTPUT,
            kernel_log: KERNEL_LOG,
            set_up_errors: SET_UP_ERRORS,
            hardware_errors: &["uncorrectable (ECC|NVLink) error|(ECC|NVLINK)_UNCORRECTABLE"],
            ..VendorFacts::NONE
        }
    }

    fn set_environment(&self, env: &mut EnvChanges<'_>) -> Result<()> {
        env.select_sycl_devices("cuda:*");
        env.hide_icds_except(env.driver)
    }

    fn device_mask(&self, _: &Device) -> Option<&'static str> {
        Some(MASK)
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
        &["libcuda.so"]
    }

    fn fault_tools(&self) -> Option<&'static FaultTools> {
        Some(&faults::TOOLS)
    }

    fn checker(&self) -> Option<&'static Checker> {
        Some(&faults::CHECKER)
    }
}

const SET_UP_ERRORS: &[&str] = &[
    "driver version is insufficient for|CUDA driver is a stub library|system not yet initialized",
    "unsupported display driver / cuda driver combination|Driver/library version mismatch",
    "forward compatibility was attempted on non supported HW|is/are busy or unavailable",
    "PTX JIT (compiler library not found|compilation was disabled)|compiled with an unsupported toolchain|no kernel image is available",
    "CUDA_ERROR_(DEVICE_UNAVAILABLE|JIT_COMPIL|SYSTEM_DRIVER_MISMATCH|SYSTEM_NOT_READY|UNSUPPORTED_PTX)",
    "cudaError(InsufficientDriver|DevicesUnavailable|JitCompil|SystemDriverMismatch|SystemNotReady)",
];

/// HIP shares most of these texts.
const OUTPUT: SignalPatterns = SignalPatterns {
    backend: &[
        "no (CUDA|ROCm)-capable device is detected|No CUDA GPUs are available",
        "driver version is insufficient for|CUDA driver is a stub library|system not yet initialized",
        "unsupported display driver / cuda driver combination|Driver/library version mismatch",
        "forward compatibility was attempted on non supported HW",
        "uncorrectable (ECC|NVLink) error|Unable to determine the device handle for GPU",
        "CUDA_ERROR_(NO_DEVICE|SYSTEM_DRIVER_MISMATCH|SYSTEM_NOT_READY|(ECC|NVLINK)_UNCORRECTABLE)",
        "(cuda|hip)Error(NoDevice|InsufficientDriver|SystemDriverMismatch|ECC|NvlinkUncorrectable)",
    ],
    either: &[
        "busy or unavailable|invalid device ordinal|compiled with an unsupported toolchain",
        "the launch timed out and was terminated|unspecified launch failure",
        "(CUDA|cuda|HIP|hip).*(out of memory|initialization error|unknown error)",
        "CUDA_ERROR_(OUT_OF_MEMORY|LAUNCH_FAILED|LAUNCH_TIMEOUT|UNKNOWN)",
        "(cuda|hip)Error(MemoryAllocation|OutOfMemory|LaunchFailure|LaunchTime|DevicesUnavailable|Unknown)",
    ],
    test: &[
        "an illegal (memory access|instruction) was encountered|misaligned address",
        "device-side assert triggered|too many resources requested for launch",
        "no kernel image is available|invalid device function|driver shutting down",
        "CUDA_ERROR_(ILLEGAL_ADDRESS|MISALIGNED_ADDRESS|ASSERT|DEINITIALIZED)",
    ],
};

const KERNEL_LOG: SignalPatterns = SignalPatterns {
    backend: &[r"NVRM: Xid \([^)]*\): (48|64|74|79|95|119|120),|GPU has fallen off the bus"],
    either: &[r"NVRM: Xid \("],
    test: &[r"NVRM: Xid \([^)]*\): (13|31|43|45|68|109),"],
};
