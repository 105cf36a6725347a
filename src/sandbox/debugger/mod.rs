//! Turns snapshots into text, with gdb where it works, and once for equal stacks.
//!
//! One [`Debugger`] serves a whole run, and gives a [`Backtrace`] for each snapshot.

mod gdb;
mod text;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use self::gdb::Gdb;
use self::text::StackLine;
use super::client::Sandbox;
use super::job::Job;
use super::snapshot::{Cause, FileVersion, Snapshot, SnapshotThread};
use crate::model::lock::lock;
use crate::sys::Cancel;

/// How often gdb runs for one faulting stack because the other threads stood somewhere new.
const RUNS_PER_STACK: u32 = 3;
/// Stacks remembered at most.
const REMEMBERED: usize = 4096;

pub struct Backtrace {
    /// In gdb's words, with the memory map after it.
    pub text: String,
    /// Why it is missing, or poorer than usual.
    pub degraded: Option<String>,
}

#[derive(Default)]
pub struct Debugger {
    gdb: Gdb,
    cancel: Cancel,
    is_paused: AtomicBool,
    /// What gdb printed, by a stack's key.
    known: Mutex<HashMap<u64, Arc<Vec<StackLine>>>>,
    /// How often gdb has run, by the first thread's key. Held meanwhile, so that equal crashes wait for it.
    runs: Mutex<HashMap<u64, Arc<Mutex<u32>>>>,
}

impl Debugger {
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives up on gdb once `cancel` is cancelled.
    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// While it is paused, every backtrace is the quick one. Gives whether it was.
    pub fn set_paused(&self, is_paused: bool) -> bool {
        self.is_paused.swap(is_paused, Ordering::Relaxed)
    }

    /// Where gdb is, or that it is missing.
    pub fn program(&self) -> Result<&std::path::Path, String> {
        self.gdb.program()
    }

    /// The supervisor's own stacks, at once. They lack source lines and inlined functions.
    pub fn quick_backtrace(&self, snapshot: &Snapshot) -> Backtrace {
        let degraded = Some("gdb did not get to read the core, so frames have no source lines".to_owned());
        Backtrace { text: text::render(snapshot, &vec![None; snapshot.stacks.threads.len()]), degraded }
    }

    pub fn backtrace(&self, snapshot: &Snapshot) -> Backtrace {
        if self.is_paused.load(Ordering::Relaxed) {
            return self.quick_backtrace(snapshot);
        }
        let threads = &snapshot.stacks.threads;
        let first_key = threads.first().and_then(|thread| thread.key);
        let runs = first_key
            .map_or_else(Arc::default, |key| Arc::clone(bounded(&self.runs).entry(key).or_default()));
        let mut runs = lock(&runs);
        let recall = |thread: &SnapshotThread| lock(&self.known).get(&thread.key?).cloned();
        let mut lines: Vec<_> = threads.iter().map(recall).collect();
        let mut degraded = None;
        let is_enough = lines.first().is_some_and(Option::is_some) && *runs >= RUNS_PER_STACK;
        if !is_enough && lines.iter().any(Option::is_none) {
            *runs += 1;
            match self.ask_gdb(snapshot) {
                Ok(mut printed) => {
                    for (thread, lines) in threads.iter().zip(&mut lines) {
                        *lines = printed.remove(&thread.tid).map(Arc::new);
                        bounded(&self.known).extend(thread.key.zip(lines.clone()));
                    }
                }
                Err(why) => degraded = Some(format!("{why}, so frames have no source lines")),
            }
        }
        drop(runs);
        Backtrace { text: text::render(snapshot, &lines), degraded }
    }

    fn ask_gdb(&self, snapshot: &Snapshot) -> Result<HashMap<i32, Vec<StackLine>>, String> {
        let core = snapshot.core.as_ref()?;
        // gdb would name the frames after whatever has that path now.
        let now = |path: &str| std::fs::metadata(path).ok().map(|file| FileVersion::from(&file));
        let frames = snapshot.stacks.threads.iter().take(1).flat_map(|thread| &thread.frames);
        let first: Vec<&str> =
            frames.filter_map(|f| Some(snapshot.stacks.maps.place(f.address)?.0)).collect();
        let matters = |path: &str| first.contains(&path) || snapshot.exe.as_os_str() == path;
        if let Some(file) =
            snapshot.stacks.files.iter().find(|f| matters(&f.path) && now(&f.path) != Some(f.version))
        {
            return Err(format!("{} was deleted or changed before gdb could read it", file.path));
        }
        let output = self.gdb.read_core(snapshot, core, &self.cancel)?;
        let printed = text::parse(&output, &snapshot.stacks);
        // gdb exits with 0 when it fails.
        match snapshot.stacks.threads.first() {
            Some(thread) if printed.contains_key(&thread.tid) => Ok(printed),
            _ => Err(format!("gdb gave no stack ({})", text::last_line(&output))),
        }
    }

    /// For a job that died of a fault and left no snapshot: runs it again, watched.
    pub fn rerun(&self, sandbox: &mut Sandbox, job: &Job, cancel: &Cancel) -> Backtrace {
        const SECOND_RUN: &str = "the crash was not traced, so this stack is from a second run";
        if !job.trace
            && let Ok(finished) = sandbox.run(&Job { trace: true, ..job.clone() }, cancel, None, &mut |_| {})
            && let Some(crash) = finished.snapshots.iter().rfind(|s| matches!(s.cause, Cause::Fault(_)))
        {
            let Backtrace { text, degraded } = self.backtrace(crash);
            let degraded =
                degraded.map_or_else(|| SECOND_RUN.to_owned(), |why| format!("{SECOND_RUN}; {why}"));
            return Backtrace { text, degraded: Some(degraded) };
        }
        let (text, degraded) = match self.gdb.run_job(sandbox, job, cancel) {
            Ok(text) => (text, format!("{SECOND_RUN}, under gdb")),
            Err(why) => (String::new(), format!("the crash was not traced, and {why}")),
        };
        Backtrace { text, degraded: Some(degraded) }
    }
}

/// Locks a cache that is about to grow, and empties it if it is full.
fn bounded<T>(cache: &Mutex<HashMap<u64, T>>) -> MutexGuard<'_, HashMap<u64, T>> {
    let mut cache = lock(cache);
    if cache.len() >= REMEMBERED {
        cache.clear();
    }
    cache
}
