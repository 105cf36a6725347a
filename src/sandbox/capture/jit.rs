//! The list through which a runtime tells debuggers of the kernels that it has compiled into memory.

use super::image::{Image, Process};
use super::memory::LIST_LENGTH;

/// The most that is read of generated code and its symbols.
pub const JIT_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub struct Generated {
    /// The start and the length of each part of the list, which gdb follows too.
    pub parts: Vec<(u64, u64)>,
    pub images: Vec<Image>,
}

impl Generated {
    /// Slow, since the list's name may be in any library's table of private symbols.
    pub fn find(process: &Process) -> Self {
        let mut found = Self::default();
        let mut left = JIT_BYTES;
        let libraries = process.image_starts().filter_map(|start| process.file_at(start));
        for descriptor in libraries.filter_map(|image| image.variable("__jit_debug_descriptor")) {
            found.parts.push((descriptor, 24));
            let mut entry = process.memory.word(descriptor.wrapping_add(16)).unwrap_or(0);
            for _ in 0..LIST_LENGTH {
                let Some([next, _previous, symbols, size]) = process.memory.words(entry) else { break };
                let Some(rest) = left.checked_sub(size) else { break };
                found.parts.extend([(entry, 32), (symbols, size)]);
                found.images.extend(Image::generated(&process.memory, symbols, size));
                (entry, left) = (next, rest);
            }
        }
        found
    }
}
