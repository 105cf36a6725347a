//! Places on a device, held by file locks so that they count across the processes of a host.

use std::cell::RefCell;
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::installed_backend::InstalledBackend;
use crate::backend::{Device, is_gpu};
use crate::model::text::file_stem;
use crate::project::Project;
use crate::sys::Cancel;

const POLL: Duration = Duration::from_millis(15);

pub struct Slot {
    /// Every holder shares this file's lock, and an exclusive one has it alone. `None` for the host itself.
    gate: Option<PathBuf>,
    slots: Option<usize>,
    exclusive: bool,
    held: RefCell<Vec<File>>,
}

/// Tests at once on each of a backend's devices. `None` leaves it to `-j`.
pub fn slots_per_device(installed: &InstalledBackend, device: Option<&Device>) -> Option<usize> {
    let on_gpu = is_gpu(&installed.backend)
        || installed.known_devices.has_gpu()
        || device.is_some_and(Device::has_uuid);
    installed.backend.slots.map(|slots| slots.get() as usize).or(on_gpu.then_some(1))
}

/// Not under TMPDIR, which differs between the processes that must agree.
fn folder(project: &Project) -> &Path {
    Path::new(project.env.get("CI_ORCH_LOCK_DIR").map_or("/tmp/ci-orch-locks", String::as_str))
}

/// Whether any process holds a place on any device just now.
pub fn anyone_is_testing(project: &Project) -> bool {
    let files = fs::read_dir(folder(project)).into_iter().flatten().flatten();
    files.filter_map(|entry| File::open(entry.path()).ok()).any(|file| file.try_lock().is_err())
}

impl Slot {
    pub fn new(
        project: &Project,
        installed: &InstalledBackend,
        device: Option<&Device>,
        exclusive: bool,
    ) -> Self {
        let name = |device: &Device| match installed.known_devices.identity(device) {
            Some(identity) => file_stem(&[&identity]),
            None => file_stem(&[&installed.backend.name, &device.id]),
        };
        let gate = device.map(|device| folder(project).join(name(device)));
        Self { gate, slots: slots_per_device(installed, device), exclusive, held: RefCell::default() }
    }

    /// Waits for a place, unless it has one.
    pub fn take(&self, cancel: &Cancel) -> Result<()> {
        cancel.check()?;
        while let Some(gate) = self.gate.as_ref().filter(|_| self.held.borrow().is_empty()) {
            let files = self.try_take(gate).with_context(|| {
                format!(
                    "cannot lock {}; set CI_ORCH_LOCK_DIR to a folder that all runs can write",
                    gate.display()
                )
            })?;
            match files {
                Some(files) => *self.held.borrow_mut() = files,
                None => cancel.sleep(POLL)?,
            }
        }
        Ok(())
    }

    pub fn leave(&self) {
        self.held.borrow_mut().clear();
    }

    fn try_take(&self, gate: &Path) -> io::Result<Option<Vec<File>>> {
        let door = open(gate)?;
        if !acquired(if self.exclusive { door.try_lock() } else { door.try_lock_shared() })? {
            return Ok(None);
        }
        let Some(slots) = self.slots else { return Ok(Some(vec![door])) };
        for number in 0..slots {
            let place = open(Path::new(&format!("{}.{number}", gate.display())))?;
            if acquired(place.try_lock())? {
                return Ok(Some(vec![place, door]));
            }
        }
        Ok(None)
    }
}

fn acquired(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Opens a lock file, which any user may have made and any user must be able to open.
fn open(path: &Path) -> io::Result<File> {
    if let Ok(file) = File::open(path) {
        return Ok(file);
    }
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o1777));
    }
    match File::create_new(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o644)).map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => File::open(path),
        Err(error) => Err(error),
    }
}
