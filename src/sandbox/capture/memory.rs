//! Reads another process's memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::sandbox::sys::Pid;

pub const PAGE: u64 = 4096;
/// How far a list is followed; in a crashed process it may loop.
pub const LIST_LENGTH: usize = 4096;

/// Reads as nothing where the process has gone or forbids it.
pub struct Memory(Option<File>);

impl Memory {
    pub fn of(tid: Pid) -> Self {
        Self(File::open(format!("/proc/{tid}/mem")).ok())
    }

    /// Returns how much of `buffer` was filled, which ends at the first unmapped page.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.as_ref().and_then(|file| file.read_at(buffer, address).ok()).unwrap_or(0)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        (self.read(address, words.as_flattened_mut()) == 8 * N).then(|| words.map(u64::from_le_bytes))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.words(address).map(|[word]| word)
    }

    /// A C string, as long as a path at most.
    pub fn string(&self, address: u64) -> Vec<u8> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let length = self.read(address, &mut buffer);
        buffer[..length].iter().copied().take_while(|&byte| byte != 0).collect()
    }
}
