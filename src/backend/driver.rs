//! Which library a backend's driver is, and whether it is the pinned one.
//!
//! [`Driver::find`] reads `icd`. An `.icd` file or a manifest from a package names its library as it would lie on a
//! host, so that name is looked up among the pins. [`PinnedFiles`] does the looking, and later holds what the probe
//! really loaded against the pins.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::kinds::support_for;
use super::vendors::{is_vendor_library, loaders};
use crate::config::backend::Backend;
use crate::model::text::file_name;
use crate::policy::changes::library_name;
use crate::runtime::InstalledRuntime;

const FIX: &str = "add the driver's own package to `runtimes`";

/// The one driver on show.
#[derive(Debug)]
pub struct Driver {
    /// A path, or a bare name.
    pub library: String,
    /// The `.icd` file or manifest that names it.
    pub file: Option<PathBuf>,
}

impl Driver {
    pub fn find(
        backend: &Backend,
        installed: &InstalledRuntime,
        pinned: &PinnedFiles,
    ) -> Result<Option<Self>> {
        let kind = support_for(backend.kind);
        let Some(icd) = &backend.icd else {
            return Ok(kind.default_driver(installed).map(|library| Self { library, file: None }));
        };
        let file = Path::new(icd);
        let named = if file.exists() { kind.library_named_in(file) } else { Ok(None) };
        let named =
            named.with_context(|| format!("backend {}: cannot read its `icd`, {icd}", backend.name))?;
        let Some(named) = named else {
            if let Ok(real) = fs::canonicalize(file)
                && pinned.holds(file)
                && real.is_file()
                && !pinned.has_file(file)
            {
                bail!("the pinned {icd} is only a link to the host's {}; {FIX}", real.display());
            }
            return Ok(Some(Self { library: icd.clone(), file: None }));
        };
        // What the matrix itself writes into the prefix means what it says.
        let is_written = backend.files.keys().any(|name| installed.prefix.join(name) == file);
        if is_written || !pinned.holds(file) {
            return Ok(Some(Self { library: named, file: Some(file.to_owned()) }));
        }
        let Some(library) = pinned.resolve(&named, &backend.library_path) else {
            let instead = on_host(&named).map(|it| format!(", so the host's {} would run", it.display()));
            bail!(
                "the pinned {icd} names {}, which no pin holds{}; {FIX}",
                file_name(&named),
                instead.unwrap_or_default()
            );
        };
        Ok(Some(Self { library: library.display().to_string(), file: Some(file.to_owned()) }))
    }
}

/// Where the host keeps a library, as far as its usual folders tell.
fn on_host(library: &str) -> Option<PathBuf> {
    let host = InstalledRuntime { prefix: "/".into(), ..InstalledRuntime::default() };
    host.library_dirs().into_iter().rev().map(|folder| folder.join(library)).find(|file| file.is_file())
}

/// The files of a backend's pins.
#[derive(Debug)]
pub struct PinnedFiles {
    /// The prefix and the roots, each as written and as the kernel names it.
    folders: Vec<PathBuf>,
    library_dirs: Vec<PathBuf>,
    /// The prefix, if ci-orch filled it. A root may be as large as `/usr`, and hold much that no one meant.
    unpacked: Option<PathBuf>,
    has_roots: bool,
}

impl PinnedFiles {
    pub fn new(installed: &InstalledRuntime) -> Self {
        Self {
            folders: installed.folders().flat_map(|folder| both_names(folder)).collect(),
            library_dirs: installed.library_dirs(),
            unpacked: Some(installed.prefix.clone()).filter(|prefix| !installed.roots.contains(prefix)),
            has_roots: !installed.roots.is_empty(),
        }
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether `path` is a pinned file, and no link to the host's. Roots are often made of links, so those count.
    fn has_file(&self, path: &Path) -> bool {
        let is_inside = |real: PathBuf| self.holds(&real) || (self.has_roots && self.holds(path));
        path.is_file() && fs::canonicalize(path).is_ok_and(is_inside)
    }

    /// The pinned library that `named` stands for. `library_path` is the matrix's, whose folders come first.
    fn resolve(&self, named: &str, library_path: &[String]) -> Option<PathBuf> {
        let name = file_name(named);
        let mut chosen = library_path.iter().map(|folder| Path::new(folder).join(name));
        if let Some(file) = chosen.find(|file| name == named && file.is_file()) {
            return Some(file);
        }
        let as_written = Some(PathBuf::from(named)).filter(|path| path.is_absolute());
        let moved = self.folders.iter().map(|top| top.join(named.trim_start_matches('/')));
        let on_path = self.library_dirs.iter().map(|folder| folder.join(name));
        let anywhere =
            self.folders.iter().flat_map(|top| files_below(top)).filter(|file| file.ends_with(name));
        as_written.into_iter().chain(moved).chain(on_path).chain(anywhere).find(|file| self.has_file(file))
    }

    /// Why a process that mapped `loaded` did not run the pinned driver, naming both. `usual` are the kind's own names
    /// of drivers.
    pub fn wrong_driver(&self, driver: Option<&str>, usual: &[&str], loaded: &[PathBuf]) -> Option<String> {
        let name_of = |path: &Path| library_name(&path.to_string_lossy()).to_owned();
        let mut names: Vec<_> =
            driver.iter().flat_map(|it| both_names(Path::new(it))).map(|it| name_of(&it)).collect();
        names.extend(usual.iter().map(ToString::to_string));
        let (drivers, others): (Vec<_>, Vec<_>) =
            loaded.iter().partition(|file| names.contains(&name_of(file)));
        let by_namesake = drivers.iter().find_map(|&file| Some((file, self.displaced_by(file)?)));
        // A loader may ignore the variables that choose a driver, and the matrix may overrule them.
        let by_stranger = || {
            let pinned = driver.map(PathBuf::from).filter(|it| drivers.is_empty() && self.has_file(it))?;
            let is_driver =
                |name: String| is_vendor_library(&name) && !loaders().any(|loader| loader == name);
            Some((*others.iter().find(|file| !self.holds(file) && is_driver(name_of(file)))?, pinned))
        };
        let (found, pinned) = by_namesake.or_else(by_stranger)?;
        Some(format!(
            "the probe loaded {} instead of the pinned {}; check `icd`, `library_path` and `env`",
            found.display(),
            pinned.display()
        ))
    }

    /// The pinned library that should have run in the place of `loaded`.
    fn displaced_by(&self, loaded: &Path) -> Option<PathBuf> {
        if self.holds(loaded) {
            return None;
        }
        let text = loaded.to_string_lossy();
        let is_namesake = |file: &PathBuf| {
            library_name(&file.to_string_lossy()) == library_name(&text)
                && self.has_file(file)
                && !both_names(file).any(|path| path.iter().any(|part| part == STUBS))
        };
        let on_path = self.library_dirs.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
        let unpacked = self.unpacked.iter().flat_map(|prefix| files_below(prefix));
        let namesakes: Vec<_> = on_path.chain(unpacked).filter(is_namesake).collect();
        let is_loaded = |file: &PathBuf| fs::canonicalize(file).is_ok_and(|real| real == loaded);
        namesakes.iter().min().filter(|_| !namesakes.iter().any(is_loaded)).cloned()
    }
}

/// Where toolkits keep libraries that are only for linking.
const STUBS: &str = "stubs";

fn files_below(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(top).max_depth(8).sort_by_file_name().into_iter();
    entries.filter_entry(|entry| entry.file_name() != STUBS).flatten().map(walkdir::DirEntry::into_path)
}

/// A path as written and as the kernel names it in a memory map.
pub fn both_names(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let real = path.is_absolute().then(|| fs::canonicalize(path).ok()).flatten();
    std::iter::once(path.to_owned()).chain(real)
}
