//! Finds a project's test suites by their files. It runs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use regex::bytes::RegexSet;
use walkdir::WalkDir;

use super::entry::{Entry, scalar};
use crate::exec::adapters::is_program;
use crate::model::text::count;

const MOST_DEPTH: usize = 8;
const MOST_FILES: usize = 500_000;
const NOT_THE_PROJECTS: [&str; 8] = [
    "CMakeFiles",
    "_deps",
    "node_modules",
    "site-packages",
    "target",
    "third_party",
    "third-party",
    "Output",
];
/// Each kind of binary, and what every one of them holds, or links to.
const MARKS: [(&str, &str); 2] =
    [("gtest", r"\[ RUN {6}\] |libgtest[.d]"), ("catch2", r"N5Catch\d|libCatch2")];

pub fn find(root: &Path) -> Vec<Entry> {
    let files = files(root);
    let folders_with = |names: &[&str]| -> BTreeSet<&Path> {
        files.iter().filter(|file| names.contains(&name_of(file))).filter_map(|file| file.parent()).collect()
    };
    let read = |file: &Path| fs::read_to_string(root.join(file)).unwrap_or_default();
    let mut found = Vec::new();

    let (builds, mut registered) = (outermost(folders_with(&["CTestTestfile.cmake"])), String::new());
    for build in &builds {
        let is_list = |file: &&PathBuf| {
            name_of(file) == "CTestTestfile.cmake" || name_of(file).ends_with("include.cmake")
        };
        let lists: String = files
            .iter()
            .filter(|file| file.starts_with(build))
            .filter(is_list)
            .map(|file| read(file))
            .collect();
        if lists.contains("add_test(") || lists.contains("include(") {
            found.push(entry("ctest", "ctest", build));
            registered += &lists;
        }
    }
    let cmake = read(Path::new("CMakeLists.txt")).to_lowercase();
    if builds.is_empty() && (cmake.contains("enable_testing") || cmake.contains("include(ctest")) {
        found.push(entry("ctest", "ctest", Path::new("build")));
        found[0].keys.push("build: cmake -S . -B build && cmake --build build".into());
    }
    let is_registered =
        |file: &Path| ["\"", "["].iter().any(|end| registered.contains(&format!("/{}{end}", name_of(file))));

    // A source folder with a template for a site configuration only works from its build folder.
    let templates = folders_with(&["lit.site.cfg.py.in", "lit.site.cfg.in"]);
    let lit_folders = folders_with(&["lit.site.cfg.py", "lit.site.cfg", "lit.cfg.py", "lit.cfg"]);
    for folder in outermost(lit_folders.difference(&templates).copied().collect()) {
        found.push(entry("lit", "lit", folder));
    }
    let piglits =
        folders_with(&["cl.xml", "cl.xml.gz"]).into_iter().filter(|folder| name_of(folder) == "tests");
    let piglits: Vec<_> = piglits.filter_map(Path::parent).collect();
    found.extend(piglits.iter().map(|folder| entry("piglit", "piglit", folder)));

    let is_claimed = |file: &Path| lit_folders.iter().chain(&piglits).any(|folder| file.starts_with(folder));
    let marks = RegexSet::new(MARKS.map(|(_, mark)| mark)).expect("valid patterns");
    let (mut python, mut programs) = (BTreeSet::new(), BTreeMap::new());
    for file in files.iter().filter(|file| !is_claimed(file)) {
        let name = name_of(file);
        let top = file.parent().and_then(|folder| folder.iter().next()).map_or(Path::new(""), Path::new);
        if (name.starts_with("test_") && name.ends_with(".py")) || name.ends_with("_test.py") {
            python.extend(Some(top).filter(|_| !builds.contains(&top)));
        } else if is_program(&root.join(file))
            && !name.contains(".so")
            && name != "ci-orch"
            && !is_registered(file)
        {
            match kind_of_binary(&root.join(file), &marks) {
                Some(kind) => found.push(entry(name, kind, file)),
                None if name.contains("test") && name_of(top).starts_with("test") => {
                    programs.insert(file.strip_prefix(top).unwrap_or(file).to_string_lossy(), file);
                }
                None => {}
            }
        }
    }
    found.extend(outermost(python).into_iter().map(|folder| entry("pytest", "pytest", folder)));
    if !programs.is_empty() {
        let line = |(name, file): (&std::borrow::Cow<'_, str>, &&PathBuf)| {
            format!("  {}: [{}]", scalar(name), scalar(&file.to_string_lossy()))
        };
        let keys =
            ["kind: commands".to_owned(), "tests:".to_owned()].into_iter().chain(programs.iter().map(line));
        found.push(Entry {
            name: "programs".into(),
            what: count(programs.len(), "executable"),
            keys: keys.collect(),
        });
    }
    found
}

fn entry(name: &str, kind: &str, path: &Path) -> Entry {
    let path = Some(path.to_string_lossy()).filter(|path| !path.is_empty()).unwrap_or(".".into());
    let keys = vec![format!("kind: {kind}"), format!("path: {}", scalar(&path))];
    Entry { name: name.into(), what: format!("{kind}, {path}"), keys }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Relative to `root`, and sorted.
fn files(root: &Path) -> Vec<PathBuf> {
    let is_the_projects = |entry: &walkdir::DirEntry| {
        let name = name_of(entry.path());
        let is_environment =
            || ["pyvenv.cfg", "conda-meta"].iter().any(|sign| entry.path().join(sign).exists());
        entry.depth() == 0
            || !(name.starts_with('.')
                || NOT_THE_PROJECTS.contains(&name)
                || (entry.file_type().is_dir() && is_environment()))
    };
    let entries = WalkDir::new(root)
        .max_depth(MOST_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_the_projects);
    let files = entries.flatten().filter(|entry| entry.file_type().is_file()).take(MOST_FILES);
    files.filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_owned())).collect()
}

fn outermost(folders: BTreeSet<&Path>) -> Vec<&Path> {
    folders
        .iter()
        .copied()
        .filter(|folder| !folder.ancestors().skip(1).any(|outer| folders.contains(outer)))
        .collect()
}

fn kind_of_binary(path: &Path, marks: &RegexSet) -> Option<&'static str> {
    const OVERLAP: usize = 64;
    let (mut file, mut window) = (File::open(path).ok()?, vec![0; 4]);
    file.read_exact(&mut window).ok().filter(|()| window == b"\x7fELF")?;
    while file.by_ref().take(1 << 20).read_to_end(&mut window).ok()? > 0 {
        if let Some(found) = marks.matches(&window).iter().next() {
            return Some(MARKS[found].0);
        }
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
    None
}
