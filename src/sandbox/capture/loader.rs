//! The dynamic loader's list of libraries, which is how gdb finds them.

use super::image::Process;
use super::memory::{LIST_LENGTH, PAGE};
use crate::sandbox::procfs;

const DT_DEBUG: u64 = 21;

#[derive(Default)]
pub struct Libraries {
    /// The start and the length of each part of the list, and of the way to it from the program's headers.
    pub parts: Vec<(u64, u64)>,
    /// For each library, an address inside it and where its name is.
    entries: Vec<(u64, u64)>,
}

impl Libraries {
    /// As much as can be read; a static program has none.
    pub fn find(process: &Process) -> Self {
        let mut libraries = Self::default();
        libraries.follow(process);
        libraries
    }

    fn follow(&mut self, process: &Process) -> Option<()> {
        let memory = &process.memory;
        let auxv = procfs::bytes(process.tid, "auxv");
        let auxv: Vec<u64> = auxv.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let given = |key: u64| auxv.chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1]);
        let (table, count): (u64, u64) = (given(libc::AT_PHDR as _)?, given(libc::AT_PHNUM as _)?);
        let header = |kind: u32| {
            let mut headers = (0..count.min(64)).filter_map(|index| memory.words::<7>(table + 56 * index));
            headers
                .find(|header| header[0] as u32 == kind)
                .map(|[_, _, address, _, _, size, _]| (address, size))
        };
        let bias = table.wrapping_sub(header(libc::PT_PHDR)?.0);
        let (dynamic, size) = header(libc::PT_DYNAMIC)?;
        let (dynamic, size) = (dynamic.wrapping_add(bias), size.min(16 * PAGE));
        self.parts.push((dynamic, size));
        let mut tags = (0..size / 16).filter_map(|index| memory.words(dynamic.wrapping_add(16 * index)));
        let [_, debug] = tags.find(|&[tag, _]| tag == DT_DEBUG)?;
        self.parts.push((debug, 64));
        let [_version, mut library] = memory.words(debug)?;
        for _ in 0..LIST_LENGTH {
            let [_bias, name, dynamic, next, _previous] = memory.words(library)?;
            self.parts.extend([(library, 40), (name, 512)]);
            self.entries.push((dynamic, name));
            library = next;
        }
        Some(())
    }

    /// What the loader calls the libraries at these paths, which may be the names of links to them.
    pub fn names_of(&self, process: &Process, paths: &[&str]) -> Vec<String> {
        let is_wanted =
            |inside: u64| process.maps.at(inside).is_some_and(|m| paths.contains(&m.path.as_str()));
        let wanted = self.entries.iter().filter(|(inside, _)| is_wanted(*inside));
        let names =
            wanted.map(|&(_, name)| String::from_utf8_lossy(&process.memory.string(name)).into_owned());
        names.filter(|name| !name.is_empty()).collect()
    }
}
