//! Tells the supervisor when a test is about to trace one of its own threads, as gdb, strace and
//! LeakSanitizer do. A thread can have only one tracer, so the supervisor must let go first.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{seccomp_data, sock_filter};

use crate::sandbox::arch::AUDIT_ARCH;
use crate::sandbox::proc::{self, StatusFile};
use crate::sandbox::sys::{self, Pid};

#[derive(Default)]
pub struct PtraceFilter {
    /// `None` where the host refuses the filter, or an outer supervisor has one already.
    listener: Option<OwnedFd>,
    /// Marks the supervisor's own calls. So the filter is installed once, and each test only inherits it.
    pub filter_key: u32,
}

/// A call to ptrace that waits for [`PtraceFilter::allow`].
pub struct PtraceCall {
    id: u64,
    /// The thread that it would trace.
    pub wanted: Option<Pid>,
}

impl PtraceFilter {
    pub fn install() -> Self {
        let filter_key = fastrand::u32(1 << 30..1 << 31) ^ std::process::id();
        let program = program(filter_key);
        let listener = sys::install_filter(&program).or_else(|error| {
            if error.raw_os_error() != Some(libc::EACCES) {
                return Err(error);
            }
            nix::sys::prctl::set_no_new_privs()?;
            sys::install_filter(&program)
        });
        Self { listener: listener.ok(), filter_key }
    }

    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    pub fn receive(&self) -> Option<PtraceCall> {
        let notice = sys::receive_notice(self.listener()?)?;
        let caller = notice.pid as Pid;
        let wanted = match notice.data.args {
            [request, ..] if request == libc::PTRACE_TRACEME as u64 => Some(caller),
            [_, tid, ..] => as_seen_here(caller, tid as Pid),
        };
        Some(PtraceCall { id: notice.id, wanted })
    }

    pub fn allow(&self, call: PtraceCall) {
        self.listener().into_iter().for_each(|listener| sys::allow_notice(listener, call.id));
    }
}

/// Our id for the thread that `caller` knows as `tid`; the caller may be in a pid namespace of its own.
fn as_seen_here(caller: Pid, tid: Pid) -> Option<Pid> {
    let ids = |tid| -> Vec<Pid> {
        let status = StatusFile::status(tid);
        status.get("NSpid").unwrap_or_default().split_whitespace().filter_map(|id| id.parse().ok()).collect()
    };
    let namespace = |tid| std::fs::read_link(format!("/proc/{tid}/ns/pid")).ok();
    if ids(caller).len() <= 1 {
        return Some(tid);
    }
    let mut threads = proc::descendants().into_iter().flat_map(proc::threads);
    threads.find(|&ours| ids(ours).last() == Some(&tid) && namespace(ours) == namespace(caller))
}

fn program(filter_key: u32) -> [sock_filter; 12] {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let argument = |index: usize| load(offset_of!(seccomp_data, args) + 8 * index);
    // The last two numbers are how many steps to skip if equal, and if not.
    let compare = |value, equal, unequal| step(libc::BPF_JMP | libc::BPF_JEQ, value, equal, unequal);
    [
        load(offset_of!(seccomp_data, arch)),
        compare(AUDIT_ARCH, 0, 9),
        load(offset_of!(seccomp_data, nr)),
        compare(libc::SYS_ptrace as u32, 0, 7),
        argument(4),
        compare(filter_key, 5, 0),
        argument(0),
        compare(libc::PTRACE_TRACEME as _, 2, 0),
        compare(libc::PTRACE_ATTACH as _, 1, 0),
        compare(libc::PTRACE_SEIZE as _, 0, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ]
}
