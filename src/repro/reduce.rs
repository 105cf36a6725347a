//! Shrinks a trace while it fails in the same way: its calls, then its data and sizes, then its kernels.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::rc::Rc;

use super::api::Param;
use super::includes::option_words;
use super::minimize::{Stopped, minimize};
use super::needs::Needs;
use super::source::{conditionals, keeping, statements, stripped_module, without_comments};
use super::trace::{Call, Trace, items};
use super::wire::{Id, Value};

/// Less data than this reads well as it is.
const SMALL_DATA: usize = 16;
const MOST_TRIES_FOR_DATA: usize = 32;
const BUFFER_SIZES: [u64; 3] = [16, 256, 4096];
const DEEPEST_BLOCK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    Crash,
    /// Less data or a shorter kernel can loop for ever by its own fault.
    Hang,
    /// A shorter kernel can differ between two backends by its own fault.
    WrongResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Calls,
    Data,
    Kernels,
}

pub trait Judge {
    /// Whether it fails in the same way, and is no less valid a program.
    fn still_fails(&mut self, trace: &Trace, stage: Stage) -> Result<bool, Stopped>;

    /// Whether `still_fails` would notice a kernel that reads past the end of a buffer.
    fn sees_bad_reads(&mut self, trace: &Trace) -> bool;
}

struct Reducer<'a> {
    best: Trace,
    judge: &'a mut dyn Judge,
    stage: Stage,
    /// The hashes of the traces that did not fail.
    rejected: HashSet<u64>,
    hasher: RandomState,
}

/// Gives the smallest trace that was seen to fail, and whether there was nothing left to try.
pub fn reduce(trace: Trace, symptom: Symptom, judge: &mut dyn Judge) -> (Trace, bool) {
    let (rejected, hasher) = Default::default();
    let mut reducer = Reducer { best: trace, judge, stage: Stage::Calls, rejected, hasher };
    let is_complete = reducer.run(symptom).is_ok();
    (reducer.best, is_complete)
}

/// Calls that a failure seldom needs, and that most programs are full of.
fn is_minor(call: &Call) -> bool {
    let function = call.function();
    let is_named =
        ["result", "pause", "clFlush"].contains(&function.name) || function.name.ends_with("Callback");
    call.status.is_some()
        && (is_named
            || function.is_query()
            || function.is_retain()
            || function.is_release()
            || function.is_free())
}

impl Reducer<'_> {
    fn run(&mut self, symptom: Symptom) -> Result<(), Stopped> {
        self.drop_calls()?;
        self.drop_details()?;
        if symptom != Symptom::Hang {
            self.stage = Stage::Data;
            self.each_call(Self::shrink_work)?;
            self.each_call(Self::clear_data)?;
        }
        if symptom == Symptom::Crash {
            if !self.best.calls.iter().any(|call| call.function().is_launch())
                || self.judge.sees_bad_reads(&self.best)
            {
                self.each_call(Self::shrink_buffer)?;
            }
            self.stage = Stage::Kernels;
            self.each_call(Self::shrink_program)?;
        }
        // Less data and shorter kernels may need fewer calls.
        self.stage = Stage::Calls;
        self.drop_calls()?;
        self.drop_details()
    }

    fn try_trace(&mut self, trace: Trace) -> Result<bool, Stopped> {
        if trace == self.best {
            return Ok(true);
        }
        let key = self.hasher.hash_one(&trace);
        if self.rejected.contains(&key) || !self.judge.still_fails(&trace, self.stage)? {
            self.rejected.insert(key);
            return Ok(false);
        }
        self.best = trace;
        Ok(true)
    }

    fn try_call(&mut self, at: usize, call: Call) -> Result<bool, Stopped> {
        self.try_trace(self.best.with_call(at, call))
    }

    fn each_call(
        &mut self,
        shrink: fn(&mut Self, usize, &Call) -> Result<(), Stopped>,
    ) -> Result<(), Stopped> {
        (0..self.best.calls.len()).try_for_each(|at| shrink(self, at, &self.best.calls[at].clone()))
    }

    fn drop_calls(&mut self) -> Result<(), Stopped> {
        let whole = self.best.clone();
        let (needs, calls) = (Needs::of(&whole), &whole.calls);
        let is_fixed =
            |at: &usize| calls[*at].is_checked || ["expect", "perturb"].contains(&calls[*at].name());
        let (fixed, mut chosen): (Vec<usize>, Vec<usize>) = (0..calls.len()).partition(is_fixed);
        let mut is_enough = |chosen: &[usize]| {
            let kept = needs.closure(chosen.iter().chain(&fixed).copied());
            if kept.is_empty() { Ok(false) } else { self.try_trace(needs.part(&kept)) }
        };
        let major: Vec<usize> = chosen.iter().copied().filter(|at| !is_minor(&calls[*at])).collect();
        // Mostly it is the last thing that the program did.
        for guess in [&major[major.len().saturating_sub(2)..], &major] {
            if is_enough(guess)? {
                chosen = guess.to_vec();
                break;
            }
        }
        minimize(&mut chosen, is_enough)
    }

    /// Events that nothing waits for, properties and build options.
    fn drop_details(&mut self) -> Result<(), Stopped> {
        let used: HashSet<Id> = self.best.calls.iter().flat_map(|call| call.uses()).collect();
        let without_event = |call: &Rc<Call>| match call.wait_list() {
            Some(at) if call.makes().all(|id| id == call.creates || !used.contains(&id)) => {
                Rc::new(call.with(at + 1, Value::Null))
            }
            _ => call.clone(),
        };
        self.try_trace(self.best.with_calls(self.best.calls.iter().map(without_event)))?;
        self.each_call(|this, at, call| {
            if let Some(place) =
                call.function().place_of(Param::Properties).filter(|_| call.status == Some(0))
            {
                this.try_call(at, call.with(place, Value::Null))?;
            }
            // An option can be what makes a result right.
            let has_check = this.best.has("expect");
            let Some((place, options)) = call.options().filter(|_| !has_check) else { return Ok(()) };
            minimize(&mut option_words(&options), |words| {
                this.try_call(at, call.with(place, Value::Text(words.join(" ").into_bytes())))
            })
        })
    }

    /// One work-group, or else as few as do.
    fn shrink_work(&mut self, at: usize, call: &Call) -> Result<(), Stopped> {
        let ("clEnqueueNDRangeKernel", Some(Value::List(global))) = (call.name(), call.args.get(4)) else {
            return Ok(());
        };
        let size =
            |value: Option<&Value>| if let Some(Value::Number(size @ 1..)) = value { *size } else { 1 };
        let groups = |most: u64| {
            let along = |(at, global)| {
                size(Some(global)).min(size(items(&call.args[5]).get(at)).saturating_mul(most))
            };
            Value::List(global.iter().enumerate().map(along).map(Value::Number).collect())
        };
        for most in [1, 2, 16, 256] {
            if self.try_call(at, call.with(4, groups(most)))? {
                break;
            }
        }
        Ok(())
    }

    fn clear_data(&mut self, at: usize, call: &Call) -> Result<(), Stopped> {
        let is_data = |(param, _): &(&Param, &Value)| matches!(param, Param::Input(_));
        let Some(place) = call.function().params.iter().zip(&call.args).position(|it| is_data(&it)) else {
            return Ok(());
        };
        let Value::Bytes(bytes) = &call.args[place] else { return Ok(()) };
        if bytes.len() <= SMALL_DATA || call.name() == "expect" {
            return Ok(());
        }
        let is_set = |start: &usize| bytes[*start..bytes.len().min(start + 4)].iter().any(|byte| *byte != 0);
        let (mut tries, mut outcome) = (0..MOST_TRIES_FOR_DATA, Ok(()));
        let _ = minimize(&mut (0..bytes.len()).step_by(4).filter(is_set).collect(), |kept| {
            tries.next().ok_or(Stopped)?;
            let mut cleared = vec![0; bytes.len()];
            for word in kept.iter().map(|&start| start..bytes.len().min(start + 4)) {
                cleared[word.clone()].copy_from_slice(&bytes[word]);
            }
            self.try_call(at, call.with(place, Value::Bytes(cleared))).inspect_err(|_| outcome = Err(Stopped))
        });
        outcome
    }

    fn shrink_buffer(&mut self, at: usize, call: &Call) -> Result<(), Stopped> {
        let Some([_, size, data]) = call.buffer_places() else { return Ok(()) };
        for smaller in BUFFER_SIZES.into_iter().filter(|smaller| *smaller < call.number(size)) {
            let mut call = call.with(size, Value::Number(smaller));
            match &mut call.args[data] {
                Value::Bytes(bytes) => bytes.truncate(smaller as usize),
                Value::Zeros(zeros) => *zeros = smaller,
                _ => {}
            }
            if self.try_call(at, call)? {
                break;
            }
        }
        Ok(())
    }

    fn shrink_program(&mut self, at: usize, call: &Call) -> Result<(), Stopped> {
        if let Some(place) = call.function().place_of(Param::Binary)
            && let Value::Bytes(module) = &call.args[place]
            && let Some(stripped) = stripped_module(module)
        {
            let sized = call.with(place + 1, Value::Number(stripped.len() as u64));
            return self.try_call(at, sized.with(place, Value::Bytes(stripped))).map(drop);
        }
        let Some(source) = call.source() else { return Ok(()) };
        self.try_call(at, call.with_source(&without_comments(&source)))?;
        loop {
            let before = self.best.calls[at].clone();
            self.drop_parts(at, conditionals)?;
            (0..DEEPEST_BLOCK)
                .try_for_each(|depth| self.drop_parts(at, |source| statements(source, depth)))?;
            if before == self.best.calls[at] {
                return Ok(());
            }
        }
    }

    fn drop_parts(&mut self, at: usize, parts_of: impl Fn(&str) -> Vec<Range<usize>>) -> Result<(), Stopped> {
        let call = self.best.calls[at].clone();
        let source = call.source().unwrap_or_default();
        let parts = parts_of(&source);
        minimize(&mut parts.clone(), |kept| {
            self.try_call(at, call.with_source(&keeping(&source, &parts, kept)))
        })
    }
}
