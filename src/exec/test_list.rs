//! The tests of one suite on one backend, as they were listed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::framework::Case;
use crate::model::code::quick_hash;
use crate::model::secrets::Secrets;

/// A test is known by its place in `cases`.
#[derive(Clone, Debug, Default)]
pub struct TestList {
    pub suite: Arc<str>,
    pub cases: Vec<Case>,
    /// The names under which tests are recorded, for those whose own hold a secret.
    pub masked_names: HashMap<u32, String>,
    /// The most tests that one process may be given.
    pub batch_limit: usize,
    /// Whether the tests of a batch run in one process, and so can affect each other.
    pub shares_process: bool,
    /// Whether batches should be ranges of names, which a short filter can select.
    pub batch_by_name: bool,
    /// The folder in which its framework writes, under names that are the same on every backend.
    pub shared_folder: Option<String>,
    /// The suite's arguments and variables, and the prefix, which moves with the pins.
    pub suite_words: Vec<String>,
    pub prefix: String,
}

impl TestList {
    pub fn case(&self, case: u32) -> &Case {
        &self.cases[case as usize]
    }

    /// Its name in journals, reports, the history and issues.
    pub fn name(&self, case: u32) -> &str {
        self.masked_names.get(&case).unwrap_or(&self.case(case).name)
    }

    /// `SUITE/NAME`.
    pub fn id(&self, case: u32) -> String {
        format!("{}/{}", self.suite, self.name(case))
    }

    /// The names of tests that ran before another in a batch, where that can matter to it.
    pub fn as_predecessors(&self, cases: &[u32]) -> Vec<String> {
        cases.iter().filter(|_| self.shares_process).map(|&case| self.name(case).to_owned()).collect()
    }

    /// Each test by both of its names.
    pub fn by_name(&self) -> HashMap<&str, u32> {
        let own = self.cases.iter().map(|case| case.name.as_str()).zip(0..);
        own.chain(self.masked_names.iter().map(|(&case, name)| (name.as_str(), case))).collect()
    }

    /// The places of those of `names` that are listed, in the listed order.
    pub fn find(&self, names: &[String]) -> Vec<u32> {
        let wanted: HashSet<&str> = names.iter().map(String::as_str).collect();
        let is_wanted =
            |&case: &u32| wanted.contains(self.name(case)) || wanted.contains(&*self.case(case).name);
        (0..if wanted.is_empty() { 0 } else { self.cases.len() as u32 }).filter(is_wanted).collect()
    }

    pub fn mask_names(&mut self, secrets: &Secrets) {
        let mut uses = HashMap::<String, u32>::new();
        for (case, listed) in (0..).zip(&self.cases) {
            if let Cow::Owned(name) = secrets.mask(&listed.name) {
                let uses = uses.entry(name.clone()).or_default();
                *uses += 1;
                self.masked_names.insert(case, if *uses == 1 { name } else { format!("{name} ({uses})") });
            }
        }
    }

    /// A hash of how a test is started. Stored values depend on this staying as it is.
    pub fn command_key(&self, case: u32) -> u32 {
        let command = &self.case(case).plan().command;
        let own = command.env.iter().flat_map(|(name, value)| std::iter::once(name).chain(value));
        let words = command.argv.iter().chain(&self.suite_words).chain(own);
        quick_hash(words.flat_map(|word| word.split(&self.prefix)))
    }
}
