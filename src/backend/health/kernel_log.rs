//! Follows the kernel's log.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub const DEVICE: &str = "/dev/kmsg";
/// The most bytes taken at once; the rest waits for the next time.
const MOST: usize = 1 << 20;

pub struct KernelLog {
    file: File,
    /// A line that is still being written.
    partial: Vec<u8>,
}

impl KernelLog {
    /// What was logged earlier is passed over.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self { file, partial: Vec::new() })
    }

    /// The new lines, without the device's record headers.
    pub fn new_lines(&mut self) -> String {
        let (mut bytes, mut record) = (std::mem::take(&mut self.partial), [0; 8192]);
        while bytes.len() < MOST {
            match self.file.read(&mut record) {
                Ok(size @ 1..) => bytes.extend(&record[..size]),
                // The ring buffer overtook us, and the next read goes on with what is left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Ok(0) | Err(_) => break,
            }
        }
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        if bytes.len() - whole < record.len() {
            self.partial = bytes.split_off(whole);
        }
        String::from_utf8_lossy(&bytes).lines().flat_map(|line| [message(line), "\n"]).collect()
    }
}

/// A record is `PRIORITY,SEQUENCE,TIME,FLAGS;MESSAGE`.
fn message(line: &str) -> &str {
    let is_header = |header: &str| header.split(',').take(3).all(|field| field.parse::<u64>().is_ok());
    line.split_once(';').filter(|(header, _)| is_header(header)).map_or(line, |(_, message)| message)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_whole_new_lines_are_read() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        writeln!(file, "old").unwrap();
        let mut log = KernelLog::open(file.path()).unwrap();
        write!(file, "4,812,99,-;NVRM: Xid; more\nDec 1 kernel: a; b\nhal").unwrap();
        assert_eq!(log.new_lines(), "NVRM: Xid; more\nDec 1 kernel: a; b\n");
        writeln!(file, "f").unwrap();
        assert_eq!([log.new_lines(), log.new_lines()], ["half\n", ""]);
    }
}
