//! Level-Zero, through its loader.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::ptr::{null, null_mut};

use super::release;
use crate::backend::child::api::{BuiltInProbe, ChildError, DeviceApi, Result};
use crate::backend::child::library::{Handle, NULL, c_api, load_api, text};
use crate::backend::child::spirv;
use crate::backend::child::workload::{GROUP, ITEMS, Workload};
use crate::backend::protocol::{DeviceInfo, DeviceType, PciAddress};

pub const MASK: &str = "ZE_AFFINITY_MASK";
pub const DRIVERS: &str = "ZE_ENABLE_ALT_DRIVERS";

pub const PROBE: BuiltInProbe =
    BuiltInProbe { open, chosen_driver, selftests: &[Workload::Copy, Workload::Add] };

c_api!(Ze {
    fn zeInit(flags: u32);
    fn zeDriverGet(count: *mut u32, drivers: *mut Handle);
    fn zeDriverGetProperties(driver: Handle, properties: *mut Tagged<DriverProperties>);
    fn zeDeviceGet(driver: Handle, count: *mut u32, devices: *mut Handle);
    fn zeDeviceGetProperties(device: Handle, properties: *mut Tagged<DeviceProperties>);
    fn zeDevicePciGetPropertiesExt(device: Handle, properties: *mut Tagged<PciProperties>);
    fn zeDeviceGetCommandQueueGroupProperties(device: Handle, count: *mut u32, groups: *mut Tagged<QueueGroup>);
    fn zeContextCreate(driver: Handle, description: *const Words, context: *mut Handle);
    fn zeContextDestroy(context: Handle);
    fn zeCommandQueueCreate(context: Handle, device: Handle, description: *const Words, queue: *mut Handle);
    fn zeCommandQueueExecuteCommandLists(queue: Handle, count: u32, lists: *const Handle, fence: Handle);
    fn zeCommandQueueSynchronize(queue: Handle, timeout: u64);
    fn zeCommandQueueDestroy(queue: Handle);
    fn zeCommandListCreate(context: Handle, device: Handle, description: *const Words, list: *mut Handle);
    fn zeCommandListAppendMemoryCopy(list: Handle, to: *mut u32, from: *const u32, size: usize,
        signal: Handle, waits: u32, events: Handle);
    fn zeCommandListAppendBarrier(list: Handle, signal: Handle, waits: u32, events: Handle);
    fn zeCommandListAppendLaunchKernel(list: Handle, kernel: Handle, groups: *const [u32; 3],
        signal: Handle, waits: u32, events: Handle);
    fn zeCommandListClose(list: Handle);
    fn zeCommandListDestroy(list: Handle);
    fn zeMemAllocDevice(context: Handle, description: *const Words, size: usize, alignment: usize,
        device: Handle, memory: *mut *mut u32);
    fn zeMemFree(context: Handle, memory: *mut u32);
    fn zeModuleCreate(context: Handle, device: Handle, description: *const Tagged<ModuleDescription>,
        module: *mut Handle, log: Handle);
    fn zeModuleDestroy(module: Handle);
    fn zeKernelCreate(module: Handle, description: *const Tagged<KernelDescription>, kernel: *mut Handle);
    fn zeKernelSetGroupSize(kernel: Handle, x: u32, y: u32, z: u32);
    fn zeKernelSetArgumentValue(kernel: Handle, index: u32, size: usize, value: *const *mut u32);
    fn zeKernelDestroy(kernel: Handle);
});

/// How every structure of the API begins.
#[repr(C)]
#[derive(Clone, Copy)]
struct Tagged<T> {
    tag: u32,
    next: Handle,
    body: T,
}

fn tagged<T>(tag: u32, body: T) -> Tagged<T> {
    Tagged { tag, next: NULL, body }
}

/// A description that is at most five words, of which all but the first are left at their default.
type Words = Tagged<[u32; 5]>;

#[repr(C)]
struct DriverProperties {
    uuid: [u8; 16],
    version: u32,
}

#[repr(C)]
struct DeviceProperties {
    kind: u32,
    vendor: u32,
    unread: [u8; 72],
    uuid: [u8; 16],
    name: [u8; 256],
}

#[repr(C)]
#[derive(Default)]
struct PciProperties {
    address: [u32; 4],
    speed: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct QueueGroup {
    flags: u32,
    fill_pattern_size: usize,
    queues: u32,
}

#[repr(C)]
struct ModuleDescription {
    format: u32,
    size: usize,
    code: *const u32,
    options: *const c_char,
    constants: Handle,
}

#[repr(C)]
struct KernelDescription {
    flags: u32,
    name: *const c_char,
}

const DRIVER_PROPERTIES: u32 = 0x1;
const DEVICE_PROPERTIES: u32 = 0x3;
const QUEUE_GROUP_PROPERTIES: u32 = 0x6;
const CONTEXT_DESC: u32 = 0xd;
const QUEUE_DESC: u32 = 0xe;
const LIST_DESC: u32 = 0xf;
const DEVICE_MEMORY_DESC: u32 = 0x15;
const MODULE_DESC: u32 = 0x1b;
const KERNEL_DESC: u32 = 0x1d;
const PCI_PROPERTIES: u32 = 0x1_0008;
const GPU_ONLY: u32 = 1;
const TYPE_GPU: u32 = 1;
const CAN_COMPUTE: u32 = 1;
const FORMAT_SPIRV: u32 = 0;

struct LevelZeroApi {
    ze: Ze,
    /// Each with its driver.
    devices: Vec<(Handle, Handle, DeviceInfo)>,
}

fn chosen_driver() -> Option<String> {
    std::env::var(DRIVERS).ok().filter(|drivers| !drivers.contains(','))
}

fn open() -> Result<Box<dyn DeviceApi>> {
    let ze = Ze(load_api("libze_loader.so.1", "this host has no Level-Zero loader")?);
    let mask = std::env::var(MASK).unwrap_or_default();
    let mut devices = Vec::new();
    // SAFETY: `list` passes room for as many as it says, and the structures have the header's layout.
    unsafe {
        ze.zeInit(GPU_ONLY)?;
        for driver in list(NULL, |count, drivers| ze.zeDriverGet(count, drivers))? {
            let mut about = tagged(DRIVER_PROPERTIES, DriverProperties { uuid: [0; 16], version: 0 });
            ze.zeDriverGetProperties(driver, &mut about)?;
            let version = about.body.version;
            for device in list(NULL, |count, devices| ze.zeDeviceGet(driver, count, devices))? {
                let empty =
                    DeviceProperties { kind: 0, vendor: 0, unread: [0; 72], uuid: [0; 16], name: [0; 256] };
                let mut about = tagged(DEVICE_PROPERTIES, empty);
                ze.zeDeviceGetProperties(device, &mut about)?;
                let DeviceProperties { kind, vendor, uuid, name, .. } = about.body;
                let mut about = tagged(PCI_PROPERTIES, PciProperties::default());
                let pci = ze.zeDevicePciGetPropertiesExt(device, &mut about).ok().map(|()| {
                    let [domain, bus, device, function] = about.body.address;
                    PciAddress { domain, bus, device, function }
                });
                let found = DeviceInfo {
                    id: Some(id_within(&mask, devices.len())),
                    platform: "Level-Zero".to_owned(),
                    vendor: if vendor == 0x8086 { "Intel".to_owned() } else { format!("{vendor:#06x}") },
                    device: text(&name),
                    driver: format!("{}.{}.{}", version >> 24, version >> 16 & 0xff, version & 0xffff),
                    device_type: DeviceType::Gpu,
                    uuid: Some(uuid),
                    pci,
                };
                if kind == TYPE_GPU {
                    devices.push((driver, device, found));
                }
            }
        }
    }
    if devices.is_empty() {
        return Err(no_device());
    }
    Ok(Box::new(LevelZeroApi { ze, devices }))
}

fn no_device() -> ChildError {
    ChildError::Absent("no Level-Zero driver with a GPU was found".to_owned())
}

/// One of the mask's entries for each place, though not always that device's own. Tiles of one device stay together.
fn id_within(mask: &str, place: usize) -> String {
    let mut devices = std::collections::BTreeMap::<u32, Vec<&str>>::new();
    for entry in mask.split(',').map(str::trim) {
        if let Some(device) = entry.split('.').next().and_then(|device| device.parse().ok()) {
            devices.entry(device).or_default().push(entry);
        }
    }
    match devices.values().nth(place) {
        Some(entries) => entries.join(","),
        None if devices.is_empty() => place.to_string(),
        None => mask.to_owned(),
    }
}

/// Asks for a count, and then for that many.
fn list<T: Clone>(empty: T, query: impl Fn(*mut u32, *mut T) -> Result<()>) -> Result<Vec<T>> {
    let mut count = 0;
    query(&mut count, null_mut())?;
    let mut items = vec![empty; count as usize];
    if count > 0 {
        query(&mut count, items.as_mut_ptr())?;
    }
    items.truncate(count as usize);
    Ok(items)
}

impl Ze {
    fn check(self, function: &str, status: i32) -> Result<()> {
        let name = match status {
            0 => return Ok(()),
            0x7800_0001 if matches!(function, "zeInit" | "zeDriverGet") => return Err(no_device()),
            0x7001_0000 => {
                return Err(ChildError::SetUp(format!("{function}: this user may not use the device")));
            }
            0x7000_0001 => " (ZE_RESULT_ERROR_DEVICE_LOST)",
            0x7000_0002 => " (ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY)",
            0x7000_0003 => " (ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)",
            0x7000_0004 => " (ZE_RESULT_ERROR_MODULE_BUILD_FAILURE)",
            0x7000_0006 => " (ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET)",
            0x7002_0000 => {
                let what = "the driver cannot load its compiler; install or pin IGC (libigc and libigdfcl)";
                return Err(ChildError::SetUp(format!(
                    "{function} returned ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE: {what}"
                )));
            }
            _ => "",
        };
        Err(ChildError::Failed(format!("{function} returned {status:#x}{name}")))
    }
}

impl DeviceApi for LevelZeroApi {
    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.iter().map(|(_, _, found)| found.clone()).collect()
    }

    fn release(&self) -> Option<String> {
        release::of_loaded_driver(&self.devices.first()?.2.driver)
    }

    fn run(&self, device: usize, work: Workload, a: &[u32], b: &[u32]) -> Result<Vec<u32>> {
        if !matches!(work, Workload::Copy | Workload::Add) {
            return Err(ChildError::Unsupported("there is no such kernel for Level-Zero".to_owned()));
        }
        let (ze, (driver, device, _)) = (self.ze, &self.devices[device]);
        let (zeros, mut out, bytes, code) =
            (vec![0; ITEMS], vec![0; ITEMS], size_of_val(a), spirv::add_kernel());
        let [mut context, mut queue, mut commands, mut module, mut kernel] = [NULL; 5];
        let mut buffers = [null_mut(); 3];
        let words = |tag, first| tagged(tag, [first, 0, 0, 0, 0]);
        // SAFETY: every object is used between its creation and its end, and every buffer holds `bytes`.
        // The queue is drained before the host's buffers go.
        unsafe {
            let empty = tagged(QUEUE_GROUP_PROPERTIES, QueueGroup::default());
            let groups =
                list(empty, |count, to| ze.zeDeviceGetCommandQueueGroupProperties(*device, count, to))?;
            let group =
                groups.iter().position(|group| group.body.flags & CAN_COMPUTE != 0).unwrap_or(0) as u32;
            ze.zeContextCreate(*driver, &words(CONTEXT_DESC, 0), &mut context)?;
            ze.zeCommandQueueCreate(context, *device, &words(QUEUE_DESC, group), &mut queue)?;
            ze.zeCommandListCreate(context, *device, &words(LIST_DESC, group), &mut commands)?;
            let copy = |to, from| ze.zeCommandListAppendMemoryCopy(commands, to, from, bytes, NULL, 0, NULL);
            for (buffer, host) in buffers.iter_mut().zip([a, b, &zeros]) {
                ze.zeMemAllocDevice(context, &words(DEVICE_MEMORY_DESC, 0), bytes, 4, *device, buffer)?;
                copy(*buffer, host.as_ptr())?;
            }
            ze.zeCommandListAppendBarrier(commands, NULL, 0, NULL)?;
            if work == Workload::Copy {
                copy(buffers[2], buffers[0])?;
            } else {
                let (size, code) = (size_of_val(&*code), code.as_ptr());
                let source =
                    ModuleDescription { format: FORMAT_SPIRV, size, code, options: null(), constants: NULL };
                ze.zeModuleCreate(context, *device, &tagged(MODULE_DESC, source), &mut module, NULL)?;
                let name = KernelDescription { flags: 0, name: c"add".as_ptr() };
                ze.zeKernelCreate(module, &tagged(KERNEL_DESC, name), &mut kernel)?;
                ze.zeKernelSetGroupSize(kernel, GROUP as u32, 1, 1)?;
                for (index, buffer) in (0..).zip(&buffers) {
                    ze.zeKernelSetArgumentValue(kernel, index, size_of::<Handle>(), buffer)?;
                }
                ze.zeCommandListAppendLaunchKernel(
                    commands,
                    kernel,
                    &[(ITEMS / GROUP) as u32, 1, 1],
                    NULL,
                    0,
                    NULL,
                )?;
            }
            ze.zeCommandListAppendBarrier(commands, NULL, 0, NULL)?;
            copy(out.as_mut_ptr(), buffers[2])?;
            ze.zeCommandListClose(commands)?;
            ze.zeCommandQueueExecuteCommandLists(queue, 1, &commands, NULL)?;
            ze.zeCommandQueueSynchronize(queue, u64::MAX)?;

            ze.zeCommandListDestroy(commands)?;
            if work == Workload::Add {
                ze.zeKernelDestroy(kernel)?;
                ze.zeModuleDestroy(module)?;
            }
            buffers.into_iter().try_for_each(|buffer| ze.zeMemFree(context, buffer))?;
            ze.zeCommandQueueDestroy(queue)?;
            ze.zeContextDestroy(context)?;
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_stay_within_an_inherited_mask() {
        assert_eq!(id_within("", 1), "1");
        assert_eq!([0, 1].map(|place| id_within("10, 2", place)), ["2", "10"]);
        assert_eq!([0, 1].map(|place| id_within("0.0,0.1,3.1", place)), ["0.0,0.1", "3.1"]);
    }
}
