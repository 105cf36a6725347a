//! Reads what a dying process had printed and not yet written. On a pipe, stdio keeps that in its memory.

use std::collections::{HashSet, VecDeque};

use super::process::TracedProcess;
use crate::model::text::file_name;
use crate::sandbox::job::Unflushed;
use crate::sandbox::proc;
use crate::sandbox::sys::Pid;

/// glibc's `stdout`. Programs inline `putc`, so the place of the buffer's pointers in it is fixed.
const STDOUT: &str = "_IO_2_1_stdout_";
/// The upper half of a stream's flags.
const STREAM_MAGIC: u32 = 0xfbad;
/// The end of a larger buffer is kept.
const MOST_OF_ONE: u64 = 256 << 10;
/// The latest are kept.
const MOST_IN_ALL: usize = 4 << 20;

/// The buffers of one job's processes.
#[derive(Default)]
pub struct StdoutBuffers {
    read: HashSet<Pid>,
    kept: VecDeque<Unflushed>,
    bytes: usize,
}

impl StdoutBuffers {
    /// Reads through `tid`, a stopped thread of `pid`. Each process is read once.
    pub fn read(&mut self, pid: Pid, tid: Pid) -> Option<Unflushed> {
        let process = self.read.insert(pid).then(|| TracedProcess::open(tid))?;
        let program = proc::executable(tid).to_string_lossy().into_owned();
        let is_libc = |path: &str| ["libc.so", "libc-2."].iter().any(|it| file_name(path).starts_with(it));
        let libc = process.maps.0.iter().map(|mapping| &mapping.path).find(|path| is_libc(path));
        let image = process.file_at(process.maps.base_of(libc.unwrap_or(&program))?)?;
        let [flags, _, _, _, start, end] = process.memory.words(image.variable(STDOUT)?)?;
        let length = end.checked_sub(start).filter(|&it| it > 0 && flags as u32 >> 16 == STREAM_MAGIC)?;
        let mut text = vec![0; length.min(MOST_OF_ONE) as usize];
        let filled = process.memory.read(end - text.len() as u64, &mut text);
        text.truncate(filled);
        Some(Unflushed { program: file_name(&program).to_owned(), text, output_offset: 0 })
    }

    pub fn keep(&mut self, unflushed: Unflushed) {
        self.bytes += unflushed.text.len();
        self.kept.push_back(unflushed);
        while self.bytes > MOST_IN_ALL {
            self.bytes -= self.kept.pop_front().map_or(self.bytes, |oldest| oldest.text.len());
        }
    }

    pub fn into_all(self) -> Vec<Unflushed> {
        self.kept.into()
    }
}
