//! The ELF images of a stopped process: their unwind tables and their symbols.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;

use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Endianness, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use super::jit::{Generated, JIT_BYTES};
use super::loader::Libraries;
use super::memory::{Memory, PAGE};
use crate::sandbox::maps::{Maps, VDSO};
use crate::sandbox::procfs;
use crate::sandbox::snapshot::{CodeFile, Stamp};
use crate::sandbox::sys::{MappedFile, Pid};

pub struct Process {
    pub tid: Pid,
    pub memory: Memory,
    pub maps: Maps,
    /// By where they start; each is opened when first needed.
    images: BTreeMap<u64, OnceCell<Option<Image>>>,
    generated: OnceCell<Generated>,
    libraries: OnceCell<Libraries>,
}

impl Process {
    pub fn open(tid: Pid) -> Self {
        let maps = Maps::parse(&procfs::text(tid, "maps"));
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
        self.libraries.get_or_init(|| Libraries::find(self))
    }

    pub fn generated(&self) -> &Generated {
        self.generated.get_or_init(|| Generated::find(self))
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
        self.images.get(&start)?.get_or_init(|| Image::open(self, path, start)).as_ref()
    }

    /// The files that hold these addresses.
    pub fn files(&self, addresses: impl Iterator<Item = u64>) -> Vec<CodeFile> {
        let images: BTreeMap<u64, &Image> =
            addresses.filter_map(|a| self.file_at(a)).map(|i| (i.start, i)).collect();
        let file = |image: &Image| CodeFile {
            path: image.path.clone(),
            build_id: image.elf().and_then(|elf| elf.build_id().ok()?).map(hex::encode),
            stamp: image.stamp,
        };
        images.into_values().filter(|image| image.path != VDSO).map(file).collect()
    }

    /// The function that each address is in, with one pass over each image's symbols.
    pub fn function_names(&self, addresses: impl Iterator<Item = u64>) -> HashMap<u64, String> {
        let mut wanted: BTreeMap<u64, (&Image, BTreeSet<u64>)> = BTreeMap::new();
        for (address, image) in addresses.filter_map(|address| Some((address, self.image_at(address)?))) {
            wanted.entry(image.start).or_insert((image, BTreeSet::new())).1.insert(address);
        }
        let mut names: HashMap<u64, String> = HashMap::new();
        // Of a function's aliases, the one that programs call has the fewest underscores in front.
        let rank = |name: &str| (name.len() - name.trim_start_matches('_').len(), name.len());
        for (image, addresses) in wanted.into_values() {
            let Some(elf) = image.elf() else { continue };
            for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|s| s.kind() == SymbolKind::Text)
            {
                for &address in addresses.range(extent(&elf, &symbol, image.bias)) {
                    let Some(name) = symbol.name().ok().and_then(|name| name.split('@').next()) else {
                        continue;
                    };
                    if names.get(&address).is_none_or(|known| rank(name) < rank(known)) {
                        names.insert(address, name.to_owned());
                    }
                }
            }
        }
        names
    }
}

pub struct Image {
    /// Empty for generated code.
    pub path: String,
    pub start: u64,
    /// The functions of a JIT's image.
    generated_code: Vec<Range<u64>>,
    bytes: Box<dyn AsRef<[u8]>>,
    pub stamp: Stamp,
    /// What was added to the file's addresses when it was loaded.
    bias: u64,
    eh_frame: Option<Section>,
    eh_frame_hdr: Option<Section>,
}

struct Section {
    address: u64,
    in_file: Range<usize>,
}

impl Image {
    fn open(process: &Process, path: &str, start: u64) -> Option<Self> {
        let (bytes, stamp): (Box<dyn AsRef<[u8]>>, _) = if path == VDSO {
            let mut bytes = vec![0; (process.maps.at(start)?.end - start) as usize];
            process.memory.read(start, &mut bytes);
            (Box::new(bytes), Stamp::default())
        } else {
            let file = open_mapped(process, path, start)?;
            let metadata = file.metadata().ok()?;
            (Box::new(MappedFile::new(&file, metadata.len() as usize)?), Stamp::from(&metadata))
        };
        let elf = ElfFile64::<Endianness>::parse((*bytes).as_ref()).ok()?;
        let bias = start.wrapping_sub(elf.segments().next()?.address() & !(PAGE - 1));
        let section = |name| {
            let section = elf.section_by_name(name)?;
            let (offset, size) = section.file_range()?;
            let in_file = offset as usize..offset.checked_add(size)? as usize;
            Some(Section { address: section.address().wrapping_add(bias), in_file })
        };
        let (eh_frame, eh_frame_hdr) = (section(".eh_frame"), section(".eh_frame_hdr"));
        let (path, generated_code) = (path.to_owned(), Vec::new());
        Some(Self { path, start, generated_code, bytes, stamp, bias, eh_frame, eh_frame_hdr })
    }

    /// From the symbol file that a JIT keeps at `address`, whose sections say where they were loaded.
    pub fn generated(memory: &Memory, address: u64, size: u64) -> Option<Self> {
        let read = |address, size: u64| {
            let mut bytes = vec![0; size.min(JIT_BYTES) as usize];
            memory.read(address, &mut bytes);
            bytes
        };
        let mut bytes = read(address, size);
        let elf = ElfFile64::<Endianness>::parse(bytes.as_slice()).ok()?;
        let functions = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let generated_code: Vec<_> = functions.map(|symbol| extent(&elf, &symbol, 0)).collect();
        // All but the headers, which hold this process's addresses.
        let stamp = Stamp::of_content(elf.sections().filter_map(|section| section.data().ok()));
        // Only the loaded copy of the rules has its addresses filled in.
        let rules = elf.section_by_name(".eh_frame").map(|s| (s.address(), read(s.address(), s.size())));
        let eh_frame = rules.map(|(address, rules)| {
            bytes.extend_from_slice(&rules);
            Section { address, in_file: bytes.len() - rules.len()..bytes.len() }
        });
        let (path, start, bytes) = (String::new(), generated_code.first()?.start, Box::new(bytes));
        Some(Self { path, start, generated_code, bytes, stamp, bias: 0, eh_frame, eh_frame_hdr: None })
    }

    /// Where the generated function that holds `address` starts.
    pub fn generated_function(&self, address: u64) -> Option<u64> {
        self.generated_code.iter().find(|code| code.contains(&address)).map(|code| code.start)
    }

    fn elf(&self) -> Option<ElfFile64<'_, Endianness>> {
        ElfFile64::parse((*self.bytes).as_ref()).ok()
    }

    fn content(&self, section: Option<&Section>) -> Option<(u64, &[u8])> {
        Some((section?.address, (*self.bytes).as_ref().get(section?.in_file.clone())?))
    }

    /// The unwind rules, and where they are loaded.
    pub fn eh_frame(&self) -> Option<(u64, &[u8])> {
        self.content(self.eh_frame.as_ref())
    }

    /// The index of the unwind rules, which static programs lack.
    pub fn eh_frame_hdr(&self) -> Option<(u64, &[u8])> {
        self.content(self.eh_frame_hdr.as_ref())
    }

    /// Where a variable is, even one that the image does not export.
    pub fn variable(&self, name: &str) -> Option<u64> {
        let elf = self.elf()?;
        let mut variables =
            elf.dynamic_symbols().chain(elf.symbols()).filter(|s| s.kind() == SymbolKind::Data);
        let found = variables.find(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name))?;
        Some(found.address().wrapping_add(self.bias))
    }
}

/// The addresses of a symbol. In an object file, as a JIT offers, it counts from the start of its section.
fn extent(
    elf: &ElfFile64<'_, Endianness>,
    symbol: &ElfSymbol64<'_, '_, Endianness>,
    bias: u64,
) -> Range<u64> {
    let index = symbol.section_index().filter(|_| elf.kind() == ObjectKind::Relocatable);
    let section = index.and_then(|index| elf.section_by_index(index).ok());
    let start = symbol.address().wrapping_add(section.map_or(bias, |section| section.address()));
    start..start.saturating_add(symbol.size())
}

/// The very file that is mapped where we may have it, else the one that now has its name.
fn open_mapped(process: &Process, path: &str, start: u64) -> Option<File> {
    let (tid, end) = (process.tid, process.maps.at(start)?.end);
    let is_program = || super::executable(tid).as_os_str() == path;
    File::open(format!("/proc/{tid}/map_files/{start:x}-{end:x}"))
        .or_else(|_| match is_program() {
            true => File::open(format!("/proc/{tid}/exe")),
            false => File::open(format!("/proc/{tid}/root{path}")),
        })
        .or_else(|_| File::open(path))
        .ok()
}
