//! The variables that show a process one backend, and one of its devices.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::device::Device;
use super::env_changes::EnvChanges;
use super::kinds::support_for;
use super::vendors;
use crate::config::backend::{Backend, BackendKind};
use crate::config::values::Glob;
use crate::model::case::Env;
use crate::runtime::InstalledRuntime;

const DEVICE_ID: &str = "${device.id}";

#[derive(Debug)]
pub struct Environment {
    kind: BackendKind,
    set: Env,
    unset: Vec<&'static str>,
    /// The matrix's variables that hold `${device.id}`.
    per_device: Env,
    /// The masks that ci-orch itself was started with.
    inherited: Env,
    /// The one driver on show.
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
        let inherited = vendors::masks_in(caller);
        let mut env_changes = EnvChanges {
            backend,
            driver: driver.as_deref(),
            inherited: &inherited,
            cache_dir,
            set: Env::from([("CI_ORCH_BACKEND".to_owned(), backend.name.clone())]),
            unset: vendors::gather(|facts| facts.hide_faults).collect(),
        };
        support_for(backend.kind).set_environment(&mut env_changes)?;
        let EnvChanges { mut set, unset, .. } = env_changes;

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
        if let Some(path) = installed.search_path(set.get("PATH").or(caller.get("PATH"))) {
            set.insert("PATH".into(), path);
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
            || vendors::is_vendor_library(&text)
    }

    /// The one driver on show, as a path or a bare name.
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

    fn mask(&self, device: &Device) -> Option<&'static str> {
        support_for(self.kind).device_mask(device)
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
        None => Ok(support_for(backend.kind).default_driver(installed)),
    }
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
