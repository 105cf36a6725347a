//! The variables that show a process one backend, and one of its devices.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::device::Device;
use super::driver::{Driver, PinnedFiles, both_names};
use super::env_changes::{DEVICE_ID, EnvChanges};

use super::kinds::support_for;
use super::vendors;
use crate::config::backend::{Backend, BackendKind};
use crate::config::values::Glob;
use crate::model::case::Env;
use crate::runtime::InstalledRuntime;

#[derive(Debug)]
pub struct Environment {
    kind: BackendKind,
    set: Env,
    unset: Vec<&'static str>,
    /// What only a process with a device gets, with `${device.id}` not yet replaced.
    per_device: Env,
    /// The masks that ci-orch itself was started with.
    inherited: Env,
    /// The one driver on show.
    driver: Option<String>,
    pinned: PinnedFiles,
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
        let pinned = PinnedFiles::new(installed);
        let found = Driver::find(backend, installed, &pinned)?;
        let (driver, driver_file) = found.map_or((None, None), |it| (Some(it.library), it.file));
        let inherited = vendors::masks_in(caller);
        let mut env_changes = EnvChanges {
            backend,
            driver: driver.as_deref(),
            driver_file: driver_file.as_deref(),
            installed,
            caller,
            inherited: &inherited,
            cache_dir,
            set: Env::from([("CI_ORCH_BACKEND".to_owned(), backend.name.clone())]),
            per_device: Env::new(),
            unset: vendors::gather(|facts| facts.hide_faults).collect(),
        };
        support_for(backend.kind).set_environment(&mut env_changes)?;
        let EnvChanges { mut set, mut per_device, unset, .. } = env_changes;

        per_device.retain(|name, _| !backend.env.contains_key(name));
        let (with_id, fixed): (Env, Env) =
            backend.env.clone().into_iter().partition(|(_, value)| value.contains(DEVICE_ID));
        per_device.extend(with_id);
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

            pinned,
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
        env.extend(support_for(self.kind).inner_mask().map(|name| (name.to_owned(), "0".to_owned())));
        for (name, value) in &self.per_device {
            env.insert(name.clone(), value.replace(DEVICE_ID, &device.id));
        }
    }

    /// The variables beside `TMPDIR` that name a launch's temporary `folder`.
    pub fn temp_variables(&self, folder: &Path) -> Env {
        let names = support_for(self.kind).temp_variables().iter();
        names.map(|name| (name.to_string(), folder.display().to_string())).collect()
    }

    /// Why a probe that mapped the libraries in `loaded` did not run the pinned driver.
    pub fn unpinned_driver(&self, loaded: &[PathBuf]) -> Option<String> {
        self.pinned.wrong_driver(self.driver(), support_for(self.kind).driver_names(), loaded)
    }

    /// Whether `library` is the backend's own code.
    pub fn owns(&self, library: &Path) -> bool {
        let text = library.to_string_lossy();
        self.pinned.holds(library)
            || self.files.iter().any(|file| is_version_of(library, file))
            || self.is_named_library(library)
            || vendors::is_vendor_library(&text)
    }

    /// Whether `library` is a driver, and no loader or other library that came with one.
    pub fn is_driver(&self, library: &Path) -> bool {
        let is_loader = vendors::loaders().any(|loader| is_version_of(library, Path::new(loader)));
        self.files.iter().any(|file| is_version_of(library, file))
            || self.is_named_library(library)
            || (self.files.is_empty() && !is_loader && vendors::is_vendor_library(&library.to_string_lossy()))
    }

    /// The `LD_LIBRARY_PATH` that the backend sets, if any.
    pub fn library_path(&self) -> Option<&str> {
        self.set.get("LD_LIBRARY_PATH").map(String::as_str)
    }

    /// Whether the matrix gives `libraries`.
    pub fn names_libraries(&self) -> bool {
        !self.libraries.is_empty()
    }

    pub fn is_named_library(&self, library: &Path) -> bool {
        self.libraries.iter().any(|glob| glob.matches(&library.to_string_lossy()))
    }

    /// The one driver on show, as a path or a bare name.
    pub fn driver(&self) -> Option<&str> {
        self.driver.as_deref()
    }

    /// Whether a device that the matrix lists lies within the masks that ci-orch inherited.
    pub fn allows(&self, device: &Device) -> bool {
        let within = |name: &str, id: &str| self.inherited.get(name).is_none_or(|allowed| lists(allowed, id));
        self.mask(device).is_none_or(|name| within(name, &device.id))
            && support_for(self.kind).is_within_masks(device, &self.inherited)
            && self.per_device.iter().all(|(name, value)| within(name, &value.replace(DEVICE_ID, &device.id)))
    }

    /// The masks that ci-orch was started with, for a message.
    pub fn inherited_masks(&self) -> String {
        self.inherited.iter().map(|(name, mask)| format!("{name}=`{mask}`")).collect::<Vec<_>>().join(" and ")
    }

    /// Whether a process with a device gets more than a mask.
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

/// `file` may be a bare name such as `libacme.so.1`, which stands for `/usr/lib/libacme.so.1.2`.
fn is_version_of(library: &Path, file: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    library == file || name.starts_with(&*file.to_string_lossy())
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
