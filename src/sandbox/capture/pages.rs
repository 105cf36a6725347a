//! Chooses the little of a process's memory that gdb needs for a backtrace.

use std::ops::Range;

use super::memory::{JIT_BYTES, PAGE};
use super::process::TracedProcess;
use super::unwind::Unwound;
use crate::sandbox::arch::RED_ZONE;
use crate::sandbox::arch::Registers;
use crate::sandbox::maps::VDSO;
use crate::sandbox::sys::Pid;

/// Of the first thread's stack, and of each other's; counted from the newest frame.
const FIRST_STACK: u64 = 8 << 20;
const OTHER_STACK: u64 = 256 << 10;

/// Sorted ranges of whole pages that do not touch.
pub fn select(process: &TracedProcess, threads: &[(Pid, Registers)], stacks: &[Unwound]) -> Vec<Range<u64>> {
    let mut pages = CorePages { process, wanted: Vec::new() };
    for (index, ((_, registers), stack)) in threads.iter().zip(stacks).enumerate() {
        let limit = if index == 0 { FIRST_STACK } else { OTHER_STACK };
        pages.stack(registers.sp(), limit);
        // A handler may run on a stack of its own.
        for &(_, sp) in &stack.interruptions {
            pages.stack(sp, limit);
        }
    }
    // Each image's first page has its headers and its build id.
    process.image_starts().for_each(|start| pages.add(start, PAGE));
    for mapping in &process.maps.0 {
        if mapping.path == VDSO || mapping.is_file() && mapping.is_writable() && mapping.path.contains("/ld-")
        {
            pages.add(mapping.start, mapping.end - mapping.start);
        }
    }
    process.libraries().parts.iter().for_each(|&(address, length)| pages.add(address, length));
    if stacks.iter().any(|stack| stack.meets_jit) {
        pages.generated_code();
    }
    merge(pages.wanted)
}

struct CorePages<'a> {
    process: &'a TracedProcess,
    wanted: Vec<Range<u64>>,
}

impl CorePages<'_> {
    /// Adds the part that is mapped and readable.
    fn add(&mut self, address: u64, length: u64) {
        let (mut start, end) = (address & !(PAGE - 1), address.saturating_add(length));
        while start < end
            && let Some(mapping) = self.process.maps.at(start).filter(|mapping| mapping.is_readable())
        {
            self.wanted.push(start..end.min(mapping.end).next_multiple_of(PAGE));
            start = mapping.end;
        }
    }

    fn stack(&mut self, sp: u64, limit: u64) {
        // After an overflow, the pointer is below its stack by up to a frame.
        let mut above =
            self.process.maps.0.iter().filter(|mapping| mapping.end > sp && mapping.is_writable());
        if let Some(stack) = above.next().filter(|mapping| mapping.start <= sp.saturating_add(FIRST_STACK)) {
            let start = sp.saturating_sub(RED_ZONE).max(stack.start);
            self.add(start, limit.min(stack.end - start));
        }
    }

    /// Kernels that a runtime compiled into memory, and the symbol files that it offers a debugger for them.
    fn generated_code(&mut self) {
        let process = self.process;
        let mut left = JIT_BYTES;
        let mut add = |address, length: u64| {
            if let Some(rest) = left.checked_sub(length.max(PAGE)) {
                left = rest;
                self.add(address, length);
            }
        };
        process.generated().parts.iter().for_each(|&(address, length)| add(address, length));
        // Code first. Its unwind tables are in read-only memory.
        for is_code in [true, false] {
            let generated = process.maps.0.iter().filter(|m| m.is_anonymous() && m.is_readable());
            for mapping in generated.filter(|m| m.is_executable() == is_code && (is_code || !m.is_writable()))
            {
                add(mapping.start, mapping.end - mapping.start);
            }
        }
    }
}

fn merge(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranges_that_touch_become_one() {
        assert_eq!(super::merge(vec![8..9, 0..4, 1..2, 4..5]), [0..5, 8..9]);
    }
}
