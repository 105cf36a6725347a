//! What the calls of a trace gave when it was replayed.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::constants::status_name;
use super::trace::{Call, Trace};
use super::wire::{Record, Records, hash};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Results {
    /// Of the calls that returned, which are the first so many.
    pub statuses: Vec<i32>,
    /// By call: the bytes at a `result`, and those at an `expect` that failed.
    pub found: BTreeMap<usize, Vec<u8>>,
}

impl Results {
    pub fn parse(bytes: &[u8]) -> Self {
        let mut results = Self::default();
        for record in Records(bytes) {
            match record {
                Record::Return { status, .. } => results.statuses.push(status),
                Record::Found { call, bytes } => drop(results.found.insert(call as usize, bytes)),
                _ => {}
            }
        }
        results
    }

    /// The calls that returned another code than the trace has, with that code.
    pub fn other_codes<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = (&'a Call, i32)> {
        let pairs = trace.calls.iter().map(|call| &**call).zip(self.statuses.iter().copied());
        pairs.filter(|(call, status)| call.status.is_some_and(|wanted| wanted != *status))
    }

    /// The first way in which this is not what the recorded program saw.
    pub fn first_deviation(&self, trace: &Trace) -> Option<String> {
        if let Some((call, status)) = self.other_codes(trace).next() {
            let recorded = status_name(call.status.unwrap_or(0));
            return Some(format!(
                "{} returns {} in the place of {recorded}",
                call.name(),
                status_name(status)
            ));
        }
        if let Some(call) = trace.calls.get(self.statuses.len()) {
            return Some(format!("the replay ends in {}", call.name()));
        }
        let mut found = self.found.iter().filter_map(|(at, bytes)| Some((trace.calls.get(*at)?, bytes)));
        let (_, bytes) = found.find(|(call, bytes)| call.number(2) != hash(bytes))?;
        Some(format!("{} bytes that are read back differ", bytes.len()))
    }

    /// The trace with these codes. A call that has not returned here has none.
    pub fn adopted_by(&self, trace: &Trace) -> Trace {
        let adopt = |(at, call): (usize, &Rc<Call>)| match self.statuses.get(at).copied() {
            // What follows a crash on another thread comes at times before it, at times not.
            None if at > self.statuses.len() || call.waits() => call.clone(),
            Some(_) if call.status.is_none() => call.clone(),
            status if status == call.status || call.is_checked => call.clone(),
            status => Rc::new(Call { status, ..Call::clone(call) }),
        };
        trace.with_calls(trace.calls.iter().enumerate().map(adopt))
    }
}
