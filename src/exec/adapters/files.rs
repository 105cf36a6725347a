//! The files that listing a suite reads.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::framework::commands;
use crate::model::case::Env;
use crate::model::text::unknown_name;
use crate::project::shown;

const MAX_LISTING_BYTES: u64 = 512 << 20;

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

/// The first `program` on the `PATH` of `env`.
pub fn on_path(env: &Env, program: &str) -> Option<PathBuf> {
    let folders = std::env::split_paths(env.get("PATH").map_or("", String::as_str));
    folders.map(|folder| folder.join(program)).find(|file| is_program(file))
}

/// A list of tests, unpacked if its name ends in `.gz`.
pub fn read_listing(path: &Path) -> Result<String> {
    let context = || format!("cannot read {}", shown(path));
    let file = File::open(path).with_context(context)?;
    let size = file.metadata().with_context(context)?.len();
    let mut bytes = Vec::new();
    if size <= MAX_LISTING_BYTES {
        bytes.reserve_exact(size as usize + 1);
        let reader: Box<dyn Read> = match path.extension().is_some_and(|ending| ending == "gz") {
            true => Box::new(flate2::read::GzDecoder::new(file)),
            false => Box::new(file),
        };
        reader.take(MAX_LISTING_BYTES + 1).read_to_end(&mut bytes).with_context(context)?;
    }
    if size.max(bytes.len() as u64) > MAX_LISTING_BYTES {
        bail!(
            "its list of tests is larger than the limit of {} MiB; split the suite",
            MAX_LISTING_BYTES >> 20
        );
    }
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// The programs that `glob` names, each with its path from the folder before the first wildcard.
pub fn programs(glob: &str, matrix_dir: &Path) -> Result<Vec<(String, PathBuf)>> {
    let whole = Path::new(glob);
    if whole.is_file() {
        return Ok(vec![(
            whole.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            whole.into(),
        )]);
    }
    // The matrix's own folder may have a name that looks like a pattern.
    let own_part = whole.strip_prefix(matrix_dir).ok().and_then(Path::to_str).unwrap_or(glob);
    let (folder, pattern) = if whole.is_dir() { (glob, "*") } else { commands::split_glob(own_part) };
    let folder = matrix_dir.join(folder);
    let matcher = globset::GlobBuilder::new(pattern).literal_separator(true).build();
    let matcher =
        matcher.with_context(|| format!("its `path`, {own_part}, is not a glob"))?.compile_matcher();
    let depth = if pattern.contains("**") { 64 } else { pattern.matches('/').count() + 1 };
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(&folder).max_depth(depth).sort_by_file_name().into_iter().flatten() {
        let name = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
        if matcher.is_match(name) && is_program(entry.path()) {
            found.push((name.to_string_lossy().into_owned(), entry.path().to_owned()));
        }
    }
    if found.is_empty() {
        bail!("no executable file matches {own_part}; build the tests first, or mend `path`");
    }
    Ok(found)
}

/// Where distributions and `make install` put piglit.
pub fn find_piglit() -> Option<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    folders.iter().map(|folder| Path::new(folder).join("piglit")).find(|root| root.join("tests").is_dir())
}

pub fn piglit_profile(root: &Path, profile: &str) -> Result<PathBuf> {
    let tests = root.join("tests");
    let named = [".xml", ".xml.gz"].map(|ending| tests.join(format!("{profile}{ending}")));
    if let Some(file) = named.into_iter().find(|file| file.is_file()) {
        return Ok(file);
    }
    let entries = fs::read_dir(&tests).with_context(|| {
        format!("its `path`, {}, is not piglit's folder, which has `bin` and `tests`", shown(root))
    })?;
    let name = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        Some(name.trim_end_matches(".gz").strip_suffix(".xml")?.to_owned())
            .filter(|name| !name.ends_with(".meta"))
    };
    bail!(unknown_name("piglit profile", profile, entries.flatten().filter_map(name)))
}
