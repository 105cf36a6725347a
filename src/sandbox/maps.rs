//! A process's memory map, in the format of `/proc/PID/maps`.

use std::fmt;

use serde::{Deserialize, Serialize};

const DELETED: &str = " (deleted)";
pub const VDSO: &str = "[vdso]";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    permissions: [u8; 4],
    pub offset: u64,
    /// The device and the inode, as printed.
    identity: String,
    pub path: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mapping = Self {
            start: hex(start)?,
            end: hex(end)?,
            permissions: fields.next()?.as_bytes().try_into().ok()?,
            offset: hex(fields.next()?)?,
            identity: format!("{} {}", fields.next()?, fields.next()?),
            path: fields.next().map_or("", path_in).to_owned(),
        };
        (mapping.start < mapping.end).then_some(mapping)
    }

    pub fn is_readable(&self) -> bool {
        self.permissions[0] == b'r'
    }

    pub fn is_writable(&self) -> bool {
        self.permissions[1] == b'w'
    }

    pub fn is_executable(&self) -> bool {
        self.permissions[2] == b'x'
    }

    /// A private mapping of an ordinary file. Reading a device's memory can have effects.
    pub fn is_file(&self) -> bool {
        self.permissions[3] == b'p' && is_ordinary(&self.path)
    }

    /// Memory that no file on disk holds, where a JIT puts its code.
    pub fn is_anonymous(&self) -> bool {
        self.path.is_empty() || self.path.starts_with("[anon") || self.path.starts_with("/memfd:")
    }

    /// Part of an ELF image that a frame can be placed in.
    pub fn is_image(&self) -> bool {
        self.is_file() || self.path == VDSO
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, end, offset, identity, path, .. } = self;
        let permissions = String::from_utf8_lossy(&self.permissions);
        write!(f, "{start:08x}-{end:08x} {permissions} {offset:08x} {identity} {path}")
    }
}

fn path_in(field: &str) -> &str {
    field.strip_suffix(DELETED).unwrap_or(field).trim_start()
}

fn is_ordinary(path: &str) -> bool {
    let is_device = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
    path.starts_with('/') && !is_device && !path.starts_with("/memfd:")
}

/// The programs and libraries in a map. Every test pays for this, so it builds no [`Maps`].
pub fn code_files(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        let (_, rest) = line.split_once(' ')?;
        rest.starts_with("r-xp").then(|| rest.splitn(5, ' ').nth(4).map(path_in))?.filter(|p| is_ordinary(p))
    })
}

/// The device files that a process has mapped.
pub fn devices(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| Some(&line[line.find(" /dev/")? + 1..]))
}

/// In the order of their addresses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Maps(pub Vec<Mapping>);

impl Maps {
    pub fn parse(text: &str) -> Self {
        Self(text.lines().filter_map(Mapping::parse).collect())
    }

    fn index(&self, address: u64) -> Option<usize> {
        let index = self.0.partition_point(|mapping| mapping.end <= address);
        self.0.get(index).filter(|mapping| mapping.start <= address).map(|_| index)
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.index(address).map(|index| &self.0[index])
    }

    /// The image that holds `address`, and the distance from where that image starts.
    pub fn place(&self, address: u64) -> Option<(&str, u64)> {
        let index = self.index(address).filter(|&index| self.0[index].is_image())?;
        let path = &self.0[index].path;
        // With lld, neighbouring segments can all map the file's first page.
        let same_file = self.0[..=index].iter().rev().skip_while(|m| m.offset != 0 || m.path != *path);
        let first = same_file.take_while(|m| m.offset == 0 && m.path == *path).last()?;
        Some((path, address.checked_sub(first.start)?))
    }

    /// Where the image at `path` starts.
    pub fn base_of(&self, path: &str) -> Option<u64> {
        let code = self.0.iter().find(|mapping| mapping.is_executable() && mapping.path == path)?;
        self.place(code.start).map(|(_, distance)| code.start - distance)
    }

    /// What is needed to place a frame: all code, and the start of each file that has some.
    pub fn of_code(&self) -> Self {
        let code: std::collections::HashSet<&str> =
            self.0.iter().filter(|m| m.is_executable()).map(|m| m.path.as_str()).collect();
        let starts_code = |m: &Mapping| m.is_file() && m.offset == 0 && code.contains(m.path.as_str());
        Self(self.0.iter().filter(|m| m.is_executable() || starts_code(m)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = "\
1000-2000 r--p 00000000 fe:00 11                 /opt/my libs/libx.so (deleted)
2000-4000 r-xp 00001000 fe:00 11                 /opt/my libs/libx.so (deleted)
4000-5000 rw-p 00003000 fe:00 11                 /opt/my libs/libx.so (deleted)
6000-7000 r-xp 00000000 00:00 0 
8000-9000 r-xp 00000000 00:05 7                  /dev/nvidia0
a000-b000 r--p 00000000 fe:00 12                 /usr/share/data
c000-d000 r--p 00000000 fe:00 13                 /bin/linked-by-lld
d000-e000 r-xp 00000000 fe:00 13                 /bin/linked-by-lld
";

    #[test]
    fn addresses_are_placed_in_their_files() {
        for maps in [Maps::parse(SAMPLE), Maps::parse(SAMPLE).of_code()] {
            assert_eq!(maps.place(0x2010), Some(("/opt/my libs/libx.so", 0x1010)));
            assert_eq!(maps.place(0xd010), Some(("/bin/linked-by-lld", 0x1010)));
            assert_eq!(maps.base_of("/opt/my libs/libx.so"), Some(0x1000));
            assert_eq!([0x5000, 0x6000, 0x8000].map(|address| maps.place(address)), [None; 3]);
        }
    }

    #[test]
    fn only_ordinary_files_with_code_count_as_loaded() {
        assert_eq!(code_files(SAMPLE).collect::<Vec<_>>(), ["/opt/my libs/libx.so", "/bin/linked-by-lld"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_printed_map_reads_back(
            text in "([0-9a-f]{1,3}-[0-9a-f]{1,3} [r-][w-][x-][ps] [01] 0:0 1 (/[a-bé]{0,3})?\n|.{0,20}\n){0,8}",
            address in 0..0x1000u64,
        ) {
            let maps = Maps::parse(&text);
            maps.place(address).map(|(path, _)| maps.base_of(path));
            let printed: String = maps.0.iter().map(|mapping| format!("{mapping}\n")).collect();
            prop_assert_eq!(Maps::parse(&printed).0, maps.0);
        }
    }
}
