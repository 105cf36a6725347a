//! What a prefix held when it was made, to tell damage from a vendor's bug.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::cache::{Cache, PREFIXES};
use super::tree::{is_in_layout, is_packed};

/// Size and times. Any write moves the change time, which a program cannot set back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp(u64, i64, i64, i64);

impl FileStamp {
    pub fn of(meta: &Metadata) -> Self {
        Self(meta.len(), meta.mtime(), meta.ctime(), meta.ctime_nsec())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ManifestEntry {
    Folder,
    File { sha256: String, executable: bool, stamp: FileStamp },
    Link(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// One `stat` a file; only a file whose stamp moved is read.
    Quick,
    /// Reads every file.
    Full,
    /// Also minds files that were added, which a runtime may do by itself.
    Strict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Its pins and their versions, for people.
    pub label: String,
    /// Files can hold this path, so a prefix that was moved is made again.
    pub prefix: PathBuf,
    /// The sha256 of each archive that went into it.
    pub archives: Vec<String>,
    pub entries: BTreeMap<PathBuf, ManifestEntry>,
    /// Damage that only a full check could see, left for the next install to repair.
    #[serde(rename = "condemned")]
    pub known_damage: Option<String>,
    /// False where an older version made it, which left archives within archives packed.
    #[serde(default)]
    pub unpacks_inner: bool,
}

impl Cache {
    /// Whether a prefix is whole, or how it is damaged. `None` where it was never made.
    pub fn inspect(&self, key: &str, depth: Depth) -> Option<Result<(), String>> {
        let stored =
            self.load(PREFIXES, key).filter(|it: &Manifest| it.prefix == self.path(PREFIXES, key))?;
        let is_left_packed = |path: &PathBuf| is_packed(path) && !is_in_layout(path);
        if depth == Depth::Quick && !stored.unpacks_inner && stored.entries.keys().any(is_left_packed) {
            return None;
        }
        let mut manifest = stored.clone();
        let mut damage = manifest.damage(depth);
        if depth == Depth::Strict {
            damage = damage.or_else(|| manifest.added_file());
        }
        if depth != Depth::Quick {
            manifest.known_damage.clone_from(&damage);
        }
        if manifest != stored {
            let _ = self.save(PREFIXES, key, &manifest);
        }
        Some(damage.map_or(Ok(()), Err))
    }
}

impl Manifest {
    /// The first damage found. Takes the new stamps of files that were touched but are unchanged.
    fn damage(&mut self, depth: Depth) -> Option<String> {
        self.known_damage.clone().or_else(|| {
            self.entries.iter_mut().find_map(|(path, entry)| {
                let fault = entry.check(&self.prefix.join(path), depth).err()?;
                Some(format!("{} {fault}", path.display()))
            })
        })
    }

    /// A file that the pins did not bring.
    fn added_file(&self) -> Option<String> {
        let found = walkdir::WalkDir::new(&self.prefix).min_depth(1).into_iter().flatten();
        let mut paths =
            found.filter_map(|entry| Some(entry.path().strip_prefix(&self.prefix).ok()?.to_owned()));
        paths
            // A pinned Python compiles its modules as it goes.
            .find(|path| !self.entries.contains_key(path) && path.iter().all(|it| it != "__pycache__"))
            .map(|path| format!("{} was added", path.display()))
    }
}

impl ManifestEntry {
    fn check(&mut self, path: &Path, depth: Depth) -> Result<(), &'static str> {
        let meta = fs::symlink_metadata(path).map_err(|_| "is missing")?;
        match self {
            Self::Folder if meta.is_dir() => Ok(()),
            Self::Link(target) if fs::read_link(path).is_ok_and(|found| found == *target) => Ok(()),
            Self::File { sha256, executable, stamp } if meta.is_file() => {
                if depth == Depth::Quick && *stamp == FileStamp::of(&meta) {
                    return Ok(());
                }
                if *executable && meta.mode() & 0o100 == 0 {
                    return Err("is no longer executable");
                }
                if stamp.0 != meta.len() || *sha256 != sha256_of(path).map_err(|_| "cannot be read")? {
                    return Err("has changed");
                }
                *stamp = FileStamp::of(&meta);
                Ok(())
            }
            _ => Err("was replaced"),
        }
    }
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    copy_hashing(&mut File::open(path)?, &mut io::sink()).map(|(digest, _)| digest)
}

/// The sha256 and length of what was copied.
pub fn copy_hashing(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<(String, u64)> {
    let (mut hasher, mut length, mut buffer) = (Sha256::new(), 0, vec![0; 128 << 10]);
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok((hex::encode(hasher.finalize()), length)),
            Ok(read) => {
                hasher.update(&buffer[..read]);
                to.write_all(&buffer[..read])?;
                length += read as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
