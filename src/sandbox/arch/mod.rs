//! What is particular to a processor, a file each: above all a thread's [`Registers`].
//!
//! Only x86-64 has a file. Other processors compile with its definitions, and nothing is traced there.
#![allow(unsafe_code)]

mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use self::x86_64::raw_call;
pub use self::x86_64::{
    AUDIT_ARCH, ELF_MACHINE, FrameRegisters, OpenFlags, PC, RED_ZONE, Registers, SIGNAL_RETURN, SP,
    caller_at_entry, interrupted, path_arguments, thread_status, undo_prologue,
};

pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

/// A system call that returns minus its `errno`, for a forked child.
///
/// # Safety
/// The arguments must be right for the call.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn raw_call(number: libc::c_long, [a, b, c, d]: [usize; 4]) -> libc::c_long {
    // SAFETY: the caller answers for the arguments.
    match unsafe { libc::syscall(number, a, b, c, d) } {
        -1 => -libc::c_long::from(nix::errno::Errno::last_raw()),
        result => result,
    }
}
