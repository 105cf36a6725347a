//! Vulkan, through the loader that tests get: starts it, and describes its devices.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use ash::vk;

use super::{compute, manifest, selection};
use crate::backend::child::api::{BuiltInProbe, ChildError, DeviceApi, Result};
use crate::backend::child::library::{load, load_api};
use crate::backend::child::workload::Workload;
use crate::backend::protocol::{DeviceInfo, DeviceType, PciAddress};
use crate::model::lock::lock;

pub const PROBE: BuiltInProbe = BuiltInProbe {
    open,
    chosen_driver: selection::chosen_driver,
    selftests: &[Workload::Copy, Workload::Add, Workload::Reverse, Workload::AtomicSum],
};

const LOADER: &str = "libvulkan.so.1";
const EGL_LOADER: &str = "libEGL.so.1";

/// The instance is never destroyed. That would unload the driver, and ci-orch reads at the exit what was loaded.
struct VulkanApi {
    instance: ash::Instance,
    devices: Vec<(vk::PhysicalDevice, DeviceInfo)>,
}

impl DeviceApi for VulkanApi {
    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.iter().map(|(_, info)| info.clone()).collect()
    }

    fn run(&self, device: usize, work: Workload, a: &[u32], b: &[u32]) -> Result<Vec<u32>> {
        // SAFETY: the device is this instance's.
        unsafe { compute::run(&self.instance, self.devices[device].0, work, a, b) }
    }
}

fn open() -> Result<Box<dyn DeviceApi>> {
    let loader = load_api(LOADER, "install Vulkan's loader, such as Debian's libvulkan1")?;
    // SAFETY: the type is the header's, and the library is never unloaded.
    let entry = unsafe {
        let find = loader.get::<vk::PFN_vkGetInstanceProcAddr>("vkGetInstanceProcAddr");
        let find = find.map_err(|_| ChildError::SetUp(format!("{LOADER} has no vkGetInstanceProcAddr")))?;
        ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr: *find })
    };
    let (instance, version) = create_instance(&entry)?;
    // SAFETY: the instance is live.
    let handles = match unsafe { instance.enumerate_physical_devices() } {
        Ok(handles) if !handles.is_empty() => handles,
        // The loader says this where no driver has a device.
        Ok(_) | Err(vk::Result::ERROR_INITIALIZATION_FAILED) => return Err(no_device("device")),
        Err(status) => return Err(compute::failed("vkEnumeratePhysicalDevices")(status)),
    };
    // SAFETY: the devices are this instance's.
    let shown: Vec<_> =
        handles.iter().map(|&device| unsafe { describe(&instance, version, device) }).collect();
    let usable = selection::usable(&shown)?;
    let devices = handles.into_iter().zip(shown).filter(|(_, info)| usable.contains(info)).collect();
    Ok(Box::new(VulkanApi { instance, devices }))
}

/// Also gives the version of Vulkan that it may use.
fn create_instance(entry: &ash::Entry) -> Result<(ash::Instance, u32)> {
    // SAFETY: all that the arguments point to outlives the calls.
    unsafe {
        let version = entry.try_enumerate_instance_version().ok().flatten().unwrap_or(vk::API_VERSION_1_0);
        let version = version.min(vk::API_VERSION_1_2);
        let application = vk::ApplicationInfo::default().application_name(c"ci-orch").api_version(version);
        let mut listener = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
            .message_type(vk::DebugUtilsMessageTypeFlagsEXT::GENERAL)
            .pfn_user_callback(Some(keep_first_error));
        // The loader itself provides this one.
        let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
        let info = vk::InstanceCreateInfo::default()
            .application_info(&application)
            .enabled_extension_names(&extensions)
            .push_next(&mut listener);
        match entry.create_instance(&info, None) {
            Ok(instance) => Ok((instance, version)),
            Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER | vk::Result::ERROR_INITIALIZATION_FAILED) => {
                Err(not_a_driver().or_else(nvidia_lacks_egl).unwrap_or_else(|| no_device("driver")))
            }
            Err(status @ (vk::Result::ERROR_LAYER_NOT_PRESENT | vk::Result::ERROR_EXTENSION_NOT_PRESENT)) => {
                Err(ChildError::SetUp(format!("vkCreateInstance returned VK_{status:?}{}", loader_error())))
            }
            Err(status) => Err(compute::failed("vkCreateInstance")(status)),
        }
    }
}

/// Later errors only say that no driver is left.
static FIRST_ERROR: Mutex<Option<String>> = Mutex::new(None);

unsafe extern "system" fn keep_first_error(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    _: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the loader passes a whole structure, whose message is null or a C string.
    if let Some(message) = unsafe { data.as_ref().and_then(|data| data.message_as_c_str()) } {
        lock(&FIRST_ERROR).get_or_insert_with(|| message.to_string_lossy().replace('\n', " "));
    }
    vk::FALSE
}

fn loader_error() -> String {
    lock(&FIRST_ERROR).as_ref().map(|message| format!(" ({})", message.trim())).unwrap_or_default()
}

fn no_device(what: &str) -> ChildError {
    let nodes = std::fs::read_dir("/dev/dri").into_iter().flatten().flatten().map(|entry| entry.path());
    let wanted = nix::unistd::AccessFlags::R_OK | nix::unistd::AccessFlags::W_OK;
    let closed = nodes
        .filter(|node| node.to_string_lossy().contains("renderD"))
        .find(|node| nix::unistd::access(node, wanted).is_err());
    let hint = closed.map(|node| format!("; this user may not open {}", node.display())).unwrap_or_default();
    ChildError::Absent(format!("no Vulkan {what} was found{}{hint}", loader_error()))
}

/// The mistakes of an `icd` that names some other library, and of a cache from which no code may run.
fn not_a_driver() -> Option<ChildError> {
    let driver = selection::chosen_driver()?;
    if let Some(shim) = manifest::shown_library().filter(|shown| *shown != driver)
        && let Err(error) = load(&shim)
    {
        return Some(ChildError::SetUp(format!(
            "cannot load {error}; set CI_ORCH_CACHE_DIR to another folder"
        )));
    }
    // SAFETY: the function is only looked for.
    let is_missing =
        unsafe { load(&driver).ok()?.get::<*const c_void>("vk_icdGetInstanceProcAddr").is_err() };
    let why = format!("{driver} is no Vulkan driver, as it has no vk_icdGetInstanceProcAddr; check `icd`");
    is_missing.then_some(ChildError::SetUp(why))
}

/// NVIDIA's driver refuses to start without EGL's loader, which containers often lack, and does not say so.
fn nvidia_lacks_egl() -> Option<ChildError> {
    let error = loader_error();
    let is_wanted = error.contains("libGLX_nvidia") && std::path::Path::new("/dev/nvidiactl").exists();
    let why =
        format!("NVIDIA's Vulkan driver needs {EGL_LOADER}; install it, as from Debian's libegl1{error}");
    (is_wanted && load(EGL_LOADER).is_err()).then_some(ChildError::SetUp(why))
}

/// `device` must be one of `instance`, which was made for `version`.
unsafe fn describe(instance: &ash::Instance, version: u32, device: vk::PhysicalDevice) -> DeviceInfo {
    let mut ids = vk::PhysicalDeviceIDProperties::default();
    let mut driver = vk::PhysicalDeviceDriverProperties::default();
    let mut bus = vk::PhysicalDevicePCIBusInfoPropertiesEXT::default();
    // SAFETY: only structures that the device's version or extensions promise are asked for.
    let (basic, has_bus) = unsafe {
        let basic = instance.get_physical_device_properties(device);
        let version = version.min(basic.api_version);
        let extensions = instance.enumerate_device_extension_properties(device).unwrap_or_default();
        let has = |name: &CStr| extensions.iter().any(|it| it.extension_name_as_c_str() == Ok(name));
        let has_bus = version >= vk::API_VERSION_1_1 && has(ash::ext::pci_bus_info::NAME);
        if version >= vk::API_VERSION_1_1 {
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
            if version >= vk::API_VERSION_1_2 || has(ash::khr::driver_properties::NAME) {
                all = all.push_next(&mut driver);
            }
            if has_bus {
                all = all.push_next(&mut bus);
            }
            instance.get_physical_device_properties2(device, &mut all);
        }
        (basic, has_bus)
    };
    let text = |text: Option<&CStr>| text.unwrap_or_default().to_string_lossy().trim().to_owned();
    let vendor = vendor_name(basic.vendor_id);
    let is_software = basic.device_type == vk::PhysicalDeviceType::CPU;
    let (domain, function) = (bus.pci_domain, bus.pci_function);
    let info = DeviceInfo {
        id: None,
        platform: Some(text(driver.driver_name_as_c_str().ok()))
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| vendor.clone()),
        device: text(basic.device_name_as_c_str().ok()),
        driver: driver_version(&text(driver.driver_info_as_c_str().ok()), &vendor, basic.driver_version),
        vendor,
        device_type: if is_software { DeviceType::Software } else { DeviceType::Gpu },
        uuid: Some(ids.device_uuid),
        pci: has_bus.then_some(PciAddress { domain, bus: bus.pci_bus, device: bus.pci_device, function }),
    };
    DeviceInfo { id: (!is_software).then(|| info.identity().unwrap_or_else(|| "0".to_owned())), ..info }
}

fn vendor_name(id: u32) -> String {
    let name = match id {
        0x1002 => "AMD",
        0x1010 => "Imagination",
        0x10DE => "NVIDIA",
        0x13B5 => "Arm",
        0x1AE0 => "Google",
        0x5143 => "Qualcomm",
        0x8086 => "Intel",
        0x10005 => "Mesa",
        _ => return format!("{id:#06x}"),
    };
    name.to_owned()
}

/// The driver's own words where they hold a version. The number is packed as each vendor likes.
fn driver_version(words: &str, vendor: &str, number: u32) -> String {
    match vendor {
        _ if words.contains(|c: char| c.is_ascii_digit()) => words.to_owned(),
        "NVIDIA" => format!("{}.{}.{:02}", number >> 22, number >> 14 & 0xff, number >> 6 & 0xff),
        _ => format!("{}.{}.{}", number >> 22, number >> 12 & 0x3ff, number & 0xfff),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drivers_version_is_the_one_that_users_know() {
        assert_eq!(driver_version("Mesa 22.3.6 (LLVM 15.0.6)", "Mesa", 1), "Mesa 22.3.6 (LLVM 15.0.6)");
        assert_eq!(driver_version("", "Google", 5 << 22), "5.0.0");
        assert_eq!(driver_version("", "NVIDIA", 580 << 22 | 178 << 14 | 4 << 6), "580.178.04");
    }
}
