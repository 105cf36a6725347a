//! The built-in health signals. Their classes are model-labelled; only the probe decides.

use crate::config::backend::Suspect::{self, Backend, Either, Test};

type Rows = &'static [(Suspect, &'static str)];

/// HIP shares most of CUDA's texts, and SYCL sits on any runtime, so one table serves all backends.
pub const OUTPUT: Rows = &[
    // CUDA and HIP
    (Backend, "no (CUDA|ROCm)-capable device is detected|No CUDA GPUs are available"),
    (Backend, "driver version is insufficient for|CUDA driver is a stub library|system not yet initialized"),
    (Backend, "unsupported display driver / cuda driver combination|Driver/library version mismatch"),
    (Backend, "forward compatibility was attempted on non supported HW"),
    (Backend, "uncorrectable (ECC|NVLink) error|Unable to determine the device handle for GPU"),
    (Backend, "CUDA_ERROR_(NO_DEVICE|SYSTEM_DRIVER_MISMATCH|SYSTEM_NOT_READY|(ECC|NVLINK)_UNCORRECTABLE)"),
    (Backend, "(cuda|hip)Error(NoDevice|InsufficientDriver|SystemDriverMismatch|ECC|NvlinkUncorrectable)"),
    (Backend, "ROCk module is NOT loaded"),
    (Either, "busy or unavailable|invalid device ordinal|compiled with an unsupported toolchain"),
    (Either, "the launch timed out and was terminated|unspecified launch failure"),
    (Either, "(CUDA|cuda|HIP|hip).*(out of memory|initialization error|unknown error)"),
    (Either, "CUDA_ERROR_(OUT_OF_MEMORY|LAUNCH_FAILED|LAUNCH_TIMEOUT|UNKNOWN)"),
    (
        Either,
        "(cuda|hip)Error(MemoryAllocation|OutOfMemory|LaunchFailure|LaunchTime|DevicesUnavailable|Unknown)",
    ),
    (Either, "(Memory access fault|HW Exception) by GPU node-"),
    // Level-Zero, whose codes are also printed as numbers, and SYCL
    (
        Backend,
        "ZE_RESULT_ERROR_(DEVICE_REQUIRES_RESET|DEPENDENCY_UNAVAILABLE|UNINITIALIZED)|0 Drivers Discovered",
    ),
    (
        Backend,
        "^[^()]*No device of requested type|what\\(\\): +No device of requested type|No platforms found",
    ),
    (Backend, "failed to load adapter .* undefined symbol"),
    (Either, "_ERROR_DEVICE_LOST|0x7000000[16]([^0-9a-f]|$)|187904819[38]([^0-9]|$)"),
    (Either, "(ZE|UR)_RESULT_ERROR_(OUT_OF_(DEVICE_MEMORY|HOST_MEMORY|RESOURCES)|MODULE_BUILD_FAILURE)"),
    (Either, "Abort was called at [0-9]+ line in file|Segmentation fault from GPU at"),
    (Either, "The program was built for [0-9]+ devices|(PI_ERROR|CL)_BUILD_PROGRAM_FAILURE"),
    // OpenCL
    (Backend, "CL_(PLATFORM_NOT_FOUND_KHR|DEVICE_NOT_FOUND|DEVICE_NOT_AVAILABLE|COMPILER_NOT_AVAILABLE)"),
    (Backend, "Number of platforms +0$"),
    (Either, "CL_(OUT_OF_RESOURCES|OUT_OF_HOST_MEMORY|MEM_OBJECT_ALLOCATION_FAILURE)"),
    // The test's own doing
    (Test, "an illegal (memory access|instruction) was encountered|misaligned address"),
    (Test, "device-side assert triggered|too many resources requested for launch"),
    (Test, "no kernel image is available|invalid device function|driver shutting down"),
    (Test, "CUDA_ERROR_(ILLEGAL_ADDRESS|MISALIGNED_ADDRESS|ASSERT|DEINITIALIZED)"),
];

pub const NVIDIA_LOG: Rows = &[
    (Test, r"NVRM: Xid \([^)]*\): (13|31|43|45|68|109),"),
    (Backend, r"NVRM: Xid \([^)]*\): (48|64|74|79|95|119|120),|GPU has fallen off the bus"),
    (Either, r"NVRM: Xid \("),
];

pub const INTEL_LOG: Rows = &[
    (Backend, r"Failed to reset chip|Xe has declared device .* as wedged|reset failed \(-ETIMEDOUT\)"),
    (Either, "GPU HANG: ecode|Resetting .* for stopped heartbeat|context reset due to GPU hang"),
    (Either, "Engine reset: engine_class=|Timedout job: seqno=|Engine memory CAT error"),
    (Either, "Fault response: Unsuccessful"),
];

pub const AMD_LOG: Rows = &[
    (Backend, "MES failed to respond to msg=|MES might be in unrecoverable state"),
    (Either, "retry page fault|ring .* timeout, signaled seq=|GPU reset (begin|succeeded)"),
    (Either, "device wedged, but recovered through reset"),
];
