//! Runtimes that are on this host already.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::installer::Installer;
use super::tree::{Tree, TreeNode};

impl Installer<'_> {
    /// The folder that a `root` names, with `{NAME}` taken from the environment.
    pub(super) fn root(&self, template: &str) -> Result<PathBuf> {
        let (mut path, mut rest) = (String::new(), template);
        while let Some((before, (name, after))) =
            rest.split_once('{').and_then(|(before, open)| Some((before, open.split_once('}')?)))
        {
            let value = self.var(name).with_context(|| format!("its `root` is {template}; set {name}"))?;
            path.extend([before.trim_end_matches('$'), value]);
            rest = after;
        }
        let folder = std::path::absolute(self.pins_dir.join(path + rest))?;
        ensure!(folder.is_dir(), "its `root`, {}, is not a folder on this host", folder.display());
        Ok(folder)
    }
}

/// Links what `roots` hold below `at` into the tree, going down only where folders must be merged.
/// An unpacked file wins over a root's, and a later root over an earlier one.
pub fn link_roots(tree: &mut Tree, roots: &[PathBuf], at: &Path) -> Result<()> {
    let mut found: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
    for root in roots {
        for entry in fs::read_dir(root).with_context(|| format!("cannot read {}", root.display()))? {
            let entry = entry?;
            if entry.file_name().to_str().is_some() {
                found.entry(at.join(entry.file_name())).or_default().push(entry.path());
            }
        }
    }
    for (path, mut places) in found {
        let folders: Vec<PathBuf> = places.iter().filter(|place| place.is_dir()).cloned().collect();
        let several_real = folders.iter().filter(|folder| !folder.is_symlink()).count() > 1;
        match tree.0.get(&path) {
            None if !several_real => tree.0.extend(places.pop().map(|place| (path, TreeNode::Link(place)))),
            None | Some(TreeNode::Folder) => {
                tree.add(path.clone(), TreeNode::Folder)?;
                link_roots(tree, &folders, &path)?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Changes when files come to or go from a root or its usual folders, which its links must follow.
pub fn state_of(root: &Path) -> String {
    let folders = ["", "bin", "lib", "lib64"].iter().map(|folder| root.join(folder));
    let times: Vec<_> =
        folders.flat_map(fs::metadata).map(|meta| (meta.mtime(), meta.mtime_nsec())).collect();
    format!("{}{times:?}", root.display())
}
