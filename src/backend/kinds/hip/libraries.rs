//! Finds HIP's libraries. Their names change with each major version, and ROCm is often off the linker's path.

use std::env;
use std::path::{Path, PathBuf};

use libloading::os::unix::Library;

use crate::backend::child::api::{ChildError, Result};
use crate::backend::child::library::{is_not_found, load};

pub const RUNTIME: &str = "libamdhip64.so";
const COMPILER: &str = "libhiprtc.so";
/// Only development packages have the name without a version.
const ENDINGS: [&str; 4] = ["", ".7", ".6", ".5"];

fn names(stem: &str) -> impl Iterator<Item = String> {
    ENDINGS.iter().map(move |ending| format!("{stem}{ending}"))
}

fn first_in(folders: impl IntoIterator<Item = PathBuf>, stem: &str) -> Option<PathBuf> {
    folders
        .into_iter()
        .find_map(|folder| names(stem).map(|name| folder.join(name)).find(|file| file.is_file()))
}

fn on_library_path() -> Option<PathBuf> {
    first_in(
        env::split_paths(&env::var_os("LD_LIBRARY_PATH")?).filter(|folder| folder.is_absolute()),
        RUNTIME,
    )
}

fn in_rocm() -> Option<PathBuf> {
    first_in(
        [env::var_os("ROCM_PATH").map_or_else(|| "/opt/rocm".into(), PathBuf::from).join("lib")],
        RUNTIME,
    )
}

/// The host's runtime, as far as its usual folders tell without loading anything.
pub fn on_host() -> Option<PathBuf> {
    let usual = [format!("/usr/lib/{}-linux-gnu", env::consts::ARCH), "/usr/lib64".into(), "/usr/lib".into()];
    on_library_path().or_else(|| first_in(usual.map(PathBuf::from), RUNTIME)).or_else(in_rocm)
}

/// The pins' folders come first, whichever version they hold. Also gives the name that it was loaded by.
pub fn load_runtime() -> Result<(&'static Library, String)> {
    let text = |file: PathBuf| file.display().to_string();
    for name in on_library_path().map(text).into_iter().chain(names(RUNTIME)).chain(in_rocm().map(text)) {
        match load(&name) {
            Ok(library) => return Ok((library, name)),
            Err(error) if is_not_found(&error, &name) => {}
            Err(error) => return Err(ChildError::SetUp(format!("cannot load {name}: {error}"))),
        }
    }
    Err(ChildError::Absent(format!("{RUNTIME} is not installed; this host has no ROCm")))
}

/// The hiprtc that belongs to a runtime. Where it is no library of its own, as in ROCm 5, the runtime holds it.
pub fn load_compiler(runtime: &'static Library, runtime_name: &str) -> Result<&'static Library> {
    let folder = Path::new(runtime_name).parent().filter(|folder| folder.is_absolute());
    let name = match folder.map(|folder| first_in([folder.to_owned()], COMPILER)) {
        Some(Some(file)) => file.display().to_string(),
        Some(None) => return Ok(runtime),
        None => runtime_name.replace(RUNTIME, COMPILER),
    };
    match load(&name) {
        Ok(library) => Ok(library),
        Err(error) if is_not_found(&error, &name) => Ok(runtime),
        Err(error) => Err(ChildError::SetUp(format!("cannot load {name}: {error}"))),
    }
}
