//! Keeps the stack of a fault that went to a handler, until it is clear whether that handler returns.
//!
//! The stack is copied at the fault, and the thread then stops at each system call. A handler that returns has
//! recovered, and the copy is dropped. Some programs fault a million times, so each site is followed only so often.

use std::collections::HashMap;

use crate::sandbox::arch::Registers;
use crate::sandbox::capture::{self, SavedStack, SavedThread, SnapshotRequest};
use crate::sandbox::job::signal_name;
use crate::sandbox::snapshot::Cause;
use crate::sandbox::sys::{self, Pid};

/// A site is left alone once its handler has returned this often.
const MAX_RECOVERIES: u32 = 8;
/// The most faults that are followed at one site while the job prints nothing.
const MAX_BETWEEN_OUTPUT: u32 = 8;
const MAX_AT_ONE_SITE: u32 = 256;
/// The most snapshots of one job's caught faults.
const MAX_CAUGHT: u32 = 1024;
const MAX_SITES: usize = 16_384;
/// How often the unwinder is asked whether a thread is still in its handler.
const CALLS_BETWEEN_CHECKS: u32 = 32;
/// After so many checks a thread runs freely again. After twice as many, its fault counts as caught.
const MAX_CHECKS: u32 = 8;

/// The signal's code tells a wild pointer from a protected page, where one instruction meets both.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FaultSite {
    signal: i32,
    code: i32,
    pc: u64,
}

#[derive(Default)]
struct SiteCounts {
    followed: u32,
    recovered: u32,
    output_offset: u64,
    followed_since_output: u32,
}

struct FollowedFault {
    pid: Pid,
    site: FaultSite,
    thread: SavedThread,
    calls: u32,
    checks: u32,
}

impl FollowedFault {
    fn is_in_handler(&self, tid: Pid) -> bool {
        let fault = [(self.site.signal, self.thread.registers)];
        Registers::of(tid).is_some_and(|now| capture::fault_being_handled(tid, &now, &fault).is_some())
    }
}

#[derive(Default)]
pub struct CaughtFaults {
    sites: HashMap<FaultSite, SiteCounts>,
    /// By thread.
    followed: HashMap<Pid, FollowedFault>,
    taken: u32,
}

impl CaughtFaults {
    /// For a thread that is about to enter its handler.
    pub fn follow(&mut self, pid: Pid, tid: Pid, signal: i32, registers: Registers, output_offset: u64) {
        // A 32-bit program's registers read as zeros.
        if self.taken >= MAX_CAUGHT || self.followed.contains_key(&tid) || registers.sp() == 0 {
            return;
        }
        let Some(code) = sys::signal_code(tid) else { return };
        let site = FaultSite { signal, code, pc: registers.position().0 };
        if self.sites.len() >= MAX_SITES && !self.sites.contains_key(&site) {
            return;
        }
        let counts = self.sites.entry(site).or_default();
        if counts.output_offset != output_offset {
            (counts.output_offset, counts.followed_since_output) = (output_offset, 0);
        }
        if counts.recovered < MAX_RECOVERIES
            && counts.followed < MAX_AT_ONE_SITE
            && counts.followed_since_output < MAX_BETWEEN_OUTPUT
        {
            counts.followed += 1;
            counts.followed_since_output += 1;
            let thread = SavedThread { registers, stack: SavedStack::of(tid, registers.sp()), output_offset };
            self.followed.insert(tid, FollowedFault { pid, site, thread, calls: 0, checks: 0 });
        }
    }

    pub fn wants_calls_of(&self, tid: Pid) -> bool {
        self.followed.get(&tid).is_some_and(|fault| fault.checks < MAX_CHECKS)
    }

    pub fn on_call(&mut self, tid: Pid) -> Option<SnapshotRequest> {
        let fault = self.followed.get_mut(&tid)?;
        let registers = Registers::of(tid).filter(Registers::is_entering_call)?;
        fault.calls += 1;
        match registers.call() as libc::c_long {
            libc::SYS_rt_sigreturn => {
                let (pc, sp) = capture::position_after_handler(tid, &registers)?;
                // A handler may skip the instruction. Where both differ, another signal's handler returns.
                if pc == fault.site.pc || sp == fault.thread.registers.sp() {
                    self.sites.entry(fault.site).or_default().recovered += 1;
                    self.followed.remove(&tid);
                }
                None
            }
            // These take away the code that the stack points into.
            libc::SYS_execve | libc::SYS_execveat => self.take(tid),
            libc::SYS_munmap => self.take_if_handler_left(tid),
            _ if fault.calls % CALLS_BETWEEN_CHECKS == 0 => self.take_if_handler_left(tid),
            _ => None,
        }
    }

    pub fn take_if_handler_left(&mut self, tid: Pid) -> Option<SnapshotRequest> {
        let fault = self.followed.get_mut(&tid)?;
        fault.checks += 1;
        (fault.checks > 2 * MAX_CHECKS || !fault.is_in_handler(tid)).then(|| self.take(tid))?
    }

    /// A thread that a crash ends inside its handler is in that crash's snapshot already.
    pub fn on_exit(&mut self, tid: Pid, has_crashed: impl Fn(Pid) -> bool) -> Option<SnapshotRequest> {
        let fault = self.followed.get(&tid)?;
        if has_crashed(fault.pid) && fault.is_in_handler(tid) {
            self.followed.remove(&tid);
        }
        self.take(tid)
    }

    pub fn take(&mut self, tid: Pid) -> Option<SnapshotRequest> {
        let FollowedFault { pid, site: FaultSite { signal, .. }, thread, .. } = self.followed.remove(&tid)?;
        self.taken += 1;
        let cause = Cause::Caught(signal_name(signal));
        Some(SnapshotRequest { pid, first: Some(tid), cause, signal, saved: Some(thread) })
    }

    pub fn take_all(&mut self) -> Vec<SnapshotRequest> {
        let threads: Vec<Pid> = self.followed.keys().copied().collect();
        threads.into_iter().filter_map(|tid| self.take(tid)).collect()
    }
}
