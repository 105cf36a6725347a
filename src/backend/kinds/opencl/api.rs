//! OpenCL, through the ICD loader that tests get.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};

use crate::backend::child::api::{BuiltInProbe, ChildError, DeviceApi, Result, say};
use crate::backend::child::library::{Handle, NULL, c_api, load_api, text};
use crate::backend::child::spirv;
use crate::backend::child::workload::{GROUP, ITEMS, Workload};
use crate::backend::env_changes::{ICD_FILE, ICD_VENDORS};
use crate::backend::identity::nvidia_id;
use crate::backend::protocol::{DeviceInfo, DeviceType, PciAddress};

pub const PROBE: BuiltInProbe = BuiltInProbe {
    open,
    chosen_driver,
    selftests: &[
        Workload::Copy,
        Workload::Add,
        Workload::Reverse,
        Workload::AtomicSum,
        Workload::AddFromSpirv,
        Workload::Channel,
        Workload::Pipe,
    ],
};

c_api!(Cl {
    fn clGetPlatformIDs(room: u32, platforms: *mut Handle, count: *mut u32);
    fn clGetPlatformInfo(platform: Handle, what: u32, room: usize, value: *mut u8, size: *mut usize);
    fn clGetDeviceIDs(platform: Handle, kinds: u64, room: u32, devices: *mut Handle, count: *mut u32);
    fn clGetDeviceInfo(device: Handle, what: u32, room: usize, value: *mut u8, size: *mut usize);
    fn clBuildProgram(program: Handle, count: u32, devices: *const Handle, options: *const c_char,
        notify: Handle, data: Handle);
    fn clGetProgramBuildInfo(program: Handle, device: Handle, what: u32, room: usize, value: *mut u8,
        size: *mut usize);
    fn clSetKernelArg(kernel: Handle, index: u32, size: usize, value: *const Handle);
    fn clEnqueueNDRangeKernel(queue: Handle, kernel: Handle, dimensions: u32, offset: *const usize,
        items: *const usize, group: *const usize, waits: u32, events: Handle, event: Handle);
    fn clEnqueueCopyBuffer(queue: Handle, from: Handle, to: Handle, from_offset: usize, to_offset: usize,
        size: usize, waits: u32, events: Handle, event: Handle);
    fn clEnqueueReadBuffer(queue: Handle, buffer: Handle, blocking: u32, offset: usize, size: usize,
        host: *mut u32, waits: u32, events: Handle, event: Handle);
    fn clFlush(queue: Handle);
    fn clFinish(queue: Handle);
    fn clReleaseKernel(kernel: Handle);
    fn clReleaseProgram(program: Handle);
    fn clReleaseMemObject(buffer: Handle);
    fn clReleaseCommandQueue(queue: Handle);
    fn clReleaseContext(context: Handle);
} create {
    fn clCreateContext(properties: Handle, count: u32, devices: *const Handle, notify: Handle, data: Handle);
    fn clCreateCommandQueue(context: Handle, device: Handle, properties: u64);
    fn clCreateBuffer(context: Handle, flags: u64, size: usize, host: *const u32);
    fn clCreatePipe(context: Handle, flags: u64, packet_size: u32, packets: u32, properties: Handle);
    fn clCreateProgramWithSource(context: Handle, count: u32, sources: *const *const u8, sizes: *const usize);
    fn clCreateProgramWithIL(context: Handle, module: *const c_void, size: usize);
    fn clCreateKernel(program: Handle, name: *const c_char);
});

const PLATFORM_NAME: u32 = 0x0902;
const DEVICE_TYPE: u32 = 0x1000;
const DEVICE_NAME: u32 = 0x102B;
const DEVICE_VENDOR: u32 = 0x102C;
const DRIVER_VERSION: u32 = 0x102D;
const DEVICE_EXTENSIONS: u32 = 0x1030;
const DEVICE_IL_VERSION: u32 = 0x105B;
const DEVICE_UUID: u32 = 0x106A;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const DEVICE_TOPOLOGY_AMD: u32 = 0x4037;
const DEVICE_PCI_BUS_INFO: u32 = 0x410F;
const TYPE_CPU: u8 = 2;
const TYPE_GPU: u8 = 4;
const TYPE_ALL: u64 = 0xFFFF_FFFF;
const COPY_HOST_PTR: u64 = 1 << 5;
/// The most platforms, and devices of each, that are looked at.
const MOST: usize = 64;

const SOURCE: &str = include_str!("kernels.cl");

struct OpenClApi {
    cl: Cl,
    /// Each with its platform.
    devices: Vec<(Handle, Handle)>,
}

fn chosen_driver() -> Option<String> {
    let folder = std::path::PathBuf::from(std::env::var_os(ICD_VENDORS)?);
    Some(std::fs::read_to_string(folder.join(ICD_FILE)).ok()?.trim().to_owned())
}

fn open() -> Result<Box<dyn DeviceApi>> {
    let cl = Cl(load_api("libOpenCL.so.1", "install an OpenCL loader, such as Debian's ocl-icd-libopencl1")?);
    // SAFETY: `handles` passes room for as many as it says.
    let platforms = handles(|room, list, count| unsafe { cl.clGetPlatformIDs(room, list, count) })?;
    let mut devices = Vec::new();
    for &platform in &platforms {
        // SAFETY: as above, and the platform is the loader's own.
        let found =
            handles(|room, list, count| unsafe { cl.clGetDeviceIDs(platform, TYPE_ALL, room, list, count) });
        devices.extend(found?.into_iter().map(|device| (platform, device)));
    }
    if devices.is_empty() {
        let what = if platforms.is_empty() { "platform" } else { "device" };
        return Err(ChildError::Absent(format!("no OpenCL {what} was found")));
    }
    Ok(Box::new(OpenClApi { cl, devices }))
}

fn handles(list: impl Fn(u32, *mut Handle, *mut u32) -> Result<()>) -> Result<Vec<Handle>> {
    let (mut found, mut count) = (vec![NULL; MOST], 0);
    match list(MOST as u32, found.as_mut_ptr(), &mut count) {
        Ok(()) => found.truncate(count as usize),
        Err(ChildError::Absent(_)) => found.clear(),
        Err(error) => return Err(error),
    }
    Ok(found)
}

/// The answer to a query of the `clGet...Info` sort; empty where the runtime has none.
fn info(query: impl Fn(usize, *mut u8, *mut usize) -> Result<()>) -> Vec<u8> {
    let mut size = 0;
    let answer = query(0, null_mut(), &mut size).and_then(|()| {
        let mut value = vec![0; size.min(1 << 20)];
        query(value.len(), value.as_mut_ptr(), &mut size).map(|()| value)
    });
    answer.unwrap_or_default()
}

impl Cl {
    fn check(self, function: &str, status: i32) -> Result<()> {
        let set_up = |what| Err(ChildError::SetUp(format!("{function} returned {what}")));
        let name = match status {
            0 => return Ok(()),
            -1 | -1001 => return Err(ChildError::Absent(format!("{function} finds no device"))),
            -2 => return set_up("CL_DEVICE_NOT_AVAILABLE: another process may have the device to itself"),
            -3 => return set_up("CL_COMPILER_NOT_AVAILABLE: the driver cannot load its compiler"),
            -16 => return set_up("CL_LINKER_NOT_AVAILABLE: the driver cannot find its linker"),
            -4 => " (CL_MEM_OBJECT_ALLOCATION_FAILURE)",
            -5 => " (CL_OUT_OF_RESOURCES)",
            -6 => " (CL_OUT_OF_HOST_MEMORY)",
            -11 => " (CL_BUILD_PROGRAM_FAILURE)",
            _ => "",
        };
        Err(ChildError::Failed(format!("{function} returned {status}{name}")))
    }

    fn device_info(self, device: Handle, what: u32) -> Vec<u8> {
        // SAFETY: the device is the runtime's own, and `info` passes room for as much as it says.
        info(|room, value, size| unsafe { self.clGetDeviceInfo(device, what, room, value, size) })
    }

    fn describe(self, platform: Handle, device: Handle) -> DeviceInfo {
        let field = |what| text(&self.device_info(device, what));
        let (name, vendor) = (field(DEVICE_NAME), field(DEVICE_VENDOR));
        let device_type = match self.device_info(device, DEVICE_TYPE).first() {
            // Mesa can call its software rasteriser a GPU.
            _ if name.contains("Emulation") || name.starts_with("llvmpipe") => DeviceType::Software,
            Some(types) if types & TYPE_CPU == 0 && types & TYPE_GPU != 0 => DeviceType::Gpu,
            Some(types) if types & TYPE_CPU == 0 => DeviceType::Accelerator,
            _ => DeviceType::Software,
        };
        let is_hardware = device_type != DeviceType::Software;
        let uuid = is_hardware.then(|| self.device_info(device, DEVICE_UUID).try_into().ok()).flatten();
        let pci = is_hardware.then(|| self.pci_address(device)).flatten();
        // OpenCL has no common way to hide a device, so all but NVIDIA's count as one.
        let id = is_hardware.then(|| {
            uuid.filter(|_| vendor.contains("NVIDIA"))
                .map_or_else(|| "0".to_owned(), |uuid| nvidia_id(&uuid, &name))
        });
        // SAFETY: as in `device_info`.
        let platform =
            info(|room, to, size| unsafe { self.clGetPlatformInfo(platform, PLATFORM_NAME, room, to, size) });
        let (platform, driver) = (text(&platform), field(DRIVER_VERSION));
        DeviceInfo { id, platform, vendor, device: name, driver, device_type, uuid, pci }
    }

    fn pci_address(self, device: Handle) -> Option<PciAddress> {
        if let [domain, bus, device, function] = *self.device_info(device, DEVICE_PCI_BUS_INFO).as_chunks().0
        {
            let [domain, bus, device, function] = [domain, bus, device, function].map(u32::from_ne_bytes);
            return Some(PciAddress { domain, bus, device, function });
        }
        // AMD's own query leaves out the domain, which the kernel knows if only one of AMD's devices fits.
        let [.., bus, slot, function] = *self.device_info(device, DEVICE_TOPOLOGY_AMD) else { return None };
        let ending = format!(":{bus:02x}:{slot:02x}.{function:x}");
        let mut fitting = std::fs::read_dir("/sys/bus/pci/devices").ok()?.flatten().filter(|entry| {
            entry.file_name().to_string_lossy().ends_with(&ending)
                && std::fs::read_to_string(entry.path().join("vendor")).is_ok_and(|id| id.trim() == "0x1002")
        });
        PciAddress::parse(fitting.next()?.file_name().to_str()?).filter(|_| fitting.next().is_none())
    }

    fn require(self, device: Handle, work: Workload) -> Result<()> {
        let (list, feature) = match work {
            Workload::Channel | Workload::Pipe => (DEVICE_EXTENSIONS, "cl_intel_channels"),
            Workload::AddFromSpirv => (DEVICE_IL_VERSION, "SPIR-V"),
            _ => return Ok(()),
        };
        let has = text(&self.device_info(device, list)).contains(feature);
        has.then_some(()).ok_or_else(|| ChildError::Unsupported(format!("the device has no {feature}")))
    }

    /// `context` must be a live one for `device`.
    unsafe fn build(self, context: Handle, device: Handle, work: Workload, switch: &str) -> Result<Handle> {
        let standard = if work == Workload::Pipe { " -cl-std=CL2.0" } else { "" };
        let mut options = format!("-D{switch} -DITEMS={ITEMS} -DGROUP={GROUP}{standard}");
        // SAFETY: each pointer is to as much as its size says, and outlives the call.
        unsafe {
            let program = if work == Workload::AddFromSpirv {
                options.clear();
                let module = spirv::add_kernel();
                self.clCreateProgramWithIL(context, module.as_ptr().cast(), size_of_val(&*module))?
            } else {
                self.clCreateProgramWithSource(context, 1, &SOURCE.as_ptr(), &SOURCE.len())?
            };
            let options = CString::new(options).unwrap_or_default();
            self.clBuildProgram(program, 1, &device, options.as_ptr(), NULL, NULL).inspect_err(|_| {
                let log = |room, to, size| {
                    self.clGetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, room, to, size)
                };
                say(&text(&info(log)));
            })?;
            Ok(program)
        }
    }
}

impl DeviceApi for OpenClApi {
    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.iter().map(|&(platform, device)| self.cl.describe(platform, device)).collect()
    }

    fn run(&self, device: usize, work: Workload, a: &[u32], b: &[u32]) -> Result<Vec<u32>> {
        let (cl, (_, device)) = (self.cl, self.devices[device]);
        cl.require(device, work)?;
        let (switch, names): (&str, &[&CStr]) = match work {
            Workload::Copy => ("", &[]),
            Workload::Add | Workload::AddFromSpirv => ("ADD", &[c"add"]),
            Workload::Reverse => ("REVERSE", &[c"reverse"]),
            Workload::AtomicSum => ("ATOMIC_SUM", &[c"atomic_sum"]),
            Workload::Channel => ("CHANNEL", &[c"send", c"receive"]),
            Workload::Pipe => ("PIPE", &[c"send", c"receive"]),
        };
        let items = if names.len() > 1 { 1 } else { ITEMS };
        let group = if work == Workload::Reverse { &GROUP } else { null() };
        let (mut out, bytes) = (vec![0; ITEMS], size_of_val(a));
        // SAFETY: every object is used between its creation and its release, and all three host buffers
        // hold `bytes`. The read blocks, so the runtime is done with `out` before it is returned.
        unsafe {
            let context = cl.clCreateContext(NULL, 1, &device, NULL, NULL)?;
            // A queue for each kernel, so that they can run at once.
            let queues = (0..names.len().max(1)).map(|_| cl.clCreateCommandQueue(context, device, 0));
            let queues = queues.collect::<Result<Vec<_>>>()?;
            let buffer = |host: &[u32]| cl.clCreateBuffer(context, COPY_HOST_PTR, bytes, host.as_ptr());
            let mut buffers = vec![buffer(a)?, buffer(b)?, buffer(&out)?];
            if work == Workload::Pipe {
                buffers.push(cl.clCreatePipe(context, 0, 4, 16, NULL)?);
            }
            if work == Workload::Copy {
                cl.clEnqueueCopyBuffer(queues[0], buffers[0], buffers[2], 0, 0, bytes, 0, NULL, NULL)?;
            } else {
                let program = cl.build(context, device, work, switch)?;
                let mut kernels = Vec::new();
                for (name, &queue) in names.iter().zip(&queues) {
                    let kernel = cl.clCreateKernel(program, name.as_ptr())?;
                    for (index, buffer) in (0..).zip(&buffers) {
                        cl.clSetKernelArg(kernel, index, size_of::<Handle>(), buffer)?;
                    }
                    cl.clEnqueueNDRangeKernel(queue, kernel, 1, null(), &items, group, 0, NULL, NULL)?;
                    cl.clFlush(queue)?;
                    kernels.push(kernel);
                }
                queues.iter().rev().try_for_each(|&queue| cl.clFinish(queue))?;
                kernels.into_iter().try_for_each(|kernel| cl.clReleaseKernel(kernel))?;
                cl.clReleaseProgram(program)?;
            }
            cl.clEnqueueReadBuffer(queues[0], buffers[2], 1, 0, bytes, out.as_mut_ptr(), 0, NULL, NULL)?;
            buffers.into_iter().try_for_each(|buffer| cl.clReleaseMemObject(buffer))?;
            queues.into_iter().try_for_each(|queue| cl.clReleaseCommandQueue(queue))?;
            cl.clReleaseContext(context)?;
        }
        Ok(out)
    }
}
