//! The JSON files through which Vulkan's loader finds drivers.
//!
//! A [`DriverManifest`] is one such file. Tests never get the one in `icd`, but a copy that names the library
//! which ci-orch chose, since a package's own may point at the host's.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::backend::env_changes::keep_in_cache;

pub const DRIVER_FILES: &str = "VK_DRIVER_FILES";
/// What loaders before 1.3.207 read instead.
pub const OLD_DRIVER_FILES: &str = "VK_ICD_FILENAMES";
/// A variable, and what it stands for when it is unset.
pub const DATA_FOLDERS: (&str, &str) = ("XDG_DATA_DIRS", "/usr/local/share:/usr/share");

pub struct DriverManifest {
    /// An absolute path, or a bare name for the dynamic linker to find.
    pub library: String,
    json: Value,
}

impl DriverManifest {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(&fs::read(file)?, file.parent().unwrap_or(file))
    }

    fn parse(text: &[u8], folder: &Path) -> Result<Self> {
        let json: Value = serde_json::from_slice(text).context("it is not valid JSON")?;
        let library = json["ICD"]["library_path"].as_str().filter(|library| !library.is_empty());
        let library =
            library.context("it is no manifest of a Vulkan driver, as it has no `ICD.library_path`")?;
        let in_folder = || folder.join(library).components().collect::<PathBuf>().display().to_string();
        Ok(Self { library: if library.contains('/') { in_folder() } else { library.to_owned() }, json })
    }

    /// Distributions put the manifests of 32-bit drivers beside the others.
    pub fn fits_this_processor(&self) -> bool {
        let is_32_bit =
            ["/i386-", "/i686-", "/lib32/", "amdvlk32"].iter().any(|it| self.library.contains(it));
        !is_32_bit && self.json["ICD"]["library_arch"] != "32"
    }
}

/// A manifest for `library`, with all else from `original`.
pub fn write_for(library: &str, original: Option<&Path>, cache_dir: &Path) -> Result<PathBuf> {
    let mut json = match original {
        Some(file) => DriverManifest::read(file)?.json,
        // With 1.0 here, the loader would not ask the driver for its real version.
        None => json!({"file_format_version": "1.0.0", "ICD": {"api_version": "1.3.0"}}),
    };
    json["ICD"]["library_path"] = library.into();
    keep_in_cache(cache_dir, "backend.json", format!("{json:#}\n").as_bytes())
}

/// The library that this process's environment shows, if it shows just one.
pub fn shown_library() -> Option<String> {
    Some(DriverManifest::read(Path::new(&std::env::var_os(DRIVER_FILES)?)).ok()?.library)
}

/// The manifests that the loader would read, in its order.
pub fn on_host(variable: impl Fn(&str) -> Option<String>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for place in search_path(variable) {
        let mut files: Vec<_> = match fs::read_dir(&place) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(_) => vec![place],
        };
        files.retain(|file| file.extension().is_some_and(|it| it == "json") && !found.contains(file));
        files.sort();
        found.extend(files);
    }
    found
}

/// Folders of manifests, and single ones.
fn search_path(variable: impl Fn(&str) -> Option<String>) -> Vec<PathBuf> {
    let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
    let split = |list: String| std::env::split_paths(&list).filter(|it| it.is_absolute()).collect::<Vec<_>>();
    if let Some(list) = variable(DRIVER_FILES).or_else(|| variable(OLD_DRIVER_FILES)) {
        return split(list);
    }
    let of_user = |name, folder| variable(name).or_else(|| Some(format!("{}/{folder}", variable("HOME")?)));
    let of_host = |(name, default): (&str, &str)| variable(name).or_else(|| Some(default.to_owned()));
    let lists = [
        of_user("XDG_CONFIG_HOME", ".config"),
        of_host(("XDG_CONFIG_DIRS", "/etc/xdg")),
        Some("/etc".to_owned()),
        of_user("XDG_DATA_HOME", ".local/share"),
        of_host(DATA_FOLDERS),
    ];
    let folders = lists.into_iter().flatten().flat_map(split).map(|top| top.join("vulkan/icd.d"));
    variable("VK_ADD_DRIVER_FILES").into_iter().flat_map(split).chain(folders).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(text: &str) -> Result<DriverManifest> {
        DriverManifest::parse(text.as_bytes(), Path::new("/p/icd.d"))
    }

    #[test]
    fn a_library_is_found_as_the_loader_finds_it() {
        for (written, expected) in [
            ("libGLX_nvidia.so.0", "libGLX_nvidia.so.0"),
            ("/usr/lib/libvulkan_lvp.so", "/usr/lib/libvulkan_lvp.so"),
            ("./libvk_swiftshader.so", "/p/icd.d/libvk_swiftshader.so"),
            ("../lib/a.so", "/p/icd.d/../lib/a.so"),
        ] {
            assert_eq!(
                parse(&json!({"ICD": {"library_path": written}}).to_string()).unwrap().library,
                expected
            );
        }
        for bad in ["", "[]", r#"{"ICD": 1}"#, r#"{"layer": {"library_path": "a.so"}}"#] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_loaders_variables_replace_or_extend_its_search() {
        let search = |variables: &[(&str, &str)]| {
            let path = search_path(|name| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned()));
            std::env::join_paths(path).unwrap().into_string().unwrap().replace("/vulkan/icd.d", "/+")
        };
        assert_eq!(search(&[(DRIVER_FILES, "")]), "/etc/xdg/+:/etc/+:/usr/local/share/+:/usr/share/+");
        assert_eq!(search(&[(OLD_DRIVER_FILES, "/old"), (DRIVER_FILES, "/a.json:/b")]), "/a.json:/b");
        assert_eq!(search(&[(OLD_DRIVER_FILES, "/old"), ("VK_ADD_DRIVER_FILES", "/more")]), "/old");
        assert_eq!(
            search(&[("VK_ADD_DRIVER_FILES", "/more"), ("HOME", "/h"), ("XDG_DATA_DIRS", "/d")]),
            "/more:/h/.config/+:/etc/xdg/+:/etc/+:/h/.local/share/+:/d/+"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]
        #[test]
        fn a_copy_names_any_library_and_keeps_the_rest(name in "lib[^/]{0,12}", version in ".{0,8}") {
            let folder = tempfile::tempdir().unwrap();
            let original = folder.path().join("a.json");
            fs::write(&original, json!({"ICD": {"library_path": "x", "api_version": version}}).to_string()).unwrap();
            let copy = DriverManifest::read(&write_for(&name, Some(&original), folder.path()).unwrap()).unwrap();
            prop_assert_eq!((copy.library, &copy.json["ICD"]["api_version"]), (name, &Value::from(version)));
        }
    }
}
