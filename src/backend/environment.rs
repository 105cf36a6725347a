//! The variables that show a process one backend, and one of its devices.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Device, variables};
use crate::config::backend::{Backend, BackendKind};
use crate::config::values::Glob;
use crate::model::case::Env;
use crate::model::text::short_hash;
use crate::runtime::InstalledRuntime;

const DEVICE_ID: &str = "${device.id}";
pub(super) const ICD_FILE: &str = "backend.icd";
const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";
pub(super) const ZE_MASK: &str = "ZE_AFFINITY_MASK";
/// Variables with which a scheduler hands a job its share of a host's devices.
const MASKS: [&str; 5] =
    [CUDA_MASK, ZE_MASK, "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
/// With these, a kernel that writes to an illegal address has been seen to exit 0.
const HIDE_FAULTS: [&str; 2] = ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_DEVICE_WAITS_ON_EXCEPTION"];

#[derive(Debug)]
pub struct Environment {
    kind: BackendKind,
    set: Env,
    unset: Vec<&'static str>,
    /// The matrix's variables that hold `${device.id}`.
    per_device: Env,
    /// The masks that ci-orch itself was started with.
    inherited: Env,
    /// The one ICD or Level-Zero driver on show.
    driver: Option<String>,
    folders: Vec<PathBuf>,
    files: Vec<PathBuf>,
    libraries: Vec<Glob>,
}

impl Environment {
    /// `backend` has its names replaced already, all but `${device.id}`.
    pub fn new(
        backend: &Backend,
        installed: &InstalledRuntime,
        caller: &Env,
        cache_dir: &Path,
    ) -> Result<Self> {
        let driver = driver_of(backend, installed)?;
        let mut inherited: Env =
            MASKS.iter().filter_map(|name| Some(((*name).to_owned(), caller.get(*name)?.clone()))).collect();
        // Unlike CUDA's, this mask hides nothing when it is empty.
        inherited.retain(|name, mask| name != ZE_MASK || !mask.is_empty());
        let mut set = Env::from([("CI_ORCH_BACKEND".to_owned(), backend.name.clone())]);
        let mut unset = HIDE_FAULTS.to_vec();

        let level_zero = backend.kind == BackendKind::LevelZero;
        let icd = driver.as_deref().filter(|_| !level_zero);
        // SYCL loads every ICD whatever its selector says, so CUDA and Level-Zero get an empty list.
        if icd.is_some() || level_zero || backend.kind == BackendKind::Cuda {
            // Older Khronos loaders add no slash of their own.
            set.insert("OCL_ICD_VENDORS".into(), format!("{}/", vendors_folder(cache_dir, icd)?.display()));
            unset.extend(["OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH"]);
        }
        if level_zero {
            if let Some(driver) = &driver {
                set.insert("ZE_ENABLE_ALT_DRIVERS".into(), driver.clone());
                unset.push("ZE_ENABLE_NULL_DRIVER");
            }
            // This keeps ids stable, but would renumber the devices of an inherited mask.
            if !inherited.contains_key(ZE_MASK) {
                set.insert("ZE_ENABLE_PCI_ID_DEVICE_ORDER".into(), "1".into());
            }
        }
        if let Some(selector) = sycl_selector(backend) {
            set.insert("ONEAPI_DEVICE_SELECTOR".into(), selector.into());
            unset.push("SYCL_DEVICE_FILTER");
        }

        let (per_device, fixed): (Env, Env) =
            backend.env.clone().into_iter().partition(|(_, value)| value.contains(DEVICE_ID));
        set.extend(fixed);
        for (name, allowed) in &inherited {
            if let Some(wanted) = set.get_mut(name) {
                *wanted = wanted.split(',').filter(|id| lists(allowed, id)).collect::<Vec<_>>().join(",");
            }
        }
        if let Some(path) = library_path(backend, installed, caller) {
            set.insert("LD_LIBRARY_PATH".into(), path);
        }

        Ok(Self {
            kind: backend.kind,
            set,
            unset,
            per_device,
            inherited,
            folders: installed.folders().flat_map(|folder| both_names(folder)).collect(),
            files: driver.iter().flat_map(|driver| both_names(Path::new(driver))).collect(),
            driver,
            libraries: backend.libraries.clone(),
        })
    }

    /// With no device, variables that hold `${device.id}` are left as they were.
    pub fn apply(&self, env: &mut Env, device: Option<&Device>) {
        for name in &self.unset {
            env.remove(*name);
        }
        env.extend(self.set.iter().map(|(name, value)| (name.clone(), value.clone())));
        let Some(device) = device else { return };
        env.insert("CI_ORCH_DEVICE".into(), device.id.clone());
        env.extend(self.mask(device).map(|name| (name.to_owned(), device.id.clone())));
        for (name, value) in &self.per_device {
            env.insert(name.clone(), value.replace(DEVICE_ID, &device.id));
        }
    }

    /// Whether `library` is the backend's own code.
    pub fn owns(&self, library: &Path) -> bool {
        let text = library.to_string_lossy();
        self.folders.iter().any(|folder| library.starts_with(folder))
            || self.files.iter().any(|file| is_version_of(library, file))
            || self.libraries.iter().any(|glob| glob.matches(&text))
            || variables::is_vendor_library(&text)
    }

    /// The one ICD or Level-Zero driver on show, as a path or a bare name.
    pub fn driver(&self) -> Option<&str> {
        self.driver.as_deref()
    }

    /// Whether a device that the matrix lists lies within the masks that ci-orch inherited.
    pub fn allows(&self, device: &Device) -> bool {
        let within = |name: &str, id: &str| self.inherited.get(name).is_none_or(|allowed| lists(allowed, id));
        self.mask(device).is_none_or(|name| within(name, &device.id))
            && self.per_device.iter().all(|(name, value)| within(name, &value.replace(DEVICE_ID, &device.id)))
    }

    /// The masks that ci-orch was started with, for a message.
    pub fn inherited_masks(&self) -> String {
        self.inherited.iter().map(|(name, mask)| format!("{name}=`{mask}`")).collect::<Vec<_>>().join(" and ")
    }

    /// Whether the matrix has variables that only a process with a device gets.
    pub fn varies_by_device(&self) -> bool {
        !self.per_device.is_empty()
    }

    /// The variable that hides all other devices.
    fn mask(&self, device: &Device) -> Option<&'static str> {
        match self.kind {
            BackendKind::Cuda => Some(CUDA_MASK),
            // NVIDIA's OpenCL obeys CUDA's mask.
            BackendKind::Opencl if device.has_uuid() => Some(CUDA_MASK),
            BackendKind::LevelZero => Some(ZE_MASK),
            BackendKind::Opencl | BackendKind::Custom => None,
        }
    }
}

fn lists(mask: &str, id: &str) -> bool {
    mask.split(',').any(|entry| entry.trim() == id.trim())
}

/// A path as written and as the kernel names it in a memory map.
fn both_names(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let real = path.is_absolute().then(|| fs::canonicalize(path).ok()).flatten();
    std::iter::once(path.to_owned()).chain(real)
}

/// `file` may be a bare name such as `libacme.so.1`, which stands for `/usr/lib/libacme.so.1.2`.
fn is_version_of(library: &Path, file: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    library == file || name.starts_with(&*file.to_string_lossy())
}

fn driver_of(backend: &Backend, installed: &InstalledRuntime) -> Result<Option<String>> {
    match &backend.icd {
        Some(icd) if icd.ends_with(".icd") && Path::new(icd).exists() => {
            let text = fs::read_to_string(icd)
                .with_context(|| format!("backend {}: cannot read its `icd`, {icd}", backend.name))?;
            Ok(Some(text.lines().next().unwrap_or_default().trim().to_owned()))
        }
        Some(icd) => Ok(Some(icd.clone())),
        None if backend.kind == BackendKind::LevelZero => Ok(installed
            .library_dirs()
            .iter()
            .map(|folder| folder.join("libze_intel_gpu.so.1"))
            .find(|pinned| pinned.exists())
            .map(|pinned| pinned.display().to_string())),
        None => Ok(None),
    }
}

/// A folder that lists `icd` alone, or nothing. It is named by its content, so runs can share it.
fn vendors_folder(cache_dir: &Path, icd: Option<&str>) -> Result<PathBuf> {
    let folder = cache_dir.join("icd").join(icd.map_or_else(|| "none".to_owned(), |icd| short_hash([icd])));
    let file = folder.join(ICD_FILE);
    let write = || -> std::io::Result<()> {
        fs::create_dir_all(&folder)?;
        if let Some(icd) = icd.filter(|_| !file.exists()) {
            let mut temporary = tempfile::NamedTempFile::new_in(&folder)?;
            writeln!(temporary, "{icd}")?;
            temporary.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            temporary.persist(&file)?;
        }
        Ok(())
    };
    write().with_context(|| {
        format!("cannot write {}; set CI_ORCH_CACHE_DIR to a writable folder", folder.display())
    })?;
    Ok(folder)
}

/// Whether a backend drives a GPU, as far as can be told without a probe.
pub fn is_gpu(backend: &Backend) -> bool {
    sycl_selector(backend).is_some_and(|selector| selector == "cuda:*" || selector.ends_with(":gpu"))
}

fn sycl_selector(backend: &Backend) -> Option<&'static str> {
    let icd = backend.icd.as_deref().and_then(|icd| icd.rsplit('/').next()).unwrap_or_default();
    let is = |names: &[&str]| names.iter().any(|name| icd.starts_with(name));
    Some(match backend.kind {
        BackendKind::Custom => return None,
        BackendKind::Cuda => "cuda:*",
        BackendKind::LevelZero => "level_zero:gpu",
        BackendKind::Opencl if is(&["libintelocl_emu"]) => "opencl:fpga",
        BackendKind::Opencl if is(&["libintelocl"]) => "opencl:cpu",
        BackendKind::Opencl if is(&["libigdrcl", "libnvidia-opencl", "libamdocl", "nvidia.icd"]) => {
            "opencl:gpu"
        }
        BackendKind::Opencl => "opencl:*",
    })
}

/// The matrix's folders, then the pins', then what was there. An empty entry would mean the working folder.
fn library_path(backend: &Backend, installed: &InstalledRuntime, caller: &Env) -> Option<String> {
    let pinned = installed.library_dirs().into_iter().map(|folder| folder.display().to_string());
    let mut folders: Vec<String> = backend.library_path.iter().cloned().chain(pinned).collect();
    if folders.is_empty() {
        return None;
    }
    folders.extend(backend.env.get("LD_LIBRARY_PATH").or(caller.get("LD_LIBRARY_PATH")).cloned());
    folders.retain(|folder| !folder.is_empty());
    Some(folders.join(":"))
}
