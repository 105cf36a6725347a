//! A Vulkan driver that is another driver with all its devices hidden but one.
//!
//! `CI_ORCH_VULKAN_DRIVER` names the real driver, and `CI_ORCH_VULKAN_DEVICE` the device, by its UUID or PCI address.
//! Only the two calls that list devices come here. For all others the loader gets the real driver's own functions.
//! It is built without cargo, so the few types that it needs are declared here, as `vulkan_core.h` has them.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::os::unix::ffi::OsStringExt;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

type Handle = *mut c_void;
type FindFunction = unsafe extern "C" fn(Handle, *const c_char) -> Handle;
type ListDevices = unsafe extern "C" fn(Handle, *mut u32, *mut Handle) -> i32;
type Describe = unsafe extern "C" fn(Handle, *mut Chained<[u64; 103]>);

const SUCCESS: i32 = 0;
const INCOMPLETE: i32 = 5;
const ERROR_INITIALIZATION_FAILED: i32 = -3;
const ERROR_INCOMPATIBLE_DRIVER: i32 = -9;

const TYPE_APPLICATION_INFO: u32 = 0;
const TYPE_INSTANCE_CREATE_INFO: u32 = 1;
const TYPE_PROPERTIES_2: u32 = 1_000_059_001;
const TYPE_ID_PROPERTIES: u32 = 1_000_071_004;
const TYPE_PCI_BUS_INFO: u32 = 1_000_212_000;
const VERSION_1_1: u32 = 1 << 22 | 1 << 12;

/// A structure that begins with `sType` and `pNext`.
#[repr(C)]
struct Chained<T> {
    structure_type: u32,
    next: *mut c_void,
    body: T,
}

/// The application's name and version, the engine's, and the version of Vulkan.
#[repr(C)]
struct Application(*const c_char, u32, *const c_char, u32, u32);

/// Flags, the application, and the counts and names of layers and of extensions.
#[repr(C)]
struct InstanceInfo(u32, *const Chained<Application>, u32, Handle, u32, Handle);

/// The count of its devices, those devices, and whether memory may be allocated on only some.
#[repr(C)]
struct DeviceGroup(u32, [Handle; 32], u32);

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> Handle;
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
}

/// `F` must be the type of the function at `address`.
unsafe fn function<F>(address: Handle) -> Option<F> {
    // SAFETY: the caller vouches for the type.
    (!address.is_null()).then(|| unsafe { transmute_copy(&address) })
}

/// A function that the real driver exports. `F` must be its type.
unsafe fn exported<F>(name: &CStr) -> Option<F> {
    const RTLD_LAZY: c_int = 1;
    static LIBRARY: OnceLock<Option<usize>> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| {
        let file = CString::new(std::env::var_os("CI_ORCH_VULKAN_DRIVER")?.into_vec()).ok()?;
        // SAFETY: the loader would load it in just this way.
        Some(unsafe { dlopen(file.as_ptr(), RTLD_LAZY) } as usize).filter(|handle| *handle != 0)
    });
    // SAFETY: the library is never unloaded.
    unsafe { function(dlsym((*library)? as Handle, name.as_ptr())) }
}

/// A function of the real driver's, for one of its instances or for none. `F` must be its type.
unsafe fn real<F>(instance: Handle, name: &CStr) -> Option<F> {
    // SAFETY: the type is the one in `vk_icd.h`.
    unsafe { function(exported::<FindFunction>(c"vk_icdGetInstanceProcAddr")?(instance, name.as_ptr())) }
}

/// Newer drivers need not export the functions that only the loader calls.
unsafe fn for_loader<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller vouches for the type.
    unsafe { exported(name).or_else(|| real(null_mut(), name)) }
}

unsafe fn all_devices(instance: Handle) -> Result<Vec<Handle>, i32> {
    let check = |status: i32| if status < 0 { Err(status) } else { Ok(()) };
    // SAFETY: the list has room for `count`.
    unsafe {
        let list: ListDevices =
            real(instance, c"vkEnumeratePhysicalDevices").ok_or(ERROR_INITIALIZATION_FAILED)?;
        let mut count = 0;
        check(list(instance, &mut count, null_mut()))?;
        let mut devices = vec![null_mut(); count as usize];
        check(list(instance, &mut count, devices.as_mut_ptr()))?;
        devices.truncate(count as usize);
        Ok(devices)
    }
}

unsafe fn is_named(describe: Describe, device: Handle, id: &str) -> bool {
    let mut bus = Chained { structure_type: TYPE_PCI_BUS_INFO, next: null_mut(), body: [0_u32; 4] };
    let mut ids =
        Chained { structure_type: TYPE_ID_PROPERTIES, next: (&raw mut bus).cast(), body: [0_u8; 48] };
    let mut all = Chained { structure_type: TYPE_PROPERTIES_2, next: (&raw mut ids).cast(), body: [0; 103] };
    // SAFETY: each structure has the header's size, and a driver skips one that it does not know.
    unsafe { describe(device, &mut all) };
    let uuid: String = ids.body[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let [domain, bus, slot, function] = bus.body;
    id.replace('-', "").ends_with(&uuid)
        || id.starts_with(&format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}

/// The place of the device in the driver's list. The outer `None` is for an instance that cannot tell.
unsafe fn place_in(instance: Handle, devices: &[Handle], id: &str) -> Option<Option<usize>> {
    let names = [c"vkGetPhysicalDeviceProperties2", c"vkGetPhysicalDeviceProperties2KHR"];
    // SAFETY: the devices are the instance's.
    unsafe {
        let describe = names.into_iter().find_map(|name| real(instance, name))?;
        Some(devices.iter().position(|&device| is_named(describe, device, id)))
    }
}

/// An instance of Vulkan 1.0 may know no UUIDs, so one of 1.1 is asked.
unsafe fn place_by_own_instance(id: &str) -> Option<usize> {
    type Create = unsafe extern "C" fn(*const Chained<InstanceInfo>, Handle, *mut Handle) -> i32;
    let body = Application(null(), 0, null(), 0, VERSION_1_1);
    let application = Chained { structure_type: TYPE_APPLICATION_INFO, next: null_mut(), body };
    let body = InstanceInfo(0, &application, 0, null_mut(), 0, null_mut());
    let info = Chained { structure_type: TYPE_INSTANCE_CREATE_INFO, next: null_mut(), body };
    let mut instance = null_mut();
    // SAFETY: the types are the header's, and the instance is used only between its creation and its destruction.
    unsafe {
        if real::<Create>(null_mut(), c"vkCreateInstance")?(&info, null_mut(), &mut instance) != SUCCESS {
            return None;
        }
        let place = all_devices(instance).ok().and_then(|devices| place_in(instance, &devices, id)?);
        real::<unsafe extern "C" fn(Handle, Handle)>(instance, c"vkDestroyInstance")?(instance, null_mut());
        place
    }
}

/// Answers a call that lists things, with the held device or with nothing where that is gone.
unsafe fn list_one<T>(instance: Handle, count: *mut u32, list: *mut T, fill: impl Fn(*mut T, Handle)) -> i32 {
    let id = held_id().unwrap_or_default();
    // SAFETY: the loader passes its driver's instance, a count, and null or room for that many.
    unsafe {
        let devices = match all_devices(instance) {
            Ok(devices) => devices,
            Err(status) => return status,
        };
        let place = place_in(instance, &devices, &id).unwrap_or_else(|| place_by_own_instance(&id));
        let held = place.and_then(|place| devices.get(place));
        match held.filter(|_| !list.is_null()) {
            Some(_) if *count == 0 => return INCOMPLETE,
            Some(&device) => fill(list, device),
            None => {}
        }
        *count = held.is_some().into();
    }
    SUCCESS
}

unsafe extern "C" fn list_devices(instance: Handle, count: *mut u32, devices: *mut Handle) -> i32 {
    // SAFETY: as in `list_one`.
    unsafe { list_one(instance, count, devices, |first, device| *first = device) }
}

unsafe extern "C" fn list_groups(
    instance: Handle,
    count: *mut u32,
    groups: *mut Chained<DeviceGroup>,
) -> i32 {
    let alone =
        |device| DeviceGroup(1, std::array::from_fn(|at| if at == 0 { device } else { null_mut() }), 0);
    // SAFETY: as in `list_one`.
    unsafe { list_one(instance, count, groups, |first, device| (*first).body = alone(device)) }
}

/// An id that a matrix made up, such as a number, names no device here and hides none.
fn held_id() -> Option<String> {
    let id = std::env::var("CI_ORCH_VULKAN_DEVICE").ok()?;
    (id.matches('-').count() >= 4 || id.matches(':').count() == 2).then(|| id.to_lowercase())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vk_icdGetInstanceProcAddr(instance: Handle, name: *const c_char) -> Handle {
    // SAFETY: the loader passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    // SAFETY: the address is only handed on.
    let Some(address) = (unsafe { real(instance, name) }) else { return null_mut() };
    let own = match name.to_bytes() {
        b"vkEnumeratePhysicalDevices" => list_devices as Handle,
        b"vkEnumeratePhysicalDeviceGroups" | b"vkEnumeratePhysicalDeviceGroupsKHR" => list_groups as Handle,
        _ => return address,
    };
    if held_id().is_some() { own } else { address }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vk_icdGetPhysicalDeviceProcAddr(instance: Handle, name: *const c_char) -> Handle {
    // SAFETY: the type is the one in `vk_icd.h`.
    unsafe {
        for_loader::<FindFunction>(c"vk_icdGetPhysicalDeviceProcAddr")
            .map_or(null_mut(), |find| find(instance, name))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vk_icdNegotiateLoaderICDInterfaceVersion(version: *mut u32) -> i32 {
    // SAFETY: the type is the one in `vk_icd.h`.
    unsafe {
        for_loader::<unsafe extern "C" fn(*mut u32) -> i32>(c"vk_icdNegotiateLoaderICDInterfaceVersion")
            .map_or(ERROR_INCOMPATIBLE_DRIVER, |negotiate| negotiate(version))
    }
}
