//! What a package client must do for a pin with `dependencies`.

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::pins::{Ecosystem, PackageFile};

/// A package of a closure.
#[derive(Debug, PartialEq, Eq)]
pub struct Solved {
    pub file: PackageFile,
    /// An old index gives none.
    pub sha256: Option<String>,
}

impl Solved {
    pub fn new(ecosystem: Ecosystem, name: &str, sha256: Option<&str>) -> Result<Self> {
        let file = PackageFile::parse(ecosystem, name).with_context(|| {
            format!("the solver chose {name:?}, which is not named as a package should be")
        })?;
        let is_digest = |text: &&str| hex::decode_to_slice(text, &mut [0; 32]).is_ok();
        Ok(Self { file, sha256: sha256.filter(is_digest).map(str::to_ascii_lowercase) })
    }
}

pub trait Solver {
    /// The package and all that it needs, whatever this host has installed.
    fn solve(&self, package: &str, version: Option<&str>) -> Result<Vec<Solved>>;

    /// Puts exactly these files somewhere below `folder`.
    fn download(&self, files: &[&PackageFile], folder: &Path) -> Result<()>;

    /// [`PackageFile::file`] for a file that the client saved under this name.
    fn file_name(&self, saved_as: &str) -> String {
        saved_as.to_owned()
    }
}
