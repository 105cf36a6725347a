//! Calls into a vendor's library, which is found at run time so that no SDK is needed to build.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::api::{ChildError, Result, say};
use crate::backend::protocol::ERROR_MARK;

/// An object of the runtime's.
pub type Handle = *mut c_void;
pub const NULL: Handle = std::ptr::null_mut();

/// Loads a library for good: a program that links to it would not unload it either.
pub fn load(name: &str) -> std::result::Result<&'static Library, String> {
    // SAFETY: a library's initialisers may do anything, which is why this process is a disposable one.
    match unsafe { Library::open(Some(name), RTLD_NOW | RTLD_LOCAL) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(error.source().map_or_else(|| error.to_string(), ToString::to_string)),
    }
}

/// Loads the library that programs link to. Where the host lacks it, says how to `fix` that.
pub fn load_api(name: &str, fix: &str) -> Result<&'static Library> {
    load(name).map_err(|error| {
        if is_not_found(&error, name) {
            ChildError::Absent(format!("{name} is not installed; {fix}"))
        } else {
            ChildError::SetUp(format!("cannot load {name}: {error}"))
        }
    })
}

/// Whether the dynamic linker's `error` is that `name` itself, and not a library that it needs, is absent.
pub fn is_not_found(error: &str, name: &str) -> bool {
    error.starts_with(&format!("{name}: cannot open shared object file: No such file"))
}

/// Does `work`. A runtime that calls `exit` meanwhile, with whatever code, makes this process fail.
pub fn without_early_exit<T>(work: impl FnOnce() -> T) -> T {
    static WORKING: AtomicBool = AtomicBool::new(true);
    static PROCESS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn at_exit() {
        // A runtime may fork helpers, which are free to exit.
        if WORKING.load(Ordering::SeqCst) && PROCESS.load(Ordering::SeqCst) == std::process::id() {
            say(&format!("{ERROR_MARK}the runtime called exit() in the middle of its work"));
            // SAFETY: this only ends the process.
            unsafe { libc::_exit(1) }
        }
    }
    PROCESS.store(std::process::id(), Ordering::SeqCst);
    // SAFETY: the handler is a plain function of this program, which outlives it.
    unsafe { libc::atexit(at_exit) };
    let result = work();
    WORKING.store(false, Ordering::SeqCst);
    result
}

/// The text before the first NUL.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}

/// Declares a C API as methods of `$api`. Each looks its function up, calls it, and gives its name and
/// status to the `check` method of `$api`. Those after `create` return an object, and put their status in
/// a last argument.
macro_rules! c_api {
    ($api:ident { $(fn $name:ident($($arg:ident: $type:ty),*);)* }
     $(create { $(fn $create:ident($($create_arg:ident: $create_type:ty),*);)* })?) => {
        #[derive(Clone, Copy)]
        struct $api(&'static libloading::os::unix::Library);

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $api {
            /// `F` must be the function's type.
            unsafe fn find<F: Copy>(self, name: &str) -> Result<F> {
                // SAFETY: the caller vouches for the type, and the library is never unloaded.
                let found = unsafe { self.0.get::<F>(name) };
                found.map(|symbol| *symbol).map_err(|_| ChildError::SetUp(format!("the runtime has no {name}")))
            }

            $(unsafe fn $name(self, $($arg: $type),*) -> Result<()> {
                // SAFETY: the type is the header's, and the caller vouches for the arguments.
                let status = unsafe {
                    self.find::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name))?($($arg),*)
                };
                self.check(stringify!($name), status)
            })*

            $($(unsafe fn $create(self, $($create_arg: $create_type),*) -> Result<Handle> {
                type Function = unsafe extern "C" fn($($create_type,)* *mut i32) -> Handle;
                let mut status = 0;
                // SAFETY: as above.
                let object = unsafe { self.find::<Function>(stringify!($create))?($($create_arg,)* &mut status) };
                self.check(stringify!($create), status).map(|()| object)
            })*)?
        }
    };
}
pub(crate) use c_api;
