//! A conda package's files hold a placeholder where the prefix belongs.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regex::bytes::{Captures, NoExpand, Regex};
use serde::Deserialize;

use super::tree::{Blob, Tree, TreeNode, enclosed};
use crate::model::text::shell_word;

#[derive(Deserialize)]
struct PathsFile {
    paths: Vec<PathEntry>,
}

#[derive(Deserialize)]
struct PathEntry {
    #[serde(rename = "_path")]
    path: PathBuf,
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
}

/// `info/link.json`, of a package that suits any Python.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LinkFile {
    noarch: Noarch,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Noarch {
    /// Each is `PROGRAM = MODULE:FUNCTION`.
    entry_points: Vec<String>,
}

/// The package as conda would put it into `prefix`. Its scripts are never run.
pub fn placed(mut tree: Tree, prefix: &Path, in_closure: bool) -> Result<Tree> {
    if in_closure {
        add_entry_points(&mut tree, prefix)?;
    }
    if let Some(TreeNode::File(list)) = tree.0.get(Path::new("info/paths.json")) {
        let list: PathsFile = serde_json::from_slice(&fs::read(&list.path)?).context("in info/paths.json")?;
        for file in list.paths {
            let (Some(old), Some(TreeNode::File(blob))) =
                (&file.prefix_placeholder, tree.0.get_mut(&file.path))
            else {
                continue;
            };
            let binary = file.file_mode.as_deref() == Some("binary");
            let content = replace(&fs::read(&blob.path)?, old, prefix.as_os_str().as_bytes(), binary)?;
            *blob = blob.with_content(&content)?;
        }
    }
    tree.rearranged(|path| (!path.starts_with("info")).then(|| path.to_owned()))
}

fn add_entry_points(tree: &mut Tree, prefix: &Path) -> Result<()> {
    let Some(TreeNode::File(blob)) = tree.0.get(Path::new("info/link.json")).cloned() else { return Ok(()) };
    let link: LinkFile = serde_json::from_slice(&fs::read(&blob.path)?).context("in info/link.json")?;
    let form = regex::Regex::new(r"^\s*([\w.+-]+)\s*=\s*([\w.]+)\s*:\s*([\w.]+)")?;
    for entry in &link.noarch.entry_points {
        let parts = form.captures(entry).with_context(|| format!("{entry:?} is not an entry point"))?;
        let [program, module, function] = parts.extract().1;
        let python = shell_word(&prefix.join("bin/python").to_string_lossy());
        let call = format!(
            "import sys, importlib; sys.argv.pop(0); sys.exit(importlib.import_module(\"{module}\").{function}())"
        );
        let script = format!("#!/bin/sh\nexec {python} -c '{call}' \"$0\" \"$@\"\n");
        let script = Blob { executable: true, ..blob.with_content(script.as_bytes())? };
        tree.add(enclosed(&format!("bin/{program}"))?, TreeNode::File(script))?;
    }
    Ok(())
}

/// Moves the packages of a closure that suit any Python to where its own Python looks.
pub fn with_python_packages(tree: Tree) -> Result<Tree> {
    let is_pythons = |path: &&PathBuf| {
        path.iter().count() == 3
            && path.ends_with("site-packages")
            && path.to_string_lossy().starts_with("lib/python")
    };
    let Some(own) = tree.0.keys().find(is_pythons).cloned() else { return Ok(tree) };
    let moves = [("site-packages", own), ("python-scripts", "bin".into())];
    let moved = |path: &Path| {
        moves.iter().find_map(|(from, to)| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect()))
    };
    tree.rearranged(|path| moved(path).or_else(|| Some(path.to_owned())))?.with_links_confined()
}

/// In a binary, each C string is padded to keep its length.
fn replace(content: &[u8], old: &str, new: &[u8], binary: bool) -> Result<Vec<u8>> {
    ensure!(old.starts_with('/'), "its placeholder {old:?} is not a path");
    let placeholder = Regex::new(&regex::escape(old))?;
    if !binary {
        return Ok(placeholder.replace_all(content, NoExpand(new)).into_owned());
    }
    ensure!(new.len() <= old.len(), "the cache's path is too long for it; shorten CI_ORCH_CACHE_DIR");
    let string = Regex::new(&format!("{}(?-u:[^\\x00])*", regex::escape(old)))?;
    let padded = |found: &Captures<'_>| {
        let mut text = placeholder.replace_all(&found[0], NoExpand(new)).into_owned();
        text.resize(found[0].len(), 0);
        text
    };
    Ok(string.replace_all(content, padded).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_keeps_its_offsets() {
        let content = b"\xff/old/a:/old/b\0next";
        assert_eq!(replace(content, "/old", b"/n", true).unwrap(), b"\xff/n/a:/n/b\0\0\0\0\0next");
        assert_eq!(replace(content, "/old", b"/$1long", false).unwrap(), b"\xff/$1long/a:/$1long/b\0next");
        assert!(replace(content, "/old", b"/longer", true).is_err());
    }
}
