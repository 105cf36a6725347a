//! Makes a backend's prefix, or finds it whole.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use super::cache::{PREFIXES, WHOLE_CACHE};
use super::installed::InstalledRuntime;
use super::installer::Installer;
use super::manifest::{Depth, FileStamp, Manifest, ManifestEntry, sha256_of};
use super::sources::{PackedPin, SourceRecord};
use super::tree::{Blob, Tree, TreeNode, enclosed};
use super::{debian, host, parallel};
use crate::config::pins::{Pins, Source};
use crate::model::text::short_hash;
use crate::sys::LockMode;

/// What goes into one prefix.
pub struct Recipe<'p> {
    pub packed: Vec<PackedPin<'p>>,
    roots: Vec<PathBuf>,
    files: &'p IndexMap<String, String>,
}

impl Recipe<'_> {
    /// Names the prefix by content, so that locking a pin or moving its URL installs nothing again.
    pub fn key(&self, records: &[SourceRecord]) -> String {
        let packed = self.packed.iter().zip(records).map(|(PackedPin { pin, .. }, record)| {
            let digests: Vec<_> = record.archives.iter().map(|archive| &archive.sha256).collect();
            let closure = if pin.dependencies { pin.package().rsplit("::").next() } else { None };
            serde_json::json!([digests, pin.exclude, pin.strip]).to_string() + closure.unwrap_or_default()
        });
        let roots = self.roots.iter().map(|root| host::state_of(root));
        short_hash(packed.chain(roots).chain([serde_json::json!(Vec::from_iter(self.files)).to_string()]))
    }

    /// Whether there is anything to put together.
    pub fn needs_prefix(&self) -> bool {
        !self.packed.is_empty() || !self.files.is_empty() || self.roots.len() > 1
    }

    fn label(&self) -> String {
        self.packed.iter().map(PackedPin::label).collect::<Vec<_>>().join(", ")
    }
}

/// The lock that every user of a prefix shares. Its time is that of the last use.
pub fn lease_name(key: &str) -> String {
    format!("{key}.use")
}

fn cannot_install(packed: &PackedPin<'_>) -> String {
    format!("cannot install {}", packed.label())
}

impl Installer<'_> {
    pub fn install(&self, pins: &Pins, files: &IndexMap<String, String>) -> Result<InstalledRuntime> {
        let recipe = self.recipe(pins, files)?;
        let prefix = match recipe.roots.first() {
            _ if recipe.needs_prefix() => return self.prefix(&recipe),
            Some(root) => root.clone(),
            None => self.cache.path(PREFIXES, "none"),
        };
        Ok(InstalledRuntime { prefix, roots: recipe.roots, ..InstalledRuntime::default() })
    }

    pub(super) fn recipe<'p>(
        &self,
        pins: &'p Pins,
        files: &'p IndexMap<String, String>,
    ) -> Result<Recipe<'p>> {
        let mut recipe = Recipe { packed: Vec::new(), roots: Vec::new(), files };
        for pin in pins.iter() {
            let cannot_install = || format!("cannot install {}", pin.name);
            recipe.packed.extend(self.packed(pin).with_context(cannot_install)?);
            if let Ok(Source::Root(template)) = pin.source() {
                recipe.roots.push(self.root(&template).with_context(cannot_install)?);
            }
        }
        Ok(recipe)
    }

    fn prefix(&self, recipe: &Recipe<'_>) -> Result<InstalledRuntime> {
        // A cache that cannot be written still serves what it has, so these two locks may fail.
        let _unpruned = self.lock(WHOLE_CACHE, LockMode::Shared, "prunes the cache").ok();
        let record =
            |it| self.known(it).map_or_else(|| self.fetch(it), Ok).with_context(|| cannot_install(it));
        let records = parallel::try_map(&recipe.packed, parallel::DOWNLOADS, record)?;
        let key = recipe.key(&records);
        let lease = self.lock(&lease_name(&key), LockMode::Shared, "prunes the cache").ok();
        if let Some(lease) = &lease {
            let _ = lease.set_modified(SystemTime::now());
        }
        if self.cache.inspect(&key, Depth::Quick) != Some(Ok(())) {
            let _lock = self.lock(&key, LockMode::Exclusive, &format!("installs {}", recipe.label()))?;
            match self.cache.inspect(&key, Depth::Quick) {
                Some(Ok(())) => {}
                Some(Err(damage)) => {
                    self.warn(&format!(
                        "the installed {} is damaged ({damage}); repairing it",
                        recipe.label()
                    ));
                    self.build(recipe, &key)?;
                }
                None => self.build(recipe, &key)?,
            }
        }
        let prefix = self.cache.path(PREFIXES, &key);
        debian::link_aliases(&prefix).with_context(|| format!("cannot install {}", recipe.label()))?;
        tracing::debug!("using the prefix {}, of [{}]", prefix.display(), recipe.label());
        let contents = recipe.packed.iter().zip(&records);
        let contents =
            contents.map(|(it, record)| (it.pin.name.clone(), record.checksum(it.pin).content())).collect();
        Ok(InstalledRuntime { prefix, roots: recipe.roots.clone(), contents, lease: lease.map(Arc::new) })
    }

    fn build(&self, recipe: &Recipe<'_>, key: &str) -> Result<()> {
        let (work, prefix) = (self.cache.scratch()?, self.cache.area(PREFIXES)?.join(key));
        tracing::debug!("installing [{}] into {}", recipe.label(), prefix.display());
        let (mut tree, mut archives) = (Tree::default(), Vec::new());
        let fetch = |packed| self.fetch(packed).with_context(|| cannot_install(packed));
        let records = parallel::try_map(&recipe.packed, parallel::DOWNLOADS, fetch)?;
        for (packed, record) in recipe.packed.iter().zip(records) {
            self.unpack_all(packed, &record, work.path(), &prefix)
                .and_then(
                    |files| {
                        if packed.pin.dependencies { tree.merge_package(files) } else { tree.merge(files) }
                    },
                )
                .with_context(|| cannot_install(packed))?;
            archives.extend(record.archives.into_iter().map(|archive| archive.sha256));
        }
        for (index, (name, text)) in recipe.files.iter().enumerate() {
            let path = work.path().join(format!("file-{index}"));
            fs::write(&path, text.replace("${backend.prefix}", &prefix.to_string_lossy()))?;
            let blob = Blob { sha256: sha256_of(&path)?, path, executable: text.starts_with("#!") };
            ensure!(!name.ends_with('/'), "the backend's `files` names a folder, {name}");
            enclosed(name)
                .and_then(|name| tree.add(name, TreeNode::File(blob)))
                .context("in the backend's `files`")?;
        }
        host::link_roots(&mut tree, &recipe.roots, Path::new(""))?;

        let staged = work.path().join("prefix");
        let entries =
            write_out(tree, &staged).with_context(|| format!("cannot write {}", prefix.display()))?;
        // Without its manifest a prefix does not count, so no crash leaves one half made.
        self.cache.forget(PREFIXES, key);
        let _ = fs::rename(&prefix, work.path().join("damaged"));
        fs::rename(&staged, &prefix).with_context(|| format!("cannot replace {}", prefix.display()))?;
        self.cache.save(
            PREFIXES,
            key,
            &Manifest {
                label: recipe.label(),
                prefix,
                archives,
                entries,
                known_damage: None,
                unpacks_inner: true,
            },
        )
    }
}

/// Gives the tree's nodes their names below `folder`. Owners and special mode bits are not kept.
fn write_out(tree: Tree, folder: &Path) -> Result<BTreeMap<PathBuf, ManifestEntry>> {
    fs::create_dir(folder)?;
    let mut placed: BTreeMap<&Path, PathBuf> = BTreeMap::new();
    for (name, node) in &tree.0 {
        let path = folder.join(name);
        match node {
            TreeNode::Folder => fs::create_dir(&path)?,
            TreeNode::Link(target) => symlink(target, &path)?,
            TreeNode::File(blob) => match placed.get(&*blob.path) {
                Some(first) => fs::hard_link(first, &path)?,
                None => {
                    fs::rename(&blob.path, &path)?;
                    fs::set_permissions(
                        &path,
                        Permissions::from_mode(if blob.executable { 0o755 } else { 0o644 }),
                    )?;
                    placed.insert(&blob.path, path);
                }
            },
        }
    }
    // Stamps come last, since a hard link changes its file's.
    let entry = |(name, node): (PathBuf, TreeNode)| {
        let entry = match node {
            TreeNode::Folder => ManifestEntry::Folder,
            TreeNode::Link(target) => ManifestEntry::Link(target),
            TreeNode::File(Blob { sha256, executable, .. }) => ManifestEntry::File {
                sha256,
                executable,
                stamp: FileStamp::of(&fs::metadata(folder.join(&name))?),
            },
        };
        Ok((name, entry))
    };
    tree.0.into_iter().map(entry).collect()
}
