//! The variables that a kind sets to hide other runtimes, and the steps that kinds share.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::backend::Backend;
use crate::model::case::Env;
use crate::model::text::short_hash;
use crate::runtime::InstalledRuntime;
use crate::sys::write_atomically;

/// The folder of the cache that holds the files which show a loader one driver.
pub const DRIVER_LISTS: &str = "icd";
pub const DEVICE_ID: &str = "${device.id}";
pub const ICD_VENDORS: &str = "OCL_ICD_VENDORS";
pub const ICD_FILE: &str = "backend.icd";
pub const SYCL_SELECTOR: &str = "ONEAPI_DEVICE_SELECTOR";

pub struct EnvChanges<'a> {
    pub backend: &'a Backend,
    /// The one driver to show, as a path or a bare name.
    pub driver: Option<&'a str>,
    /// The `.icd` file or manifest that names it.
    pub driver_file: Option<&'a Path>,
    pub installed: &'a InstalledRuntime,
    pub caller: &'a Env,
    /// The masks that ci-orch itself was started with.
    pub inherited: &'a Env,
    pub cache_dir: &'a Path,
    pub set: Env,
    /// What a process with a device gets on top. Values may hold [`DEVICE_ID`].
    pub per_device: Env,
    pub unset: Vec<&'static str>,
}

impl EnvChanges<'_> {
    /// SYCL loads every ICD whatever its selector says, so kinds other than OpenCL need this too.
    pub fn hide_icds_except(&mut self, icd: Option<&str>) -> Result<()> {
        // Older Khronos loaders add no slash of their own.
        self.set.insert(ICD_VENDORS.into(), format!("{}/", vendors_folder(self.cache_dir, icd)?.display()));
        self.unset.extend(["OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH"]);
        Ok(())
    }

    pub fn select_sycl_devices(&mut self, selector: &str) {
        self.set.insert(SYCL_SELECTOR.into(), selector.into());
        self.unset.push("SYCL_DEVICE_FILTER");
    }
}

/// A folder that lists `icd` alone, or nothing. It is named by its content, so runs can share it.
fn vendors_folder(cache_dir: &Path, icd: Option<&str>) -> Result<PathBuf> {
    let folder =
        cache_dir.join(DRIVER_LISTS).join(icd.map_or_else(|| "none".to_owned(), |icd| short_hash([icd])));
    let file = folder.join(ICD_FILE);
    let write = || -> Result<()> {
        fs::create_dir_all(&folder)?;
        if let Some(icd) = icd.filter(|_| !file.exists()) {
            write_atomically(&file, |sink| Ok(writeln!(sink, "{icd}")?))?;
        }
        Ok(())
    };
    write().with_context(|| {
        format!("cannot write {}; set CI_ORCH_CACHE_DIR to a writable folder", folder.display())
    })?;
    Ok(folder)
}

/// Its folder is named by its content, so runs can share it.
pub fn keep_in_cache(cache_dir: &Path, name: &str, content: &[u8]) -> Result<PathBuf> {
    let folder = cache_dir.join(DRIVER_LISTS).join(short_hash([content]));
    let file = folder.join(name);
    let write = || -> Result<()> {
        fs::create_dir_all(&folder)?;
        write_atomically(&file, |sink| Ok(sink.write_all(content)?))
    };
    if !fs::read(&file).is_ok_and(|found| found == content) {
        write().with_context(|| {
            format!("cannot write {}; set CI_ORCH_CACHE_DIR to a writable folder", folder.display())
        })?;
    }
    Ok(file)
}
