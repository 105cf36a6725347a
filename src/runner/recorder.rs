//! Where a run puts what it learns beside its tests' attempts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::model::code::{CodeFingerprint, LoadedFiles};
use crate::model::event::{Event, Observer};
use crate::model::journal::{Journal, JournalEntry};
use crate::model::report::{OtherAttempt, Report};

/// A full disk gives one error for each test.
const MAX_ERRORS: usize = 50;

pub struct RunRecorder<'a> {
    pub journal: &'a dyn Journal,
    pub observer: &'a dyn Observer,
    /// Has the warnings, the errors and the other attempts.
    pub report: Report,
    /// Each crash that the journal has had word of, whatever became of its process.
    pub seen_crashes: Vec<OtherAttempt>,
    code: HashMap<CodeFingerprint, u32>,
    next_code: u32,
    /// The files that the journal has.
    files: HashSet<(String, String, Option<Arc<str>>)>,
}

impl<'a> RunRecorder<'a> {
    pub fn new(journal: &'a dyn Journal, observer: &'a dyn Observer) -> Self {
        let (report, seen_crashes, code, files) = Default::default();
        Self { journal, observer, report, seen_crashes, code, next_code: 0, files }
    }

    pub fn warn(&mut self, text: String) {
        if !self.report.warnings.contains(&text) {
            self.observer.event(Event::Warning(&text));
            self.report.warnings.push(text);
        }
    }

    /// A reason why something could not be tested.
    pub fn error(&mut self, text: String) {
        if self.report.errors.len() < MAX_ERRORS && !self.report.errors.contains(&text) {
            self.report.errors.push(text);
        }
    }

    /// Journals `loaded`, so that a resumed run can tell whether it has changed. Gives the index of `code`.
    pub fn add_code(&mut self, backend: &Arc<str>, loaded: &LoadedFiles, code: CodeFingerprint) -> u32 {
        if let Some(&index) = self.code.get(&code) {
            return index;
        }
        for (files, library_of) in [(&loaded.own, None), (&loaded.backend, Some(backend))] {
            for (path, id) in files {
                let (path, id, library_of) = (path.clone(), id.clone(), library_of.cloned());
                if self.files.insert((path.clone(), id.clone(), library_of.clone())) {
                    self.journal.append(&JournalEntry::File { path, id, library_of });
                }
            }
        }
        self.journal.append(&JournalEntry::Code(self.next_code, code.clone()));
        self.restore_code(self.next_code, code);
        self.next_code - 1
    }

    pub fn restore_code(&mut self, index: u32, code: CodeFingerprint) {
        self.next_code = self.next_code.max(index + 1);
        self.code.insert(code, index);
    }

    pub fn code(&self, index: u32) -> Option<&CodeFingerprint> {
        self.code.iter().find(|(_, known)| **known == index).map(|(code, _)| code)
    }

    /// By index.
    pub fn take_code(&mut self) -> Vec<CodeFingerprint> {
        let mut all = vec![CodeFingerprint::default(); self.next_code as usize];
        self.code.drain().for_each(|(code, index)| all[index as usize] = code);
        all
    }
}
