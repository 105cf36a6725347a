//! Reads another process's memory.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use crate::sandbox::arch::RED_ZONE;
use crate::sandbox::sys::Pid;

pub const PAGE: u64 = 4096;
/// How far a list is followed; in a crashed process it may loop.
pub const LIST_LENGTH: usize = 4096;
/// The most that is read of generated code and its symbols.
pub const JIT_BYTES: u64 = 32 << 20;
const SAVED_STACK: u64 = 256 << 10;

/// A copy of the newest part of a stack.
#[derive(Default)]
pub struct SavedStack {
    start: u64,
    bytes: Vec<u8>,
}

impl SavedStack {
    pub fn of(tid: Pid, sp: u64) -> Self {
        let mut bytes = vec![0; SAVED_STACK as usize];
        let lowest = sp.saturating_sub(RED_ZONE) & !(PAGE - 1);
        // After an overflow, the pointer is below its stack.
        let copied = (lowest..lowest.saturating_add(SAVED_STACK)).step_by(PAGE as usize).find_map(|start| {
            // Unlike `/proc`, this call stops at a guard page and at a device's memory.
            let (pid, from) =
                (nix::unistd::Pid::from_raw(tid), RemoteIoVec { base: start as usize, len: bytes.len() });
            Some((start, process_vm_readv(pid, &mut [IoSliceMut::new(&mut bytes)], &[from]).ok()?))
        });
        let (start, length) = copied.unwrap_or_default();
        bytes.truncate(length);
        Self { start, bytes }
    }
}

/// Reads as nothing where the process has gone or forbids it.
pub struct Memory {
    file: Option<File>,
    /// Stands in for what is at its addresses now.
    pub saved: SavedStack,
}

impl Memory {
    pub fn of(tid: Pid) -> Self {
        Self { file: File::open(format!("/proc/{tid}/mem")).ok(), saved: SavedStack::default() }
    }

    /// Returns how much of `buffer` was filled, which ends at the first unmapped page.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let filled = self.file.as_ref().and_then(|file| file.read_at(buffer, address).ok()).unwrap_or(0);
        let first = address.max(self.saved.start);
        if let Some(now) = buffer.get_mut((first - address) as usize..filled)
            && let Some(then) = self.saved.bytes.get((first - self.saved.start) as usize..)
        {
            let length = now.len().min(then.len());
            now[..length].copy_from_slice(&then[..length]);
        }
        filled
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
