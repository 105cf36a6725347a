//! The shape of the source: imports point one way, and decisions do no I/O.

use crate::support::repo;

const PURE: [&str; 6] = ["model", "config", "crash", "framework", "policy", "report"];
const EFFECTS: [&str; 13] = [
    "sys",
    "sandbox",
    "runtime",
    "backend",
    "store",
    "forge",
    "project",
    "exec",
    "quarantine",
    "runner",
    "commands",
    "daemon",
    "cli",
];

/// Each Rust file of a folder, up to its tests.
fn sources(folder: &str) -> Vec<(String, String)> {
    let files =
        walkdir::WalkDir::new(repo("src").join(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    let rust =
        files.filter(|file| file.extension().is_some_and(|ext| ext == "rs") && !file.ends_with("tests.rs"));
    let read = |file: std::path::PathBuf| {
        let text = std::fs::read_to_string(&file).unwrap();
        (file.display().to_string(), text.split("#[cfg(test)]\nmod tests").next().unwrap().to_owned())
    };
    rust.map(read).collect()
}

#[test]
fn each_folder_imports_only_from_those_before_it() {
    let layers = [&PURE[..], &EFFECTS[..]].concat();
    let folders =
        std::fs::read_dir(repo("src")).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.count(), layers.len(), "give the new folder its place");
    let import = regex::Regex::new(r"crate::(\{[^;]*|\w+)").unwrap();
    for (index, layer) in layers.iter().enumerate() {
        for (file, text) in sources(layer) {
            for found in import.captures_iter(&text) {
                let mut words = found[1].split(|c: char| !c.is_alphanumeric());
                assert!(!words.any(|word| layers[index + 1..].contains(&word)), "{file} has {}", &found[0]);
            }
        }
    }
}

#[test]
fn the_pure_folders_touch_no_file_process_network_or_clock() {
    let effect = regex::Regex::new(r"use std::(fs|process|net|env|thread)\b|std::(fs|process|net|env)::|(Instant|Timestamp|SystemTime)::now").unwrap();
    for (file, text) in PURE.into_iter().flat_map(sources) {
        assert_eq!(effect.find(&text).map(|found| found.as_str()), None, "{file}");
    }
}
