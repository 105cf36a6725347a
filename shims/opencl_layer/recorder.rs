//! The file of one process, and what the layer knows of its objects.

use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::shared::functions::index_of;
use crate::shared::layout::Image;
use crate::shared::wire::{FOLDER_VARIABLE, Id, LIMIT, Record, Value};

const CLOSE_ON_EXEC: u32 = 1;
/// Memory is read in pieces of this size.
const PIECE: usize = 1 << 20;

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
    fn memfd_create(name: *const c_char, flags: u32) -> c_int;
    fn pwrite(file: c_int, from: usize, size: usize, offset: i64) -> isize;
}

static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);
static THREADS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static THREAD: u64 = THREADS.fetch_add(1, Ordering::Relaxed);
}

pub struct Recorder {
    path: PathBuf,
    file: File,
    /// The program's memory is copied through this, so that a bad address is an error and no crash.
    copier: File,
    process: u32,
    written: u64,
    is_full: bool,
    last_write: Instant,
    /// The number of the next call.
    pub calls: u64,
    last_id: Id,
    /// By handle. A released object stays, so that a use of it is recorded as one.
    pub objects: HashMap<usize, Value>,
    pub images: HashMap<Id, Image>,
    /// Of the programs that include files.
    pub sources: HashMap<Id, String>,
    /// The name behind each hook of an extension.
    pub extensions: HashMap<usize, String>,
    pub memory: crate::memory::Memory,
}

fn open_files() -> Option<(PathBuf, File, File)> {
    let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?);
    // Numbered in the order in which the processes began to use OpenCL.
    let taken = std::fs::read_dir(&folder).ok()?.count();
    let paths = (taken..taken + 1000).map(|number| folder.join(format!("{number:08}")));
    let (file, path) = paths.filter_map(|path| Some((File::create_new(&path).ok()?, path))).next()?;
    // SAFETY: the name is a C string, and a descriptor that is made here has no other owner.
    let copier = unsafe {
        let copier = memfd_create(c"ci-orch".as_ptr(), CLOSE_ON_EXEC);
        (copier >= 0).then(|| File::from_raw_fd(copier))?
    };
    Some((path, file, copier))
}

pub fn start() {
    extern "C" fn at_exit() {
        with(|recorder| {
            recorder.write(&Record::Exit { pause_ms: recorder.last_write.elapsed().as_millis() as u64 })
        });
    }
    let Some((path, file, copier)) = open_files() else { return };
    let (objects, images, sources, extensions, memory) = Default::default();
    let (process, last_write) = (std::process::id(), Instant::now());
    let (written, is_full, calls, last_id) = Default::default();
    *RECORDER.lock().unwrap_or_else(PoisonError::into_inner) = Some(Recorder {
        path,
        file,
        copier,
        process,
        written,
        is_full,
        last_write,
        calls,
        last_id,
        objects,
        images,
        sources,
        extensions,
        memory,
    });
    // SAFETY: the handler is a plain function, and this library is linked never to be unloaded.
    unsafe { atexit(at_exit) };
}

/// `None` where nothing is being recorded.
pub fn with<T>(work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let mut locked = RECORDER.lock().unwrap_or_else(PoisonError::into_inner);
    let recorder = locked.as_mut().filter(|recorder| !recorder.is_full)?;
    if recorder.process != std::process::id() {
        recorder.follow_fork()?;
    }
    Some(work(recorder))
}

impl Recorder {
    /// A child's recording begins with its parent's.
    fn follow_fork(&mut self) -> Option<()> {
        let mut parent = File::open(&self.path).ok()?.take(self.written);
        (self.path, self.file, self.copier) = open_files()?;
        self.process = std::process::id();
        std::io::copy(&mut parent, &mut self.file).ok().map(drop)
    }

    pub fn write(&mut self, record: &Record) {
        if self.is_full {
            return;
        }
        let mut bytes = Vec::new();
        record.write(&mut bytes);
        if self.written + bytes.len() as u64 > LIMIT {
            self.is_full = true;
            bytes.clear();
            Record::Full.write(&mut bytes);
        }
        if self.file.write_all(&bytes).is_err() {
            // What has a hole must not pass for a recording. An empty file says so.
            let _ = File::create(&self.path);
            self.is_full = true;
        }
        (self.written, self.last_write) = (self.written + bytes.len() as u64, Instant::now());
    }

    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    /// Gives the call's number.
    pub fn begin(&mut self, function: usize, creates: Id, args: Vec<Value>) -> u64 {
        let thread = THREAD.with(|thread| *thread);
        self.write(&Record::Call { function: function as u64, thread, creates, args });
        self.calls += 1;
        self.calls - 1
    }

    /// Adds a step that the program did not make as a call, and that a replay needs.
    pub fn add(&mut self, name: &str, creates: Id, args: Vec<Value>) {
        if let Some(function) = index_of(name) {
            let call = self.begin(function, creates, args);
            self.write(&Record::Return { call, status: 0 });
        }
    }

    /// One that belongs to no call.
    pub fn gap(&mut self, what: String) {
        self.write(&Record::Gap { call: u64::MAX, what });
    }

    /// As much as is there, and little more than a recording can hold.
    pub fn read(&self, address: usize, size: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < size && bytes.len() as u64 <= LIMIT {
            let (done, wanted) = (bytes.len(), PIECE.min(size - bytes.len()));
            // SAFETY: the kernel checks the address.
            let copied = unsafe { pwrite(self.copier.as_raw_fd(), address.wrapping_add(done), wanted, 0) };
            bytes.resize(done + copied.max(0) as usize, 0);
            if copied <= 0 || self.copier.read_exact_at(&mut bytes[done..], 0).is_err() {
                break;
            }
        }
        bytes
    }

    /// Those that are there.
    pub fn words(&self, address: usize, count: usize) -> Vec<usize> {
        let bytes = self.read(address, count.saturating_mul(size_of::<usize>()));
        bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect()
    }

    /// With zeros for those that are not there.
    pub fn array<const N: usize>(&self, address: usize) -> [usize; N] {
        let words = self.words(address, N);
        std::array::from_fn(|at| words.get(at).copied().unwrap_or(0))
    }

    /// A string of `length` bytes, or up to its NUL where that is 0.
    pub fn text(&self, address: usize, length: usize) -> Vec<u8> {
        const PAGE: usize = 4096;
        let mut text = self.read(address, length);
        while length == 0 && text.len() as u64 <= LIMIT {
            let at = address.wrapping_add(text.len());
            let more = self.read(at, PAGE - at % PAGE);
            text.extend(&more);
            if more.is_empty() || more.contains(&0) {
                break;
            }
        }
        text.truncate(text.iter().position(|byte| *byte == 0).unwrap_or(text.len()));
        text
    }
}
