//! Recognises the system call that creates a watched file, or opens it to write.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sandbox::arch::{self, OpenFlags, Registers};
use crate::sandbox::capture::Memory;
use crate::sandbox::sys::Pid;

/// For a thread that is stopped at a system call.
pub fn is_about_to_write(tid: Pid, watched: &Path) -> bool {
    let Some(target) = target(tid) else { return false };
    if target.file_name() != watched.file_name() {
        return false;
    }
    let resolved = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved(&target).is_some_and(|target| match watched.is_absolute() {
        true => Some(target) == resolved(watched),
        false => target.ends_with(watched.strip_prefix(".").unwrap_or(watched)),
    })
}

fn target(tid: Pid) -> Option<PathBuf> {
    let registers = Registers::of(tid).filter(Registers::is_entering_call)?;
    let (positions, arguments) = (arch::path_arguments(registers.call())?, registers.call_arguments());
    let memory = Memory::of(tid);
    let flags = match positions.flags {
        OpenFlags::Implied => libc::O_CREAT,
        OpenFlags::In(index) => arguments[index] as i32,
        OpenFlags::Behind(index) => memory.word(arguments[index])? as i32,
    };
    if flags & (libc::O_CREAT | libc::O_ACCMODE) == 0 {
        return None;
    }
    let folder = match positions.folder.map(|index| arguments[index] as i32) {
        None | Some(libc::AT_FDCWD) => format!("/proc/{tid}/cwd"),
        Some(fd) => format!("/proc/{tid}/fd/{fd}"),
    };
    Some(Path::new(&folder).join(OsStr::from_bytes(&memory.string(arguments[positions.path]))))
}
