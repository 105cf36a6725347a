//! Starts a test's first process, and holds it until the tracer has it.
//!
//! On x86-64 the child shares the supervisor's memory until it has started its program, which spares copying
//! and tearing down page tables for each test. Both run at once, so the child must not allocate, panic or
//! touch `errno`: all it needs is prepared, and its system calls are made directly.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use libc::c_long;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::isolation;
use crate::sandbox::job::Job;
use crate::sandbox::sys::{self, Pid};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What a child exits with where its program never started.
pub const NOT_STARTED: i32 = 127;

/// The first byte of a child's complaint. An `errno` follows, or for the last a sentence.
const NO_FOLDER: u8 = 1;
const NO_PROGRAM: u8 = 2;
const NO_ISOLATION: u8 = 3;

pub struct Spawner {
    complaints: (PipeReader, PipeWriter),
    stack: Vec<u128>,
    /// What the latest child reads. Replaced only once that child has ended.
    plan: Option<Box<Plan>>,
}

struct Plan {
    /// Where the program may be, in the order of `PATH`.
    candidates: Vec<CString>,
    /// Owns what `argv` and `env` point to.
    _strings: Vec<u8>,
    /// Starts with a spare slot, for a shell.
    argv: Vec<std::cell::Cell<*const c_char>>,
    env: Vec<*const c_char>,
    cwd: CString,
    go: OwnedFd,
    output: c_int,
    complaints: c_int,
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        let complaints = io::pipe()?;
        fcntl(&complaints.0, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { complaints, stack: vec![0; 4096], plan: None })
    }

    /// Calls `attach` while the child waits. The child of the last call must have been reaped.
    pub fn spawn(&mut self, job: &Job, output: BorrowedFd, attach: impl FnOnce(Pid)) -> io::Result<Pid> {
        let plan = Plan::new(job, output.as_raw_fd(), self.complaints.1.as_raw_fd())?;
        let plan: &Plan = self.plan.insert(Box::new(plan));
        let pid = if cfg!(target_arch = "x86_64") && !isolation::is_wanted(job) {
            extern "C" fn child(plan: *mut c_void) -> c_int {
                // SAFETY: this is the plan passed below, which outlives the child.
                let plan = unsafe { &*plan.cast::<Plan>() };
                plan.prepare();
                plan.start()
            }
            let (stack, plan) =
                (self.stack.as_mut_ptr_range().end.cast(), (&raw const *plan).cast_mut().cast());
            // SAFETY: the child has its own stack, keeps to this module's rules, and with all signals blocked
            // and none handled runs nothing else. The stack and the plan are left alone until it has ended.
            match unsafe { libc::clone(child, stack, libc::CLONE_VM | libc::SIGCHLD, plan) } {
                ..0 => return Err(io::Error::last_os_error()),
                pid => pid,
            }
        } else if let Some(pid) = sys::fork()? {
            pid
        } else {
            plan.prepare();
            if let Err(error) = isolation::apply(job) {
                plan.complain(&[&[NO_ISOLATION], format!("{error:#}").as_bytes()].concat());
            }
            plan.start()
        };
        attach(pid);
        nix::unistd::write(&plan.go, &1u64.to_ne_bytes())?;
        Ok(pid)
    }

    /// Why the child that exited with [`NOT_STARTED`] did so, unless that was its program's choice.
    pub fn complaint(&mut self, job: &Job) -> Option<String> {
        let mut message = Vec::new();
        let _ = self.complaints.0.read_to_end(&mut message);
        let reason = |errno: u8| nix::errno::Errno::from_raw(errno.into()).desc();
        let program = job.argv.first()?;
        Some(match message[..] {
            [NO_FOLDER, errno] => format!("cannot enter {}: {}", job.cwd.display(), reason(errno)),
            [NO_PROGRAM, errno] if c_int::from(errno) != libc::ENOENT => {
                format!("cannot start {program}: {}", reason(errno))
            }
            [NO_PROGRAM, _] if !program.contains('/') => format!("cannot start {program}: it is not on PATH"),
            [NO_PROGRAM, _] if job.cwd.join(program).exists() => {
                format!("cannot start {program}: its interpreter or loader is missing")
            }
            [NO_PROGRAM, errno] => format!("cannot start {program}: {}", reason(errno)),
            [NO_ISOLATION, ref sentence @ ..] => String::from_utf8_lossy(sentence).into_owned(),
            _ => return None,
        })
    }
}

impl Plan {
    fn new(job: &Job, output: c_int, complaints: c_int) -> io::Result<Self> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidInput, why);
        let program = job.argv.first().ok_or_else(|| invalid("the command is empty"))?;
        let mut strings = Vec::with_capacity(8192);
        let mut add = |parts: &[&str]| {
            if parts.iter().any(|part| part.contains('\0')) {
                return Err(invalid("an argument or a variable holds a NUL character"));
            }
            let start = strings.len();
            parts.iter().for_each(|part| strings.extend_from_slice(part.as_bytes()));
            strings.push(0);
            Ok(start)
        };
        let argv = job.argv.iter().map(|word| add(&[word])).collect::<io::Result<Vec<_>>>()?;
        let env =
            job.env.iter().map(|(name, value)| add(&[name, "=", value])).collect::<io::Result<Vec<_>>>()?;
        let pointers = |starts: Vec<usize>| {
            starts
                .into_iter()
                .map(|start| strings[start..].as_ptr().cast::<c_char>())
                .chain([std::ptr::null()])
        };
        let candidates = if program.contains('/') {
            vec![CString::new(program.as_str())?]
        } else {
            let folders = job.env.get("PATH").map_or(DEFAULT_PATH, String::as_str).split(':');
            let inside = |folder: &str| format!("{}/{program}", if folder.is_empty() { "." } else { folder });
            folders.map(|folder| CString::new(inside(folder))).collect::<Result<_, _>>()?
        };
        let cwd = job.cwd.as_os_str().as_bytes();
        Ok(Self {
            candidates,
            argv: [c"/bin/sh".as_ptr()].into_iter().chain(pointers(argv)).map(std::cell::Cell::new).collect(),
            env: pointers(env).collect(),
            _strings: strings,
            cwd: CString::new(if cwd.is_empty() { b"." } else { cwd })?,
            go: sys::event_counter()?,
            output,
            complaints,
        })
    }

    /// In the child: leaves the supervisor's session, and waits for the tracer.
    fn prepare(&self) {
        let mut count = 0u64;
        // SAFETY: the only memory passed is `count`, of the 8 bytes that an eventfd gives.
        unsafe {
            call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize, 0, 0]);
            call(libc::SYS_setsid, [0; 4]);
            call(libc::SYS_dup3, [self.output as usize, 1, 0, 0]);
            call(libc::SYS_dup3, [self.output as usize, 2, 0, 0]);
            call(libc::SYS_read, [self.go.as_raw_fd() as usize, &raw mut count as usize, 8, 0]);
        }
    }

    /// In the child: becomes the program, as `execvp` would.
    fn start(&self) -> ! {
        let no_signals = 0u64;
        // SAFETY: the path ends in NUL, and the set has the kernel's size.
        let entered = unsafe {
            call(
                libc::SYS_rt_sigprocmask,
                [libc::SIG_SETMASK as usize, &raw const no_signals as usize, 0, 8],
            );
            call(libc::SYS_chdir, [self.cwd.as_ptr() as usize, 0, 0, 0])
        };
        if entered < 0 {
            self.complain(&[NO_FOLDER, -entered as u8]);
        }
        let execute = |path: *const c_char, argv: &[std::cell::Cell<*const c_char>]| {
            // SAFETY: each string ends in NUL, and each list in a null pointer.
            -unsafe {
                call(libc::SYS_execve, [path as usize, argv.as_ptr() as usize, self.env.as_ptr() as usize, 0])
            }
        };
        let mut reason = libc::ENOENT;
        for path in &self.candidates {
            match execute(path.as_ptr(), &self.argv[1..]) as c_int {
                libc::ENOENT | libc::ENOTDIR => {}
                libc::ENOEXEC if is_text(path) => {
                    self.argv[1].set(path.as_ptr());
                    reason = execute(self.argv[0].get(), &self.argv) as c_int;
                }
                other => reason = other,
            }
        }
        self.complain(&[NO_PROGRAM, reason as u8])
    }

    fn complain(&self, message: &[u8]) -> ! {
        loop {
            // SAFETY: the kernel only reads `message`.
            unsafe {
                call(
                    libc::SYS_write,
                    [self.complaints as usize, message.as_ptr() as usize, message.len(), 0],
                );
                call(libc::SYS_exit_group, [NOT_STARTED as usize, 0, 0, 0]);
            }
        }
    }
}

/// In the child: whether a file is a script without `#!`, and not a program for another processor.
fn is_text(path: &CString) -> bool {
    let mut start = [b' '; 16];
    let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as usize;
    // SAFETY: the path ends in NUL, and the kernel writes no more than `start` holds.
    unsafe {
        let file = call(libc::SYS_openat, [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags, 0]);
        call(libc::SYS_read, [file as usize, start.as_mut_ptr() as usize, start.len(), 0]);
    }
    !start.contains(&0)
}

/// A system call that returns minus its `errno`, and stores none.
///
/// # Safety
/// The arguments must be right for the call.
#[cfg(target_arch = "x86_64")]
unsafe fn call(number: c_long, [a, b, c, d]: [usize; 4]) -> c_long {
    let result;
    // SAFETY: this is the kernel's calling convention; the caller answers for the arguments.
    unsafe {
        std::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// The same for a forked child, which has an `errno` of its own.
///
/// # Safety
/// The arguments must be right for the call.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn call(number: c_long, [a, b, c, d]: [usize; 4]) -> c_long {
    // SAFETY: the caller answers for the arguments.
    match unsafe { libc::syscall(number, a, b, c, d) } {
        -1 => -c_long::from(nix::errno::Errno::last_raw()),
        result => result,
    }
}
