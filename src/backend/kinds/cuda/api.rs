//! CUDA, through the driver's own library.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::ptr::null;

use crate::backend::child::api::{BuiltInProbe, ChildError, DeviceApi, Result};
use crate::backend::child::library::{Handle, NULL, c_api, load, load_api, text};
use crate::backend::child::workload::{GROUP, ITEMS, Workload};
use crate::backend::identity::nvidia_id;
use crate::backend::protocol::{DeviceInfo, DeviceType, PciAddress};

pub const MASK: &str = "CUDA_VISIBLE_DEVICES";

pub const PROBE: BuiltInProbe = BuiltInProbe {
    open,
    chosen_driver: || None,
    selftests: &[Workload::Copy, Workload::Add, Workload::Reverse, Workload::AtomicSum],
};

c_api!(Cu {
    fn cuInit(flags: u32);
    fn cuGetErrorName(status: i32, name: *mut *const c_char);
    fn cuDriverGetVersion(version: *mut i32);
    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGet(device: *mut i32, ordinal: i32);
    fn cuDeviceGetName(name: *mut u8, room: i32, device: i32);
    fn cuDeviceGetUuid(uuid: *mut [u8; 16], device: i32);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32);
    fn cuDeviceGetPCIBusId(address: *mut u8, room: i32, device: i32);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    fn cuCtxSetCurrent(context: Handle);
    fn cuCtxSynchronize();
    fn cuMemAlloc_v2(address: *mut u64, size: usize);
    fn cuMemcpyHtoD_v2(to: u64, from: *const u32, size: usize);
    fn cuMemcpyDtoD_v2(to: u64, from: u64, size: usize);
    fn cuMemcpyDtoH_v2(to: *mut u32, from: u64, size: usize);
    fn cuModuleLoadData(module: *mut Handle, image: *const u8);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuLaunchKernel(function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: Handle, arguments: *const *const u64, extra: Handle);
});

c_api!(Nvml {
    fn nvmlInit_v2();
    fn nvmlSystemGetDriverVersion(version: *mut u8, room: u32);
});

const STUB_LIBRARY: i32 = 34;
const NO_DEVICE: i32 = 100;
const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

struct CudaApi {
    cu: Cu,
    devices: Vec<(i32, DeviceInfo)>,
}

fn open() -> Result<Box<dyn DeviceApi>> {
    let cu = Cu(load_api("libcuda.so.1", "this host has no NVIDIA driver")?);
    let (mut count, mut version) = (0, 0);
    // SAFETY: each call writes one integer.
    unsafe {
        cu.cuInit(0)?;
        cu.cuDriverGetVersion(&mut version)?;
        cu.cuDeviceGetCount(&mut count)?;
    }
    if count == 0 {
        return Err(no_device());
    }
    let platform = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    let driver = version_in_file_name().or_else(version_from_nvml).unwrap_or_else(|| "unknown".to_owned());
    let describe = |ordinal| {
        let (mut handle, mut name, mut uuid, mut pci) = (0, [0; 256], [0; 16], [0; 32]);
        // SAFETY: each buffer is as large as the call is told or expects.
        unsafe {
            cu.cuDeviceGet(&mut handle, ordinal)?;
            cu.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, handle)?;
            // Only the newer call tells the instances of one GPU apart.
            cu.cuDeviceGetUuid_v2(&mut uuid, handle).or_else(|_| cu.cuDeviceGetUuid(&mut uuid, handle))?;
            // The UUID is enough, where a device has no address.
            let _ = cu.cuDeviceGetPCIBusId(pci.as_mut_ptr(), pci.len() as i32, handle);
        }
        let device = text(&name);
        let info = DeviceInfo {
            id: Some(nvidia_id(&uuid, &device)),
            platform: platform.clone(),
            vendor: "NVIDIA".to_owned(),
            device,
            driver: driver.clone(),
            device_type: DeviceType::Gpu,
            uuid: Some(uuid),
            pci: PciAddress::parse(&text(&pci)),
        };
        Ok((handle, info))
    };
    Ok(Box::new(CudaApi { cu, devices: (0..count).map(describe).collect::<Result<_>>()? }))
}

fn no_device() -> ChildError {
    ChildError::Absent(match std::env::var(MASK) {
        Ok(mask) => format!("no CUDA device was found within CUDA_VISIBLE_DEVICES=`{mask}`"),
        Err(_) => "no CUDA device was found".to_owned(),
    })
}

/// The errors that a healthy GPU gives on a host that is set up wrongly.
fn set_up_mistake(status: i32) -> Option<&'static str> {
    Some(match status {
        35 | 36 | 222 => "the driver is too old",
        46 => "another process has the GPU to itself, or its compute mode forbids its use",
        102 => "the GPU has no licence",
        221 => "the driver's libnvidia-ptxjitcompiler is missing",
        223 => "the PTX compiler is switched off; unset CUDA_DISABLE_PTX_JIT",
        800 => "this user may not use the GPU",
        802 => "a service that the GPU needs, such as the fabric manager, is not running",
        803 | 804 => {
            "libcuda does not fit the kernel's driver; restart after an upgrade, or drop a compat package"
        }
        805..=809 => "the MPS server cannot take this process",
        _ => return None,
    })
}

/// The driver's library is a link to a file such as `libcuda.so.580.65.06`.
fn version_in_file_name() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let version = maps.lines().find_map(|line| line.rsplit_once("/libcuda.so."))?.1.split(' ').next()?;
    (version.split_once('.')?.0.len() >= 3).then(|| version.to_owned())
}

/// Slower, but it works where the library has another name, as under WSL.
fn version_from_nvml() -> Option<String> {
    let (nvml, mut version) = (Nvml(load("libnvidia-ml.so.1").ok()?), [0; 96]);
    // SAFETY: the buffer is as large as the call is told.
    unsafe {
        nvml.nvmlInit_v2().ok()?;
        nvml.nvmlSystemGetDriverVersion(version.as_mut_ptr(), version.len() as u32).ok()?;
    }
    Some(text(&version))
}

impl Nvml {
    fn check(self, function: &str, status: i32) -> Result<()> {
        (status == 0).then_some(()).ok_or_else(|| ChildError::Failed(format!("{function} returned {status}")))
    }
}

impl Cu {
    fn check(self, function: &str, status: i32) -> Result<()> {
        match status {
            0 => Ok(()),
            NO_DEVICE => Err(no_device()),
            STUB_LIBRARY => {
                Err(ChildError::Absent("libcuda.so.1 is the toolkit's stub, not a driver".to_owned()))
            }
            _ if function == "cuGetErrorName" => Err(ChildError::Failed(String::new())),
            _ => {
                let error = format!("{function} returned {status} ({})", self.error_name(status));
                Err(match set_up_mistake(status) {
                    Some(what) => ChildError::SetUp(format!("{error}: {what}")),
                    None => ChildError::Failed(error),
                })
            }
        }
    }

    fn error_name(self, status: i32) -> String {
        let mut name = null();
        // SAFETY: where the call succeeds, it gives a string that lives as long as the driver.
        unsafe {
            match self.cuGetErrorName(status, &mut name) {
                Ok(()) if !name.is_null() => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => "an error without a name".to_owned(),
            }
        }
    }
}

impl DeviceApi for CudaApi {
    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.iter().map(|(_, found)| found.clone()).collect()
    }

    fn run(&self, device: usize, work: Workload, a: &[u32], b: &[u32]) -> Result<Vec<u32>> {
        let kernel = match work {
            Workload::Copy => None,
            Workload::Add => Some(c"add_words"),
            Workload::Reverse => Some(c"reverse"),
            Workload::AtomicSum => Some(c"atomic_sum"),
            _ => return Err(ChildError::Unsupported("CUDA has no such feature".to_owned())),
        };
        let (cu, mut out, bytes) = (self.cu, vec![0; ITEMS], size_of_val(a));
        let (mut context, mut module, mut function, mut buffers) = (NULL, NULL, NULL, [0; 3]);
        // SAFETY: all six buffers hold `bytes`, the PTX ends in a NUL, and each kernel takes three addresses.
        // What is left at exit is the driver's to free, as it is for programs on the CUDA runtime.
        unsafe {
            cu.cuDevicePrimaryCtxRetain(&mut context, self.devices[device].0)?;
            cu.cuCtxSetCurrent(context)?;
            for (buffer, host) in buffers.iter_mut().zip([a, b, &out]) {
                cu.cuMemAlloc_v2(buffer, bytes)?;
                cu.cuMemcpyHtoD_v2(*buffer, host.as_ptr(), bytes)?;
            }
            if let Some(name) = kernel {
                cu.cuModuleLoadData(&mut module, PTX.as_ptr())?;
                cu.cuModuleGetFunction(&mut function, module, name.as_ptr())?;
                let arguments = buffers.each_ref().map(std::ptr::from_ref);
                let (groups, group) = ((ITEMS / GROUP) as u32, GROUP as u32);
                cu.cuLaunchKernel(function, groups, 1, 1, group, 1, 1, 0, NULL, arguments.as_ptr(), NULL)?;
            } else {
                cu.cuMemcpyDtoD_v2(buffers[2], buffers[0], bytes)?;
            }
            cu.cuCtxSynchronize()?;
            cu.cuMemcpyDtoH_v2(out.as_mut_ptr(), buffers[2], bytes)?;
        }
        Ok(out)
    }
}
