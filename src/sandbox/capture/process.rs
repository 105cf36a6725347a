//! The process that a snapshot is taken of: its memory, and the image at each address.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;

use super::image::Image;
use super::jit::GeneratedCode;
use super::loader::Libraries;
use super::memory::Memory;
use crate::sandbox::maps::{Maps, VDSO};
use crate::sandbox::proc;
use crate::sandbox::snapshot::{CodeFile, FileVersion};
use crate::sandbox::sys::{MappedFile, Pid};

pub struct TracedProcess {
    pub tid: Pid,
    pub memory: Memory,
    pub maps: Maps,
    /// By where they start; each is opened when first needed.
    images: BTreeMap<u64, OnceCell<Option<Image>>>,
    generated: OnceCell<GeneratedCode>,
    libraries: OnceCell<Libraries>,
}

impl TracedProcess {
    pub fn open(tid: Pid) -> Self {
        let maps = Maps::parse(&proc::text(tid, "maps"));
        let code = maps.0.iter().filter(|mapping| mapping.is_executable());
        let images = code.filter_map(|m| Some((m.start - maps.place(m.start)?.1, OnceCell::new()))).collect();
        Self {
            tid,
            memory: Memory::of(tid),
            maps,
            images,
            generated: OnceCell::new(),
            libraries: OnceCell::new(),
        }
    }

    pub fn image_starts(&self) -> impl Iterator<Item = u64> {
        self.images.keys().copied()
    }

    pub fn libraries(&self) -> &Libraries {
        self.libraries.get_or_init(|| Libraries::find(self.tid, &self.memory))
    }

    pub fn generated(&self) -> &GeneratedCode {
        let files = self.image_starts().filter_map(|start| self.file_at(start));
        self.generated.get_or_init(|| GeneratedCode::find(&self.memory, files))
    }

    pub fn image_at(&self, address: u64) -> Option<&Image> {
        if self.maps.at(address).is_some_and(|mapping| mapping.is_anonymous() && mapping.is_executable()) {
            let holds = |image: &&Image| image.generated_function(address).is_some();
            return self.generated().images.iter().find(holds);
        }
        self.file_at(address)
    }

    pub fn file_at(&self, address: u64) -> Option<&Image> {
        let (path, distance) = self.maps.place(address)?;
        let start = address - distance;
        self.images.get(&start)?.get_or_init(|| self.open_image(path, start)).as_ref()
    }

    fn open_image(&self, path: &str, start: u64) -> Option<Image> {
        if path == VDSO {
            let mut bytes = vec![0; (self.maps.at(start)?.end - start) as usize];
            self.memory.read(start, &mut bytes);
            return Image::loaded(path, start, Box::new(bytes), FileVersion::default());
        }
        let file = open_mapped(self, path, start)?;
        let metadata = file.metadata().ok()?;
        let bytes = MappedFile::new(&file, metadata.len() as usize)?;
        Image::loaded(path, start, Box::new(bytes), FileVersion::from(&metadata))
    }

    /// The files that hold these addresses.
    pub fn files(&self, addresses: impl Iterator<Item = u64>) -> Vec<CodeFile> {
        let images: BTreeMap<u64, &Image> =
            addresses.filter_map(|a| self.file_at(a)).map(|i| (i.start, i)).collect();
        let file = |image: &Image| CodeFile {
            path: image.path.clone(),
            build_id: image.build_id(),
            version: image.version,
        };
        images.into_values().filter(|image| image.path != VDSO).map(file).collect()
    }

    /// The function that each address is in, with one pass over each image's symbols.
    pub fn function_names(&self, addresses: impl Iterator<Item = u64>) -> HashMap<u64, String> {
        let mut wanted: BTreeMap<u64, (&Image, BTreeSet<u64>)> = BTreeMap::new();
        for (address, image) in addresses.filter_map(|address| Some((address, self.image_at(address)?))) {
            wanted.entry(image.start).or_insert((image, BTreeSet::new())).1.insert(address);
        }
        wanted.into_values().flat_map(|(image, addresses)| image.function_names(&addresses)).collect()
    }
}

/// The very file that is mapped where we may have it, else the one that now has its name.
fn open_mapped(process: &TracedProcess, path: &str, start: u64) -> Option<File> {
    let (tid, end) = (process.tid, process.maps.at(start)?.end);
    let is_program = || proc::executable(tid).as_os_str() == path;
    File::open(format!("/proc/{tid}/map_files/{start:x}-{end:x}"))
        .or_else(|_| match is_program() {
            true => File::open(format!("/proc/{tid}/exe")),
            false => File::open(format!("/proc/{tid}/root{path}")),
        })
        .or_else(|_| File::open(path))
        .ok()
}
