//! Gives the buffers of a trace a guard zone, to find a kernel that writes past the end of one.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::results::Results;
use super::trace::{Call, Trace};
use super::wire::{Id, Value};

const PADDING: u64 = 4096;
/// `CL_MEM_HOST_WRITE_ONLY`, `CL_MEM_HOST_READ_ONLY` and `CL_MEM_HOST_NO_ACCESS`.
const HOST_LIMITS: u64 = 0b111 << 7;

pub struct Padded {
    pub trace: Trace,
    /// By the place of each check: the kernel, the argument, and the buffer with its size.
    checks: HashMap<usize, (String, u64, Id, u64)>,
}

/// Each buffer has its own, since a kernel that copies one zone into another would keep a common one.
fn pattern(buffer: Id) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(buffer);
    (0..PADDING).map(|_| rng.u8(1..)).collect()
}

impl Padded {
    /// `None` where no kernel uses a buffer, or where a wait after each kernel might never end.
    pub fn of(trace: &Trace) -> Option<Self> {
        let block = trace
            .calls
            .iter()
            .flat_map(|call| call.makes())
            .max()
            .filter(|_| !trace.has("clCreateUserEvent"))?
            + 1;
        let mut calls = vec![Rc::new(Call::new("allocate", block, vec![Value::Number(PADDING)]))];
        let (mut sizes, mut names, mut checks) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut arguments: BTreeMap<(Id, u64), Id> = BTreeMap::new();
        // A call that was refused for passing the end of a buffer would now write into its zone.
        for call in trace.calls.iter().filter(|call| !call.has_failed() && call.name() != "result") {
            let mut call = call.clone();
            if let Some([flags, size, data]) = call.buffer_places().filter(|[.., data]| call.id(*data) == 0) {
                let (old, padded) = (call.number(size), Rc::make_mut(&mut call));
                sizes.insert(padded.creates, old);
                padded.args[flags] = Value::Number(padded.number(flags) & !HOST_LIMITS);
                padded.args[size] = Value::Number(old.saturating_add(PADDING));
                match &mut padded.args[data] {
                    Value::Bytes(bytes) => bytes.extend([0; PADDING as usize]),
                    Value::Zeros(zeros) => *zeros = zeros.saturating_add(PADDING),
                    _ => {}
                }
            } else if let ("clCreateKernel", Some(Value::Text(name))) = (call.name(), call.args.get(1)) {
                names.insert(call.creates, String::from_utf8_lossy(name).into_owned());
            } else if call.function().sets_argument() {
                arguments.insert((call.id(0), call.number(1)), call.id(3));
            } else if call.function().is_release() {
                // The zones are read after the program is done with its buffers.
                continue;
            }
            let kernel = if call.function().is_launch() { call.id(1) } else { Id::MAX };
            let buffers = arguments.range((kernel, 0)..=(kernel, u64::MAX));
            let buffers: Vec<_> =
                buffers.filter_map(|((_, at), id)| Some((*at, *id, *sizes.get(id)?))).collect();
            let transfer = |name: &str, buffer: Id, size: u64, data: Value| {
                let mut args = vec![call.args[0].clone(), Value::Object(buffer)];
                args.extend([1, size, PADDING].map(Value::Number));
                args.extend([data, Value::Number(0), Value::Null, Value::Null]);
                Rc::new(Call::new(name, 0, args))
            };
            for &(_, buffer, size) in &buffers {
                calls.push(transfer("clEnqueueWriteBuffer", buffer, size, Value::Bytes(pattern(buffer))));
            }
            calls.push(call.clone());
            calls.extend(
                buffers.first().map(|_| Rc::new(Call::new("clFinish", 0, vec![call.args[0].clone()]))),
            );
            for &(argument, buffer, size) in &buffers {
                calls.push(transfer("clEnqueueReadBuffer", buffer, size, Value::Pointer(block, 0)));
                checks.insert(
                    calls.len(),
                    (names.get(&kernel).cloned().unwrap_or_default(), argument, buffer, size),
                );
                calls.push(Rc::new(Call::new(
                    "expect",
                    0,
                    vec![Value::Pointer(block, 0), Value::Bytes(pattern(buffer))],
                )));
            }
        }
        (!checks.is_empty()).then(|| Self { trace: trace.with_calls(calls), checks })
    }

    /// The first write past the end, in words.
    pub fn overflow(&self, results: &Results) -> Option<String> {
        results.found.iter().find_map(|(at, found)| {
            let (kernel, argument, buffer, size) = self.checks.get(at)?;
            // A zone that could not be written or read says nothing.
            let mut before = self.trace.calls.iter().zip(&results.statuses).take(*at);
            before.all(|(call, status)| *status == 0 || !call.function().is_enqueue()).then_some(())?;
            let past = pattern(*buffer).iter().zip(found).rposition(|(wanted, found)| wanted != found)? + 1;
            Some(format!(
                "kernel {kernel} writes up to {past} bytes past the {size} of its argument {argument}"
            ))
        })
    }

    pub fn is_fully_checked(&self, results: &Results) -> bool {
        self.checks.keys().all(|at| results.statuses.get(at - 1) == Some(&0))
    }
}
