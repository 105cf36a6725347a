//! Debian's packages expect to lie at `/`. This makes those of a closure use each other's files in a prefix.
//!
//! A path in a binary cannot grow, so its start is replaced by an alias of the same length: a link in
//! [`ALIAS_FOLDER`] that leads into the prefix.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regex::bytes::Regex;
use sha2::{Digest, Sha256};

use super::parallel;
use super::tree::{Blob, Tree, TreeNode};

/// Not `/tmp`, which an isolated test does not see.
const ALIAS_FOLDER: &str = "/var/tmp/";
/// Leaves five characters for the alias's name.
const SHORTEST_ALIAS: usize = ALIAS_FOLDER.len() + 5;
/// In a prefix: a link for each alias, to what it stands for.
const ALIASES: &str = ".aliases";
const PATHS: &str = "/(?:usr|opt)/[A-Za-z0-9_+./-]+";
/// Folders that the host's packages fill too, so that a program must go on seeing the host's.
const SHARED_FOLDERS: [&str; 8] = ["bin", "doc", "include", "info", "lib", "locale", "man", "misc"];

/// The closure's files, changed to work in `prefix`.
pub fn relocated(mut tree: Tree, prefix: &Path) -> Result<Tree> {
    mend_links(&mut tree);
    let paths = Regex::new(PATHS)?;
    let files: Vec<_> = tree.files().collect();
    let changed = parallel::try_map(&files, parallel::processors(), |&(name, blob)| {
        let mut aliases = BTreeSet::new();
        let blob = relocated_file(blob, &Relocation { tree: &tree, prefix, paths: &paths }, &mut aliases)?;
        Ok(blob.map(|blob| (name.clone(), blob, aliases)))
    })?;
    for (name, blob, aliases) in changed.into_iter().flatten() {
        tree.add(name, TreeNode::File(blob))?;
        for start in aliases {
            let link = TreeNode::Link(format!("..{start}").into());
            tree.add(Path::new(ALIASES).join(alias_name(prefix, &start)), link)?;
        }
    }
    Ok(tree)
}

/// On the host `/lib` is `/usr/lib`, so a link may name its target by either.
fn mend_links(tree: &mut Tree) {
    let mended = |(path, node): (&PathBuf, &TreeNode)| {
        let end = matches!(node, TreeNode::Link(_)).then(|| tree.resolved(path))??;
        let twin = end.strip_prefix("usr").map_or_else(|_| Path::new("usr").join(&end), Path::to_owned);
        let up: PathBuf = path.iter().skip(1).map(|_| "..").collect();
        (!tree.0.contains_key(&end) && tree.0.contains_key(&twin))
            .then(|| (path.clone(), TreeNode::Link(up.join(twin))))
    };
    let links: Vec<_> = tree.0.iter().filter_map(mended).collect();
    tree.0.extend(links);
}

/// `None` where the file needs no change.
fn relocated_file(blob: &Blob, to: &Relocation<'_>, aliases: &mut BTreeSet<String>) -> Result<Option<Blob>> {
    let mut head = Vec::new();
    File::open(&blob.path)?.take(4).read_to_end(&mut head)?;
    let content = match &head[..] {
        b"\x7fELF" => to.binary(fs::read(&blob.path)?, aliases),
        [b'#', b'!', ..] => to.script(&fs::read(&blob.path)?),
        _ => None,
    };
    content.map(|content| blob.with_content(&content)).transpose()
}

struct Relocation<'a> {
    tree: &'a Tree,
    prefix: &'a Path,
    paths: &'a Regex,
}

impl Relocation<'_> {
    /// Each path in `content` that names something of the closure's own, with its offset.
    fn own_paths(&self, content: &[u8]) -> Vec<(usize, String)> {
        let own = |found: regex::bytes::Match<'_>| {
            let before = found.start().checked_sub(1).map_or(0, |at| content[at]);
            let mut path = std::str::from_utf8(found.as_bytes()).ok()?;
            // The rest of its last name is filled in when the program runs.
            if matches!(content.get(found.end()), Some(b'%' | b'$' | b'*')) {
                path = path.rsplit_once('/')?.0;
            }
            (b"\0\t\n \"':;=(,".contains(&before) && self.is_own(Path::new(&path[1..])))
                .then(|| (found.start(), path.trim_end_matches('/').to_owned()))
        };
        self.paths.find_iter(content).filter_map(own).collect()
    }

    fn is_own(&self, path: &Path) -> bool {
        let Some(real) = self.tree.resolved(path) else { return false };
        let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
        let is_shared = match &parts[..] {
            [top, _] => top == "usr",
            [top, _, name] => top == "usr" && (name.contains("-linux-") || SHARED_FOLDERS.contains(&&**name)),
            all => all.len() < 2,
        };
        match self.tree.0.get(&real) {
            Some(TreeNode::Folder) => !is_shared && self.tree.has_below(&real),
            found => found.is_some(),
        }
    }

    /// As little of each path changes as can, since a linker lets strings share their ends.
    fn binary(&self, mut content: Vec<u8>, aliases: &mut BTreeSet<String>) -> Option<Vec<u8>> {
        for (at, path) in self.own_paths(&content) {
            let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
            let start = ends.find(|&end| end >= SHORTEST_ALIAS).map(|end| &path[..end]);
            let Some(start) = start.filter(|start| !start.contains("..")) else { continue };
            let alias = format!("{ALIAS_FOLDER}{}", alias_name(self.prefix, start));
            content[at..at + start.len()].copy_from_slice(alias.as_bytes());
            aliases.insert(start.to_owned());
        }
        (!aliases.is_empty()).then_some(content)
    }

    fn script(&self, content: &[u8]) -> Option<Vec<u8>> {
        let (mut changed, mut done) = (Vec::new(), 0);
        for (at, _) in self.own_paths(content) {
            changed.extend([&content[done..at], self.prefix.as_os_str().as_bytes()].concat());
            done = at;
        }
        (!changed.is_empty()).then(|| [&changed, &content[done..]].concat())
    }
}

/// Keeps all of `start` that follows [`SHORTEST_ALIAS`]. It is the same on every host that shares the prefix.
fn alias_name(prefix: &Path, start: &str) -> String {
    const LETTERS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let digest = Sha256::digest([prefix.as_os_str().as_bytes(), start.as_bytes()].concat());
    let letters = digest.iter().map(|&byte| char::from(LETTERS[usize::from(byte) % LETTERS.len()]));
    letters.take(SHORTEST_ALIAS - ALIAS_FOLDER.len()).chain(start.chars().skip(SHORTEST_ALIAS)).collect()
}

/// Each alias of a prefix, and where it must lead.
fn aliases_of(prefix: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let entries = fs::read_dir(prefix.join(ALIASES)).into_iter().flatten().flatten();
    entries.map(|entry| (Path::new(ALIAS_FOLDER).join(entry.file_name()), entry.path()))
}

/// Sees that this host has the prefix's aliases, and that no other user can point them elsewhere.
pub fn link_aliases(prefix: &Path) -> Result<()> {
    for (alias, target) in aliases_of(prefix) {
        let (made, shown) = (symlink(&target, &alias), alias.display());
        let found = fs::symlink_metadata(&alias).or_else(|error| made.and(Err(error))).with_context(|| {
            format!("its Debian packages find their files through a link, {shown}; make {ALIAS_FOLDER} writable")
        })?;
        ensure!(
            [0, nix::unistd::geteuid().as_raw()].contains(&found.uid())
                && fs::read_link(&alias).is_ok_and(|to| to == target),
            "its Debian packages find their files through {shown}, which is another user's or leads elsewhere; \
             remove that, or use a CI_ORCH_CACHE_DIR of your own"
        );
    }
    Ok(())
}

/// For a prefix that is about to go.
pub fn unlink_aliases(prefix: &Path) {
    for (alias, target) in aliases_of(prefix) {
        if fs::read_link(&alias).is_ok_and(|to| to == target) {
            let _ = fs::remove_file(alias);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_relocation<T>(act: impl FnOnce(&Relocation<'_>) -> T) -> T {
        let mut tree = Tree::default();
        for name in
            ["usr/lib/clc/spirv.spv", "usr/lib/x86_64-linux-gnu/pipe/a.so", "usr/share/locale/de/a.mo"]
        {
            let blob = Blob { path: name.into(), sha256: String::new(), executable: false };
            tree.add(name.into(), TreeNode::File(blob)).unwrap();
        }
        act(&Relocation { tree: &tree, prefix: Path::new("/p"), paths: &Regex::new(PATHS).unwrap() })
    }

    #[test]
    fn only_a_path_to_the_closures_own_files_gets_an_alias() {
        for (path, start) in [
            ("/usr/lib/clc/spirv.spv", Some("/usr/lib/clc/spirv.spv")),
            ("/usr/lib/x86_64-linux-gnu/pipe", Some("/usr/lib/x86_64-linux-gnu")),
            ("/usr/lib/x86_64-linux-gnu/pipe/pipe_%s.so", Some("/usr/lib/x86_64-linux-gnu")),
            ("/usr/lib/x86_64-linux-gnu/dri", None),
            ("/usr/lib/x86_64-linux-gnu/", None),
            ("/usr/share/locale", None),
            ("/build/usr/lib/clc/spirv.spv", None),
            ("/usr/lib/clc", None),
        ] {
            let (content, mut aliases) = (format!("x\0{path}\0y"), BTreeSet::new());
            let changed = with_relocation(|to| to.binary(content.clone().into(), &mut aliases));
            let alias = |start| format!("{ALIAS_FOLDER}{}", alias_name(Path::new("/p"), start));
            assert_eq!(changed, start.map(|start| content.replace(start, &alias(start)).into()), "{path}");
            assert!(changed.is_none_or(|it| it.len() == content.len()));
            assert_eq!(aliases.first().map(String::as_str), start);
        }
    }

    #[test]
    fn a_script_gets_the_prefix_itself() {
        let changed = with_relocation(|to| to.script(b"#!/usr/bin/sh\nD=/usr/lib/clc/ ls /usr/lib\n"));
        assert_eq!(changed.unwrap(), b"#!/usr/bin/sh\nD=/p/usr/lib/clc/ ls /usr/lib\n");
    }
}
