//! The course of one call: it is written down, made, and followed up.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::arguments::{Arguments, id_of, image_region, new_image};
use crate::driver::{self, EXECUTION_STATUS, HeldEvent, REAL, Words};
use crate::memory::{Allocation, Area, Effects, Pending};
use crate::recorder::{self, Recorder};
use crate::shared::api::{Class, Function, Origin, Param, Returns};
use crate::shared::functions::FUNCTIONS;
use crate::shared::layout::Layout;
use crate::shared::wire::{Id, Record, Value};

const MAP_READ: usize = 1;
const MAP_WRITES: usize = 2 | 4;
const FINE_GRAIN: usize = 1 << 10;
/// So many of the oldest commands are looked at before each call. A wait looks at all.
const MOST_POLLED: usize = 8;

/// A call that has been written down.
struct Begun {
    function: &'static Function,
    number: u64,
    creates: Id,
    /// Its event, or its sub-devices.
    new: Vec<Id>,
    effects: Effects,
    is_blocking: bool,
    /// The program sees what it does only once it has ended.
    must_follow: bool,
    source: Option<String>,
}

/// `words` must suit function `index`.
pub unsafe fn call(index: usize, mut words: Words) -> usize {
    // SAFETY: the caller vouches for the words. Those that are replaced below point at room of the same type.
    let forward = |words: &Words| unsafe { driver::call_at(REAL[index].load(Ordering::SeqCst), words) };
    let Some(function) = FUNCTIONS.get(index).filter(|it| !matches!(it.origin, Origin::Unrecorded(_))) else {
        recorder::with(|recorder| {
            let name = FUNCTIONS
                .get(index)
                .map(|it| it.name)
                .or(recorder.extensions.get(&index).map(String::as_str));
            recorder.gap(format!("the calls of {}", name.unwrap_or("an extension")));
        });
        return forward(&words);
    };
    for (word, param) in words.iter_mut().zip(function.params) {
        *word &= if param.is_narrow() { 0xffff_ffff } else { usize::MAX };
    }
    list_devices(function, words[0]);
    poll(MOST_POLLED);
    let Some(mut begun) = recorder::with(|recorder| begin(recorder, index, &words)) else {
        return forward(&words);
    };

    let (mut own_status, mut own_event, mut own_count) = (0i32, 0usize, 0usize);
    let mut supply = |at: Option<usize>, room: usize| {
        let word = at.and_then(|at| words.get_mut(at)).filter(|word| **word == 0);
        word.map(|word| *word = room).is_some()
    };
    supply(function.place_of(Param::Status), &raw mut own_status as usize);
    let counts = matches!(function.name, "clCreateSubDevices" | "clCreateKernelsInProgram");
    supply(function.params.len().checked_sub(1).filter(|_| counts), &raw mut own_count as usize);
    let event_at = function.place_of(Param::NewEvent);
    let is_own_event = supply(event_at.filter(|_| begun.must_follow), &raw mut own_event as usize);

    let result = forward(&words);
    let Some((status, handles)) = recorder::with(|recorder| end(recorder, &mut begun, &words, result)) else {
        return result;
    };
    let follows = match function.name {
        _ if status != 0 => None,
        "clCreateKernelsInProgram" => {
            name_kernels(words[0], &handles);
            None
        }
        // A replay has no callback to tell it when to go on, so it waits where the event was seen to be complete.
        "clSetEventCallback" if words[1] == 0 => Some(words[0]),
        _ => handles.first().copied().filter(|_| begun.must_follow),
    };
    if let Some(handle) = follows {
        // SAFETY: the driver has just given or accepted this event.
        let event = Arc::new(unsafe { HeldEvent::new(handle, !is_own_event) });
        recorder::with(|recorder| {
            let id = id_of(recorder, handle);
            if !is_own_event {
                recorder.add("clRetainEvent", 0, vec![Value::Object(id)]);
            }
            recorder.memory.pending.push(Pending { event: event.clone(), id, effects: begun.effects });
        });
    }
    if function.is_wait() || begun.is_blocking || function.name == "clGetEventInfo" {
        poll(usize::MAX);
    }
    result
}

/// Platforms and devices are named by their places in the loader's lists.
fn list_devices(function: &Function, first: usize) {
    let may_give_devices = matches!(function.name, "clGetDeviceIDs" | "clCreateContextFromType");
    if !may_give_devices && recorder::with(|recorder| recorder.objects.is_empty()) != Some(true) {
        return;
    }
    let platforms = driver::platforms();
    let mut found = Vec::new();
    for (&platform, place) in platforms.iter().zip(0..) {
        found.push((platform, Value::Platform(place)));
        if may_give_devices && (first == platform || !platforms.contains(&first)) {
            // SAFETY: the loader has just listed it.
            let devices = unsafe { driver::devices(platform) };
            found.extend(devices.into_iter().zip(0..).map(|(device, at)| (device, Value::Device(place, at))));
        }
    }
    recorder::with(|recorder| recorder.objects.extend(found));
}

/// Drivers list a program's kernels in different orders, so each is recorded by its name.
fn name_kernels(program: usize, kernels: &[usize]) {
    for &kernel in kernels {
        // SAFETY: the driver has just made it.
        let name = unsafe { driver::kernel_name(kernel) };
        recorder::with(|recorder| {
            let (id, program) = (recorder.new_id(), Value::Object(id_of(recorder, program)));
            recorder.add("clCreateKernel", id, vec![program, Value::Text(name), Value::Status]);
            recorder.objects.insert(kernel, Value::Object(id));
        });
    }
}

fn add_wait(recorder: &mut Recorder, event: Id) {
    recorder.add("clWaitForEvents", 0, vec![Value::Number(1), Value::List(vec![Value::Object(event)])]);
}

/// Records the results of the commands that have ended, after a wait that makes a replay sure of them.
fn poll(most: usize) {
    let events: Option<Vec<_>> = recorder::with(|recorder| {
        recorder.memory.pending.iter().take(most).map(|it| it.event.clone()).collect()
    });
    for event in events.into_iter().flatten() {
        let status = event.status();
        recorder::with(|recorder| {
            let mut all = recorder.memory.pending.iter().take_while(|_| status <= 0);
            let at = all.position(|it| Arc::ptr_eq(&it.event, &event))?;
            let Pending { id, effects, .. } = recorder.memory.pending.remove(at);
            if status == 0 {
                add_wait(recorder, id);
            }
            recorder.take_back(effects, status == 0);
            recorder.add("clReleaseEvent", 0, vec![Value::Object(id)]);
            Some(())
        });
    }
}

fn begin(recorder: &mut Recorder, index: usize, words: &Words) -> Begun {
    let function = &FUNCTIONS[index];
    let mut arguments =
        Arguments { recorder, function, words, effects: Effects::default(), gaps: Vec::new() };
    let mut values = arguments.values();
    let Arguments { effects, gaps, .. } = arguments;
    let is_blocking = function.place_of(Param::Blocking).is_some_and(|at| words[at] != 0);
    let is_seen = effects.results.is_some() || !effects.shared.is_empty() || is_map(function);
    let event_at = function.place_of(Param::NewEvent).filter(|_| is_seen && !is_blocking);
    if let Some(at) = event_at.filter(|at| values[*at] == Value::Null) {
        values[at] = Value::New(vec![recorder.new_id()]);
    }
    let new =
        values.iter().find_map(|value| if let Value::New(ids) = value { Some(ids.clone()) } else { None });
    let creates = if matches!(function.returns, Returns::New(_)) { recorder.new_id() } else { 0 };
    let source = function.place_of(Param::Sources).and_then(|at| source_with_includes(&values[at]));
    let number = recorder.begin(index, creates, values);
    gaps.into_iter().for_each(|what| recorder.write(&Record::Gap { call: number, what }));
    let (new, must_follow) = (new.unwrap_or_default(), event_at.is_some());
    Begun { function, number, creates, new, effects, is_blocking, must_follow, source }
}

fn is_map(function: &Function) -> bool {
    function.returns == Returns::New(Class::Mapping) || function.name == "clEnqueueSVMMap"
}

fn source_with_includes(texts: &Value) -> Option<String> {
    let Value::List(texts) = texts else { return None };
    let parts = texts.iter().map(|text| if let Value::Text(text) = text { &text[..] } else { &[] });
    let source = String::from_utf8_lossy(&parts.collect::<Vec<_>>().concat()).into_owned();
    source.contains("include").then_some(source)
}

/// Gives its status, and the handles that it has put in the program's memory.
fn end(recorder: &mut Recorder, begun: &mut Begun, words: &Words, result: usize) -> (i32, Vec<usize>) {
    let function = begun.function;
    let int_at = |address| recorder.read(address, 4).try_into().map_or(-1, i32::from_ne_bytes);
    let status = match (function.returns, function.place_of(Param::Status)) {
        (_, Some(at)) => int_at(words[at]),
        (Returns::Code, _) => result as i32,
        (Returns::New(_), _) if result == 0 => -1,
        _ => 0,
    };
    let handles = match function.name {
        _ if status != 0 => Vec::new(),
        "clCreateSubDevices" => recorder.words(words[3], words[2].min(int_at(words[4]) as usize)),
        "clCreateKernelsInProgram" => recorder.words(words[2], words[1].min(int_at(words[3]) as usize)),
        _ => function.place_of(Param::NewEvent).map_or_else(Vec::new, |at| recorder.words(words[at], 1)),
    };
    let saw_end =
        (function.name, words[1], status) == ("clGetEventInfo", EXECUTION_STATUS, 0) && int_at(words[3]) == 0;
    recorder.write(&Record::Return { call: begun.number, status });
    recorder.objects.extend(handles.iter().zip(&begun.new).map(|(handle, id)| (*handle, Value::Object(*id))));
    if saw_end {
        add_wait(recorder, id_of(recorder, words[0]));
    }
    // A link that fails gives a program all the same.
    if result != 0 && is_handle(function.returns) {
        recorder.objects.insert(result, Value::Object(begun.creates));
    }
    if status == 0 {
        follow_memory(recorder, begun, words, result);
    }
    if status != 0 || !begun.must_follow {
        recorder.take_back(std::mem::take(&mut begun.effects), status == 0);
    }
    (status, handles)
}

fn is_handle(returns: Returns) -> bool {
    matches!(returns, Returns::New(class) if !matches!(class, Class::Mapping | Class::Allocation))
}

fn follow_memory(recorder: &mut Recorder, begun: &mut Begun, words: &Words, result: usize) {
    let (function, id) = (begun.function, begun.creates);
    recorder.sources.extend(begun.source.take().map(|source| (id, source)));
    if function.creates_image() {
        recorder.images.insert(id, new_image(recorder, function, words).0);
    } else if function.returns == Returns::New(Class::Allocation) {
        let size = function.place_of(Param::Size).map_or(0, |at| words[at]);
        let is_shared = match function.name {
            "clSVMAlloc" => words[1] & FINE_GRAIN != 0,
            name => name != "clDeviceMemAllocINTEL",
        };
        recorder
            .memory
            .allocations
            .insert(result, Allocation { id, size, is_shared, ..Allocation::default() });
    } else if function.is_free() {
        let freed = if function.is_enqueue() { recorder.words(words[2], words[1]) } else { vec![words[1]] };
        freed.iter().for_each(|address| drop(recorder.memory.allocations.remove(address)));
    } else if function.sets_argument() {
        let key = (id_of(recorder, words[0]), words[1]);
        let address = function.place_of(Param::Pointer).map_or(0, |at| words[at]);
        match recorder.memory.allocation_at(address, Layout::default()) {
            Some((start, _)) => recorder.memory.arguments.insert(key, start),
            None => recorder.memory.arguments.remove(&key),
        };
    } else if let Some((area, flags)) = mapping(recorder, function, words, (id, result)) {
        // A mapping that is only written may hold anything.
        begun.effects.results = Some(area).filter(|_| flags & MAP_READ != 0);
        recorder.memory.mappings.push((area, flags & MAP_WRITES != 0));
    }
}

/// With its flags.
fn mapping(
    recorder: &Recorder,
    function: &Function,
    words: &Words,
    new: (Id, usize),
) -> Option<(Area, usize)> {
    let area = |layout| Area { address: new.1, id: new.0, offset: 0, layout };
    match function.name {
        "clEnqueueMapBuffer" => Some((area(Layout::plain(words[5])), words[3])),
        "clEnqueueMapImage" => {
            let pitches = [words[6], words[7]].map(|address| recorder.array::<1>(address)[0]);
            Some((area(image_region(recorder, words[1], words[5], pitches)), words[3]))
        }
        "clEnqueueSVMMap" => {
            Some((recorder.memory.allocation_at(words[3], Layout::plain(words[4]))?.1, words[2]))
        }
        _ => None,
    }
}
