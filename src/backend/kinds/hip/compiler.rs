//! Compiles the self-tests' kernels with hiprtc.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};

use libloading::os::unix::Library;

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
