//! The files of a prefix, laid out in memory before any of them gets its name on disk.
//!
//! Nothing can escape: names are plain and relative, nothing lies below a link, and a link climbs
//! only at its start and no higher than the prefix.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::config::values::Glob;

const MAX_PATH_BYTES: usize = 1024;
const MAX_DEPTH: usize = 64;
/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// A lone top folder of one of these names is part of the layout, not a wrapper.
const LAYOUT_FOLDERS: [&str; 11] =
    ["bin", "etc", "include", "lib", "lib32", "lib64", "libexec", "opt", "share", "usr", "x64"];

const PACKED_ENDINGS: [&str; 10] =
    [".deb", ".conda", ".whl", ".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.zst", ".tar.bz2"];

/// A file's content, under a numbered name in the scratch folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    pub path: PathBuf,
    pub sha256: String,
    pub executable: bool,
}

impl Blob {
    /// A new file, since a hard link may share this one.
    pub fn with_content(&self, content: &[u8]) -> Result<Self> {
        let mut path = self.path.clone();
        path.as_mut_os_string().push(format!("-{}", fastrand::u64(..)));
        std::fs::write(&path, content)?;
        Ok(Self { path, sha256: hex::encode(Sha256::digest(content)), executable: self.executable })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TreeNode {
    Folder,
    File(Blob),
    Link(PathBuf),
}

#[derive(Debug, Default)]
pub struct Tree(pub BTreeMap<PathBuf, TreeNode>);

/// `name` as a path within the prefix; empty for the prefix itself.
pub fn enclosed(name: &str) -> Result<PathBuf> {
    let parts = || Path::new(name).components().filter(|part| *part != Component::CurDir);
    ensure!(
        name.len() <= MAX_PATH_BYTES && parts().count() <= MAX_DEPTH,
        "a name is past the limit of {MAX_PATH_BYTES} bytes or {MAX_DEPTH} folders"
    );
    ensure!(
        parts().all(|part| matches!(part, Component::Normal(_))),
        "{name:?} would land outside the prefix"
    );
    Ok(parts().collect())
}

pub fn is_packed(path: &Path) -> bool {
    PACKED_ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending))
}

pub fn is_in_layout(path: &Path) -> bool {
    path.iter().any(|part| LAYOUT_FOLDERS.iter().any(|name| part == *name))
}

impl Tree {
    /// Adds a node and the folders above it. A later file or link replaces an earlier one.
    pub fn add(&mut self, path: PathBuf, node: TreeNode) -> Result<()> {
        if path.as_os_str().is_empty() {
            return Ok(());
        }
        for above in path.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty()) {
            match self.0.get(above) {
                Some(TreeNode::Folder) => break,
                Some(_) => {
                    bail!("{path:?} lies below {above:?}, a link or a file, and could escape the prefix")
                }
                None => drop(self.0.insert(above.to_owned(), TreeNode::Folder)),
            }
        }
        let clash =
            self.0.get(&path).is_some_and(|old| (*old == TreeNode::Folder) != (node == TreeNode::Folder));
        ensure!(!clash, "{path:?} is both a folder and a link or file");
        self.0.insert(path, node);
        Ok(())
    }

    pub fn merge(&mut self, later: Self) -> Result<()> {
        later.0.into_iter().try_for_each(|(path, node)| self.add(path, node))
    }

    /// Merges as a package manager does: a link to a folder is followed, and a folder is never replaced by a link.
    pub fn merge_package(&mut self, later: Self) -> Result<()> {
        let mut moved = false;
        for (path, node) in later.0 {
            let (folder, name) = (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default());
            let place = self.resolved(folder).map_or_else(|| path.clone(), |folder| folder.join(name));
            moved |= place != path;
            match (self.0.get(&place), &node) {
                (Some(TreeNode::Link(_)), TreeNode::Folder) | (Some(TreeNode::Folder), TreeNode::Link(_)) => {
                }
                _ => self.add(place, node)?,
            }
        }
        // A link that lies elsewhere than it was packed may climb too high there.
        if moved {
            *self = std::mem::take(self).with_links_confined()?;
        }
        Ok(())
    }

    /// Where `path` leads once links are followed, whether or not anything is there.
    /// `None` for a loop, or a way out.
    pub fn resolved(&self, path: &Path) -> Option<PathBuf> {
        let (mut at, mut links) = (PathBuf::new(), 0);
        let mut rest: Vec<_> = path.components().rev().collect();
        while let Some(part) = rest.pop() {
            match part {
                Component::Normal(name) => at.push(name),
                Component::CurDir => continue,
                Component::ParentDir if at.pop() => continue,
                _ => return None,
            }
            if let Some(TreeNode::Link(target)) = self.0.get(&at) {
                links += 1;
                (links <= MAX_LINKS).then_some(())?;
                at.pop();
                rest.extend(target.components().rev());
            }
        }
        Some(at)
    }

    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &Blob)> {
        self.0.iter().filter_map(|(path, node)| match node {
            TreeNode::File(blob) => Some((path, blob)),
            _ => None,
        })
    }

    pub fn has_below(&self, folder: &Path) -> bool {
        let mut after = self.0.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.next().is_some_and(|(path, _)| path.starts_with(folder))
    }

    /// Whether it has a folder such as `lib` anywhere, as a runtime does and a bundle of packages does not.
    pub fn has_layout(&self) -> bool {
        self.0.iter().any(|(path, node)| *node == TreeNode::Folder && is_in_layout(path))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(Path::new(path))
    }

    /// Moves every node to the path that `place` gives, or drops it.
    pub fn rearranged(self, place: impl Fn(&Path) -> Option<PathBuf>) -> Result<Self> {
        let mut tree = Self::default();
        for (path, node) in self.0 {
            if let Some(path) = place(&path) {
                tree.add(path, node)?;
            }
        }
        Ok(tree)
    }

    pub fn stripped(self, folders: usize) -> Result<Self> {
        self.rearranged(|path| Some(path.components().skip(folders).collect()))
    }

    /// Drops a lone top folder such as `acme-1.2`. Its name stays as a link, so both paths work.
    pub fn unwrapped(self) -> Result<Self> {
        let wrapper = self.0.first_key_value().and_then(|(top, node)| {
            let alone = *node == TreeNode::Folder && self.0.keys().all(|path| path.starts_with(top));
            (alone && !LAYOUT_FOLDERS.iter().any(|name| top == Path::new(name))).then(|| top.clone())
        });
        let Some(wrapper) = wrapper else { return Ok(self) };
        let mut tree = self.stripped(1)?;
        tree.0.entry(wrapper).or_insert_with(|| TreeNode::Link(".".into()));
        Ok(tree)
    }

    /// Puts a wheel's `NAME.data` folders where pip would.
    pub fn without_wheel_data(self) -> Result<Self> {
        self.rearranged(|path| {
            let mut parts = path.iter();
            if !parts.next()?.to_string_lossy().ends_with(".data") {
                return Some(path.to_owned());
            }
            let folder = match parts.next()?.to_str() {
                Some("scripts") => "bin",
                Some("headers") => "include",
                _ => "",
            };
            Some(Path::new(folder).iter().chain(parts).collect())
        })
    }

    pub fn without(mut self, globs: &[Glob]) -> Self {
        let matches = |path: &Path| globs.iter().any(|glob| glob.matches(&path.to_string_lossy()));
        self.0.retain(|path, _| !path.ancestors().any(|it| !it.as_os_str().is_empty() && matches(it)));
        self
    }

    /// Makes every link relative and direct. An absolute target is read from the prefix, not the host.
    pub fn with_links_confined(mut self) -> Result<Self> {
        for (path, node) in &mut self.0 {
            let TreeNode::Link(target) = node else { continue };
            let folder: Vec<_> = path.parent().into_iter().flatten().collect();
            let mut to = folder.clone();
            for part in target.components() {
                match part {
                    Component::Normal(name) => to.push(name),
                    Component::ParentDir => {
                        ensure!(
                            to.pop().is_some(),
                            "the link {path:?} points outside the prefix, to {target:?}"
                        );
                    }
                    Component::CurDir => {}
                    Component::RootDir | Component::Prefix(_) => to.clear(),
                }
            }
            let shared = folder.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let up = std::iter::repeat_n("..".as_ref(), folder.len() - shared);
            let direct: PathBuf = up.chain(to[shared..].iter().copied()).collect();
            *target = if direct.as_os_str().is_empty() { ".".into() } else { direct };
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `a/b` is a file, `a/b>c` a link.
    fn tree<S: AsRef<str>>(entries: &[S]) -> Result<Tree> {
        let mut tree = Tree::default();
        for entry in entries.iter().map(AsRef::as_ref) {
            let file = TreeNode::File(Blob { path: entry.into(), sha256: String::new(), executable: false });
            let (name, node) =
                entry.split_once('>').map_or((entry, file), |(a, b)| (a, TreeNode::Link(b.into())));
            tree.add(enclosed(name)?, node)?;
        }
        Ok(tree)
    }

    fn shown(tree: Result<Tree>) -> Vec<String> {
        let line = |(path, node): (PathBuf, TreeNode)| match node {
            TreeNode::Folder => None,
            TreeNode::File(_) => Some(path.display().to_string()),
            TreeNode::Link(target) => Some(format!("{}>{}", path.display(), target.display())),
        };
        tree.unwrap().0.into_iter().filter_map(line).collect()
    }

    #[test]
    fn ways_out_are_refused() {
        for entries in
            [&["../x"][..], &["/x"], &["a/../../x"], &["a>/tmp", "a/x"], &["a/x", "a>/tmp"], &["a/b>../../x"]]
        {
            assert!(tree(entries).and_then(Tree::with_links_confined).is_err(), "{entries:?}");
        }
        assert!(enclosed(&"a/".repeat(65)).unwrap_err().to_string().contains("limit"));
    }

    #[test]
    fn links_become_relative() {
        let links = tree(&["usr/lib/a>/usr/share/a", "usr/lib/b>./c/../d", "e>/"]).unwrap();
        assert_eq!(shown(links.with_links_confined()), ["e>.", "usr/lib/a>../share/a", "usr/lib/b>d"]);
    }

    #[test]
    fn a_package_follows_the_links_of_another() {
        let merged = |first: &[&str], later: &[&str]| {
            let mut all = tree(first)?;
            all.merge_package(tree(later)?).map(|()| all)
        };
        assert_eq!(shown(merged(&["lib/a", "lib64>lib"], &["lib64/b/c"])), ["lib/a", "lib/b/c", "lib64>lib"]);
        assert_eq!(shown(merged(&["doc/a/x"], &["doc/a>b"])), ["doc/a/x"]);
        assert!(merged(&["a/b>.."], &["a/b/up>../../x"]).is_err());
        assert!(merged(&["a>b", "b>a"], &["a/x"]).is_err());
    }

    #[test]
    fn only_a_wrapper_is_dropped() {
        assert_eq!(shown(tree(&["./tbb-1/lib/a"]).unwrap().unwrapped()), ["lib/a", "tbb-1>."]);
        assert_eq!(shown(tree(&["x64/a"]).unwrap().unwrapped()), ["x64/a"]);
        assert_eq!(shown(tree(&["a/b", "c"]).unwrap().unwrapped()), ["a/b", "c"]);
    }

    #[test]
    fn a_wheel_is_laid_out_as_a_prefix() {
        let wheel = tree(&["a-1.data/data/lib/x", "a-1.data/scripts/run", "a/y"]).unwrap();
        assert_eq!(shown(wheel.without_wheel_data()), ["a/y", "bin/run", "lib/x"]);
    }

    /// Follows links as the kernel would. False where the walk leaves the tree.
    fn stays_inside(tree: &Tree, path: &Path) -> bool {
        let (mut at, mut rest): (PathBuf, Vec<_>) = (PathBuf::new(), path.components().rev().collect());
        for _ in 0..200 {
            match rest.pop() {
                Some(Component::Normal(name)) => match tree.0.get(&at.join(name)) {
                    Some(TreeNode::Link(target)) => rest.extend(target.components().rev()),
                    _ => at.push(name),
                },
                Some(Component::ParentDir) if at.pop() => {}
                Some(Component::CurDir) | None => {}
                Some(_) => return false,
            }
        }
        true
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), cases: 2000, ..Default::default() })]

        #[test]
        fn no_chain_of_links_leaves_the_prefix(
            entries in prop::collection::vec("[abc](/[abc]){0,2}>/?((\\.\\.|\\.|[abc])/){1,3}", 1..4),
        ) {
            if let Ok(tree) = tree(&entries).and_then(Tree::unwrapped).and_then(Tree::with_links_confined) {
                prop_assert!(tree.0.keys().all(|path| stays_inside(&tree, path)), "{tree:?}");
            }
        }
    }
}
