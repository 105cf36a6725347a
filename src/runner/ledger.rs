//! Where the threads of a run put what they learn: the journal, the logs and the observer.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::gather::Task;
use crate::model::code::CodeFingerprint;
use crate::model::event::{Event, Observer};
use crate::model::lock::lock;
use crate::store::journal::{Journal, Note};
use crate::store::logs;

/// A full disk gives one error for each test.
const MAX_ERRORS: usize = 50;

pub struct Ledger<'a> {
    pub out: &'a Path,
    pub host: &'a str,
    pub journal: &'a Journal,
    pub observer: &'a dyn Observer,
    has_empty_log: AtomicBool,
    pages: Mutex<Pages>,
}

#[derive(Default)]
struct Pages {
    warnings: Vec<String>,
    errors: Vec<String>,
    loadouts: HashMap<CodeFingerprint, u32>,
    next_loadout: u32,
}

impl<'a> Ledger<'a> {
    /// `loadouts` are those that the journal holds already.
    pub fn new(task: &Task<'a>, journal: &'a Journal, loadouts: Vec<(u32, CodeFingerprint)>) -> Self {
        let next_loadout = loadouts.iter().map(|(index, _)| index + 1).max().unwrap_or(0);
        let loadouts = loadouts.into_iter().map(|(index, loadout)| (loadout, index)).collect();
        let pages = Mutex::new(Pages { loadouts, next_loadout, ..Pages::default() });
        let (out, host) = (&task.context.out, &task.context.project.host);
        Self { out, host, journal, observer: task.observer, has_empty_log: AtomicBool::new(false), pages }
    }

    pub fn note(&self, note: &Note<'_>) {
        if let Err(error) = self.journal.append(note) {
            let path = self.journal.path.display();
            self.warn(format!("cannot write the journal {path}, so this run could not be resumed: {error}"));
        }
    }

    pub fn step(&self, text: &str) {
        self.observer.event(Event::Step(text));
    }

    pub fn planned(&self, tests: usize) {
        self.note(&Note::Planned(tests));
        self.observer.event(Event::Planned { tests });
    }

    pub fn warn(&self, text: String) {
        let mut pages = lock(&self.pages);
        if !pages.warnings.contains(&text) {
            self.observer.event(Event::Warning(&text));
            pages.warnings.push(text);
        }
    }

    /// A reason why something could not be tested.
    pub fn error(&self, text: String) {
        let mut pages = lock(&self.pages);
        if pages.errors.len() < MAX_ERRORS && !pages.errors.contains(&text) {
            pages.errors.push(text);
        }
    }

    /// Gives the log's path, relative to the report's folder.
    pub fn log(&self, name: &[&str], output: &[u8]) -> Option<String> {
        let written = if !output.is_empty() {
            logs::write(self.out, name, output)
        } else if self.has_empty_log.swap(true, Ordering::Relaxed) {
            Ok(logs::EMPTY.to_owned())
        } else {
            logs::write_at(self.out, logs::EMPTY, &[]).map(|()| logs::EMPTY.to_owned())
        };
        written.map_err(|error| self.error(format!("{error:#}"))).ok()
    }

    /// Its index in this run.
    pub fn loadout(&self, loadout: CodeFingerprint) -> u32 {
        let mut pages = lock(&self.pages);
        if let Some(&index) = pages.loadouts.get(&loadout) {
            return index;
        }
        let index = pages.next_loadout;
        // The result that follows reports a journal that cannot be written.
        let _ = self.journal.append(&Note::CodeFingerprint(index, &loadout));
        pages.next_loadout += 1;
        pages.loadouts.insert(loadout, index);
        index
    }

    /// The warnings, the errors, and the loadouts by index.
    pub fn close(&self) -> (Vec<String>, Vec<String>, Vec<CodeFingerprint>) {
        let pages = std::mem::take(&mut *lock(&self.pages));
        let mut loadouts = vec![CodeFingerprint::default(); pages.next_loadout as usize];
        pages.loadouts.into_iter().for_each(|(loadout, index)| loadouts[index as usize] = loadout);
        (pages.warnings, pages.errors, loadouts)
    }
}
