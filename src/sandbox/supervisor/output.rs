//! Where a test prints, and how much of it is kept.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{posix_openpt, unlockpt};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

use crate::sandbox::sys;

/// Bytes kept of the start of a job's output, and again of its end.
const KEPT: usize = 1 << 20;

/// A pty, on which stdio flushes each line and so loses none in a crash; a pipe on a host without ptys.
pub struct Terminal {
    reader: File,
    /// Held open, so that the reader never sees an end.
    writer: OwnedFd,
    /// The pty's settings, under which bytes pass unchanged.
    raw: Option<Termios>,
    buffer: Vec<u8>,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let (reader, writer, raw) = Self::pty().or_else(|_| {
            io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer), None))
        })?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { reader: reader.into(), writer, raw, buffer: vec![0; 64 << 10] })
    }

    fn pty() -> io::Result<(OwnedFd, OwnedFd, Option<Termios>)> {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
        unlockpt(&master)?;
        let writer = sys::open_pty_writer(master.as_fd())?;
        let mut raw = tcgetattr(&writer)?;
        cfmakeraw(&mut raw);
        Ok((master.into(), writer, Some(raw)))
    }

    /// Undoes what the last test may have set, and returns where the next one writes.
    pub fn reset(&self) -> io::Result<BorrowedFd<'_>> {
        if let Some(raw) = &self.raw {
            tcsetattr(&self.writer, SetArg::TCSANOW, raw)?;
        }
        fcntl(&self.writer, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(self.writer.as_fd())
    }

    pub fn reader(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    /// What is waiting, up to a buffer's worth.
    pub fn read(&mut self) -> &[u8] {
        let mut filled = 0;
        while filled < self.buffer.len()
            && let Ok(length @ 1..) = self.reader.read(&mut self.buffer[filled..])
        {
            filled += length;
        }
        &self.buffer[..filled]
    }
}

/// The head and the tail of a stream.
pub struct Capped {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub total: u64,
}

impl Default for Capped {
    fn default() -> Self {
        Self { limit: KEPT, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }
}

impl Capped {
    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.limit - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(self.limit)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.limit));
        self.tail.extend(rest);
    }

    pub fn finish(self) -> Vec<u8> {
        let (mut kept, mut tail) = (self.head, Vec::from(self.tail));
        if self.total > (kept.len() + tail.len()) as u64 {
            // Cut between lines where one ends nearby: half a secret would not be masked.
            let nearby = self.limit / 2;
            let newline = |byte: &u8| *byte == b'\n';
            kept.truncate(kept.len() - kept.iter().rev().take(nearby).position(newline).unwrap_or(0));
            tail.drain(..tail.iter().take(nearby).position(newline).map_or(0, |end| end + 1));
            let left_out = self.total - (kept.len() + tail.len()) as u64;
            kept.extend(format!("\n[ci-orch left out {left_out} bytes of output here]\n").bytes());
        }
        kept.append(&mut tail);
        kept
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn capped(limit: usize, chunks: &[&[u8]]) -> Vec<u8> {
        let mut capped = Capped { limit, ..Capped::default() };
        chunks.iter().for_each(|chunk| capped.push(chunk));
        capped.finish()
    }

    #[test]
    fn the_middle_is_left_out_in_whole_lines() {
        let kept = capped(10, &[b"first\nsecond\nthird\nfourth\n", b"final\n"]);
        assert_eq!(kept, b"first\n\n[ci-orch left out 20 bytes of output here]\nfinal\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn how_output_arrives_does_not_change_what_is_kept(text in "[ab\n]{0,60}", size in 1..40usize) {
            let kept = capped(16, &text.as_bytes().chunks(size).collect::<Vec<_>>());
            prop_assert_eq!(&kept, &capped(16, &[text.as_bytes()]));
            prop_assert_eq!(kept == text.as_bytes(), text.len() <= 32);
        }
    }
}
