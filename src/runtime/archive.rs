//! Reads an archive of any supported format into a [`Tree`], within limits.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use super::conda;
use super::installer::{Installer, TransferBar};
use super::manifest::copy_hashing;
use super::tree::{Blob, Tree, TreeNode, enclosed, is_packed};
use crate::config::pins::Pin;
use crate::config::values::Glob;

const MIB: u64 = 1 << 20;
const MAX_ENTRIES: usize = 500_000;
/// Real runtimes unpack to at most ten times their size; a bomb to a thousand times.
const MAX_RATIO: u64 = 100;
const ALWAYS_ALLOWED: u64 = 512 * MIB;
const MAX_UNPACKED: u64 = 64 << 30;
/// The tar reader keeps an entry's headers in memory.
const MAX_HEADER: u64 = MIB;
const MAX_XZ_MEMORY_KIB: u32 = 1 << 20;

/// How many archives may lie one within another.
const MAX_NESTING: usize = 3;

/// The unpacking of one pin's archives, which several threads may share.
pub struct Unpacking<'a> {
    installer: &'a Installer<'a>,
    pin: &'a Pin,
    /// Where the files' content goes.
    scratch: &'a Path,
    prefix: &'a Path,
    exclude: Vec<Glob>,
    bar: TransferBar<'a>,
    bytes: AtomicU64,
}

impl<'a> Unpacking<'a> {
    pub fn new(
        installer: &'a Installer<'a>,
        pin: &'a Pin,
        scratch: &'a Path,
        prefix: &'a Path,
    ) -> Result<Self> {
        let glob = |glob: &String| {
            Glob::parse(glob.replace("{version}", &pin.shown_version()).trim_end_matches('/'))
        };
        let exclude = pin.exclude.iter().map(glob).collect::<Result<_, _>>().map_err(anyhow::Error::msg)?;
        let bar = installer.bar(format!("unpacking {}", pin.label()));
        Ok(Self { installer, pin, scratch, prefix, exclude, bar, bytes: AtomicU64::new(0) })
    }

    /// The files that `archive` adds to the prefix.
    pub fn unpack(&self, archive: &Path) -> Result<Tree> {
        let usual = archive.metadata()?.len().saturating_mul(MAX_RATIO).clamp(ALWAYS_ALLOWED, MAX_UNPACKED);
        let limit = self.pin.max_unpacked_mib.map_or(usual, |mib| mib.saturating_mul(MIB));
        Unpacker { job: self, limit, bytes: 0, entries: 0, tree: Tree::default() }.laid_out(archive, 1)
    }
}

fn is_wheel_mark(path: &Path) -> bool {
    let name = path.to_string_lossy();
    (name.ends_with(".dist-info/WHEEL") || name.ends_with(".data/data")) && path.iter().count() == 2
}

/// Enough of a stream to tell its format.
fn head_of(from: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    from.take(512).read_to_end(&mut head)?;
    Ok(head)
}

fn decompressed<'r>(from: &'r mut dyn Read) -> Result<Box<dyn Read + 'r>> {
    let head = head_of(from)?;
    let whole = BufReader::with_capacity(64 << 10, Cursor::new(head.clone()).chain(from));
    Ok(match &head[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0xfd, b'7', b'z', ..] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(whole, true, MAX_XZ_MEMORY_KIB))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(whole)?)
        }
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
        _ if head.get(257..262) == Some(b"ustar") => Box::new(whole),
        _ if head.trim_ascii_start().starts_with(b"<") => {
            bail!("it is a web page, not an archive; point `url` at the file itself")
        }
        _ if head.starts_with(b"version https://git-lfs") => {
            bail!("it is a Git LFS pointer; run `git lfs pull`")
        }
        _ => bail!("it is not an archive; use tar (plain, gz, xz, zst or bz2), zip, wheel, deb or conda"),
    })
}

/// Fails once more is read than its allowance, which its owner renews.
struct LimitedReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(read as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("its headers or padding are past their size limit"))?);
        Ok(read)
    }
}

/// Reads one archive and those within it, which all count against its limits.
struct Unpacker<'a> {
    job: &'a Unpacking<'a>,
    limit: u64,
    bytes: u64,
    entries: usize,
    tree: Tree,
}

impl Unpacker<'_> {
    fn laid_out(&mut self, archive: &Path, depth: usize) -> Result<Tree> {
        let Unpacking { pin, prefix, exclude, .. } = self.job;
        let mut file = File::open(archive)?;
        let head = head_of(&mut file)?;
        let is_deb = head.starts_with(b"!<arch>\n");
        match &head[..] {
            [b'P', b'K', ..] => self.zip(file)?,
            _ if is_deb => self.deb(Cursor::new(head).chain(file))?,
            _ => self.tar(&mut Cursor::new(head).chain(file))?,
        }
        let tree = std::mem::take(&mut self.tree);
        // A package may be there only to need others.
        ensure!(!tree.0.is_empty() || pin.dependencies || depth > 1, "it holds no files");
        let tree = match pin.strip {
            Some(folders) => tree.stripped(folders)?,
            None if is_deb => tree,
            None if tree.has("info/index.json") => conda::placed(tree, prefix, pin.dependencies)?,
            None if tree.0.keys().any(|path| is_wheel_mark(path)) => tree.without_wheel_data()?,
            None if tree.has_layout() => tree.unwrapped()?,
            None => self.with_inner_archives(tree.unwrapped()?.without(exclude), depth)?,
        };
        tree.without(exclude).with_links_confined()
    }

    /// Replaces each archive in `tree` by what it holds, laid out as if it had been pinned itself.
    fn with_inner_archives(&mut self, mut tree: Tree, depth: usize) -> Result<Tree> {
        let inner = tree.files().filter(|(name, _)| is_packed(name));
        let inner: Vec<(PathBuf, PathBuf)> =
            inner.map(|(name, blob)| (name.clone(), blob.path.clone())).collect();
        for (name, path) in inner {
            ensure!(
                depth < MAX_NESTING,
                "{name:?} is past the limit of {MAX_NESTING} archives, one within another"
            );
            tree.0.remove(&name);
            self.laid_out(&path, depth + 1).and_then(|files| tree.merge_package(files)).with_context(
                || format!("in {name:?} (`exclude` leaves it out, and `\"strip\": 0` leaves it packed)"),
            )?;
        }
        Ok(tree)
    }

    /// Counts an entry by its stated size, before any of it is written.
    fn admit(&mut self, size: u64) -> Result<()> {
        self.job.installer.cancel.check()?;
        self.job.bar.show(self.job.bytes.fetch_add(size, Ordering::Relaxed), None);
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
        ensure!(
            self.entries.max(self.tree.0.len()) <= MAX_ENTRIES,
            "it holds more than the limit of {MAX_ENTRIES} files"
        );
        ensure!(
            self.bytes <= self.limit,
            "it unpacks to more than the limit of {} MiB; if it is really that large, set `max_unpacked_mib` in the pin",
            self.limit / MIB
        );
        Ok(())
    }

    fn file(&mut self, name: &str, content: &mut dyn Read, size: u64, mode: u32) -> Result<TreeNode> {
        let (mut file, path) = tempfile::NamedTempFile::new_in(self.job.scratch)?.keep()?;
        let (sha256, length) =
            copy_hashing(&mut content.take(size + 1), &mut file).with_context(|| format!("at {name:?}"))?;
        ensure!(length == size, "{name:?} is not of its stated size; the archive is damaged or cut short");
        Ok(TreeNode::File(Blob { path, sha256, executable: mode & 0o111 != 0 }))
    }

    fn tar(&mut self, from: &mut dyn Read) -> Result<()> {
        let allowance = Cell::new(MAX_HEADER);
        let mut archive = tar::Archive::new(LimitedReader(decompressed(from)?, &allowance));
        for entry in archive.entries()? {
            let mut entry = entry.context("it is damaged or cut short")?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            let (size, mode) = (entry.size(), entry.header().mode().unwrap_or(0o644));
            self.admit(size.saturating_add(target.len() as u64))?;
            allowance.set(size.saturating_add(MAX_HEADER));
            let node = match entry.header().entry_type() {
                EntryType::Directory => TreeNode::Folder,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.file(&name, &mut entry, size, mode)?
                }
                EntryType::Symlink => TreeNode::Link(target.into()),
                EntryType::Link => match self.tree.0.get(&enclosed(&target)?) {
                    Some(node @ (TreeNode::File(_) | TreeNode::Link(_))) => node.clone(),
                    _ => bail!("{name:?} is a hard link to {target:?}, which is not in the archive"),
                },
                // Devices, pipes and global headers.
                _ => continue,
            };
            allowance.set(MAX_HEADER);
            self.tree.add(enclosed(&name)?, node)?;
        }
        // The compressor's own checksum comes after the last entry.
        allowance.set(64 * MIB);
        io::copy(&mut archive.into_inner(), &mut io::sink()).context("it is damaged or cut short")?;
        Ok(())
    }

    fn deb(&mut self, from: impl Read) -> Result<()> {
        let mut archive = ar::Archive::new(from);
        while let Some(member) = archive.next_entry() {
            let mut member = member?;
            if member.header().identifier().starts_with(b"data.tar") {
                return self.tar(&mut member);
            }
        }
        bail!("it is not a Debian package: it has no data.tar")
    }

    fn zip(&mut self, file: File) -> Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::new(file)).context("it is damaged or cut short")?;
        let is_conda =
            archive.file_names_raw().any(|name| name.starts_with(b"pkg-") && name.ends_with(b".tar.zst"));
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            // Windows tools write backslashes.
            let name = entry.name()?.replace('\\', "/");
            if is_conda {
                if name.ends_with(".tar.zst") {
                    self.tar(&mut entry)?;
                }
                continue;
            }
            let (size, mode) = (entry.size(), entry.unix_mode().unwrap_or(0o644));
            self.admit(size)?;
            let node = if name.ends_with('/') {
                TreeNode::Folder
            } else if entry.is_symlink() {
                TreeNode::Link(io::read_to_string(entry.take(4096))?.into())
            } else {
                self.file(&name, &mut entry, size, mode)?
            };
            self.tree.add(enclosed(&name)?, node)?;
        }
        Ok(())
    }
}
