//! The dynamic loader's list of libraries, which is how gdb finds them.

use super::memory::{LIST_LENGTH, Memory, PAGE};
use crate::sandbox::maps::Maps;
use crate::sandbox::sys::Pid;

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
    pub fn find(tid: Pid, memory: &Memory) -> Self {
        let mut libraries = Self::default();
        libraries.follow(tid, memory);
        libraries
    }

    fn follow(&mut self, tid: Pid, memory: &Memory) -> Option<()> {
        let auxv = procfs::process::Process::new(tid).ok()?.auxv().ok()?;
        let (table, count) = (*auxv.get(&(libc::AT_PHDR as _))?, *auxv.get(&(libc::AT_PHNUM as _))?);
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
    pub fn names_of(&self, maps: &Maps, memory: &Memory, paths: &[&str]) -> Vec<String> {
        let is_wanted = |inside: u64| maps.at(inside).is_some_and(|m| paths.contains(&m.path.as_str()));
        let wanted = self.entries.iter().filter(|(inside, _)| is_wanted(*inside));
        let names = wanted.map(|&(_, name)| String::from_utf8_lossy(&memory.string(name)).into_owned());
        names.filter(|name| !name.is_empty()).collect()
    }
}
