//! A layer for the OpenCL loader, which writes down each call before it makes it.
//!
//! `intercept` is the course of one call. `arguments` turns its words into values, `memory` follows the memory that
//! the program and the device share, and `recorder` holds the state and the file. `driver` has all calls downwards.
//! It is built without cargo, so it has no crate but `std`.
#![allow(unsafe_code)]

#[allow(dead_code, reason = "shared with ci-orch")]
#[path = "../../src/repro"]
mod shared {
    pub mod api;
    pub mod functions;
    pub mod includes;
    pub mod layout;
    pub mod wire;
}

mod arguments;
mod driver;
mod intercept;
mod memory;
mod recorder;

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering};

use self::driver::{AnyFunction, REAL, Words};
use self::shared::api::Origin;
use self::shared::functions::{FUNCTIONS, index_of};

const INVALID_VALUE: i32 = -30;
const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_API_VERSION_100: u32 = 100;
/// In `cl_icd_dispatch`, as of OpenCL 3.0.
const SLOTS: usize = 149;
/// `clGetExtensionFunctionAddress`, and the same for a platform.
const LOOK_UP_SLOTS: [usize; 2] = [65, 107];

static TABLE: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];
static LOOK_UPS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Stands for function `N`. The words past that function's own are whatever the caller's stack holds.
#[rustfmt::skip]
unsafe extern "C" fn hook<const N: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
    h: usize, i: usize, j: usize, k: usize, l: usize, m: usize, n: usize,
) -> usize {
    let words: Words = [a, b, c, d, e, f, g, h, i, j, k, l, m, n];
    // SAFETY: these are the program's own arguments for that function.
    unsafe { intercept::call(N, words) }
}

macro_rules! hooks {
    ($($high:literal)*) => { [$(hooks!(@row $high; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    (@row $high:literal; $($low:literal)*) => { [$(hook::<{ $high * 16 + $low }>),*] };
}

/// One for each of `FUNCTIONS`, and then those for extensions that are not among them.
static HOOKS: [[AnyFunction; 16]; 16] = hooks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

fn hook_address(index: usize) -> usize {
    HOOKS[index / 16][index % 16] as usize
}

/// Calls of an extension pass no layer, unless the program is given a hook in the place of its address.
fn wrap(name: *const c_char, address: usize) -> usize {
    if name.is_null() || address == 0 {
        return address;
    }
    // SAFETY: the driver has just read this string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    if name.starts_with("clGet") || name.starts_with("clIcd") {
        return address;
    }
    let known = index_of(&name).filter(|&index| FUNCTIONS[index].origin == Origin::Extension);
    let is_free = |&index: &usize| {
        let was = REAL[index].compare_exchange(0, address, Ordering::SeqCst, Ordering::SeqCst);
        was.is_ok() || was == Err(address)
    };
    let Some(index) = known.into_iter().chain(FUNCTIONS.len()..REAL.len()).find(is_free) else {
        recorder::with(|recorder| recorder.gap(format!("the calls of {name}")));
        return address;
    };
    recorder::with(|recorder| recorder.extensions.insert(index, name.into_owned()));
    hook_address(index)
}

unsafe extern "C" fn look_up(name: *const c_char) -> usize {
    // SAFETY: the loader's own function, with the program's argument.
    wrap(name, unsafe { driver::call_at(LOOK_UPS[0].load(Ordering::SeqCst), &[name as usize]) })
}

unsafe extern "C" fn look_up_for(platform: usize, name: *const c_char) -> usize {
    // SAFETY: as above.
    wrap(name, unsafe { driver::call_at(LOOK_UPS[1].load(Ordering::SeqCst), &[platform, name as usize]) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(name: u32, size: usize, value: *mut u32, size_out: *mut usize) -> i32 {
    if name != LAYER_API_VERSION || (!value.is_null() && size < size_of::<u32>()) {
        return INVALID_VALUE;
    }
    // SAFETY: the loader passes null, or room for each.
    unsafe {
        value.as_mut().into_iter().for_each(|value| *value = LAYER_API_VERSION_100);
        size_out.as_mut().into_iter().for_each(|size| *size = size_of::<u32>());
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    slots: u32,
    next: *const usize,
    slots_out: *mut u32,
    table_out: *mut usize,
) -> i32 {
    if (slots as usize) < SLOTS || next.is_null() || slots_out.is_null() || table_out.is_null() {
        return INVALID_VALUE;
    }
    if TABLE[0].load(Ordering::SeqCst) != 0 {
        // This library has one table, and a second loader in the process would need another.
        recorder::with(|recorder| recorder.gap("the calls through a second OpenCL loader".to_owned()));
        return INVALID_VALUE;
    }
    // SAFETY: the loader's table has at least this many functions.
    let next = unsafe { std::slice::from_raw_parts(next, SLOTS) };
    TABLE.iter().zip(next).for_each(|(own, next)| own.store(*next, Ordering::SeqCst));
    for (index, function) in FUNCTIONS.iter().enumerate() {
        if let Origin::Slot(slot) | Origin::Unrecorded(slot) = function.origin {
            REAL[index].store(TABLE[slot].swap(hook_address(index), Ordering::SeqCst), Ordering::SeqCst);
        }
    }
    let own = [look_up as *const () as usize, look_up_for as *const () as usize];
    for ((real, slot), own) in LOOK_UPS.iter().zip(LOOK_UP_SLOTS).zip(own) {
        real.store(TABLE[slot].swap(own, Ordering::SeqCst), Ordering::SeqCst);
    }
    recorder::start();
    // SAFETY: both were checked above, and the table lives as long as this library.
    unsafe { (*slots_out, *table_out) = (SLOTS as u32, TABLE.as_ptr() as usize) };
    0
}

/// Newer loaders take only a layer that has this and `clDeinitLayer`.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    slots: u32,
    next: *const usize,
    slots_out: *mut u32,
    table_out: *mut usize,
    _properties: usize,
) -> i32 {
    // SAFETY: the loader passes the same as to that function.
    unsafe { clInitLayer(slots, next, slots_out, table_out) }
}

#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> i32 {
    0
}
