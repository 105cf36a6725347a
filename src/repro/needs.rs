//! Which calls a call cannot do without, so that a part of a trace is a valid program too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::api::{Class, Returns};
use super::trace::{COPY_HOST_PTR, Call, Trace, USE_HOST_PTR, id_in, items};
use super::wire::{Id, Value};

pub struct Needs<'t> {
    trace: &'t Trace,
    /// For each call.
    needs: Vec<Vec<usize>>,
}

/// What is known of an object or block, up to some call.
#[derive(Clone, Default)]
struct History {
    made_by: Option<usize>,
    built_by: Option<usize>,
    /// A kernel's latest argument in each place.
    arguments: BTreeMap<u64, usize>,
    /// Those that no release has undone.
    retains: Vec<usize>,
    /// The first store to a block, and the addresses in it.
    stores: Vec<usize>,
    last_command: Option<usize>,
    is_used: bool,
}

/// The objects that it names, less the events that it only waits for.
fn operands(call: &Call) -> impl Iterator<Item = Id> {
    let wait_list = call.wait_list();
    call.args
        .iter()
        .enumerate()
        .filter(move |(at, _)| Some(*at) != wait_list)
        .flat_map(|(_, it)| items(it))
        .filter_map(id_in)
}

impl<'t> Needs<'t> {
    pub fn of(trace: &'t Trace) -> Self {
        let (mut needs, mut last_wait) = (Vec::<Vec<usize>>::new(), None);
        let mut all: HashMap<Id, History> = HashMap::new();
        for (at, call) in trace.calls.iter().enumerate() {
            let (function, mut own) = (call.function(), Vec::new());
            let is_first_store = call.name() == "store" && !all.get(&call.id(0)).is_some_and(|it| it.is_used);
            for id in operands(call) {
                let history = all.entry(id).or_default();
                own.extend(history.made_by.iter().chain(&history.built_by));
                own.extend(history.stores.iter().filter(|_| call.is_opencl()));
                own.extend(history.last_command.filter(|_| !call.is_opencl()));
                if function.is_launch() || call.name() == "clCloneKernel" {
                    own.extend(history.arguments.values());
                }
                history.is_used = true;
                if function.is_enqueue() {
                    history.last_command = Some(at);
                }
            }
            let is_host_access = matches!(call.name(), "store" | "result" | "expect") && !is_first_store;
            own.extend(last_wait.filter(|_| is_host_access || function.is_free()));

            let first =
                all.entry(call.id(usize::from(call.name() == "clEnqueueUnmapMemObject") * 2)).or_default();
            match call.name() {
                _ if call.has_failed() => {}
                // These must follow once the event or the mapping is there.
                "clSetUserEventStatus" | "clEnqueueUnmapMemObject" => {
                    first.made_by.into_iter().for_each(|maker| needs[maker].push(at));
                }
                "store address" => first.stores.push(at),
                _ if is_first_store => first.stores.push(at),
                _ if function.compiles() => first.built_by = Some(at),
                _ if function.sets_argument() => drop(first.arguments.insert(call.number(1), at)),
                _ if function.is_retain() => first.retains.push(at),
                _ if function.is_release() => own.extend(first.retains.pop()),
                _ => {}
            }
            let is_used = function.returns == Returns::New(Class::Mapping);
            all.extend(
                call.makes().map(|id| (id, History { made_by: Some(at), is_used, ..History::default() })),
            );
            if call.waits() {
                last_wait = Some(at);
            }
            needs.push(own);
        }
        Self { trace, needs }
    }

    /// The `chosen` calls and all that they need, in order.
    pub fn closure(&self, chosen: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (mut is_kept, mut next) = (vec![false; self.needs.len()], Vec::from_iter(chosen));
        while let Some(at) = next.pop() {
            if !std::mem::replace(&mut is_kept[at], true) {
                next.extend(&self.needs[at]);
            }
        }
        (0..is_kept.len()).filter(|at| is_kept[*at]).collect()
    }

    /// The trace of a closure. It waits for no event that is gone, and a buffer whose writes are gone holds zeros.
    pub fn part(&self, kept: &[usize]) -> Trace {
        let calls = &self.trace.calls;
        let dropped = (0..calls.len()).filter(|at| kept.binary_search(at).is_err());
        let unwritten: HashSet<Id> = dropped.filter_map(|at| written_buffer(&calls[at])).collect();
        let made: HashSet<Id> = kept.iter().flat_map(|at| calls[*at].makes()).collect();
        let is_gone = |event: &Value| id_in(event).is_some_and(|id| !made.contains(&id));
        self.trace.with_calls(kept.iter().map(|at| &calls[*at]).map(|call| {
            if let Some(at) = call.wait_list().filter(|at| items(&call.args[*at]).iter().any(is_gone)) {
                let left: Vec<Value> =
                    items(&call.args[at]).iter().filter(|it| !is_gone(it)).cloned().collect();
                let call = call.with(at - 1, Value::Number(left.len() as u64));
                return Rc::new(call.with(at, if left.is_empty() { Value::Null } else { Value::List(left) }));
            }
            match call.buffer_places().filter(|_| unwritten.contains(&call.creates)) {
                Some([flags, size, data]) if call.number(flags) & (USE_HOST_PTR | COPY_HOST_PTR) == 0 => {
                    let copying = call.with(flags, Value::Number(call.number(flags) | COPY_HOST_PTR));
                    Rc::new(copying.with(data, Value::Zeros(call.number(size))))
                }
                _ => call.clone(),
            }
        }))
    }
}

fn written_buffer(call: &Call) -> Option<Id> {
    match call.name() {
        "clEnqueueWriteBuffer"
        | "clEnqueueWriteBufferRect"
        | "clEnqueueFillBuffer"
        | "clEnqueueMapBuffer" => Some(call.id(1)),
        "clEnqueueCopyBuffer" | "clEnqueueCopyBufferRect" | "clEnqueueCopyImageToBuffer" => Some(call.id(2)),
        _ => None,
    }
}
