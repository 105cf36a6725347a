//! OpenCL, from any vendor.

mod api;
mod oclgrind;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::cuda;
use crate::backend::checker::Checker;
use crate::backend::child::api::BuiltInProbe;
use crate::backend::device::Device;
use crate::backend::env_changes::{EnvChanges, ICD_VENDORS};
use crate::backend::recorder::Recorder;
use crate::backend::support::{
    BackendSupport, HostBackend, KernelLogScope, PinnedBackend, SignalPatterns, VendorFacts,
};
use crate::config::backend::Backend;
use crate::config::pins::Pins;

pub struct OpenCl;

impl BackendSupport for OpenCl {
    fn facts(&self) -> &'static VendorFacts {
        &VendorFacts {
            libraries: &[
                "libintelocl",
                "libcpu_device",
                "libtask_executor",
                "libOclCpuBackEnd",
                "libcommon_clang",
                "libclang_compiler",
                "libopencl-clang",
                "__ocl_svml_",
                "libpocl",
                "liboclgrind",
                "libRusticlOpenCL",
                "libMesaOpenCL",
            ],
            loader: Some("libOpenCL.so"),
            selectors: &[ICD_VENDORS],
            steering: &["CL_CONFIG_", "OCLGRIND_", "OCL_", "POCL_", "RUSTICL_"],
            caches: &[("POCL_CACHE_DIR", ""), ("MESA_SHADER_CACHE_DIR", "/mesa")],
            keep_temp_switches: &["POCL_LEAVE_KERNEL_COMPILER_TEMP_FILES", "KEEP_TMP", "CC_PRINT_OPTIONS"],
            output: OUTPUT,
            ..VendorFacts::NONE
        }
    }

    fn set_environment(&self, env: &mut EnvChanges<'_>) -> Result<()> {
        env.select_sycl_devices(&format!("opencl:{}", device_type(env.backend)));
        env.driver.map_or(Ok(()), |icd| env.hide_icds_except(Some(icd)))
    }

    /// NVIDIA's OpenCL obeys CUDA's mask.
    fn device_mask(&self, device: &Device) -> Option<&'static str> {
        device.has_uuid().then_some(cuda::MASK)
    }

    fn is_gpu(&self, backend: &Backend) -> bool {
        device_type(backend) == "gpu"
    }

    fn kernel_log_scope(&self, backend: &Backend) -> KernelLogScope {
        let on_hardware = self.is_gpu(backend) || !backend.devices.is_empty();
        if on_hardware { KernelLogScope::AllVendors } else { KernelLogScope::NoVendor }
    }

    fn built_in_probe(&self) -> Option<&'static BuiltInProbe> {
        Some(&api::PROBE)
    }

    fn recorder(&self) -> Option<Recorder> {
        Some(Recorder::OpenClLayer)
    }

    fn checker(&self) -> Option<&'static Checker> {
        Some(&oclgrind::CHECKER)
    }

    /// For pins that are named as in intel/llvm.
    fn pinned_backends(&self, pins: &Pins) -> Vec<PinnedBackend> {
        let backend = |name, needs, wanted, library: &str, more: &[&str]| {
            // Intel's wheels keep their libraries in lib, and its release archives in x64.
            let is_package = pins.get(needs).is_some_and(|pin| pin.pypi.is_some() || pin.conda.is_some());
            let icd =
                format!("icd: ${{backend.prefix}}/{}/{library}", if is_package { "lib" } else { "x64" });
            let keys = std::iter::once(icd).chain(more.iter().map(ToString::to_string)).collect();
            PinnedBackend { name, needs, pins: wanted, keys }
        };
        let fpga = ["expect: {device: FPGA Emulation}", "features: [fpga]"];
        vec![
            backend("ocl-cpu", "oclcpu", &["oclcpu", "cmplr_lib", "tbb"], "libintelocl.so", &[]),
            backend(
                "fpgaemu",
                "fpgaemu",
                &["oclcpu", "fpgaemu", "cmplr_lib", "tbb"],
                "libintelocl_emu.so",
                &fpga,
            ),
        ]
    }

    fn host_backends(&self) -> Vec<HostBackend> {
        let folder =
            std::env::var_os(ICD_VENDORS).map_or_else(|| "/etc/OpenCL/vendors".into(), PathBuf::from);
        let mut files: Vec<_> =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.sort();
        let backend = |file: PathBuf| {
            let name = file.file_name()?.to_str()?.strip_suffix(".icd")?.to_owned();
            let what = format!("OpenCL, {}", fs::read_to_string(&file).ok()?.lines().next()?.trim());
            Some(HostBackend { name, what, icd: Some(file.to_str()?.to_owned()) })
        };
        files.into_iter().filter_map(backend).collect()
    }
}

/// SYCL's word for the type of device, as far as the name of the ICD tells.
fn device_type(backend: &Backend) -> &'static str {
    let icd = backend.icd.as_deref().unwrap_or_default();
    let library = icd.ends_with(".icd").then(|| fs::read_to_string(icd).ok()).flatten();
    let icd = library.as_deref().unwrap_or(icd).trim().rsplit('/').next().unwrap_or_default();
    let types = [("libintelocl_emu", "fpga"), ("libintelocl", "cpu")].into_iter();
    let gpus = ["libigdrcl", "libnvidia-opencl", "libamdocl", "nvidia.icd"].map(|name| (name, "gpu"));
    types.chain(gpus).find(|(name, _)| icd.starts_with(name)).map_or("*", |(_, device_type)| device_type)
}

const OUTPUT: SignalPatterns = SignalPatterns {
    backend: &[
        "CL_(PLATFORM_NOT_FOUND_KHR|DEVICE_NOT_FOUND|DEVICE_NOT_AVAILABLE|COMPILER_NOT_AVAILABLE)",
        "Number of platforms +0$",
    ],
    either: &["CL_(OUT_OF_RESOURCES|OUT_OF_HOST_MEMORY|MEM_OBJECT_ALLOCATION_FAILURE)"],
    test: &[],
};
