//! Vulkan, from any vendor.

mod api;
mod compute;
mod manifest;
mod selection;
mod shaders;
mod validation;

use std::path::{Path, PathBuf};

use anyhow::Result;

use self::manifest::{DRIVER_FILES, DriverManifest, OLD_DRIVER_FILES};
use super::cuda;
use crate::backend::checker::Checker;
use crate::backend::child::api::BuiltInProbe;
use crate::backend::device::Device;
use crate::backend::env_changes::EnvChanges;

use crate::backend::recorder::Recorder;
use crate::backend::support::{BackendSupport, HostBackend, KernelLogScope, SignalPatterns, VendorFacts};
use crate::config::backend::Backend;
use crate::model::text::file_name;

pub struct Vulkan;

impl BackendSupport for Vulkan {
    fn facts(&self) -> &'static VendorFacts {
        &VendorFacts {
            libraries: &["libvulkan_", "libvk_swiftshader", "libGLX_nvidia", "libEGL_nvidia", "amdvlk"],
            loader: Some("libvulkan.so"),
            selectors: &[DRIVER_FILES, OLD_DRIVER_FILES, selection::REAL_DRIVER, selection::HELD],
            steering: &[
                "VK_",
                "MESA_",
                "GALLIUM_",
                "GALLIVM_",
                "LP_",
                "LVP_",
                "NIR_",
                "ACO_",
                "RADV_",
                "ANV_",
                "NVK_",
                "INTEL_DEBUG",
                "__GL_",
            ],
            caches: &[("MESA_SHADER_CACHE_DIR", "/mesa"), ("__GL_SHADER_DISK_CACHE_PATH", "")],
            keep_temp_folders: &["MESA_SPIRV_DUMP_PATH"],
            output: OUTPUT,
            set_up_errors: &["ERROR_(INCOMPATIBLE_DRIVER|LAYER_NOT_PRESENT)|Found no drivers!"],
            ..VendorFacts::NONE
        }
    }

    fn set_environment(&self, env: &mut EnvChanges<'_>) -> Result<()> {
        if let Some(library) = env.driver {
            let file = manifest::write_for(library, env.driver_file, env.cache_dir)?.display().to_string();
            env.set.extend([DRIVER_FILES, OLD_DRIVER_FILES].map(|name| (name.to_owned(), file.clone())));
            selection::hide_other_devices(env, library)?;
            env.unset.extend([
                "VK_ADD_DRIVER_FILES",
                "VK_LOADER_DRIVERS_SELECT",
                "VK_LOADER_DRIVERS_DISABLE",
            ]);
        }
        selection::switch_off_others(env);
        show_pinned_layers(env);
        // `exec` makes no temporary folder of its own.
        if env.caller.get(RUNTIME_DIR).is_none_or(|folder| !Path::new(folder).is_dir()) {
            env.set.insert(RUNTIME_DIR.into(), std::env::temp_dir().display().to_string());
        }
        // A display's socket is named from the runtime folder, which moves.
        if let (Some(folder), Some(socket)) = (env.caller.get(RUNTIME_DIR), env.caller.get(WAYLAND_SOCKET)) {
            env.set.insert(WAYLAND_SOCKET.into(), Path::new(folder).join(socket).display().to_string());
        }
        env.hide_icds_except(None)
    }

    fn library_named_in(&self, file: &Path) -> Result<Option<String>> {
        let is_manifest = file.extension().is_some_and(|extension| extension == "json");
        is_manifest.then(|| Ok(DriverManifest::read(file)?.library)).transpose()
    }

    /// Some builds of lavapipe keep their memory there, and hand out a bad pointer if they cannot.
    fn temp_variables(&self) -> &'static [&'static str] {
        &[RUNTIME_DIR]
    }

    /// Vulkan ignores it, but a test may use CUDA too.
    fn device_mask(&self, device: &Device) -> Option<&'static str> {
        device.has_uuid().then_some(cuda::MASK)
    }

    fn is_gpu(&self, backend: &Backend) -> bool {
        is_named(backend, &["nvidia", "radeon", "amd", "intel", "nouveau"])
    }

    fn kernel_log_scope(&self, backend: &Backend) -> KernelLogScope {
        let is_software = is_named(backend, &["lvp", "swiftshader"]);
        if is_software { KernelLogScope::NoVendor } else { KernelLogScope::AllVendors }
    }

    fn built_in_probe(&self) -> Option<&'static BuiltInProbe> {
        Some(&api::PROBE)
    }

    fn recorder(&self) -> Option<Recorder> {
        Some(Recorder::Gfxreconstruct)
    }

    fn checker(&self) -> Option<&'static Checker> {
        Some(&validation::CHECKER)
    }

    fn host_backends(&self) -> Vec<HostBackend> {
        let backend = |file: PathBuf| {
            let manifest = DriverManifest::read(&file).ok().filter(DriverManifest::fits_this_processor)?;
            let stem = file.file_name()?.to_str()?.split('.').next()?.replace("_icd", "");
            let name = if stem == "lvp" { "lavapipe".to_owned() } else { format!("vulkan-{stem}") };
            let what = format!("Vulkan, {}", file_name(&manifest.library));
            Some(HostBackend { name, what, icd: Some(file.to_str()?.to_owned()) })
        };
        manifest::on_host(|name| std::env::var(name).ok()).into_iter().filter_map(backend).collect()
    }
}

const RUNTIME_DIR: &str = "XDG_RUNTIME_DIR";
const WAYLAND_SOCKET: &str = "WAYLAND_DISPLAY";

/// Whether the file name in `icd` has one of these words.
fn is_named(backend: &Backend, words: &[&str]) -> bool {
    let name = file_name(backend.icd.as_deref().unwrap_or_default());
    name.split(['_', '.', '-']).any(|word| words.contains(&word))
}

/// Has the loader find the layers among the pins, such as the validation layer.
fn show_pinned_layers(env: &mut EnvChanges<'_>) {
    let has_layers = |data: &PathBuf| {
        ["explicit_layer.d", "implicit_layer.d"].iter().any(|name| data.join("vulkan").join(name).is_dir())
    };
    let folders = env.installed.folders().flat_map(|top| [top.join("share"), top.join("usr/share")]);
    let mut folders: Vec<_> = folders.filter(has_layers).map(|data| data.display().to_string()).collect();
    if !folders.is_empty() {
        let (name, default) = manifest::DATA_FOLDERS;
        folders.push(env.caller.get(name).filter(|it| !it.is_empty()).map_or(default, |it| it).to_owned());
        env.set.insert(name.into(), folders.join(":"));
    }
}

/// As the C headers, Vulkan-Hpp, ash and wgpu spell them. A test's own bad shader can lose a device too.
const OUTPUT: SignalPatterns = SignalPatterns {
    backend: &[
        "ERROR_INCOMPATIBLE_DRIVER|ErrorIncompatibleDriver",
        "Found no drivers!|Failed to detect any valid GPUs",
    ],
    either: &[
        r"\b(VK_)?ERROR_(DEVICE_LOST|INITIALIZATION_FAILED|OUT_OF_(DEVICE|HOST)_MEMORY)",
        r"Error(DeviceLost|InitializationFailed|OutOf(Device|Host)Memory)|vk::DeviceLostError",
        r"Parent device is lost|Device\(Lost\)|cancelled because the context is lost",
    ],
    test: &[],
};
