//! Compiles the self-tests' kernels with hiprtc.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};

use libloading::os::unix::{Library, RTLD_NOW};

use crate::backend::child::api::{ChildError, Result, say};
use crate::backend::child::library::{Handle, NULL, c_api, text};
use crate::backend::child::workload::GROUP;

c_api!(Hiprtc {
    fn hiprtcCreateProgram(program: *mut Handle, source: *const u8, name: *const c_char, headers: i32,
        header_sources: Handle, header_names: Handle);
    fn hiprtcCompileProgram(program: Handle, count: i32, options: *const *const c_char);
    fn hiprtcGetProgramLogSize(program: Handle, size: *mut usize);
    fn hiprtcGetProgramLog(program: Handle, log: *mut u8);
    fn hiprtcGetCodeSize(program: Handle, size: *mut usize);
    fn hiprtcGetCode(program: Handle, code: *mut u8);
    fn hiprtcDestroyProgram(program: *mut Handle);
});

c_api!(Comgr {
    fn amd_comgr_get_isa_count(count: *mut usize);
    fn amd_comgr_get_isa_name(index: usize, name: *mut *const c_char);
});

impl Comgr {
    /// The library that hiprtc compiles with, once it has loaded one.
    fn loaded() -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD no initialiser runs.
        let open = |major| unsafe {
            Library::open(Some(format!("libamd_comgr.so.{major}")), RTLD_NOW | libc::RTLD_NOLOAD)
        };
        (2..10).find_map(|major| open(major).ok()).map(|library| Self(Box::leak(Box::new(library))))
    }

    fn check(self, function: &str, status: i32) -> Result<()> {
        Hiprtc(self.0).check(function, status)
    }

    fn knows(self, architecture: &str) -> Result<bool> {
        let (wanted, mut count) = (format!("--{}", architecture.split(':').next().unwrap_or_default()), 0);
        // SAFETY: each name is a static string that ends in a NUL.
        unsafe {
            self.amd_comgr_get_isa_count(&mut count)?;
            for index in 0..count {
                let mut name = c"".as_ptr();
                self.amd_comgr_get_isa_name(index, &mut name)?;
                if CStr::from_ptr(name).to_string_lossy().ends_with(&wanted) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

const SOURCE: &str = concat!(include_str!("kernels.hip"), "\0");

impl Hiprtc {
    /// The compiler never touches the device, so what it refuses is a matter of how ROCm is installed.
    fn check(self, function: &str, status: i32) -> Result<()> {
        (status == 0).then_some(()).ok_or_else(|| ChildError::SetUp(format!("{function} returned {status}")))
    }

    /// `program` must be a live one.
    unsafe fn log(self, program: Handle) -> Result<String> {
        let mut size = 0;
        // SAFETY: the buffer holds the log and its NUL.
        unsafe {
            self.hiprtcGetProgramLogSize(program, &mut size)?;
            let mut log = vec![0; size + 1];
            self.hiprtcGetProgramLog(program, log.as_mut_ptr())?;
            Ok(text(&log))
        }
    }
}

/// The code object for an `architecture` such as `gfx90a:xnack-`.
pub fn compile(library: &'static Library, architecture: &str) -> Result<Vec<u8>> {
    let options = [format!("--offload-arch={architecture}"), format!("-DGROUP={GROUP}")];
    let options = options.map(|option| CString::new(option).unwrap_or_default());
    let (rtc, pointers, mut program, mut size) =
        (Hiprtc(library), options.each_ref().map(|it| it.as_ptr()), NULL, 0);
    // SAFETY: all strings end in a NUL and outlive the calls, and the buffer is as large as the code.
    unsafe {
        rtc.hiprtcCreateProgram(&mut program, SOURCE.as_ptr(), c"kernels.hip".as_ptr(), 0, NULL, NULL)?;
        // ROCm 6.3 crashes on a GPU that is newer than itself, which would quarantine a mistake in the set-up.
        if Comgr::loaded().is_some_and(|comgr| matches!(comgr.knows(architecture), Ok(false))) {
            let why = "this ROCm does not know that GPU; use a later one";
            return Err(ChildError::SetUp(format!("hiprtc cannot compile for {architecture}: {why}")));
        }
        if rtc.hiprtcCompileProgram(program, pointers.len() as i32, pointers.as_ptr()).is_err() {
            let log = rtc.log(program).unwrap_or_default();
            say(&log);
            let line = log
                .lines()
                .find(|line| line.to_lowercase().contains("error"))
                .unwrap_or("it gives no reason");
            return Err(ChildError::SetUp(format!("hiprtc cannot compile for {architecture}: {line}")));
        }
        rtc.hiprtcGetCodeSize(program, &mut size)?;
        let mut code = vec![0; size];
        rtc.hiprtcGetCode(program, code.as_mut_ptr())?;
        rtc.hiprtcDestroyProgram(&mut program)?;
        Ok(code)
    }
}
