//! Reads what the layer wrote for one process.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::api::{Param, Returns};
use super::functions::FUNCTIONS;
use super::includes::split_options;
use super::trace::{Call, Trace, items};
use super::wire::{Id, LIMIT, Record, Records, Value};

const LONGEST_PAUSE_MS: u64 = 1000;

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub trace: Trace,
    /// What it lacks, each to follow "it lacks".
    pub gaps: Vec<String>,
    /// Those that made calls other than queries, retains and releases.
    pub threads: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordingError {
    #[error("its recording passes the limit of {} MiB; use a test with less data", LIMIT >> 20)]
    TooLarge,
    #[error("its recording is damaged")]
    Damaged,
}

/// A call, with the places of its two records.
struct Entry {
    call: Call,
    began: usize,
    returned: usize,
}

pub fn parse(bytes: &[u8]) -> Result<Recording, RecordingError> {
    let (mut entries, mut gaps, mut threads) = (Vec::<Entry>::new(), Vec::new(), BTreeSet::new());
    let (mut sources, mut exit) = (HashMap::new(), None);
    for (place, record) in Records(bytes).enumerate() {
        match record {
            Record::Call { function, thread, creates, args } => {
                let index = usize::try_from(function).unwrap_or(usize::MAX);
                let function = FUNCTIONS.get(index).filter(|function| function.params.len() == args.len());
                let function = function.ok_or(RecordingError::Damaged)?;
                let call = Call { index, creates, args, status: None, is_checked: false };
                let is_minor = function.is_query()
                    || function.is_retain()
                    || function.is_release()
                    || function.is_wait();
                threads.extend((call.is_opencl() && !is_minor).then_some(thread));
                entries.push(Entry { call, began: place, returned: usize::MAX });
            }
            Record::Return { call, status } => {
                let entry = entries.get_mut(call as usize).ok_or(RecordingError::Damaged)?;
                (entry.call.status, entry.returned) = (Some(status), place);
            }
            Record::Gap { call, what } => gaps.push((call as usize, what)),
            Record::Source { program, text } => drop(sources.insert(program, text)),
            Record::Exit { pause_ms } => exit = Some((place, pause_ms.min(LONGEST_PAUSE_MS))),
            Record::Full => return Err(RecordingError::TooLarge),
            Record::Found { .. } => return Err(RecordingError::Damaged),
        }
    }
    // A call that the driver refused was given nonsense on purpose.
    gaps.retain(|(call, _)| !entries.get(*call).is_some_and(|entry| entry.call.has_failed()));
    let mut gaps: BTreeSet<String> = gaps.into_iter().map(|(_, what)| what).collect();
    if let Some((began, pause @ 1..)) = exit {
        entries.push(Entry {
            call: Call::new("pause", 0, vec![Value::Number(pause)]),
            began,
            returned: began,
        });
    }
    let mut calls = in_order(entries);
    calls.retain(|call| call.name() != "clCreateKernelsInProgram" || call.status != Some(0));
    calls.iter_mut().for_each(|call| simplify(call, &mut sources));
    let platforms = platforms(&calls);
    gaps.extend((platforms.len() > 1).then(|| "the use of more than one platform".to_owned()));
    let (calls, platform) =
        (calls.into_iter().map(Rc::new).collect(), platforms.first().copied().unwrap_or(0));
    let trace = Trace { calls, has_exited: exit.is_some(), platform };
    Ok(Recording { trace, gaps: gaps.into_iter().collect(), threads: threads.len() })
}

/// One thread replays the calls of all, as they began. A wait that another thread ended must come after that.
fn in_order(mut entries: Vec<Entry>) -> Vec<Call> {
    let sets = entries.iter().filter(|entry| entry.call.name() == "clSetUserEventStatus");
    let sets: Vec<usize> = sets.map(|entry| entry.began).collect();
    entries.sort_by_cached_key(|entry| {
        let next_set = sets.get(sets.partition_point(|set| *set < entry.began));
        if entry.call.waits() && next_set.is_some_and(|set| *set < entry.returned) {
            entry.returned
        } else {
            entry.began
        }
    });
    entries.into_iter().map(|entry| entry.call).collect()
}

/// Makes a source one text, and drops the folders whose files are in it now.
fn simplify(call: &mut Call, sources: &mut HashMap<Id, Vec<u8>>) {
    if let Some(Value::List(texts)) = call.function().place_of(Param::Sources).map(|at| &call.args[at]) {
        let texts =
            texts.iter().map(|text| if let Value::Text(text) = text { Some(&text[..]) } else { None });
        if let Some(texts) = texts.collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty()) {
            let text = sources.remove(&call.creates).unwrap_or_else(|| texts.concat());
            (call.args[1], call.args[2]) = (Value::Number(1), Value::List(vec![Value::Text(text)]));
        }
    }
    if let Some((at, options)) = call.options().filter(|_| !call.has_failed()) {
        call.args[at] = Value::Text(split_options(&options).1.join(" ").into_bytes());
    }
}

/// Those on which it made something, or else the last that it asked about.
fn platforms(calls: &[Call]) -> BTreeSet<u64> {
    let of = |call: &Call| -> Vec<u64> {
        let platform = |value: &Value| {
            if let Value::Platform(at) | Value::Device(at, _) = value { Some(*at) } else { None }
        };
        call.args.iter().flat_map(items).filter_map(platform).collect()
    };
    let makes = |call: &&Call| matches!(call.function().returns, Returns::New(_)) && !call.has_failed();
    let used: BTreeSet<u64> = calls.iter().filter(makes).flat_map(of).collect();
    if used.is_empty() { calls.iter().rev().flat_map(of).take(1).collect() } else { used }
}
