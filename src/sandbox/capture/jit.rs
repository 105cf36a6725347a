//! The list through which a runtime tells debuggers of the kernels that it has compiled into memory.

use super::image::Image;
use super::memory::{JIT_BYTES, LIST_LENGTH, Memory};

#[derive(Default)]
pub struct GeneratedCode {
    /// The start and the length of each part of the list, which gdb follows too.
    pub parts: Vec<(u64, u64)>,
    pub images: Vec<Image>,
}

impl GeneratedCode {
    /// Slow, since the list's name may be in any library's table of private symbols.
    pub fn find<'a>(memory: &Memory, libraries: impl Iterator<Item = &'a Image>) -> Self {
        let mut found = Self::default();
        let mut left = JIT_BYTES;
        for descriptor in libraries.filter_map(|image| image.variable("__jit_debug_descriptor")) {
            found.parts.push((descriptor, 24));
            let mut entry = memory.word(descriptor.wrapping_add(16)).unwrap_or(0);
            for _ in 0..LIST_LENGTH {
                let Some([next, _previous, symbols, size]) = memory.words(entry) else { break };
                let Some(rest) = left.checked_sub(size) else { break };
                found.parts.extend([(entry, 32), (symbols, size)]);
                found.images.extend(Image::generated(memory, symbols, size));
                (entry, left) = (next, rest);
            }
        }
        found
    }
}
