//! Recognises the system call that creates a watched file, or opens it to write.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sandbox::capture::Memory;
use crate::sandbox::sys::{Pid, Registers};

/// Which arguments of a call say what.
struct Shape {
    folder: Option<usize>,
    path: usize,
    flags: Flags,
}

enum Flags {
    /// The call always makes or changes the file.
    Implied,
    In(usize),
    Behind(usize),
}

/// By the call's number on x86-64.
fn shape(call: u64) -> Option<Shape> {
    let (folder, path, flags) = match call {
        2 => (None, 0, Flags::In(1)),                    // open
        257 => (Some(0), 1, Flags::In(2)),               // openat
        437 => (Some(0), 1, Flags::Behind(2)),           // openat2
        76 | 83 | 85 | 133 => (None, 0, Flags::Implied), // truncate, mkdir, creat, mknod
        82 | 86 | 88 => (None, 1, Flags::Implied),       // rename, link, symlink
        258 | 259 => (Some(0), 1, Flags::Implied),       // mkdirat, mknodat
        266 => (Some(1), 2, Flags::Implied),             // symlinkat
        264 | 265 | 316 => (Some(2), 3, Flags::Implied), // renameat, linkat, renameat2
        _ => return None,
    };
    Some(Shape { folder, path, flags })
}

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
    let (shape, arguments) = (shape(registers.call())?, registers.call_arguments());
    let memory = Memory::of(tid);
    let flags = match shape.flags {
        Flags::Implied => libc::O_CREAT,
        Flags::In(index) => arguments[index] as i32,
        Flags::Behind(index) => memory.word(arguments[index])? as i32,
    };
    if flags & (libc::O_CREAT | libc::O_ACCMODE) == 0 {
        return None;
    }
    let folder = match shape.folder.map(|index| arguments[index] as i32) {
        None | Some(libc::AT_FDCWD) => format!("/proc/{tid}/cwd"),
        Some(fd) => format!("/proc/{tid}/fd/{fd}"),
    };
    Some(Path::new(&folder).join(OsStr::from_bytes(&memory.string(arguments[shape.path]))))
}
