//! The folder that a reproducer is written to, and read from when it is to leave the host.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::subject::Reproducer;
use crate::model::exit::UsageError;
use crate::model::secrets::Secrets;
use crate::project::shown;
use crate::report::reproducer::MARK;
use crate::sys::write_atomically;

pub const README: &str = "README.md";
pub const PROGRAM: &str = "repro.c";
pub const CAPTURE: &str = "capture.gfxr";
pub const SCRIPT: &str = "rerun.sh";
/// The smallest program so far, for a `repro` that is killed or cannot build it.
const UNVERIFIED: &str = "unverified.c";
const FILES: [&str; 5] = [README, PROGRAM, CAPTURE, SCRIPT, UNVERIFIED];

pub struct Folder(PathBuf);

fn is_ours(file: &Path) -> bool {
    fs::read(file).is_ok_and(|bytes| memchr::memmem::find(&bytes, MARK.as_bytes()).is_some())
}

impl Folder {
    /// Refuses one that has another's file by one of our names.
    pub fn open(path: &Path) -> Result<Self> {
        let is_foreign = |name: &&str| {
            path.join(name).exists() && !is_ours(&path.join(if *name == CAPTURE { README } else { name }))
        };
        if let Some(name) = FILES.into_iter().find(is_foreign) {
            bail!(UsageError(format!(
                "{} would be overwritten; give -o another folder",
                shown(&path.join(name))
            )));
        }
        fs::create_dir_all(path)
            .map_err(|error| UsageError(format!("cannot make the folder {}: {error}", shown(path))))?;
        Ok(Self(path.to_owned()))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.0.join(name);
        write_atomically(&file, |sink| Ok(sink.write_all(bytes)?))
            .with_context(|| format!("cannot write {}", shown(&file)))?;
        if name == SCRIPT {
            fs::set_permissions(&file, fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    pub fn keep_unverified(&self, source: &str) -> Result<()> {
        self.put(UNVERIFIED, source.as_bytes())
    }

    /// Replaces whatever an earlier `repro` left.
    pub fn write(&self, reproducer: &mut Reproducer, secrets: &Secrets) -> Result<()> {
        reproducer
            .files
            .push((README, secrets.mask(&reproducer.readme.markdown()).into_owned().into_bytes()));
        reproducer.files.iter().try_for_each(|(name, bytes)| self.put(name, bytes))?;
        for name in
            FILES.into_iter().filter(|name| reproducer.files.iter().all(|(written, _)| written != name))
        {
            let _ = fs::remove_file(self.0.join(name));
        }
        Ok(())
    }
}

/// The files of a finished reproducer, its README first. Someone may have edited them, so secrets are looked for again.
pub fn read(path: &Path, secrets: &Secrets) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let names = FILES.into_iter().filter(|name| *name != UNVERIFIED);
    let files: Vec<_> = names.filter_map(|name| Some((name, fs::read(path.join(name)).ok()?))).collect();
    if files.len() < 2 || files[0].0 != README {
        bail!(UsageError(format!("{} holds no reproducer; `ci-orch repro` makes one", shown(path))));
    }
    if let Some((name, _)) = files.iter().find(|(_, bytes)| secrets.mask_bytes(bytes.clone()) != *bytes) {
        bail!(UsageError(format!("{} holds a secret; take it out", shown(&path.join(name)))));
    }
    Ok(files)
}
