//! One ELF image of a process: its unwind tables and its symbols.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Endianness, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use super::memory::{JIT_BYTES, Memory, PAGE};
use crate::sandbox::snapshot::FileVersion;

pub struct Image {
    /// Empty for generated code.
    pub path: String,
    pub start: u64,
    /// The functions of a JIT's image.
    generated_code: Vec<Range<u64>>,
    bytes: Box<dyn AsRef<[u8]>>,
    pub version: FileVersion,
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
    /// From the content of a file that is loaded at `start`.
    pub fn loaded(path: &str, start: u64, bytes: Box<dyn AsRef<[u8]>>, version: FileVersion) -> Option<Self> {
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
        Some(Self { path, start, generated_code, bytes, version, bias, eh_frame, eh_frame_hdr })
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
        let version = FileVersion::of_content(elf.sections().filter_map(|section| section.data().ok()));
        // Only the loaded copy of the rules has its addresses filled in.
        let rules = elf.section_by_name(".eh_frame").map(|s| (s.address(), read(s.address(), s.size())));
        let eh_frame = rules.map(|(address, rules)| {
            bytes.extend_from_slice(&rules);
            Section { address, in_file: bytes.len() - rules.len()..bytes.len() }
        });
        let (path, start, bytes) = (String::new(), generated_code.first()?.start, Box::new(bytes));
        Some(Self { path, start, generated_code, bytes, version, bias: 0, eh_frame, eh_frame_hdr: None })
    }

    /// Where the generated function that holds `address` starts.
    pub fn generated_function(&self, address: u64) -> Option<u64> {
        self.generated_code.iter().find(|code| code.contains(&address)).map(|code| code.start)
    }

    pub fn build_id(&self) -> Option<String> {
        self.elf()?.build_id().ok()?.map(hex::encode)
    }

    pub fn function_names(&self, addresses: &BTreeSet<u64>) -> HashMap<u64, String> {
        let mut names: HashMap<u64, String> = HashMap::new();
        let Some(elf) = self.elf() else { return names };
        // Of a function's aliases, the one that programs call has the fewest underscores in front.
        let rank = |name: &str| (name.len() - name.trim_start_matches('_').len(), name.len());
        for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|s| s.kind() == SymbolKind::Text) {
            for &address in addresses.range(extent(&elf, &symbol, self.bias)) {
                let Some(name) = symbol.name().ok().and_then(|name| name.split('@').next()) else { continue };
                if names.get(&address).is_none_or(|known| rank(name) < rank(known)) {
                    names.insert(address, name.to_owned());
                }
            }
        }
        names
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
