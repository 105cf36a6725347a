//! Identifies the code that a process tree ran, so that runs can be compared.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use object::read::elf::{FileHeader, ProgramHeader};

use crate::crash::Owner;
use crate::model::code::LoadedFiles;
use crate::model::lock::lock;
use crate::model::text::short_hash;

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
pub struct FileIdCache(Mutex<CachedIds>);

#[derive(Default)]
struct CachedIds {
    ids: HashMap<PathBuf, (Stamp, String)>,
    /// By backend, the host's libraries that its probe loaded.
    of_probe: HashMap<String, HashSet<PathBuf>>,
    sets: HashSet<Arc<LoadedFiles>>,
}

/// A worker's last answer, which mostly serves for its next test too.
#[derive(Default)]
pub struct LastLoaded {
    backend: String,
    mapped: Vec<PathBuf>,
    sources: Vec<PathBuf>,
    loaded: Option<Arc<LoadedFiles>>,
}

/// How to sort the files of one launch.
pub struct FileOwners<'a> {
    pub backend: &'a str,
    pub is_probe: bool,
    /// Files that define the test, beside those that it maps.
    pub sources: &'a [PathBuf],
    pub project_dir: &'a Path,
    pub owner: OwnerOf<'a>,
}

/// Gives `None` for a file that goes with the run.
type OwnerOf<'a> = Box<dyn Fn(&Path) -> Option<Owner> + 'a>;

impl LastLoaded {
    pub fn get(&mut self, owners: &FileOwners, cache: &FileIdCache, mapped: &[PathBuf]) -> Arc<LoadedFiles> {
        let same = self.backend == owners.backend && self.mapped == mapped && self.sources == owners.sources;
        if let Some(loaded) = self.loaded.as_ref().filter(|_| same && !owners.is_probe) {
            return loaded.clone();
        }
        let loaded = identify(owners, cache, mapped);
        *self = Self {
            backend: owners.backend.to_owned(),
            mapped: mapped.to_vec(),
            sources: owners.sources.to_vec(),
            loaded: Some(loaded.clone()),
        };
        loaded
    }
}

fn identify(owners: &FileOwners, cache: &FileIdCache, mapped: &[PathBuf]) -> Arc<LoadedFiles> {
    let mut known = lock(&cache.0);
    let CachedIds { ids, of_probe, sets } = &mut *known;
    let of_probe = of_probe.entry(owners.backend.to_owned()).or_default();
    let mut loaded = LoadedFiles::default();
    let owned = mapped.iter().filter_map(|path| Some((path, (owners.owner)(path)?)));
    for (path, owner) in owned.chain(owners.sources.iter().map(|path| (path, Owner::Test))) {
        if owner == Owner::Host && owners.is_probe {
            of_probe.insert(path.clone());
        }
        let side = match owner {
            Owner::Kernel => continue,
            Owner::Backend => &mut loaded.backend,
            Owner::Host if of_probe.contains(path) => &mut loaded.backend,
            Owner::Host | Owner::Project | Owner::Test => &mut loaded.own,
        };
        if let Some(id) = cached_id(ids, path) {
            // Relative, so that two checkouts of one project compare equal.
            side.insert(path.strip_prefix(owners.project_dir).unwrap_or(path).display().to_string(), id);
        }
    }
    if let Some(shared) = sets.get(&loaded) {
        return shared.clone();
    }
    let loaded = Arc::new(loaded);
    // Tests with sources of their own never share a set.
    if owners.sources.is_empty() {
        sets.insert(loaded.clone());
    }
    loaded
}

fn cached_id(ids: &mut HashMap<PathBuf, (Stamp, String)>, path: &Path) -> Option<String> {
    let meta = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let stamp = (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec());
    if let Some((_, id)) = ids.get(path).filter(|(known, _)| *known == stamp) {
        return Some(id.clone());
    }
    let id = file_id(path)?;
    ids.insert(path.to_owned(), (stamp, id.clone()));
    Some(id)
}

/// A file's build id, or else a hash of its content.
pub fn file_id(path: &Path) -> Option<String> {
    build_id(path).or_else(|| content_hash(path))
}

fn build_id(path: &Path) -> Option<String> {
    let file = object::ReadCache::new(File::open(path).ok()?);
    let header = object::elf::FileHeader64::<object::Endianness>::parse(&file).ok()?;
    let endian = header.endian().ok()?;
    for segment in header.program_headers(endian, &file).ok()? {
        let Ok(Some(mut notes)) = segment.notes(endian, &file) else { continue };
        while let Ok(Some(note)) = notes.next() {
            if note.name() == object::elf::ELF_NOTE_GNU && note.n_type(endian) == object::elf::NT_GNU_BUILD_ID
            {
                return Some(hex::encode(note.desc()));
            }
        }
    }
    None
}

fn content_hash(path: &Path) -> Option<String> {
    let mut file = File::open(path).ok()?;
    let mut hash = short_hash([""]);
    let mut piece = Vec::new();
    while file.by_ref().take(1 << 16).read_to_end(&mut piece).ok()? > 0 {
        hash = short_hash([hash.as_bytes(), &piece]);
        piece.clear();
    }
    Some(hash)
}
