//! Where a test prints.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{posix_openpt, unlockpt};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

use crate::sandbox::sys;

/// A pipe, as test runners give, or a pseudo-terminal.
pub struct OutputChannel {
    reader: File,
    /// Held open, so that the reader never sees an end.
    writer: OwnedFd,
    /// A terminal's settings, under which bytes pass unchanged.
    raw: Option<Termios>,
    buffer: Vec<u8>,
}

impl OutputChannel {
    pub fn open(terminal: bool) -> io::Result<Self> {
        let (reader, writer, raw) = match terminal {
            true => Self::pty()?,
            false => io::pipe().map(|(reader, writer)| (reader.into(), writer.into(), None))?,
        };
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
    pub fn reset(&mut self, terminal: bool) -> io::Result<BorrowedFd<'_>> {
        if terminal != self.raw.is_some() {
            let why =
                |error| io::Error::other(format!("this host gives no pseudo-terminal or pipe: {error}"));
            *self = Self::open(terminal).map_err(why)?;
        }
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
