//! Makes the calls of a trace. It runs in a process of its own, since it is meant to crash.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use libloading::os::unix::Library;

use super::child::library::load;
use super::child::own_program;
use crate::model::case::Command;
use crate::repro::api::{Function, MOST_PARAMS, Origin, Param, Returns};
use crate::repro::functions::FUNCTIONS;
use crate::repro::wire::{Id, Record, Records, Value};

const FLAG: &str = "--replay-opencl-calls";
const LOADER: &str = "libOpenCL.so.1";
const ALL_DEVICES: usize = 0xffff_ffff;
const INVALID_OPERATION: i32 = -59;
const MOST_LISTED: usize = 64;
/// Of data that a driver may use in place, as the C program has it.
const ALIGNMENT: usize = 128;

#[rustfmt::skip]
type AnyFunction = unsafe extern "C" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> usize;

/// Replays the calls in `trace` on the platform in that place, and writes what they give to `results`.
pub fn replay_command(trace: &Path, results: &Path, platform: u64) -> Command {
    let [trace, results] = [trace, results].map(|path| path.display().to_string());
    Command::new([own_program(), FLAG.to_owned(), trace, results, platform.to_string()])
}

/// Does the work of a replayer, if this process is one.
pub fn child_main() -> Option<ExitCode> {
    let args: Vec<_> = std::env::args_os().skip(1).take(5).collect();
    let [_, trace, results, platform] = &args.first().filter(|flag| *flag == FLAG).and(Some(&args))?[..]
    else {
        return None;
    };
    let platform = platform.to_str()?.parse().ok()?;
    let replayed = replay(Path::new(trace), Path::new(results), platform);
    Some(
        replayed
            .inspect_err(|error| eprintln!("error: {error:#}"))
            .map_or(ExitCode::from(2), |()| ExitCode::SUCCESS),
    )
}

fn replay(trace: &Path, results: &Path, platform: usize) -> Result<()> {
    let (trace, mut results) = (std::fs::read(trace)?, File::create(results)?);
    let mut replayer = Replayer::open(platform)?;
    for (record, call) in Records(&trace).zip(0..) {
        let Record::Call { function, creates, args, .. } = record else { continue };
        let function = FUNCTIONS.get(function as usize).context("the trace is damaged")?;
        let mut written = Vec::new();
        let (status, found) = replayer.call(function, creates, &args);
        found.into_iter().for_each(|bytes| Record::Found { call, bytes }.write(&mut written));
        Record::Return { call, status }.write(&mut written);
        results.write_all(&written)?;
    }
    Ok(())
}

/// A C function ignores the words that it does not declare.
fn call_at(address: usize, args: &[usize]) -> usize {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n]: [usize; MOST_PARAMS] =
        std::array::from_fn(|at| args.get(at).copied().unwrap_or(0));
    // SAFETY: it is a function of OpenCL's, with the arguments that a program gave it. Where those were wrong, this
    // process is there to suffer the same.
    unsafe { std::mem::transmute::<usize, AnyFunction>(address)(a, b, c, d, e, f, g, h, i, j, k, l, m, n) }
}

/// Never freed, since a driver may keep using it.
fn zeros(size: u64) -> usize {
    // SAFETY: any size may be asked for.
    unsafe { libc::calloc(1, size.max(1) as usize) as usize }
}

/// Likewise.
fn copy_of(bytes: &[u8]) -> usize {
    let room = vec![0u8; bytes.len() + 1 + ALIGNMENT].leak();
    let start = room.as_ptr().align_offset(ALIGNMENT);
    room[start..start + bytes.len()].copy_from_slice(bytes);
    room[start..].as_mut_ptr() as usize
}

extern "C" fn ignore() {}

struct Replayer {
    loader: &'static Library,
    platform: usize,
    devices: Vec<usize>,
    /// The handle of each object, and the address of each block.
    objects: HashMap<Id, usize>,
}

impl Replayer {
    /// Another backend may have fewer platforms and devices. The first then stands in.
    fn open(platform: usize) -> Result<Self> {
        let loader = load(LOADER).map_err(|why| anyhow!("cannot load {LOADER}: {why}"))?;
        let mut replayer = Self { loader, platform: 0, devices: Vec::new(), objects: HashMap::new() };
        let platforms = replayer.list("clGetPlatformIDs", &[]);
        replayer.platform =
            *platforms.get(platform).or(platforms.first()).context("there is no OpenCL platform")?;
        replayer.devices = replayer.list("clGetDeviceIDs", &[replayer.platform, ALL_DEVICES]);
        Ok(replayer)
    }

    fn symbol(&self, name: &str) -> Option<usize> {
        // SAFETY: only the address is taken, and the library is never unloaded.
        unsafe { self.loader.get::<usize>(name) }.ok().map(|symbol| *symbol)
    }

    fn list(&self, name: &str, first: &[usize]) -> Vec<usize> {
        let (mut handles, mut count) = (vec![0; MOST_LISTED], 0u32);
        let args = [first, &[MOST_LISTED, handles.as_mut_ptr() as usize, &raw mut count as usize]].concat();
        if let Some(address) = self.symbol(name) {
            call_at(address, &args);
        }
        handles.truncate(count as usize);
        handles
    }

    fn address_of(&self, function: &Function) -> Option<usize> {
        if function.origin != Origin::Extension {
            return self.symbol(function.name);
        }
        let (look_up, name) =
            (self.symbol("clGetExtensionFunctionAddressForPlatform")?, CString::new(function.name).ok()?);
        Some(call_at(look_up, &[self.platform, name.as_ptr() as usize])).filter(|address| *address != 0)
    }

    fn word(&self, value: &Value) -> usize {
        let object = |id| self.objects.get(id).copied().unwrap_or(0);
        match value {
            Value::Null => 0,
            Value::Number(number) => *number as usize,
            Value::Platform(_) => self.platform,
            Value::Device(_, at) => {
                self.devices.get(*at as usize).or(self.devices.first()).copied().unwrap_or(0)
            }
            Value::Object(id) => object(id),
            Value::Pointer(id, _) if object(id) == 0 => 0,
            Value::Pointer(id, offset) => object(id).wrapping_add(*offset as usize),
            Value::Bytes(bytes) | Value::Text(bytes) => copy_of(bytes),
            Value::Zeros(size) => zeros(*size),
            Value::List(items) => {
                copy_of(&items.iter().flat_map(|it| self.word(it).to_ne_bytes()).collect::<Vec<_>>())
            }
            Value::New(ids) => zeros(size_of_val(&ids[..]) as u64),
            Value::Status => zeros(4),
            Value::Callback => ignore as *const () as usize,
        }
    }

    /// Gives its status, and the bytes that it found if they are of interest.
    fn call(&mut self, function: &Function, creates: Id, args: &[Value]) -> (i32, Option<Vec<u8>>) {
        let words: Vec<usize> = args.iter().map(|value| self.word(value)).collect();
        if function.origin == Origin::Host {
            return self.act(function.name, creates, args, &words);
        }
        let Some(address) = self.address_of(function) else { return (INVALID_OPERATION, None) };
        let result = call_at(address, &words);
        self.objects.extend((creates != 0).then_some((creates, result)));
        for (value, &word) in args.iter().zip(&words) {
            if let Value::New(ids) = value {
                // SAFETY: `word` made this room, a word for each.
                let handles = unsafe { std::slice::from_raw_parts(word as *const usize, ids.len()) };
                self.objects.extend(ids.iter().copied().zip(handles.iter().copied()));
            }
        }
        let status = match (function.returns, function.place_of(Param::Status)) {
            // SAFETY: `word` made this room too.
            (_, Some(at)) => unsafe { *(words[at] as *const i32) },
            (Returns::Code, _) => result as i32,
            (Returns::New(_), _) if result == 0 => -1,
            _ => 0,
        };
        (status, None)
    }

    /// Does what the program did between its calls.
    fn act(&mut self, name: &str, creates: Id, args: &[Value], words: &[usize]) -> (i32, Option<Vec<u8>>) {
        // SAFETY: the recorded program used this much of this block, and its address is not null.
        let memory = |size: usize| unsafe { std::slice::from_raw_parts_mut(words[0] as *mut u8, size) };
        match (name, args) {
            ("allocate", &[Value::Number(size)]) => drop(self.objects.insert(creates, zeros(size))),
            ("pause", &[Value::Number(ms)]) => std::thread::sleep(Duration::from_millis(ms)),
            // SAFETY: it only changes what the allocator fills memory with.
            ("perturb", []) => drop(unsafe { libc::mallopt(libc::M_PERTURB, 165) }),
            _ if words.first().is_none_or(|address| *address == 0) => return (INVALID_OPERATION, None),
            ("store", [_, Value::Bytes(bytes)]) => memory(bytes.len()).copy_from_slice(bytes),
            ("store address", [_, _]) => memory(size_of::<usize>()).copy_from_slice(&words[1].to_ne_bytes()),
            ("result", [_, _, _]) => return (0, Some(memory(words[1]).to_vec())),
            ("expect", [_, Value::Bytes(bytes)]) => {
                return (0, Some(memory(bytes.len()).to_vec()).filter(|it| it != bytes));
            }
            _ => return (INVALID_OPERATION, None),
        }
        (0, None)
    }
}
