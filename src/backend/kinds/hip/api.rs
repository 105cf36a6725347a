//! HIP, through its runtime library.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::ErrorKind;

use super::{compiler, libraries, masks};
use crate::backend::child::api::{BuiltInProbe, ChildError, DeviceApi, Result};
use crate::backend::child::library::{Handle, NULL, c_api, text};
use crate::backend::child::workload::{GROUP, ITEMS, Workload};
use crate::backend::protocol::{DeviceInfo, DeviceType, PciAddress};
use crate::model::case::Env;

pub const PROBE: BuiltInProbe = BuiltInProbe {
    open,
    chosen_driver: || None,
    selftests: &[Workload::Copy, Workload::Add, Workload::Reverse, Workload::AtomicSum],
};

c_api!(HipRuntime {
    fn hipGetDeviceCount(count: *mut i32);
    fn hipRuntimeGetVersion(version: *mut i32);
    fn hipDeviceGetName(name: *mut u8, room: i32, device: i32);
    fn hipDeviceGetUuid(uuid: *mut [u8; 16], device: i32);
    fn hipDeviceGetPCIBusId(address: *mut u8, room: i32, device: i32);
    fn hipGetDeviceProperties(properties: *mut Properties, device: i32);
    fn hipGetDevicePropertiesR0600(properties: *mut Properties, device: i32);
    fn hipSetDevice(device: i32);
    fn hipDeviceSynchronize();
    fn hipMalloc(address: *mut Handle, size: usize);
    fn hipFree(address: Handle);
    fn hipMemcpyHtoD(to: Handle, from: *const u32, size: usize);
    fn hipMemcpyDtoD(to: Handle, from: Handle, size: usize);
    fn hipMemcpyDtoH(to: *mut u32, from: Handle, size: usize);
    fn hipModuleLoadData(module: *mut Handle, image: *const u8);
    fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn hipModuleLaunchKernel(function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: Handle, arguments: *const *const Handle, extra: Handle);
});

/// Room for `hipDeviceProp_t`, whose layout differs between versions but always begins with the name.
#[repr(C, align(8))]
struct Properties {
    name: [u8; 256],
    rest: [u8; 8192],
}

const INSUFFICIENT_DRIVER: i32 = 35;
const NO_DEVICE: i32 = 100;
const NO_BINARY_FOR_GPU: i32 = 209;
/// The kernel's driver, through which ROCm reaches every GPU.
const KFD: &str = "/dev/kfd";

struct HipApi {
    hip: HipRuntime,
    library_name: String,
    devices: Vec<DeviceInfo>,
}

fn open() -> Result<Box<dyn DeviceApi>> {
    let (library, library_name) = libraries::load_runtime()?;
    let (hip, mut count, mut version) = (HipRuntime(library), 0, 0);
    // SAFETY: each call writes one integer. The first starts the runtime, and unlike `hipInit` gives the same error
    // for no device in every version.
    unsafe {
        hip.hipGetDeviceCount(&mut count)?;
        hip.hipRuntimeGetVersion(&mut version)?;
    }
    if count == 0 {
        return Err(no_device());
    }
    let (release, ids) =
        (format!("{}.{}", version / 10_000_000, version / 100_000 % 100), masks::visible(&own_masks()));
    let describe = |place: i32| {
        let (mut name, mut uuid, mut pci) = ([0; 256], [0; 16], [0; 32]);
        // SAFETY: each buffer is as large as the call is told or expects.
        unsafe {
            hip.hipDeviceGetName(name.as_mut_ptr(), name.len() as i32, place)?;
            hip.hipDeviceGetPCIBusId(pci.as_mut_ptr(), pci.len() as i32, place)?;
            // Older runtimes lack it.
            let _ = hip.hipDeviceGetUuid(&mut uuid, place);
        }
        let id = ids.as_ref().map_or(Some(place.to_string()), |ids| ids.get(place as usize).cloned());
        let unread = || {
            ChildError::SetUp(format!(
                "cannot tell which GPUs are meant{}; write plain numbers",
                within_masks()
            ))
        };
        Ok(DeviceInfo {
            id: Some(id.ok_or_else(unread)?),
            platform: format!("HIP {release}"),
            vendor: "AMD".to_owned(),
            device: text(&name),
            driver: format!("{release}.{}", version % 100_000),
            device_type: DeviceType::Gpu,
            // That is what all cards without a serial number give.
            uuid: Some(uuid).filter(|uuid| !uuid.starts_with(b"XX")),
            pci: PciAddress::parse(&text(&pci)),
        })
    };
    let devices = (0..count).map(describe).collect::<Result<_>>()?;
    Ok(Box::new(HipApi { hip, library_name, devices }))
}

fn own_masks() -> Env {
    let value = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    [masks::ROCR, masks::HIP, masks::CUDA].into_iter().filter_map(value).collect()
}

fn within_masks() -> String {
    let masks: Vec<_> = own_masks().iter().map(|(name, mask)| format!("{name}=`{mask}`")).collect();
    if masks.is_empty() { String::new() } else { format!(" within {}", masks.join(" and ")) }
}

fn no_device() -> ChildError {
    match File::options().read(true).write(true).open(KFD) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            ChildError::SetUp(format!("this user may not open {KFD}; add it to that file's group"))
        }
        _ => ChildError::Absent(format!("no HIP device was found{}", within_masks())),
    }
}

impl HipRuntime {
    fn check(self, function: &str, status: i32) -> Result<()> {
        let error = || format!("{function} returned {status} ({})", self.error_name(status));
        match status {
            0 => Ok(()),
            NO_DEVICE => Err(no_device()),
            INSUFFICIENT_DRIVER => {
                Err(ChildError::SetUp(format!("{}: the kernel's driver is too old", error())))
            }
            NO_BINARY_FOR_GPU => {
                Err(ChildError::SetUp(format!("{}: this ROCm does not support the GPU", error())))
            }
            _ => Err(ChildError::Failed(error())),
        }
    }

    fn error_name(self, status: i32) -> String {
        // SAFETY: the type is the header's, and the string lives as long as the runtime.
        unsafe {
            match self
                .find::<unsafe extern "C" fn(i32) -> *const c_char>("hipGetErrorName")
                .map(|name| name(status))
            {
                Ok(name) if !name.is_null() => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => "an error without a name".to_owned(),
            }
        }
    }

    /// For example `gfx90a:sramecc+:xnack-`. hiprtc finds it by itself only where development packages are installed.
    fn architecture(self, device: i32) -> Result<String> {
        let mut about = Properties { name: [0; 256], rest: [0; 8192] };
        // SAFETY: the structure is several times as large as any version's.
        unsafe {
            self.hipGetDevicePropertiesR0600(&mut about, device)
                .or_else(|_| self.hipGetDeviceProperties(&mut about, device))?;
        }
        let start = about.rest.windows(4).position(|it| it.starts_with(b"gfx") && it[3].is_ascii_digit());
        let unknown =
            || ChildError::SetUp(format!("HIP does not give the architecture of {}", text(&about.name)));
        start.map(|start| text(&about.rest[start..])).ok_or_else(unknown)
    }
}

impl DeviceApi for HipApi {
    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.clone()
    }

    fn run(&self, device: usize, work: Workload, a: &[u32], b: &[u32]) -> Result<Vec<u32>> {
        let kernel = match work {
            Workload::Copy => None,
            Workload::Add => Some(c"add_words"),
            Workload::Reverse => Some(c"reverse"),
            Workload::AtomicSum => Some(c"atomic_sum"),
            _ => return Err(ChildError::Unsupported("HIP has no such feature".to_owned())),
        };
        let (hip, device, mut out, bytes) = (self.hip, device as i32, vec![0; ITEMS], size_of_val(a));
        let compile = || {
            compiler::compile(
                libraries::load_compiler(hip.0, &self.library_name)?,
                &hip.architecture(device)?,
            )
        };
        let code = kernel.map(|_| compile()).transpose()?.unwrap_or_default();
        let (mut module, mut function, mut buffers) = (NULL, NULL, [NULL; 3]);
        // SAFETY: all six buffers hold `bytes`, the code outlives its kernel's run, and each kernel takes three
        // addresses.
        unsafe {
            hip.hipSetDevice(device)?;
            for (buffer, host) in buffers.iter_mut().zip([a, b, &out]) {
                hip.hipMalloc(buffer, bytes)?;
                hip.hipMemcpyHtoD(*buffer, host.as_ptr(), bytes)?;
            }
            if let Some(name) = kernel {
                hip.hipModuleLoadData(&mut module, code.as_ptr())?;
                hip.hipModuleGetFunction(&mut function, module, name.as_ptr())?;
                let arguments = buffers.each_ref().map(std::ptr::from_ref);
                let (groups, group) = ((ITEMS / GROUP) as u32, GROUP as u32);
                hip.hipModuleLaunchKernel(
                    function,
                    groups,
                    1,
                    1,
                    group,
                    1,
                    1,
                    0,
                    NULL,
                    arguments.as_ptr(),
                    NULL,
                )?;
            } else {
                hip.hipMemcpyDtoD(buffers[2], buffers[0], bytes)?;
            }
            hip.hipDeviceSynchronize()?;
            hip.hipMemcpyDtoH(out.as_mut_ptr(), buffers[2], bytes)?;
            buffers.into_iter().try_for_each(|buffer| hip.hipFree(buffer))?;
        }
        Ok(out)
    }
}
