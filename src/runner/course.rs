//! One suite on one backend: its tests, which of them this run takes, and their results.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::backend_plan;
use super::backend_plan::BackendPlan;
use super::gather::Task;
use super::lane::Lane;
use crate::config::options::Options;
use crate::config::suite::Suite;
use crate::exec::adapters;
use crate::exec::adapters::TestList;
use crate::framework::{self, Case};
use crate::model::attempt::{Attempt, Outcome};
use crate::model::code::{Provenance, quick_hash};
use crate::model::lock::lock;
use crate::model::report::{SuiteReport, TestResult};
use crate::policy::baseline::Baseline;
use crate::policy::schedule::{Item, Queue};
use crate::policy::select;
use crate::policy::select::{Graph, ShardAssigner};
use crate::store::runs::LastRun;

pub type Done = (TestResult, Option<Provenance>);

pub struct Course {
    pub name: Arc<str>,
    pub suite: Suite,
    pub listing: TestList,
    pub baseline: Baseline,
    pub report: SuiteReport,
    /// This run's tests, in listed order.
    pub items: Vec<Item>,
    /// By place in the listing.
    pub results: Mutex<Vec<Option<Box<Done>>>>,
    /// How many of them skipped when they last ran; `None` where none has run.
    pub skips_before: Option<usize>,
}

/// The mean of the known times, for tests that have none.
fn usual(known: impl Iterator<Item = u32>) -> u32 {
    let (sum, count) = known.fold((0, 0), |(sum, count), ms| (sum + u64::from(ms), count + 1));
    u32::try_from(sum / count.max(1)).unwrap_or(u32::MAX)
}

/// The tests of a listing that the options choose, over all shards.
pub fn chosen(
    options: &Options,
    suite: &Suite,
    graph: &Graph<'_>,
    history: &HashMap<String, LastRun>,
) -> Result<Vec<u32>> {
    let filter = backend_plan::filter(options)?;
    Ok(graph.select(|case| {
        select::is_included(suite, &case.name)
            && filter
                .as_ref()
                .is_none_or(|filter| filter.0.is_match(&format!("{}/{}", suite.name, case.name)))
            && (!options.rerun_failed
                || history.get(&case.name).is_some_and(|last| last.outcome.is_failure()))
    }))
}

/// This shard's part of `chosen`; all of it where there are no shards.
pub fn deal(
    assigner: Option<&mut ShardAssigner>,
    orders: &BackendPlan,
    suite: &Suite,
    graph: &Graph<'_>,
    chosen: Vec<u32>,
) -> Vec<u32> {
    let Some(assigner) = assigner else { return chosen };
    let timings = orders.timings.get(&suite.name);
    let usual = usual(timings.into_iter().flat_map(HashMap::values).copied());
    assigner
        .deal(graph, &chosen, |name| timings.and_then(|timings| timings.get(name)).copied().unwrap_or(usual))
}

/// The folder in which a suite's framework writes, under names that are the same on every backend.
pub fn shared_folder(suite: &Suite) -> Option<String> {
    suite.path.clone().filter(|_| framework::of(suite.kind).writes_in_path())
}

impl Course {
    pub fn plan(
        task: &Task<'_>,
        lane: &Lane,
        orders: &mut BackendPlan,
        assigner: Option<&mut ShardAssigner>,
        mut suite: Suite,
        listing: TestList,
    ) -> Result<Self> {
        // The listing has them now.
        suite.tests = Default::default();
        let history = orders.history.remove(&suite.name).unwrap_or_default();
        let graph = Graph::new(&listing.cases);
        let mine = chosen(task.options, &suite, &graph, &history)?;
        let report = SuiteReport {
            backend: lane.name.to_string(),
            name: suite.name.clone(),
            build: suite
                .build
                .as_ref()
                .map(|build| task.context.project.secrets.mask(&build.to_string()).into_owned()),
            selected: mine.len(),
            selection_key: graph.key(&mine),
            stray_files: Vec::new(),
        };
        let mine = deal(assigner, orders, &suite, &graph, mine);

        let usual = usual(history.values().filter_map(|last| last.duration_ms));
        let in_suite = |id: &'_ String| Some(id.strip_prefix(&suite.name)?.strip_prefix('/')?.to_owned());
        let late: HashSet<String> =
            lane.entries.iter().filter_map(|entry| in_suite(entry.test.as_ref()?)).collect();
        let last_of = |index: u32| history.get(&listing.cases[index as usize].name);
        let item = |&index: &u32| Item {
            case: index,
            weight_ms: last_of(index).and_then(|last| last.duration_ms).unwrap_or(usual),
            batchable: listing.cases[index as usize].batchable(),
            late: late.contains(&listing.cases[index as usize].name),
            rules: graph.rules(&suite, index).map(Arc::new),
        };
        let known =
            || mine.iter().filter_map(|&index| last_of(index)).filter(|last| last.outcome != Outcome::NotRun);
        Ok(Self {
            name: suite.name.as_str().into(),
            baseline: backend_plan::read_baseline(&suite)?,
            report,
            items: mine.iter().map(item).collect(),
            results: Mutex::new(vec![None; listing.cases.len()]),
            skips_before: known()
                .next()
                .map(|_| known().filter(|last| last.outcome == Outcome::Skip).count()),
            suite,
            listing,
        })
    }

    pub fn case(&self, index: u32) -> &Case {
        &self.listing.cases[index as usize]
    }

    pub fn judge(&self, index: u32, attempt: &Attempt) -> Outcome {
        self.baseline.judge(&self.case(index).name, attempt.status.into())
    }

    /// The tests that have yet to run. One that failed as its device broke is among them.
    pub fn queue(&self) -> Queue {
        let results = lock(&self.results);
        let done =
            |item: &Item| results[item.case as usize].as_ref().filter(|done| !done.0.failed_on_sick_device());
        let mut waiting: Vec<Item> = self.items.iter().filter(|item| done(item).is_none()).cloned().collect();
        if framework::of(self.suite.kind)
            .batches()
            .is_some_and(|batches| batches.sorts_by_name(waiting.len()))
        {
            waiting.sort_by_key(|item| &self.case(item.case).name);
        }
        let mut queue = Queue::new(waiting, adapters::batch_limit(&self.suite), shared_folder(&self.suite));
        for item in
            self.items.iter().filter(|item| done(item).is_some_and(|done| !done.0.serves_as_fixture()))
        {
            queue.ended(item.case, false);
        }
        queue
    }

    /// A hash of how a test is started, less the prefix, which moves with the pins.
    pub fn command_key(&self, index: u32, prefix: &str) -> u32 {
        let command = &self.case(index).plan().command;
        let variables = self.suite.env.iter().flat_map(|(name, value)| [name, value]);
        let own = command.env.iter().flat_map(|(name, value)| std::iter::once(name).chain(value));
        let words = command.argv.iter().chain(&self.suite.args).chain(variables).chain(own);
        quick_hash(words.flat_map(|word| word.split(prefix)))
    }
}
