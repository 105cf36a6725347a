//! Calls into the loader and the driver. None may be made while the recorder is locked, since a driver holds
//! its own locks while it runs the program's callbacks.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::shared::api::MOST_PARAMS;
use crate::shared::functions::index_of;

pub type Words = [usize; MOST_PARAMS];
#[rustfmt::skip]
pub type AnyFunction = unsafe extern "C" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> usize;

pub const EXECUTION_STATUS: usize = 0x11d3;
const ALL_DEVICES: usize = 0xffff_ffff;
const MOST_LISTED: usize = 64;

/// The function behind each hook.
pub static REAL: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// `args` must suit the function at `address`. A C function ignores the words that it does not declare.
pub unsafe fn call_at(address: usize, args: &[usize]) -> usize {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] =
        std::array::from_fn(|at| args.get(at).copied().unwrap_or(0));
    // SAFETY: the caller vouches for the function and its arguments.
    unsafe { std::mem::transmute::<usize, AnyFunction>(address)(a, b, c, d, e, f, g, h, i, j, k, l, m, n) }
}

/// As `call_at`, for the layer's own calls.
unsafe fn ask(name: &str, args: &[usize]) -> i32 {
    // SAFETY: the caller vouches for the arguments.
    index_of(name).map_or(-1, |index| unsafe { call_at(REAL[index].load(Ordering::SeqCst), args) } as i32)
}

/// `list` gets room for handles, and for their count.
fn listed(list: impl FnOnce(usize, usize) -> i32) -> Vec<usize> {
    let (mut handles, mut count) = (vec![0; MOST_LISTED], 0u32);
    let status = list(handles.as_mut_ptr() as usize, &raw mut count as usize);
    handles.truncate(if status == 0 { count as usize } else { 0 });
    handles
}

pub fn platforms() -> Vec<usize> {
    // SAFETY: there is room for what is asked.
    listed(|all, count| unsafe { ask("clGetPlatformIDs", &[MOST_LISTED, all, count]) })
}

/// `platform` must be one of `platforms`.
pub unsafe fn devices(platform: usize) -> Vec<usize> {
    // SAFETY: as above, and the caller vouches for the platform.
    listed(|all, count| unsafe { ask("clGetDeviceIDs", &[platform, ALL_DEVICES, MOST_LISTED, all, count]) })
}

/// `kernel` must be alive.
pub unsafe fn kernel_name(kernel: usize) -> Vec<u8> {
    const FUNCTION_NAME: usize = 0x1190;
    let mut name = vec![0u8; 1 << 16];
    // SAFETY: the buffer has that size, and the caller vouches for the kernel.
    unsafe { ask("clGetKernelInfo", &[kernel, FUNCTION_NAME, name.len(), name.as_mut_ptr() as usize, 0]) };
    name.into_iter().take_while(|byte| *byte != 0).collect()
}

/// A reference to an event that is the layer's own.
pub struct HeldEvent(usize);

impl HeldEvent {
    /// `event` must be alive. With `retain`, the caller keeps its reference.
    pub unsafe fn new(event: usize, retain: bool) -> Self {
        if retain {
            // SAFETY: the caller vouches for the event.
            unsafe { ask("clRetainEvent", &[event]) };
        }
        Self(event)
    }

    /// 0 once it is complete, and less if it has failed.
    pub fn status(&self) -> i32 {
        let mut status = -1i32;
        // SAFETY: this holds a reference, and there is room for the answer.
        unsafe { ask("clGetEventInfo", &[self.0, EXECUTION_STATUS, 4, &raw mut status as usize, 0]) };
        status
    }
}

impl Drop for HeldEvent {
    fn drop(&mut self) {
        // SAFETY: this holds a reference.
        unsafe { ask("clReleaseEvent", &[self.0]) };
    }
}
