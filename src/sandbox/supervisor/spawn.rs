//! Starts a test's first process, and holds it until the tracer has it.
//!
//! On a supported processor the child shares the supervisor's memory until it has started its program, which spares copying
//! and tearing down page tables for each test. Both run at once, so the child must not allocate, panic or
//! touch `errno`: all it needs is prepared, and its system calls are made directly.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::isolation;
use crate::sandbox::arch::{self, raw_call};
use crate::sandbox::job::Job;
use crate::sandbox::sys::{self, Pid};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What a child exits with where its program never started.
pub const NOT_STARTED: i32 = 127;

/// The first byte of a child's start error. An `errno` follows, or for the last a sentence.
const NO_FOLDER: u8 = 1;
const NO_PROGRAM: u8 = 2;
const NO_ISOLATION: u8 = 3;

pub struct Spawner {
    start_errors: (PipeReader, PipeWriter),
    stack: Vec<u128>,
    /// What the latest child reads. Replaced only once that child has ended.
    plan: Option<Box<ExecPlan>>,
}

struct ExecPlan {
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
    start_errors: c_int,
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        let start_errors = io::pipe()?;
        fcntl(&start_errors.0, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { start_errors, stack: vec![0; 4096], plan: None })
    }

    /// Calls `attach` while the child waits. The child of the last call must have been reaped.
    pub fn spawn(&mut self, job: &Job, output: BorrowedFd, attach: impl FnOnce(Pid)) -> io::Result<Pid> {
        let plan = ExecPlan::new(job, output.as_raw_fd(), self.start_errors.1.as_raw_fd())?;
        let plan: &ExecPlan = self.plan.insert(Box::new(plan));
        let pid = if arch::IS_SUPPORTED && !isolation::is_wanted(job) {
            extern "C" fn child(plan: *mut c_void) -> c_int {
                // SAFETY: this is the plan passed below, which outlives the child.
                let plan = unsafe { &*plan.cast::<ExecPlan>() };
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
                plan.fail_to_start(&[&[NO_ISOLATION], format!("{error:#}").as_bytes()].concat());
            }
            plan.start()
        };
        attach(pid);
        nix::unistd::write(&plan.go, &1u64.to_ne_bytes())?;
        Ok(pid)
    }

    /// Why the child that exited with [`NOT_STARTED`] did so, unless that was its program's choice.
    pub fn start_error(&mut self, job: &Job) -> Option<String> {
        let mut message = Vec::new();
        let _ = self.start_errors.0.read_to_end(&mut message);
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

impl ExecPlan {
    fn new(job: &Job, output: c_int, start_errors: c_int) -> io::Result<Self> {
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
            start_errors,
        })
    }

    /// In the child: leaves the supervisor's session, and waits for the tracer.
    fn prepare(&self) {
        let mut count = 0u64;
        // SAFETY: the only memory passed is `count`, of the 8 bytes that an eventfd gives.
        unsafe {
            raw_call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize, 0, 0]);
            raw_call(libc::SYS_setsid, [0; 4]);
            raw_call(libc::SYS_dup3, [self.output as usize, 1, 0, 0]);
            raw_call(libc::SYS_dup3, [self.output as usize, 2, 0, 0]);
            raw_call(libc::SYS_read, [self.go.as_raw_fd() as usize, &raw mut count as usize, 8, 0]);
        }
    }

    /// In the child: becomes the program, as `execvp` would.
    fn start(&self) -> ! {
        let no_signals = 0u64;
        // SAFETY: the path ends in NUL, and the set has the kernel's size.
        let entered = unsafe {
            raw_call(
                libc::SYS_rt_sigprocmask,
                [libc::SIG_SETMASK as usize, &raw const no_signals as usize, 0, 8],
            );
            raw_call(libc::SYS_chdir, [self.cwd.as_ptr() as usize, 0, 0, 0])
        };
        if entered < 0 {
            self.fail_to_start(&[NO_FOLDER, -entered as u8]);
        }
        let execute = |path: *const c_char, argv: &[std::cell::Cell<*const c_char>]| {
            // SAFETY: each string ends in NUL, and each list in a null pointer.
            -unsafe {
                raw_call(
                    libc::SYS_execve,
                    [path as usize, argv.as_ptr() as usize, self.env.as_ptr() as usize, 0],
                )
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
        self.fail_to_start(&[NO_PROGRAM, reason as u8])
    }

    fn fail_to_start(&self, message: &[u8]) -> ! {
        loop {
            // SAFETY: the kernel only reads `message`.
            unsafe {
                raw_call(
                    libc::SYS_write,
                    [self.start_errors as usize, message.as_ptr() as usize, message.len(), 0],
                );
                raw_call(libc::SYS_exit_group, [NOT_STARTED as usize, 0, 0, 0]);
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
        let file = raw_call(libc::SYS_openat, [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags, 0]);
        raw_call(libc::SYS_read, [file as usize, start.as_mut_ptr() as usize, start.len(), 0]);
    }
    !start.contains(&0)
}
