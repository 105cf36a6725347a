//! A process's output as lines, in bounded memory.

/// A longer line arrives in pieces.
const MAX_LINE: usize = 64 << 10;
/// The end of a piece waits for the next, since a framework's mark can follow a test's unfinished line.
const OVERLAP: usize = 4 << 10;

#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    /// Gives `each` every line that `bytes` completes, with its line end.
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let complete = piece.ends_with(b"\n");
            if complete && self.partial.is_empty() {
                each(piece);
                continue;
            }
            self.partial.extend_from_slice(piece);
            if complete || self.partial.len() > MAX_LINE {
                let end = self.partial.len() - if complete { 0 } else { OVERLAP };
                each(&self.partial[..end]);
                self.partial.drain(..end);
            }
        }
    }

    /// What came after the last line end.
    pub fn rest(self) -> Vec<u8> {
        self.partial
    }
}

/// Where `needle` last stands in `line`, and the rest of that line as text.
pub(super) fn after<'l>(line: &'l [u8], needle: &str) -> Option<(usize, std::borrow::Cow<'l, str>)> {
    let needle = needle.as_bytes();
    let at = memchr::memrchr_iter(needle[0], line).find(|&at| line[at..].starts_with(needle))?;
    Some((at, String::from_utf8_lossy(line[at + needle.len()..].trim_ascii_end())))
}
