//! Where a backend's pins lie on this host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// Where packages keep their shared libraries, below a prefix or root.
const LIBRARY_FOLDERS: &[&str] = &[
    "lib",
    "lib64",
    "x64",
    "lib/intel64/gcc4.8",
    "usr/local/lib",
    "usr/local/lib/x86_64-linux-gnu",
    "usr/local/lib/aarch64-linux-gnu",
    "usr/lib",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
];

const PROGRAM_FOLDERS: [&str; 3] = ["bin", "usr/local/bin", "usr/bin"];
/// What is searched where `PATH` is unset.
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Debug, Default)]
pub struct InstalledRuntime {
    /// The folder that the pins are merged into: `${backend.prefix}`.
    pub prefix: PathBuf,
    /// The folders of pins that were on the host already.
    pub roots: Vec<PathBuf>,
    /// A hash of each packed pin's archives, by its name.
    pub contents: BTreeMap<String, String>,
    /// Keeps `pins prune` away from the prefix while it is in use.
    #[allow(dead_code, reason = "it is held, never read")]
    pub lease: Option<std::sync::Arc<std::fs::File>>,
}

impl InstalledRuntime {
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.prefix).chain(&self.roots).filter(|folder| folder.is_absolute())
    }

    /// `PATH` with the pins' programs before `rest`. `None` where they bring none.
    pub fn search_path(&self, rest: Option<&String>) -> Option<String> {
        let all = self.folders().flat_map(|top| PROGRAM_FOLDERS.map(|folder| top.join(folder)));
        let mut seen = BTreeSet::new();
        let own = all.filter(|folder| folder.is_dir() && seen.insert(folder.clone()));
        let own: Vec<_> = own.map(|folder| folder.display().to_string()).collect();
        let rest = rest.map(String::as_str).filter(|it| !it.is_empty()).unwrap_or(USUAL_PATH);
        (!own.is_empty()).then(|| format!("{}:{rest}", own.join(":")))
    }

    /// The folders that belong on the library path.
    pub fn library_dirs(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for top in self.folders() {
            found.extend(LIBRARY_FOLDERS.iter().map(|folder| top.join(folder)));
            // NVIDIA's wheels hold nvidia/NAME/lib.
            let wheels = std::fs::read_dir(top.join("nvidia")).into_iter().flatten().flatten();
            let mut wheels: Vec<_> = wheels.map(|entry| entry.path().join("lib")).collect();
            wheels.sort();
            found.extend(wheels);
        }
        found.retain(|folder| folder.is_dir());
        found
    }
}
