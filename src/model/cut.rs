//! Keeps the head and the tail of a text that is too long to keep whole.

use std::collections::VecDeque;

/// The line that stands for what was cut is these, around a number of bytes.
pub const MARK_START: &str = "\n[ci-orch left out ";
pub const MARK_END: &str = " bytes]\n";

/// The first and the last bytes of a stream.
pub struct HeadAndTail {
    each: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl HeadAndTail {
    /// Keeps at most `each` bytes of each end.
    pub fn new(each: usize) -> Self {
        Self { each, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.each - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(self.each)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.each));
        self.tail.extend(rest);
    }

    /// Counts bytes between the head and the tail that the caller did not read.
    pub fn skip(&mut self, bytes: u64) {
        self.total += bytes;
    }

    /// The length of the whole stream so far.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Cuts between lines where one ends nearby, and else between characters.
    pub fn finish(self) -> Vec<u8> {
        let (mut head, mut tail) = (self.head, Vec::from(self.tail));
        if self.total > (head.len() + tail.len()) as u64 {
            let nearby = self.each / 2;
            let newline = |byte: &u8| *byte == b'\n';
            let half_character = head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            let half_line = head.iter().rev().take(nearby).position(newline);
            head.truncate(head.len() - half_line.map_or(half_character, |length| length + 1));
            let half_character = tail.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            let half_line = tail.iter().take(nearby).position(newline);
            tail.drain(..half_line.map_or(half_character, |length| length + 1));
            let left_out = self.total - (head.len() + tail.len()) as u64;
            head.extend(format!("{MARK_START}{left_out}{MARK_END}").bytes());
        }
        head.append(&mut tail);
        head
    }
}

/// About `limit` bytes from both ends of `text`.
pub fn head_and_tail(text: &str, limit: usize) -> String {
    let mut ends = HeadAndTail::new(limit.div_ceil(2));
    ends.push(text.as_bytes());
    String::from_utf8_lossy(&ends.finish()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_falls_between_lines_or_characters() {
        assert_eq!(head_and_tail("äääää", 10), "äääää");
        assert_eq!(head_and_tail("äääää", 6), "ä\n[ci-orch left out 6 bytes]\nä");
        let lines = "first\nsecond\nthird\nfinal\n";
        assert_eq!(head_and_tail(lines, 16), "first\n[ci-orch left out 14 bytes]\nfinal\n");
    }

    #[test]
    fn a_stream_in_pieces_is_cut_as_the_whole_is() {
        let text = "0123456789".repeat(10);
        for size in [1, 3, 10, 11, 99] {
            let mut ends = HeadAndTail::new(10);
            text.as_bytes().chunks(size).for_each(|piece| ends.push(piece));
            assert_eq!(ends.total(), 100);
            assert_eq!(ends.finish(), b"0123456789\n[ci-orch left out 80 bytes]\n0123456789");
        }
    }
}
